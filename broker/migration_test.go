package broker

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// numbered is the nth message of a publisher in the migration tests.
func numbered(publisher, n int) []byte {
	return fmt.Appendf(nil, `{"p":%d,"n":%d,"a":%d,"b":%d}`, publisher, n, n%4, n%5)
}

// rewriteTo puts in force a tree that splits on the given values of each field in turn.
func rewriteTo(t *testing.T, b *Broker, fields []string, values ...[]int64) {
	t.Helper()
	var root *hierarchy.Split
	for i := len(fields) - 1; i >= 0; i-- {
		field, err := filter.ParseField(fields[i])
		testkit.Must(t, err)
		var branches []filter.Value
		for _, v := range values[i] {
			branches = append(branches, filter.IntValue(v))
		}
		split := hierarchy.ByValue(field, branches...)
		split.Next, root = root, split
	}
	events := b.node.Sorters[wire.Events]
	tree, err := hierarchy.Administrator{}.Apply(events.Tree(), "test", hierarchy.Plan{Root: root})
	testkit.Must(t, err)
	events.Rewrite(tree)
}

// followNumbered wants each publisher's messages that match, in order and no other, until each has sent its last.
func followNumbered(ctx context.Context, sub *client.Subscription, publishers int, matches func(n int) bool) error {
	next := make([]int, publishers)
	for finished := 0; finished < publishers; {
		m, err := sub.Next(ctx)
		if err != nil {
			return err
		}
		var got struct{ P, N int }
		if err := json.Unmarshal(m.Payload, &got); err != nil {
			return err
		}
		for !matches(next[got.P]) {
			next[got.P]++
		}
		if got.N != next[got.P] {
			return fmt.Errorf("got %s, want message %d of that publisher", m.Payload, next[got.P])
		}
		if next[got.P]++; m.Header.Get("Last") != "" {
			finished++
		}
	}
	return nil
}

// publishNumbered publishes until stop is closed, and ends with a message that has a == 1 and b == 1.
func publishNumbered(ctx context.Context, c *client.Client, publisher int, stop <-chan struct{}) error {
	for n := 0; ; n++ {
		if n%20 == 1 {
			select {
			case <-stop:
				if err := c.Publish(ctx, numbered(publisher, n), map[string][]string{"Last": {"yes"}}); err != nil {
					return err
				}
				return c.Flush(ctx)
			default:
			}
			if err := c.Flush(ctx); err != nil {
				return err
			}
		}
		if err := c.Publish(ctx, numbered(publisher, n), nil); err != nil {
			return err
		}
	}
}

func TestAThousandRewritesUnderLoadAreExact(t *testing.T) {
	t.Parallel()
	const publishers = 2
	b, rewrites := startStill(t), testkit.Load(1000)
	group, ctx := errgroup.WithContext(t.Context())
	for range 2 {
		c := connectClient(t, b)
		for source, matches := range map[string]func(int) bool{
			"a == 1":           func(n int) bool { return n%4 == 1 },
			"a != 2":           func(n int) bool { return n%4 != 2 },
			"b in [1, 3]":      func(n int) bool { return n%5 == 1 || n%5 == 3 },
			"a == 1 && b != 0": func(n int) bool { return n%4 == 1 && n%5 != 0 },
			"n % 2 == 1":       func(n int) bool { return n%2 == 1 },
			"true":             func(int) bool { return true },
		} {
			sub := subscribe(t, c, source)
			group.Go(func() error {
				if err := followNumbered(ctx, sub, publishers, matches); err != nil {
					return fmt.Errorf("%s: %w", source, err)
				}
				return nil
			})
		}
	}
	stop := make(chan struct{})
	for p := range publishers {
		c := connectClient(t, b)
		group.Go(func() error { return publishNumbered(ctx, c, p, stop) })
	}

	events, random := b.node.Sorters[wire.Events], rand.New(rand.NewPCG(1, 2))
	some := func() []int64 { return [][]int64{{1}, {1, 2}, {0, 1, 3}, {0, 1, 2, 3}, {2}}[random.IntN(5)] }
	for i := 0; i < rewrites && ctx.Err() == nil; i++ {
		fields := [][]string{{"a"}, {"b"}, {"a", "b"}, {"b", "a"}, {}}[random.IntN(5)]
		rewriteTo(t, b, fields, some(), some())
		// Some rewrites follow at once and overtake confirmations. Others leave time to migrate.
		for until := events.Counts().Sorted + uint64(random.IntN(4)*30); events.Counts().Sorted < until && ctx.Err() == nil; {
			testkit.Must(t, events.Sync(t.Context()))
		}
	}
	close(stop)
	testkit.Must(t, group.Wait())
	if counts := events.Counts(); int(counts.Migrations) < rewrites/4 || counts.ChannelPublishes == 0 || counts.PrivatePublishes == 0 {
		t.Fatalf("too little migrated for the run to show anything: %+v", counts)
	}
}

