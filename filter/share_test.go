package filter_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

type owned struct {
	payer  string
	filter *filter.Filter
	handle filter.Handle
}

// A commons is a sharing matcher whose deferred filters are removed, as a caller's are.
type commons struct {
	*filter.Matcher[*owned]
	index *filter.Index[*owned]
	// deferred counts filters by payer.
	deferred map[string]int
}

func newCommons() *commons {
	ix := filter.NewIndex[*owned](filter.Limits{})
	c := &commons{ix.NewMatcher(), ix, map[string]int{}}
	c.Share(func(o *owned) string { return o.payer })
	return c
}

// add declares n filters, with their numbers in place of each N.
func (c *commons) add(t *testing.T, payer string, n int, source string) {
	for i := range n {
		o := &owned{payer: payer, filter: parse(t, strings.ReplaceAll(source, "N", fmt.Sprint(i)))}
		o.handle = c.index.Add(o.filter, o)
	}
}

// match returns the payers whose filters match.
func (c *commons) match(t *testing.T, doc string) (payers []string) {
	matched, err := c.Match(payload(doc))
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range c.Deferred() {
		c.index.Remove(d.Value.handle)
		c.deferred[d.Payer]++
	}
	for _, o := range matched {
		payers = append(payers, o.payer)
	}
	slices.Sort(payers)
	return slices.Compact(payers)
}

const order = `{"a":1,"b":2,"cust":"C1","at":"2026-03-01","text":"no word of it","items":[{"sku":"x"},{"sku":"y"}]}`

func TestOnlyThePayerOfWhatNoLookupAnswersIsDeferred(t *testing.T) {
	t.Parallel()
	for source, deferred := range map[string]bool{
		`a > b + N`: true, `a + N.5 == 0`: true, `text matches "^[x-z]{N}$"`: true, `none(items, .sku != "N")`: true, `a == 1 && b * a > a + N + 1`: true,
		`lower(cust) == "xN"`: false, `cust != "C1" && a != N`: false, `a != N && cust not in ["C1", "N"]`: false, `a - b > N`: false,
		`date(at) > date("2026-03-02T00:00:00.N")`: false, `any(items, .sku == "xN")`: false, `text matches "(?i)wordN"`: false,
	} {
		c := newCommons()
		c.add(t, "quiet", 1, `a < b`)
		c.add(t, "busy", 500, source)
		c.add(t, "quiet too", 1, `lower(cust) == "c1" && a * 2 == b`)
		for range 400 {
			if got := c.match(t, order); !slices.Equal(got, []string{"quiet", "quiet too"}) {
				t.Fatalf("%s: matched for %q", source, got)
			}
		}
		if !maps.Equal(c.deferred, map[bool]map[string]int{true: {"busy": 500}}[deferred]) {
			t.Errorf("%s: deferred %v", source, c.deferred)
		}
	}
}

func TestIdleTimeAndSmallSharesDeferNobody(t *testing.T) {
	t.Parallel()
	idle, many := newCommons(), newCommons()
	idle.add(t, "busy", 500, `a > b + N`)
	for i := range 500 {
		many.add(t, fmt.Sprint(i), 1, fmt.Sprintf(`a > b + %d`, i))
	}
	for range 400 {
		idle.Idle(time.Millisecond)
		idle.match(t, order)
		many.match(t, order)
	}
	if len(idle.deferred)+len(many.deferred) > 0 {
		t.Errorf("deferred %v with idle time, and %v of many payers", idle.deferred, many.deferred)
	}
}

func TestOneLargeMessageDefersWhatItCannotPayFor(t *testing.T) {
	t.Parallel()
	c := newCommons()
	c.add(t, "patterns", 1000, `text matches "[x-z]{20}[^N]"`)
	c.add(t, "functions", 1000, `len(lower(text)) + N == 0`)
	c.add(t, "ann", 1, `text matches "[p-s]{9}"`)
	c.add(t, "bob", 1, `text  matches "[p-s]{9}"`)
	c.add(t, "quiet", 1, `a < b`)
	if got := c.match(t, `{"a":1,"b":2,"text":"`+strings.Repeat("word ", 200_000)+`"}`); !slices.Equal(got, []string{"quiet"}) {
		t.Errorf("matched for %q", got)
	}
	if !maps.Equal(c.deferred, map[string]int{"patterns": 1000, "functions": 1000, "ann, bob": 2}) || len(c.Costly()) > 0 {
		t.Errorf("deferred %v, and found %d costly", c.deferred, len(c.Costly()))
	}
}

func TestALongMatchPausesAndCanBeStopped(t *testing.T) {
	t.Parallel()
	m := payload(`{"a":1,"l":[` + joined(1000, "%d", ",") + `],"text":"` + strings.Repeat("word ", 40_000) + `ZZ"}`)
	for source, n := range map[string]int{`text matches "[A-Z]{2}$"`: 1, `all(l, all(l, # >= 0) || true)`: 1, `all(l, # > -1 - N)`: 100} {
		c := newCommons()
		c.add(t, "", n, source)
		matcher, pauses, most := c.index.NewMatcher(), 0, 1
		matcher.Pause(func() bool {
			pauses++
			return pauses < most
		})
		if _, err := matcher.Match(m); !errors.Is(err, filter.ErrStopped) || pauses != 1 {
			t.Errorf("%s: got %v after %d pauses", source, err, pauses)
		}
		most = 1000
		if got, err := matcher.Match(m); len(got) != n || pauses < 3 {
			t.Errorf("%s: got %d matches, %v, after %d pauses", source, len(got), err, pauses)
		}
	}
}
