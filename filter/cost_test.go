package filter_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
)

// joined formats 0 to n-1 and joins them.
func joined(n int, format, separator string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, separator)
}

func TestLimitsRefuseClearly(t *testing.T) {
	nested := func(open, end string, n int) string { return strings.Repeat(open, n) + "a" + strings.Repeat(end, n) }
	parse(t, "a in ["+joined(10_000, "%d", ",")+"]")
	parse(t, nested("(", ")", 128))
	for src, want := range map[string]string{
		`a == "` + strings.Repeat("x", 64<<10) + `"`: "limit of 65536", "a in [" + joined(10_001, "%d", ",") + "]": "limit of 10000",
		nested("(", ")", 129): "limit of 128", nested("!", "", 60_000): "limit of 128", nested("-", "", 60_000): "limit of 128",
		nested("[", "]", 30_000): "limit of 128", nested("any(a,", ")", 5000): "limit of 128", nested("a?a:", "", 5000): "limit of 128",
		nested("(", " in 1..2)", 100):                        "too intricate",
		`a matches "` + strings.Repeat(`\\w{1000}`, 6) + `"`: "too large",
		`a like '` + strings.Repeat("%a", 3000) + `'`:        "too large",
		joined(30, `a matches "%dx{1000}"`, "||"):            "too large",
		`a matches "` + strings.Repeat(`\\pL`, 10_000) + `"`: "too large",
	} {
		if _, err := lenient.Parse(src); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 300 {
			t.Errorf("%.40s: got %.300v, want %q", src, err, want)
		}
	}
	if _, err := filter.Parse("cidr(" + strings.Repeat("a", 1000) + ", [" + joined(250, `"10.%d.0.0/16"`, ",") + "])"); err == nil {
		t.Error("a long address is copied for each network")
	}
	deep := parse(t, nested("distance(", ", b, 0, 180)", 100)+" < 5") // each level has two boxes
	if filter.NewIndex[int](filter.Limits{}).Add(deep, 1); deep.Implies(parse(t, "c > 1")) {
		t.Error("a distance implies something of another field")
	}
	tight := filter.Limits{FilterBytes: 20, ListItems: 2, Nesting: 2, PayloadBytes: 10}
	for _, src := range []string{"a == 1 && b == 2 && c", "a in [1, 2, 3]", "(((a)))"} {
		if _, err := tight.Parse(src); err == nil {
			t.Errorf("%s was accepted", src)
		}
	}
	for _, doc := range []string{"[[[1]]]", "[1,2,3,4,5]"} {
		if _, err := filter.NewIndex[int](tight).NewMatcher().Match(payload(doc)); err == nil {
			t.Errorf("%s was accepted", doc)
		}
	}
}

func TestACostlyFilterIsReportedAndTheRestMatch(t *testing.T) {
	t.Parallel()
	m := payload(`{"l":[` + joined(5000, "%d", ",") + `],"s":"` + strings.Repeat("ab", 10_000) + `"}`)
	limits := filter.Limits{Steps: 10_000}
	costly := []string{`any(l, any(l, # < 0))`, `not any(l, lower(s) == "")`, `all(l, # in l)`, `all(l, l == l)`, `any(l, l[-1] < 0)`}
	linear := []string{`all(l, # >= 0)`, `len(l) == 5000`, `4999 in l`, `upper(s) endsWith "AB"`, `s matches "^(ab)+$"`, `l[-1] > l[0]`}
	ix := filter.NewIndex[string](limits)
	for _, src := range slices.Concat(costly, linear) {
		f, err := limits.Parse(src)
		if err != nil {
			t.Fatal(err)
		}
		ix.Add(f, src)
		if ok, err := f.Match(m); errors.Is(err, filter.ErrCostly) != slices.Contains(costly, src) || ok != (err == nil) {
			t.Errorf("%s: got %v, %v", src, ok, err)
		}
	}
	matcher := ix.NewMatcher()
	got, err := matcher.Match(m)
	sorted := func(s []string) []string { return slices.Sorted(slices.Values(s)) }
	if err != nil || !slices.Equal(sorted(got), sorted(linear)) || !slices.Equal(sorted(matcher.Costly()), sorted(costly)) {
		t.Errorf("matched %q (%v), and found %q costly", got, err, matcher.Costly())
	}
}

func TestOneMessageNeverExhaustsAFilterOfLinearCost(t *testing.T) {
	t.Parallel()
	m := payload(`{"least":-1,"l":[` + strings.Repeat("1,", 5000) + `1e308],"text":"` + strings.Repeat("word ", 4000) + `Refund"}`)
	limits := filter.Limits{Steps: 1}
	for _, src := range []string{
		`text matches "(?i)\\b(error|urgent|refund|cancel)\\b"`, `text matches "[a-z ]{100}R"`, joined(30, `lower(text) not contains "%d"`, "&&"),
		joined(30, `all(l, # > least - %d)`, "&&"), `all(l, # % 0.3 < 1 && # ** 0.5 > 0 && # not in [3, 4, 5, 6, 7, 8, 9, 10, 11])`,
	} {
		f, err := limits.Parse(src)
		if err != nil {
			t.Fatal(err)
		}
		ix := filter.NewIndex[int](limits)
		ix.Add(f, 1)
		got, _ := ix.NewMatcher().Match(m)
		if ok, err := f.Match(m); !ok || len(got) != 1 {
			t.Errorf("%.80s: got %v (%v) alone, and %v from an index", src, ok, err, got)
		}
	}
}
