package routing_test

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/odn/internal/routing"
)

const (
	exampleCosts = `AB4 AC6 AD7 AE5 AF9 AG8 AH9 BC4 BD3 BE5 BF8 BG7 BH6 CD3 CE2
		CF7 CG9 CH5 DE1 DF6 DG2 DH8 EF3 EG6 EH7 FG2 FH4 GH1`
	exampleTags = "A:PO B:PO C:PO D:P E:O F:O G:M H:PM"
)

type costs map[[2]string]float64

func (c costs) get(from, to string) (float64, bool) {
	v, ok := c[[2]string{from, to}]
	return v, ok
}

func (c costs) weight(chain routing.Chain) (total float64) {
	for _, e := range chain.Edges {
		total += max(c[[2]string{e.From, e.To}], c[[2]string{e.To, e.From}])
	}
	return total
}

// parseCosts reads words such as AB4, leaving out the pairs that are down.
func parseCosts(text string, down func(pair string) bool) costs {
	c := costs{}
	for _, word := range strings.Fields(text) {
		if down == nil || !down(word[:2]) {
			v, _ := strconv.ParseFloat(word[2:], 64)
			c[[2]string{word[:1], word[1:2]}], c[[2]string{word[1:2], word[:1]}] = v, v
		}
	}
	return c
}

// parseMembers reads words such as A:PO or A:PO:X, the last part being a domain.
func parseMembers(text string) (members []routing.Member) {
	letters := map[rune]routing.Tags{'P': routing.Produces, 'O': routing.Objects, 'M': routing.Meta}
	for _, word := range strings.Fields(text) {
		parts := strings.Split(word+":", ":")
		m := routing.Member{ID: parts[0], Domain: parts[2]}
		for _, r := range parts[1] {
			m.Tags |= letters[r]
		}
		members = append(members, m)
	}
	return members
}

func TestWorkedExample(t *testing.T) {
	west := func(site byte) bool { return strings.IndexByte("ABEG", site) >= 0 }
	for _, c := range []struct {
		name, members, edges string
		down                 func(pair string) bool
		total                float64
		degraded             bool
	}{
		{name: "all links up", members: exampleTags, edges: "A=B B=C D>B H>C A>E E>F F~G G~H", total: 27},
		{name: "no core", members: "D:P E:O F:O G:M H:PM", edges: "D>E H>E E>F F~G G~H", total: 14},
		{name: "meta only", members: "D:P G:M H:PM", edges: "D~G H~G G~H", total: 4},
		{name: "no consumers", members: "D:P H:P"},
		{
			name: "partition", members: exampleTags, edges: "A=B A>E E~G D>C H>C C>F F~H", total: 34,
			down: func(p string) bool { return west(p[0]) != west(p[1]) },
		},
		{
			name: "degraded", members: exampleTags, edges: "A=B B=D D=E D=G G=H G=F D=C", total: 16, degraded: true,
			down: func(p string) bool { return p == "AC" || p == "BC" },
		},
		{
			name: "domains", members: "A:PO:X B:PO:X C:PO:Y D:P:Z E:O:X F:O:Y G:M:Y H:PM:Z",
			edges: "A=B A>E C>F F~G D~H A=C D>C H>C C~H", total: 45,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			cost := parseCosts(exampleCosts, c.down)
			if _, up := cost.get("E", "C"); up {
				cost[[2]string{"E", "C"}] = 9
			}
			chain := routing.Route(routing.Group{
				Members: parseMembers(c.members), Cost: cost.get, DomainCost: parseCosts("XY10 XZ30 YZ20", nil).get,
			})
			if chain.String() != c.edges || cost.weight(chain) != c.total || chain.Degraded != c.degraded {
				t.Fatalf("got %q weighing %v (degraded %v), want %q weighing %v", chain, cost.weight(chain), chain.Degraded, c.edges, c.total)
			}
		})
	}
}

