package table

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func parse(t *testing.T, source string) *filter.Filter {
	f, err := filter.Parse(source)
	testkit.Must(t, err)
	return f
}

func rulesOf(t *testing.T, key, order string) Rules {
	rules := Rules{Filter: parse(t, "true"), Delete: parse(t, "gone"), Key: make([]filter.Field, 1), Remember: time.Hour, Quota: Quota{1 << 20, 1 << 30, 1 << 20}}
	testkit.Must(t, rules.Key[0].UnmarshalText([]byte(key)))
	testkit.Must(t, rules.Order.UnmarshalText([]byte(order)))
	return rules
}

func take(t *testing.T, table *Table, now time.Time, format string, args ...any) {
	testkit.Must(t, table.Take(now, filter.Message{Payload: fmt.Appendf(nil, format, args...), Time: now}))
}

func matching(image *Image, scanned, f *filter.Filter) (found map[string]string, read int) {
	found = map[string]string{}
	for scan := image.Scan(scanned); ; {
		records, more := scan.Next()
		if !more {
			return found, read
		}
		for _, r := range records {
			read++
			if matches, _ := f.Match(r.Message()); matches {
				found[r.Key] = string(r.Message().Payload)
			}
		}
	}
}

// Whenever a crash comes, the pages that are kept give the same table; an image never changes; and a column hides no match.
func TestPagesImagesAndColumnsAgreeWithTheTable(t *testing.T) {
	r, rules, all := rand.New(rand.NewPCG(1, 2)), rulesOf(t, "id", "v"), parse(t, "true")
	rules.Expire, rules.Remember = 9*time.Second, 3*time.Second
	values := []string{`1`, `1.0`, `-1`, `0`, `2.5`, `"1"`, `"a"`, `true`, `false`, `null`, `[1]`, `9007199254740993`, `9007199254740992`, `18446744073709551615`}
	var filters []*filter.Filter
	for _, source := range []string{
		`x == 1`, `x != 1`, `x == "1"`, `x in ["a", "b"]`, `x`, `!x`, `x > 0 && id < 300`, `x <= 0`, `x == 9007199254740993`, `x > 9007199254740992`,
		`x != "a"`, `x == 1 || id == 5`, `x in [1, 2.5, -1] && id in 100..200`, `x == 18446744073709551615`, `x startsWith "a"`,
	} {
		filters = append(filters, parse(t, source))
	}
	table, now, pad := New(rules), time.Unix(1e9, 0), strings.Repeat("p", 400)
	var pages [][]byte
	sweptFrom, sweeps := -1, 0
	for round := range 40 {
		image := table.Image()
		before, _ := matching(image, all, all)
		for range r.IntN(400) {
			take(t, table, now, `{"id":%d,"v":%d,"x":%s,"gone":%t,"pad":%q}`, r.IntN(1200), round+r.IntN(3), values[r.IntN(len(values))], r.IntN(8) == 0, pad)
		}
		now = now.Add(time.Second)
		table.Advance(now)
		f := filters[round%len(filters)]
		table.Index(now, f)
		for range r.IntN(3) {
			table.Fill()
		}
		if after, _ := matching(image, all, all); !maps.Equal(before, after) {
			t.Fatalf("round %d changed an image", round)
		}
		want, _ := matching(table.Image(), all, f)
		if got, _ := matching(table.Image(), f, f); !maps.Equal(got, want) {
			t.Fatalf("round %d: a scan for %s found %d records of %d", round, f, len(got), len(want))
		}

		if pages = append(pages, bytes.Clone(table.Page())); sweptFrom >= 0 && !table.Sweeping() {
			pages, sweptFrom, sweeps = pages[sweptFrom:], -1, sweeps+1
		} else if sweptFrom < 0 && r.IntN(3) == 0 {
			sweptFrom = len(pages)
			table.Sweep()
		}
		again := New(rules)
		for _, page := range pages {
			testkit.Must(t, again.Load(page))
		}
		got, _ := matching(again.Image(), all, all)
		want, _ = matching(table.Image(), all, all)
		if !maps.Equal(got, want) || again.State != table.State || again.bytes != table.bytes || len(again.deadlines.heap) != len(table.deadlines.heap) {
			t.Fatalf("round %d: the pages give %d records of %d, and %d bytes of %d", round, len(got), len(want), again.bytes, table.bytes)
		}
	}
	for table.Fill() {
	}
	if found, read := matching(table.Image(), filters[3], filters[3]); sweeps < 3 || len(found) == 0 || read != len(found) {
		t.Errorf("there were %d sweeps, and an equality read %d records to find %d", sweeps, read, len(found))
	}
	for cut := range 200 {
		if page := pages[0]; New(rules).Load(page[:cut*len(page)/200]) == nil {
			t.Fatal("a page that was cut short was loaded")
		}
	}
}

func TestOrderFollowsWhatAValueSpells(t *testing.T) {
	for _, rising := range []string{
		`-1e300 -9007199254740993 -9007199254740992 -1.5 0 1e-9 9 "10" 9007199254740992 "9007199254740993" 9223372036854775807 9223372036854775808 18446744073709551614 18446744073709551615 1e300`,
		`"1969-12-31" "2026-01-01T10:00:00+02:00" "2026-01-01T09:00:00Z" "2026-01-01T09:00:00.5Z" "2026/01/02"`,
		`"01HZX" "01HZY" "a"`,
	} {
		values := strings.Fields(rising)
		for i, first := range values {
			for j, second := range values {
				table := New(rulesOf(t, "id", "v"))
				take(t, table, time.Time{}, `{"id":1,"v":%s}`, first)
				take(t, table, time.Time{}, `{"id":1,"v":%s}`, second)
				if taken := len(table.Changes()) == 2; taken != (j > i) || taken == (table.Late == 1) {
					t.Errorf("%s after %s was taken: %t", second, first, taken)
				}
			}
		}
	}
}

func TestEqualValuesAreOneKey(t *testing.T) {
	for value, want := range map[string]string{
		`7`: `[7]`, `7.0`: `[7]`, `70e-1`: `[7]`, `-0`: `[0]`, `"7"`: `["7"]`, `2.5`: `[2.5]`, `true`: `[true]`, `""`: `[""]`, `18446744073709551615`: `[18446744073709551615]`,
		`"Köln\r\n\"😀"`: `["K\u00f6ln\u000d\u000a\"\ud83d\ude00"]`, `null`: "", `[1]`: "", `{}`: "", `123456789012345678901234`: "", `1e999`: "",
		`"` + strings.Repeat("k", MostKeyBytes) + `"`: "",
	} {
		table, got := New(rulesOf(t, "id", "")), ""
		take(t, table, time.Time{}, `{"id":%s}`, value)
		if changes := table.Changes(); len(changes) > 0 {
			got = changes[0].After.Key
		}
		if got != want || (table.Keyless == 1) != (want == "") {
			t.Errorf("%.50s has the key %s, want %s", value, got, want)
		}
	}
}
