package board

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func drawPost(t *rapid.T) client.MarketPost {
	pick := func(label string, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, label) }
	verb, price := pick("verb", "Get", "Get", "Provide", "serve"), rapid.IntRange(2, 8).Draw(t, "price")
	limit := price - 2
	if verb == "Get" {
		limit = price + 2
	}
	terms := "using " + pick("option", "match 0", "match 20", "auction 2", "auction 3", "auction 4", "semantic partial", "evaluate f") +
		fmt.Sprintf(" with price = %d", price) + pick("deadline", "", " and deadline = '3 min'") +
		pick("moving", "", fmt.Sprint(" and limit = ", limit), fmt.Sprint(" and decay = 1 and limit = ", limit))
	if verb == "serve" {
		return client.MarketPost{Name: pick("name", "", "db"), MQL: terms, Views: viewsOf(strings.Split(pick("tables", "t: k* a", "u: k* b c", "t: k* a;u: k* b"), ";")...)}
	}
	return client.MarketPost{
		MQL:  verb + " " + pick("outputs", "a", "b", "a, b", "c, a") + pick("where", "", " where b = 1", " where b = 2", " where b > 1 and c = 'x'", " where b <= 2", " where b in (1, 3)", " where b = 1 or b = 'x'") + " " + terms,
		Loan: verb == "Get" && pick("loan", "", "yes") != "",
	}
}

// checkNothingIsMissed compares the index with a scan of every pair.
func (f *floor) checkNothingIsMissed() {
	tasks := slices.SortedFunc(maps.Values(f.tasks), earlier)
	for _, r := range tasks {
		if len(r.Deals) > int(r.Step)+1 {
			f.t.Fatalf("%s was assigned %d times", r.Text, len(r.Deals))
		}
		for _, o := range tasks {
			if r.Offer || !o.Offer || r.group == nil || o.group == nil || !r.shape().suits(o.shape()) {
				continue
			}
			if _, err := (planner{request: r.shape()}).alone(candidate{task: o, shape: o.shape()}); err != nil {
				continue
			}
			for step := range Steps + 1 {
				if _, ok := f.fit(r, o, step); ok {
					f.t.Fatalf("%q and %q %v both wait, though they fit at step %d", r.Text, o.Text, o.Views, step)
				}
			}
		}
	}
}

// The floor checks the books after every move.
func TestAnyHistoryKeepsTheBooksAndMissesNoMatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		owners := []string{"ann", "bob", "broke"}
		f := newFloor(t, owners[:2]...)
		f.define(wire.EntryFunction, "f", "false")
		ids := []string{f.post("ann", "Get z")}
		some := func(t *rapid.T) string { return rapid.SampledFrom(ids).Draw(t, "task") }
		post := func(t *rapid.T) { ids = append(ids, f.launch(rapid.SampledFrom(owners).Draw(t, "owner"), drawPost(t))) }
		t.Repeat(map[string]func(*rapid.T){
			"post": post, "post another": post, "post a third": post,
			"wait":    func(*rapid.T) { f.pass(85 * time.Second) },
			"restart": func(*rapid.T) { f.restart() },
			"cancel":  func(t *rapid.T) { f.done(f.Cancel(admin, some(t))) },
			"deliver": func(t *rapid.T) {
				f.deliver(some(t))
				for _, id := range f.errands {
					f.Complete(id, Result{Pages: 1}, nil)
				}
				f.done(nil)
			},
			"revise": func(t *rapid.T) {
				_ = f.Revise(admin, some(t), "with price = 5") // Many tasks cannot be.
				f.done(nil)
			},
			"swap": func(t *rapid.T) {
				f.define(wire.EntryFunction, "f", rapid.SampledFrom([]string{"ask <= bid + 1", "step == 2", "backlog == 0"}).Draw(t, "function"))
			},
			"": func(*rapid.T) { f.checkNothingIsMissed() },
		})
	})
}

// Work is counted, not timed: the benchmark has the times, and the million.
func TestCheck28MatchingDoesNotScan(t *testing.T) {
	allocations := func(standing int) float64 {
		f := newFloor(t)
		for i := range standing {
			for _, text := range []string{
				fmt.Sprintf("Get x where k = 'k%d'", i), fmt.Sprintf("Provide x where k = 'k%d' with price = 1", i),
				fmt.Sprintf("Get z where n between %d1 and %[1]d8", i), fmt.Sprintf("Provide z where n >= %d0 and n <= %[1]d9 with price = 1", i),
				"Get y", fmt.Sprintf("Provide y with price = %d", i+1),
			} {
				if _, _, err := f.Post(text[:3], client.MarketPost{MQL: text}); err != nil {
					t.Fatal(err)
				}
			}
			f.Drain()
		}
		const runs = 20
		i := 0
		allocated := testing.AllocsPerRun(runs, func() {
			i++
			_, _, _ = f.Post("shop", client.MarketPost{MQL: fmt.Sprintf("Provide x where k = 'k%d'", i)})
			_, _, _ = f.Post("shop", client.MarketPost{MQL: "Provide y"})
			_, _, _ = f.Post("shop", client.MarketPost{MQL: fmt.Sprintf("Provide z where n > %d0 and n < %[1]d9", i)})
			_, _, _ = f.Post("ann", client.MarketPost{MQL: fmt.Sprintf("Get z where n > %d2 and n < %[1]d4", i)})
			_, _, _ = f.Post("ann", client.MarketPost{MQL: fmt.Sprintf("Get x where k = 'k%d'", i)})
		})
		f.equal("deals", len(f.deals), fmt.Sprint(3*(runs+1)))
		asked, _, _, err := f.passer("ann", client.MarketPost{MQL: "Get z where n > 302 and n < 314"})
		f.done(err)
		f.equal("the groups that a range reaches", len(f.index.offersFor(asked.shape())), "2")
		return allocated
	}
	if few, many := allocations(50), allocations(2500); many > 1.2*few {
		t.Errorf("matching allocates %v times among 300 tasks, and %v times among 15,000", few, many)
	}
}