func TestCoreOfMeasuredSitesIsTheirMinimumSpanningTree(t *testing.T) {
	file, err := os.Open(testkit.Data(t, "latency/rtt.csv"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	cost := costs{}
	var members []routing.Member
	for _, row := range rows[1:] {
		members = append(members, routing.Member{ID: row[0], Tags: routing.Produces | routing.Objects})
		for i, cell := range row[1:] {
			if cost[[2]string{row[0], rows[0][i+1]}], err = strconv.ParseFloat(cell, 64); err != nil {
				t.Fatal(err)
			}
		}
	}
	chain := routing.Route(routing.Group{Members: members, Cost: cost.get})
	if len(chain.Edges) != 45 || cost.weight(chain) != 1173 {
		t.Fatalf("%d edges weigh %v, want 45 that weigh 1173", len(chain.Edges), cost.weight(chain))
	}
}

// reach lists where something starting at a site gets to along the given steps.
func reach(start string, sites []routing.Member, step func(from, to string) bool) map[string]bool {
	seen := map[string]bool{start: true}
	for queue := []string{start}; len(queue) > 0; queue = queue[1:] {
		for _, m := range sites {
			if !seen[m.ID] && step(queue[0], m.ID) {
				seen[m.ID] = true
				queue = append(queue, m.ID)
			}
		}
	}
	return seen
}

func randomGroup(rng *rand.Rand) ([]routing.Member, costs) {
	members := make([]routing.Member, 1+rng.IntN(12))
	domains, loss := 1+rng.IntN(4), rng.Float64()*float64(rng.IntN(2))
	cost := costs{}
	for i := range members {
		members[i] = routing.Member{ID: fmt.Sprint("s", i), Tags: routing.Tags(1 + rng.IntN(7)), Domain: fmt.Sprint(rng.IntN(domains))}
		for _, m := range members[:i] {
			if rng.Float64() >= loss {
				cost[[2]string{m.ID, members[i].ID}] = float64(1 + rng.IntN(9))
				cost[[2]string{members[i].ID, m.ID}] = float64(1 + rng.IntN(9))
			}
		}
	}
	return members, cost
}

func TestEveryProducerReachesEveryConsumerOfItsPartition(t *testing.T) {
	for seed := range uint64(4000) {
		rng := rand.New(rand.NewPCG(seed, 1))
		members, cost := randomGroup(rng)
		chain := routing.Route(routing.Group{Members: members, Cost: cost.get})
		linked := func(from, to string) bool { _, ok := cost.get(from, to); return ok }
		informs := func(from, to string) bool {
			return slices.ContainsFunc(chain.Edges, func(e routing.Edge) bool {
				return e.From == from && e.To == to || e.Flow == routing.BothWays && e.From == to && e.To == from
			})
		}
		for _, e := range chain.Edges {
			if !linked(e.From, e.To) {
				t.Fatalf("seed %d: %v uses a link that is down", seed, e)
			}
		}
		for _, p := range members {
			if p.Tags&routing.Produces == 0 {
				continue
			}
			partition, informed := reach(p.ID, members, linked), reach(p.ID, members, informs)
			for _, c := range members {
				if c == p || !partition[c.ID] {
					continue
				}
				if c.Tags&routing.Objects != 0 && chain.Suppliers(p.ID, c.ID) == nil || c.Tags != routing.Produces && !informed[c.ID] {
					t.Fatalf("seed %d: %v does not reach %v along %v", seed, p, c, chain)
				}
			}
		}
		rng.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
		if again := routing.Route(routing.Group{Members: members, Cost: cost.get}); again.String() != chain.String() {
			t.Fatalf("seed %d: the order of members changed %v to %v", seed, chain, again)
		}
	}
}

func TestSuppliersRunBackToTheProducer(t *testing.T) {
	chain := routing.Route(routing.Group{Members: parseMembers(exampleTags), Cost: parseCosts(exampleCosts, nil).get})
	if got := chain.Suppliers("D", "G"); got != nil {
		t.Errorf("a consumer of meta-information is supplied objects by %v", got)
	}
	if got := strings.Join(chain.Suppliers("D", "F"), ""); got != "ECBD" {
		t.Errorf("F gets D's objects through %s along %v", got, chain)
	}
}

func TestDamperHoldsAFlapAndLetsGoOfALoss(t *testing.T) {
	damper := routing.Damper{Hold: 5 * time.Second}
	cost := parseCosts("AB1000", nil)
	both, alone := []string{"A", "B"}, []string{"A"}
	for _, step := range []struct {
		second  int64
		members []string
		held    bool
	}{{0, both, true}, {1, alone, true}, {8, both, true}, {9, alone, true}, {16, alone, true}, {17, alone, false}, {18, both, true}} {
		view := damper.Observe(time.Unix(step.second, 0), step.members, cost.get)
		if _, up := view.Cost("A", "B"); up != step.held || slices.Contains(view.Members, "B") != step.held {
			t.Fatalf("at %d s the view has %v, and AB up is %v", step.second, view.Members, up)
		}
		if step.second == 16 && !view.Expires.Equal(time.Unix(17, 0)) {
			t.Fatalf("the view expires at %v", view.Expires)
		}
	}
}

func ExampleRoute() {
	chain := routing.Route(routing.Group{
		Members: []routing.Member{
			{ID: "cork", Tags: routing.Produces | routing.Objects},
			{ID: "lima", Tags: routing.Objects},
			{ID: "quito", Tags: routing.Meta},
		},
		Cost: func(from, to string) (float64, bool) {
			if from == "cork" || to == "cork" {
				return 180, true
			}
			return 30, true
		},
	})
	fmt.Println(chain)
	// Output: cork>lima lima~quito
}