func TestCoveredSubscribersShareOnePublish(t *testing.T) {
	t.Parallel()
	b := startStill(t)
	c := connectClient(t, b)
	subs := []*client.Subscription{subscribe(t, c, "a == 1"), subscribe(t, c, "a == 1"), subscribe(t, connectClient(t, b), "a in [1, 2]")}
	rewriteTo(t, b, []string{"a"}, []int64{1, 2})
	testkit.Eventually(t, "the subscribers to migrate", func() bool { return b.node.Sorters[wire.Events].Counts().Migrations == 3 })
	publish(t, c, `{"a":3}`, `{"a":2}`, `{"a":1}`)
	expect(t, subs[0], `{"a":1}`)
	expect(t, subs[1], `{"a":1}`)
	expect(t, subs[2], `{"a":2}`, `{"a":1}`)
	if counts := b.node.Sorters[wire.Events].Counts(); counts.ChannelPublishes != 1 || counts.PrivatePublishes != 1 {
		t.Errorf("%+v", counts)
	}
}

func TestAPlainSubscriberSeesEachMessageOnceOnItsChannel(t *testing.T) {
	t.Parallel()
	b := startStill(t)
	c, nc := connectClient(t, b), connectStock(t, b)
	all, err := nc.SubscribeSync("coppice.ch.>")
	testkit.Must(t, err)
	testkit.Must(t, nc.Flush())
	awaitPlain(t, c, all)
	rewriteTo(t, b, []string{"a"}, []int64{1})
	subscribe(t, c, "a == 1")
	publish(t, c, `{"a":1}`, `{"a":2}`, `{}`, `opaque`)
	end := "." + b.node.Sorters[wire.Events].Name()
	for _, want := range []string{`a=1 {"a":1}`, ` {"a":2}`, ` {}`, ` opaque`} {
		m := nextStock(t, all)
		if got := strings.TrimSuffix(m.Subject, end) + " " + string(m.Data); !strings.HasPrefix(got, "coppice.ch.a") || !strings.HasSuffix(got, want) {
			t.Errorf("got %q, want it to end %q", got, want)
		}
	}
}

// An offer that is lost on a route leaves its subscriber trusting the marker before it.
func TestNoMarkerOutlastsTheLossOfANode(t *testing.T) {
	t.Parallel()
	brokers, _ := startCluster(t, Config{})
	publisher, sub := connectClient(t, brokers[0]), subscribe(t, connectClient(t, brokers[1]), "a == 1")
	pinned, err := publisher.Pin(testkit.Context(t), "events", "a == 1")
	testkit.Must(t, err)
	nc := connectStock(t, brokers[0])
	channel, err := nc.SubscribeSync(pinned.Subscribe)
	testkit.Must(t, err)
	testkit.Must(t, nc.Flush())
	treeAwaitCovered(t, brokers[0], 1)
	publish(t, publisher, `{"a":1,"n":1}`)
	expect(t, sub, `{"a":1,"n":1}`)
	marked := nextStock(t, channel).Subject

	brokers[2].Close()
	expectGap(t, sub, "n2")
	testkit.Eventually(t, "the loss to be noticed", func() bool { return len(brokers[0].node.Cluster.Peers()) == 1 })
	events := brokers[0].node.Sorters[wire.Events]
	before := events.Counts().PrivatePublishes
	n := 1
	testkit.Eventually(t, "a message to come through the channel alone", func() bool {
		n++
		payload := fmt.Sprintf(`{"a":1,"n":%d}`, n)
		publish(t, publisher, payload)
		expect(t, sub, payload)
		if subject := nextStock(t, channel).Subject; subject == marked {
			t.Fatalf("%s is still in use", subject)
		}
		was := before
		before = events.Counts().PrivatePublishes
		return before == was
	})
}
