package board

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/value"
)

func TestPartsAreCombinedOnlyWhenTheyAddUp(t *testing.T) {
	f := newFloor(t, "ann")
	f.serve("low", "with price = 1", "t: k* n where n < 10")
	request := f.post("ann", "Get k where n > 5 with price = 3")
	f.want(request, "open")
	f.serve("overlapping", "with price = 1", "t: k* n where n > 7") // It cannot leave out what low sells.
	f.serve("gap", "with price = 1", "t: k* n where n > 10")
	f.want(request, "open")
	f.serve("dear", "with price = 3", "t: k* n where n >= 10")
	f.want(request, "open")
	f.serve("ten", "with price = 1", "t: k* n where n = 10")
	f.want(request, "assigned from low and gap and ten at 3.00")
	f.serve("whole", "with price = 3", "t: k* n")
	f.want(f.post("ann", "Get k where n > 5 with price = 3"), "assigned from whole at 3.00")
	f.want(f.post("ann", "Get k where n > 5 and n <= 10 with price = 3"), "assigned from low and ten at 2.00")
	f.want(f.post("ann", "Get k where n < 3 using all sellers with price = 9"), "assigned from low and whole at 4.00")
}

// A seller that does not say that it runs a job's Select is given only what a job's tables can say.
func TestASellerGetsNoJobThatItCouldMisread(t *testing.T) {
	f := newFloor(t, "ann")
	views := viewsOf("t: n word")
	views[0].Columns[1].Type = wire.ColumnText
	offer := f.launch("plain", client.MarketPost{Name: "db", Views: views})
	f.post("ann", "Get sum(n) where (n < 1 or n > 5) and word in ('a', 'b')")
	job := f.jobs(offer)[0]
	f.equal("the job", []any{job.Query, job.Tables, job.Select}, "[Get t.n where t.word in ('a', 'b') [{t [] [{word = [a b]}]}] []]")
	f.says(f.task(f.post("ann", "Get n order by word")).Closest, "word can be compared only by its seller")

	request := f.post("ann", "Get n")
	views = slices.Clone(views)
	views[0].Where = "n > 5"
	f.launch("plain", client.MarketPost{Name: "db", Views: views})
	f.want(request, "failed from plain at 0.00")

	_, closest := f.Bids("old", Agent{ID: "a", Buyer: "bob"}, 0)
	f.says(closest, "must be upgraded")
}

func TestCountingRowsNeedsOneTable(t *testing.T) {
	f := newFloor(t, "ann")
	f.serve("shop", "", "t: a")
	f.equal("with one table", f.task(f.post("ann", "Get count(*)")).MQL, "Get count(t.*)")
	waiting := f.post("ann", "Get count(u.*)")
	f.serve("other", "", "u: b")
	f.want(waiting, "assigned from other at 0.00")
	f.says(f.refusal("ann", client.MarketPost{MQL: "Get count(*)"}), "count(TABLE.*)")
	f.says(f.refusal("ann", client.MarketPost{MQL: "Get a, count(*)"}), `add it to "group by"`)
}

func TestAPartialRequestGoesWithoutOnlyWhatItCannotHave(t *testing.T) {
	f := newFloor(t, "ann")
	f.serve("left", "with price = 1", "t: k* a")
	f.serve("right", "with price = 2", "t: k* b")
	f.serve("apart", "with price = 1", "u: k* c")
	f.equal("too dear", f.task(f.post("ann", "Get a, b, z using semantic partial with price = 2")).Deals[0].Missing, "[b z]")
	for _, text := range []string{"Get a, c", "Get distinct a, z", "Get a, count(z) group by a"} {
		f.want(f.post("ann", text+" using semantic partial with price = 9"), "open")
	}
}

