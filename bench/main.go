// Command bench measures Coppice beside its peers. Every result is a ratio within one run.
//
//	go run .            runs every benchmark
//	go run . NAME...    runs those named
//	go run . -list      says what each shows
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"slices"
	"syscall"
)

type benchmark struct {
	shows string
	run   func(context.Context) error
}

var benchmarks = map[string]benchmark{}

// register adds a benchmark. Each file calls it from init.
func register(name, shows string, run func(context.Context) error) {
	benchmarks[name] = benchmark{shows, run}
}

func main() {
	list := flag.Bool("list", false, "list the benchmarks")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	names := flag.Args()
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(benchmarks))
	}
	if *list {
		for _, name := range names {
			fmt.Printf("%-20s %s\n", name, benchmarks[name].shows)
		}
		return
	}
	if err := runNamed(names, *profile); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runNamed(names []string, profile string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if profile != "" {
		stopProfile, err := startProfile(profile)
		if err != nil {
			return err
		}
		defer stopProfile()
	}
	fmt.Printf("%s, %s/%s, %d cores\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	for _, name := range names {
		b, known := benchmarks[name]
		if !known {
			return fmt.Errorf("there is no benchmark %q; -list names them", name)
		}
		fmt.Printf("\n== %s: %s\n", name, b.shows)
		if err := b.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// startProfile writes a CPU profile to a file, until stop is called.
func startProfile(path string) (stop func(), err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() {
		pprof.StopCPUProfile()
		file.Close()
	}, nil
}
