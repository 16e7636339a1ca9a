package filter_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
)

// filterCase is a line of testdata/*.jsonl.
type filterCase struct {
	Filter      string
	Match, Skip []string
	Refused     string
}

func readCases(t testing.TB, file string) (cases []filterCase) {
	t.Helper()
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(data) {
		var c filterCase
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		cases = append(cases, c)
	}
	return cases
}

func parse(t testing.TB, src string) *filter.Filter {
	t.Helper()
	return parseUnder(t, filter.Limits{}, src)
}

func parseUnder(t testing.TB, limits filter.Limits, src string) *filter.Filter {
	t.Helper()
	limits.Lenient = true
	f, err := limits.Parse(src)
	if err != nil {
		t.Fatalf("Parse(%.200s): %v", src, err)
	}
	return f
}

func payload(s string) filter.Message { return filter.Message{Payload: []byte(s)} }

// check asks the evaluator, the canonical form, Explain and an index.
func check(t *testing.T, src string, m filter.Message, want bool) {
	t.Helper()
	checkUnder(t, filter.Limits{}, src, m, want)
}

func checkUnder(t *testing.T, limits filter.Limits, src string, m filter.Message, want bool) {
	t.Helper()
	f := parseUnder(t, limits, src)
	for _, g := range []*filter.Filter{f, parseUnder(t, limits, f.Canonical())} {
		if got, err := g.Match(m); got != want || err != nil {
			t.Errorf("%s on %q %q: got %v, %v; want %v", g, m.Header, m.Payload, got, err, want)
		}
	}
	if x, err := f.Explain(m); (x.Result == filter.True) != want || err != nil {
		t.Errorf("%s on %q: explained as %+v, %v; want %v", f, m.Payload, x, err, want)
	}
	ix := filter.NewIndex[int](limits)
	ix.Add(f, 1)
	if got, err := ix.NewMatcher().Match(m); (len(got) == 1) != want || len(got) > 1 || err != nil {
		t.Errorf("%s on %q: the index gave %v, %v; want %v", f, m.Payload, got, err, want)
	}
}

func TestCases(t *testing.T) {
	for _, c := range readCases(t, "testdata/filters.jsonl") {
		_, err := filter.Parse(c.Filter)
		if c.Refused == "" && err != nil {
			t.Errorf("%s: %v", c.Filter, err)
		} else if c.Refused != "" {
			if e, ok := errors.AsType[*filter.Error](err); !ok || e.Column < 1 || e.Fix == "" || strings.Contains(e.Error(), "\n") {
				t.Errorf("%s: got %v; want it refused because %s", c.Filter, err, c.Refused)
			}
		}
		for _, p := range c.Match {
			check(t, c.Filter, payload(p), true)
		}
		for _, p := range c.Skip {
			check(t, c.Filter, payload(p), false)
		}
	}
}
