package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func startClusteredSite(t *testing.T) ([]*Broker, []Config) {
	config := Config{Site: "a", Sites: SitesConfig{Timeout: testkit.Patience}}
	config.Sites.Feeds.Patience = testkit.Patience
	return startCluster(t, config)
}

func TestSitesReachEveryNodeOfACluster(t *testing.T) {
	t.Parallel()
	brokers, _ := startClusteredSite(t)
	var nodes []testSite
	var urls []string
	for _, b := range brokers {
		nodes, urls = append(nodes, testSite{b, t, connectClient(t, b)}), append(urls, b.URL())
	}
	b := startSite(t, "b", Config{}, strings.Join(urls, ","))

	// A starved node can pass for a lost one. That is reported as a gap, and the exchange starts again.
	attempts := 0
	exchange := func() bool {
		attempts++
		for _, node := range nodes {
			sitesLinked(b, node)
		}
		out, in := fmt.Sprintf(`{"out":%d}`, attempts), fmt.Sprintf(`{"in":%d}`, attempts)
		remote, local := b.sub(fmt.Sprint("out == ", attempts)), []*client.Subscription{}
		for _, node := range nodes {
			local = append(local, node.sub(fmt.Sprint("in == ", attempts)))
			node.pub(out)
		}
		b.pub(in)
		for i, sub := range append(slices.Repeat([]*client.Subscription{remote}, len(nodes)), local...) {
			m, err := sub.Next(testkit.Context(t))
			if _, gap := errors.AsType[*client.Gap](err); gap {
				return false
			} else if want := []string{out, in}[i/len(nodes)]; string(m.Payload) != want {
				t.Fatalf("got %s, %v; want %s", m.Payload, err, want)
			}
		}
		return true
	}
	testkit.Eventually(t, "messages to and from every node", exchange)

	holder := slices.IndexFunc(nodes, func(s testSite) bool { return s.node.Mesh.Running() })
	instance := b.node.Mesh.Topology().Instance("a")
	nodes[max(holder, 0)].Close()
	nodes = slices.Delete(nodes, max(holder, 0), max(holder, 0)+1)
	testkit.Eventually(t, "another node to take the links", func() bool {
		return !slices.Contains([]string{"", instance}, b.node.Mesh.Topology().Instance("a"))
	})
	testkit.Eventually(t, "messages to and from the nodes that are left", exchange)
}

func TestANodeThatStartsServesFeedsFromItsFirstMessage(t *testing.T) {
	t.Parallel()
	brokers, configs := startClusteredSite(t)
	holder := slices.IndexFunc(brokers, func(b *Broker) bool { return b.node.Cluster.Holds() })
	b, late := startSite(t, "b", Config{}, brokers[holder].URL()), (holder+1)%len(brokers)
	sitesLinked(b, testSite{brokers[holder], t, connectClient(t, brokers[holder])})
	remote := b.sub("n > 0")
	brokers[late].Close()
	expectGap(t, remote, "has gone")

	restarted, err := Start(testkit.Context(t), configs[late])
	testkit.Must(t, err)
	t.Cleanup(restarted.Close)
	publish(t, connectClient(t, restarted), `{"n":1}`)
	expect(t, remote, `{"n":1}`)
}

func TestAFeedBeginsWithNoHoles(t *testing.T) {
	t.Parallel()
	t.Run("from one node", func(t *testing.T) {
		s := sitesChain(t, Config{}, Config{})
		expectWholeBeginnings(t, s[0].c, s[1])
	})
	t.Run("through a relay", func(t *testing.T) {
		s := sitesChain(t, Config{}, Config{}, Config{})
		s[1].sub("true", client.Handle(func(client.Message) {}, nil))
		expectWholeBeginnings(t, s[0].c, s[2])
	})
	t.Run("from a node that does not hold the lease", func(t *testing.T) {
		brokers, _ := startClusteredSite(t)
		holder := slices.IndexFunc(brokers, func(b *Broker) bool { return b.node.Cluster.Holds() })
		b := startSite(t, "b", Config{}, brokers[holder].URL())
		sitesLinked(b, testSite{brokers[holder], t, connectClient(t, brokers[holder])})
		expectWholeBeginnings(t, connectClient(t, brokers[(holder+1)%len(brokers)]), b)
	})
}