func TestWithLoginsOthersSeeOnlyTheSideTheItemsAndThePrice(t *testing.T) {
	f := newFloor(t, "ann")
	f.logins = true
	offer := f.serve("clinic", "with price = 2", "t: name illness where illness != 'gout'")
	f.post("ann", "Get name where illness = 'measles' with price = 3")
	f.post("ann", "Get name where illness = 'mumps' with price = 1")
	f.deliver(offer)
	seenBy := func(v Viewer) string {
		quote, err := f.Quote(v, client.MarketPost{MQL: "Get name where illness = 'flu' with price = 9"}, [Steps + 1][]Bid{})
		f.done(err)
		seen, err := json.Marshal([]any{
			f.Tasks(v, client.MarketList{}), f.Tasks(v, client.MarketList{Owner: "ann"}), f.Log(v, client.MarketLog{}), f.Deals(v, client.MarketList{}),
			f.Stats(v), f.Catalogue(v, ""), quote, f.task(f.post(v.Name, "Get name")).Closest, f.task(f.post(v.Name, "Provide name, illness with price = 9")).Closest,
		})
		f.done(err)
		return string(seen)
	}
	for v, secrets := range map[Viewer]string{{Name: "eve"}: "ann clinic measles mumps gout", {Name: "clinic"}: "mumps"} {
		seen := seenBy(v)
		for secret := range strings.FieldsSeq(secrets) {
			if strings.Contains(strings.ReplaceAll(seen, "cannot", ""), secret) {
				t.Errorf("%s can see %q in %s", v.Name, secret, seen)
			}
		}
		f.says(seen, `"side":"request","owner":"","items":["name","illness"]`)
	}
	f.says(seenBy(Viewer{Name: "clinic"}), `"owner":"ann","mql":"Get name where illness = 'measles'`)
	f.says(seenBy(admin), "mumps")

	stats := f.Stats(Viewer{Name: "bounded", Bounded: true})
	f.equal("a bounded login's totals", []any{stats.Requests, stats.Offers, stats.Volume, stats.Events, stats.Topics}, "[0 0 0.00 map[] []]")
	stats = f.Stats(Viewer{Name: "ann", Bounded: true})
	f.equal("those of one that has traded", []any{stats.Requests, stats.Offers, stats.Volume, stats.Events[wire.MarketRequest]}, "[1 0 2.00 2]")
}

func TestTheSpanTreeAgreesWithAScan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func(t *rapid.T) span {
			x, y := rapid.IntRange(10, 40).Draw(t, "x"), rapid.IntRange(10, 40).Draw(t, "y")
			return span{value.Text, fmt.Sprint(min(x, y)), fmt.Sprint(max(x, y))}
		}
		ix, groups := newIndex(), []*group{}
		t.Repeat(map[string]func(*rapid.T){
			"plant": func(t *rapid.T) {
				ix.made++
				groups = append(groups, &group{shape: &shape{}, id: ix.made})
				ix.plant(groups[len(groups)-1], "n", draw(t))
			},
			"uproot": func(t *rapid.T) {
				if at := rapid.IntRange(0, 20).Draw(t, "group"); at < len(groups) {
					ix.uproot(groups[at])
					groups = slices.Delete(groups, at, at+1)
				}
			},
			"": func(t *rapid.T) {
				s := draw(t)
				want := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return g.planted[0].node.high < s.low || g.planted[0].node.low > s.high })
				if got := distinct([][]*group{ix.reaching("n", s, false, math.MaxInt)}); !slices.Equal(got, want) {
					t.Fatalf("%v reaches %d groups, want %d", s, len(got), len(want))
				}
			},
		})
	})
}

func TestAStandingTaskStopsTradingOnceItsOwnerIsBounded(t *testing.T) {
	f := newFloor(t)
	request := f.post("ann", "Get x")
	f.bounded = "ann"
	f.serve("shop", "", "t: x")
	f.want(request, "open")
}

func TestManyPartsAddUp(t *testing.T) {
	f := newFloor(t)
	for i := range mostPooled {
		f.serve(fmt.Sprint("s", i), "", fmt.Sprintf("t: k* n where n >= %d and n < %d", i, i+1))
	}
	f.equal("sellers", len(f.task(f.post("ann", "Get k where n >= 0 and n < 128")).Deals[0].Sales), "128")
}
