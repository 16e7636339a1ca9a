package cluster

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func testReplica(name string) *replica {
	r := newReplica(name, Config{Interests: new(interest.Table), Log: slog.New(slog.DiscardHandler)}, func() {})
	r.config.Interests.Watch(r.watch)
	return r
}

func declare(t *testing.T, r *replica, id, source string) {
	t.Helper()
	in, err := interest.Compile(interest.Spec{ID: id, Kind: interest.API, Source: source, Lease: time.Minute}, filter.Limits{})
	testkit.Must(t, err)
	r.config.Interests.Put(in)
}

func filters(r *replica) map[string]string {
	all := map[string]string{}
	for _, in := range r.config.Interests.All() {
		all[in.ID] = in.Filter.String()
	}
	return all
}

// Updates are delayed, reordered and lost, and any node changes any interest. A round of snapshots must settle it all.
func TestReplicasConverge(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodes := []*replica{testReplica("a"), testReplica("b"), testReplica("c")}
		var sent [][]record
		for step := range 60 {
			node, id := nodes[random.IntN(3)], fmt.Sprint(random.IntN(4))
			switch random.IntN(5) {
			case 0:
				declare(t, node, id, fmt.Sprint("n == ", step))
			case 1:
				node.config.Interests.Update(id, func(in *interest.Interest) { in.Renewals++ })
			case 2:
				node.config.Interests.Remove(id)
			default:
				sent = append(sent, node.take(false))
				node.apply(sent[random.IntN(len(sent))])
				if echo := node.take(false); len(echo) > 0 {
					t.Fatalf("seed %d: another node's change was sent back: %+v", seed, echo)
				}
			}
		}
		for _, snapshot := range [][]record{nodes[0].take(true), nodes[1].take(true), nodes[2].take(true)} {
			for _, node := range nodes {
				node.apply(snapshot)
			}
		}
		if a, b, c := filters(nodes[0]), filters(nodes[1]), filters(nodes[2]); !maps.Equal(a, b) || !maps.Equal(a, c) {
			t.Fatalf("seed %d: %v, %v and %v", seed, a, b, c)
		}
	}
}

func TestALeaseThatLapsesOnOneNodeEndsNothingElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home, apart := testReplica("home"), testReplica("apart")
		declare(t, home, "kept", "n == 1")
		declare(t, home, "ended", "n == 2")
		apart.apply(home.take(false))
		home.config.Interests.Remove("ended")
		time.Sleep(time.Minute)
		home.config.Interests.Update("kept", func(in *interest.Interest) { in.Renewals++ })
		apart.config.Interests.Remove("kept")

		home.apply(apart.take(true))
		apart.apply(home.take(true))
		time.Sleep(2 * rememberEnded)
		for _, node := range []*replica{home, apart} {
			if node.forget(time.Now()); len(node.known) != 1 || filters(node)["kept"] == "" {
				t.Errorf("%s has %v, and remembers %d", node.node, filters(node), len(node.known))
			}
		}
	})
}

func TestALargeUpdateIsSplitToFit(t *testing.T) {
	const maxPayload = 1 << 20
	var whole update
	for range 100 {
		whole.Records = append(whole.Records, record{Spec: &interest.Spec{Source: strings.Repeat("<", 64<<10)}})
		whole.Subscribers = append(whole.Subscribers, subscribers{Subject: make([]byte, 3000)})
	}
	parts, items := split(whole, maxPayload), 0
	for i, part := range parts {
		body, err := json.Marshal(part)
		if testkit.Must(t, err); len(body) > maxPayload || part.Part != i || part.More != (i < len(parts)-1) {
			t.Errorf("part %d is number %d, with %d bytes and more=%v", i, part.Part, len(body), part.More)
		}
		items += len(part.Records) + len(part.Subscribers)
	}
	if items != 200 {
		t.Errorf("%d items, want 200", items)
	}
}

func TestOnlyItsHomeChangesOrSendsAFeed(t *testing.T) {
	home, other, third := testReplica("home"), testReplica("other"), testReplica("third")
	for id, relayed := range map[string]bool{"own": false, "relayed": true} {
		in, err := interest.Compile(interest.Spec{ID: id, Kind: interest.Feed, Source: "n > 0"}, filter.Limits{})
		testkit.Must(t, err)
		in.Relayed = relayed
		home.config.Interests.Put(in)
	}
	other.apply(home.take(false))
	if got := filters(other); len(got) != 1 || !other.isCopy(other.config.Interests.Get("own")) {
		t.Fatalf("the other node has %v", got)
	}
	other.config.Interests.Update("own", func(in *interest.Interest) { in.Suspended = "costly" })
	third.apply(other.take(true))
	other.dropFeeds("home")
	if sent := other.take(true); len(sent)+len(filters(other))+len(filters(third)) > 0 {
		t.Fatalf("without its home, %+v is sent, and the nodes have %v and %v", sent, filters(other), filters(third))
	}
	other.apply(home.take(true))
	if in := other.config.Interests.Get("own"); in == nil || in.Suspended != "" {
		t.Fatalf("the home's snapshot brought back %+v", in)
	}
	home.config.Interests.Remove("own")
	other.apply(home.take(false))
	if got := filters(other); len(got) > 0 {
		t.Fatalf("the feed has ended, and the other node has %v", got)
	}
}