// expectWholeBeginnings subscribes again and again to a series, half of which another feed is carrying already.
func expectWholeBeginnings(t *testing.T, origin *client.Client, far testSite) {
	far.sub("odd == 1", client.Handle(func(client.Message) {}, nil))
	defer loop.Background(func(ctx context.Context) {
		for n := 1; origin.Publish(ctx, fmt.Appendf(nil, `{"n":%d,"odd":%d}`, n, n%2), nil) == nil && ctx.Err() == nil; n++ {
			if n%500 == 0 {
				_ = origin.Flush(ctx) // it only sets the pace
			}
		}
	})()
	for round := range testkit.Load(32) {
		sub := far.sub(fmt.Sprint("n > ", -round)) // each is too wide for the last one's feed
		for last, count := 0, 0; count < 20; count++ {
			m, err := sub.Next(testkit.Context(t))
			if _, gap := errors.AsType[*client.Gap](err); gap {
				break // a starved node can pass for a lost one
			}
			var n, odd int
			if _, err := fmt.Sscanf(string(m.Payload), `{"n":%d,"odd":%d}`, &n, &odd); err != nil || count > 0 && n != last+1 {
				t.Fatalf("subscriber %d got %s after %d (%v)", round, m.Payload, last, err)
			}
			last = n
		}
		sub.Close()
	}
}

func TestAnotherNodePassesOnLargeMessagesAndCostlyFilters(t *testing.T) {
	t.Parallel()
	brokers, _ := startClusteredSite(t)
	holder := slices.IndexFunc(brokers, func(b *Broker) bool { return b.node.Cluster.Holds() })
	b, other := startSite(t, "b", Config{}, brokers[holder].URL()), brokers[(holder+1)%len(brokers)]
	sitesLinked(b, testSite{brokers[holder], t, connectClient(t, brokers[holder])})
	publisher, large := connectClient(t, other), fmt.Sprintf(`{"large":%q}`, strings.Repeat("x", 1_000_000))
	sub, costly := b.sub("large != null"), b.sub(sitesQuadratic)
	publish(t, publisher, large, large)
	expect(t, sub, large, large)

	publish(t, publisher, sitesLists(0, 3000))
	expectGap(t, costly, "too many steps")
	sub.Close()
	testkit.Eventually(t, "the copies of the feeds to go", func() bool { return other.node.Interests.Len() == 0 })
}

func TestSitesDoNotReportDropsFromBeforeTheLink(t *testing.T) {
	t.Parallel()
	config := Config{Site: "a"}
	config.Sites.Timeout = testkit.Patience
	brokers, _ := startCluster(t, config)
	var nodes []testSite
	for _, broker := range brokers {
		broker.node.Sorters[wire.Events].Missed(1000, "a flood")
		nodes = append(nodes, testSite{broker, t, connectClient(t, broker)})
	}

	holder := nodes[slices.IndexFunc(brokers, func(b *Broker) bool { return b.node.Cluster.Holds() })]
	b := startSite(t, "b", Config{}, holder.URL())
	sitesLinked(b, holder)
	// The delay gives the nodes time for their next reports, and a notice of those would come before the last message.
	held := b.sub("n > 0", client.Delay(time.Second))
	for _, node := range nodes {
		node.pub(`{"n":1}`)
	}
	expect(t, held, `{"n":1}`, `{"n":1}`, `{"n":1}`)
	holder.pub(`{"n":2}`)
	expect(t, held, `{"n":2}`)
}
