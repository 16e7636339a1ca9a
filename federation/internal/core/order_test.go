package core

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// markets are the offers of the origin in the tests below.
var markets = [][]string{
	{"offer a"},
	{"offer a price=3 least=2"},
	{"offer a rate=1 delay=1s", `offer a delay=200ms price=3 least=2 : kind == "parcel"`, "offer a price=20"},
	{"offer a rate=10 per=id price=1", `offer a price=15 : kind == "parcel"`, `offer a price=15 : kind == "van"`, "offer a price=24 least=20"},
}

// randomSubscriptions returns commands for a relay, b, and the site beyond it, c.
func randomSubscriptions(random *rand.Rand) (subscriptions []string) {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for i := range 2 + random.IntN(7) {
		subscriptions = append(subscriptions, fmt.Sprintf("sub %s s%d %s %s %s : %s", pick("b", "c", "c"), i,
			pick("", "", "", "durable", "rate=1", "rate=5 per=id", "rate=20 least=2"),
			pick("", "delay=500ms", "delay=2s", "soonest=0s delay=1s"),
			pick("", "price=4", "price=19", "price=40", "price=40", "bid=3.5 price=40"),
			pick("true", `kind == "parcel"`, `kind == "van"`, `kind == "parcel" && w > 2`, `kind == "parcel" && w > 5`, `kind == "parcel" && w < 2`,
				`kind in ["parcel", "van"]`, "w < 5", "w >= 5", "w > 3 && w < 8", "!(w < 5)")))
	}
	return subscriptions
}

// subscribed returns a chain of sites at rest. With random, the subscriptions overtake each other's notes.
func subscribed(t *testing.T, offers, subscriptions []string, random *rand.Rand) *network {
	n := newNetwork(t)
	n.shuffle = random
	for _, line := range slices.Concat([]string{"site a retains", "site b retains margin=0.25", "site c retains"}, offers, []string{"link a b", "link b c"}) {
		n.run(line)
	}
	for _, line := range subscriptions {
		n.run(line)
		if random == nil {
			n.deliver(math.MaxInt)
		} else {
			n.deliver(random.IntN(20))
		}
	}
	n.wait(20 * time.Second)
	return n
}

// standing spells all commitments, and what each link costs.
func standing(n *network) string {
	var lines []string
	for _, s := range inOrder(n.sites) {
		for _, c := range s.Commitments() {
			if d := s.Describe(c); c.Grant == "" {
				lines = append(lines, fmt.Sprintf("%v %s %v (%s): %s", d.Path, d.Kind, d.Per, d.Filter, spellTerms(d.Terms)))
			}
		}
		for _, m := range s.meters {
			lines = append(lines, fmt.Sprintf("%s pays %s %.6g, and is paid %.6g", s.name, m.site, m.spent.hourly, m.earned.hourly))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func seeds() uint64 {
	if testkit.Long() {
		return 3000
	}
	return 40
}

func TestAnyOrderOfSubscriptionsEndsWithTheSameCommitmentsAndBill(t *testing.T) {
	t.Parallel()
	for seed := range seeds() {
		random := rand.New(rand.NewPCG(seed, 1))
		offers, subscriptions := markets[int(seed)%len(markets)], randomSubscriptions(random)
		first, want := strings.Join(subscriptions, "\n"), standing(subscribed(t, offers, subscriptions, nil))
		for _, overtaking := range []*rand.Rand{nil, nil, random} {
			random.Shuffle(len(subscriptions), func(i, j int) { subscriptions[i], subscriptions[j] = subscriptions[j], subscriptions[i] })
			n := subscribed(t, offers, subscriptions, overtaking)
			if got := standing(n); got != want {
				t.Fatalf("seed %d, with %q:\n%s\nended with\n%s\nbut\n%s\nwith\n%s", seed, offers, first, want, strings.Join(subscriptions, "\n"), got)
			}
			if strings.Contains(n.out.String(), "may be missing") {
				t.Fatalf("seed %d had a gap:\n%s", seed, &n.out)
			}
		}
	}
}

func TestTheBillNeverRisesWhenASubscriberLeaves(t *testing.T) {
	t.Parallel()
	for seed := range seeds() {
		random := rand.New(rand.NewPCG(seed, 2))
		offers, subscriptions := markets[1+int(seed)%(len(markets)-1)], randomSubscriptions(random)
		n := subscribed(t, offers, subscriptions, random)
		bills := func() [2]float64 { return [2]float64{n.sites["b"].Paying("a"), n.sites["c"].Paying("b")} }
		for _, i := range random.Perm(len(subscriptions)) {
			before, stood, served, words := bills(), standing(n), n.sites["b"].consumers+n.sites["c"].consumers, strings.Fields(subscriptions[i])
			n.run("unsub " + words[1] + " " + words[2])
			n.wait(20 * time.Second)
			if after := bills(); after[0] > before[0]+1e-6 || after[1] > before[1]+1e-6 || n.sites["b"].consumers+n.sites["c"].consumers < served-1 {
				t.Fatalf("seed %d, with %q and\n%s\nhad\n%s\nand without %s\n%s", seed, offers, strings.Join(subscriptions, "\n"), stood, words[2], standing(n))
			}
			for _, link := range [][2]string{{"b", "a"}, {"c", "b"}} {
				if paid, charged := n.sites[link[0]].Paying(link[1]), n.sites[link[1]].meter(link[0]).earned.hourly; math.Abs(paid-charged) > 1e-6 {
					t.Fatalf("seed %d: the ends of %v differ:\n%s", seed, link, standing(n))
				}
			}
		}
		if bills() != [2]float64{} {
			t.Fatalf("seed %d: with nobody left there is\n%s", seed, standing(n))
		}
	}
}
