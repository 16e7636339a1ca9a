package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

var performancePath = filepath.Join("..", "docs", "performance.md")

const (
	blockBegins = "<!-- `go run . peers` writes from here -->\n"
	blockEnds   = "<!-- to here -->\n"
)

// A performancePage is the text on either side of the block of figures.
type performancePage struct{ before, after string }

func readPerformancePage() (performancePage, error) {
	text, err := os.ReadFile(performancePath)
	if err != nil {
		return performancePage{}, fmt.Errorf("%w; run this from the bench folder", err)
	}
	before, rest, _ := strings.Cut(string(text), blockBegins)
	_, after, found := strings.Cut(rest, blockEnds)
	if !found {
		return performancePage{}, fmt.Errorf("%s has no place for the figures: put the lines %q and %q in it", performancePath, blockBegins, blockEnds)
	}
	return performancePage{before, after}, nil
}

func writePerformancePage(race brokerRace, figures []figure) error {
	page, err := readPerformancePage()
	if err != nil {
		return err
	}
	var block strings.Builder
	fmt.Fprintf(&block, "\nOn %s, with %s, %s and Quamina %s. Turns last %v.\n\n",
		machine(), runtime.Version(), strings.Join(race.versions, ", "), moduleVersion("quamina.net/go/quamina"), *peerTurn)
	for _, plot := range []barPlot{
		{"peers-rate.svg", "Messages a second: 1,000 interests, 256 B, one match each", brokerBars(race.rates, "")},
		{"peers-latency.svg", "99th percentile of latency, each at half its own rate", brokerBars(race.delays, " ms")},
	} {
		if err := plot.save(); err != nil {
			return err
		}
		fmt.Fprintf(&block, "![%s](images/%s)\n\n", plot.summary(), plot.file)
	}
	block.WriteString("| Figure | Measured | Target |\n|---|---|---|\n")
	for _, f := range figures {
		fmt.Fprintf(&block, "| %s | %s | %s |\n", f.what, rounded(f.got), f.verdict())
	}
	return os.WriteFile(performancePath, []byte(page.before+blockBegins+block.String()+"\n"+blockEnds+page.after), 0o644)
}

func (f figure) verdict() string {
	text, met := fmt.Sprintf("%g or more", f.target.limit), f.got >= f.target.limit
	if f.target.most {
		text, met = fmt.Sprintf("%g or less", f.target.limit), f.got <= f.target.limit
	}
	if !met {
		text += ": **missed**"
	}
	return text
}

func brokerBars(values []float64, unit string) (bars []bar) {
	for i, b := range peerBrokers {
		bars = append(bars, bar{b.name, values[i], rounded(values[i]) + unit, i == whereSubjects || i == goClient})
	}
	return bars
}

// rounded keeps three digits, and at most two decimals.
func rounded(x float64) string {
	x, _ = strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64) // it reads what fmt writes
	return humanize.Commaf(math.Round(x*100) / 100)
}

func machine() string {
	cores := fmt.Sprint(runtime.NumCPU(), " cores")
	if text, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		if model := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(text); model != nil {
			return cores + " of " + string(model[1])
		}
	}
	return cores
}

func moduleVersion(path string) string {
	if info, found := debug.ReadBuildInfo(); found {
		for _, module := range info.Deps {
			if module.Path == path {
				return module.Version
			}
		}
	}
	return "of unknown version"
}
