package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/records"
)

func init() {
	register("files", "reading and filtering a file of 1 GB against one of 100 MB, as grep does", benchFiles)
}

// A fileShape spells a file as its head, its rows over and over, and its tail.
type fileShape struct{ name, head, row, tail string }

var fileShapes = []fileShape{
	{"flights.jsonl", "", `{"date":"2026-01-01T00:47","delay":%d,"distance":%d.5,"origin":"SFO","note":"` + fileNote + `"}` + "\n", ""},
	{"flights.json", "[\n", `{"date":"2026-01-01T00:47","delay":%d,"distance":%d.5,"origin":"SFO","note":"` + fileNote + `"},` + "\n", "{}]"},
	{"flights.csv", "date,delay,distance,origin,note\n", `2026-01-01T00:47,%d,%d.5,SFO,"` + fileNote + `"` + "\n", ""},
}

const fileNote = "held at the gate for a late crew, then taxied to the far runway"

func benchFiles(ctx context.Context) error {
	folder, err := os.MkdirTemp("", "coppice-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	for _, shape := range fileShapes {
		if err := shape.compare(ctx, folder); err != nil {
			return err
		}
	}
	return nil
}

// compare reads the small file before and after the large, so that a drift in the machine's speed falls on both.
func (s fileShape) compare(ctx context.Context, folder string) error {
	var seconds, heap [3]float64
	for i, megabytes := range []int{100, 1000, 100} {
		path := filepath.Join(folder, s.name)
		want, err := s.write(path, megabytes*1e6)
		if err != nil {
			return err
		}
		if seconds[i], heap[i], err = grepFile(ctx, path, want); err != nil {
			return err
		}
		if err := os.Remove(path); err != nil {
			return err
		}
		fmt.Printf("%-14s %5d MB  %6.2f s  %4.0f MB/s  %5.0f KB held\n", s.name, megabytes, seconds[i], float64(megabytes)/seconds[i], heap[i]/1e3)
	}
	atMost(s.name+": time for ten times the bytes", 2*seconds[1]/(seconds[0]+seconds[2]), 12)
	atMost(s.name+": memory for ten times the bytes", 2*heap[1]/(heap[0]+heap[2]), 1.2)
	return nil
}

// write makes a file of at least size bytes, and returns how many of its rows have a delay over 30.
func (s fileShape) write(path string, size int) (late int, err error) {
	var block strings.Builder
	for delay := range 100 {
		fmt.Fprintf(&block, s.row, delay, 17*delay)
	}
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	w := bufio.NewWriterSize(file, 1<<20) // Flush reports a failed write
	_, _ = w.WriteString(s.head)
	for written := 0; written < size; written += block.Len() {
		_, _ = w.WriteString(block.String())
		late += 69
	}
	_, _ = w.WriteString(s.tail)
	return late, errors.Join(w.Flush(), file.Close())
}

// grepFile returns the time that filtering a file takes, and the most live heap that it adds.
func grepFile(ctx context.Context, path string, want int) (seconds, heap float64, err error) {
	f, err := filter.Parse(`origin == "SFO" && delay > 30`)
	if err != nil {
		return 0, 0, err
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, 0, err
	}
	defer file.Close()

	before, start := filesLiveHeap(), time.Now()
	var sampled int64
	reader, err := records.Open(path, file, records.Options{Progress: func(read int64) {
		if step := read / 20e6; step != sampled { // in both readings of a table
			sampled, heap = step, max(heap, filesLiveHeap()-before)
		}
	}})
	if err != nil {
		return 0, 0, err
	}
	defer reader.Close()
	got, err := countMatches(reader, f)
	if err == nil && got != want {
		err = fmt.Errorf("%s: %d records match, not %d", path, got, want)
	}
	return time.Since(start).Seconds(), heap, errors.Join(err, ctx.Err())
}

func countMatches(reader *records.Reader, f *filter.Filter) (n int, err error) {
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return n, nil
		} else if err != nil {
			return n, err
		}
		if matched, err := f.Match(filter.Message{Payload: record.Data}); err != nil {
			return n, err
		} else if matched {
			n++
		}
	}
}

func filesLiveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its contents through one collection
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
