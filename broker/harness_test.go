package broker

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/reflection"
)

func TestMain(m *testing.M) { natstest.RunWithoutLeaks(m) }

// startBroker runs a broker on a free port until the test ends.
func startBroker(t *testing.T, config Config) *Broker {
	t.Helper()
	t.TempDir() // the first call sets when all of a test's folders are removed, which must be after the broker has stopped
	config.Listen = cmp.Or(config.Listen, "127.0.0.1:0")
	config.Log = cmp.Or(config.Log, testkit.Log(t))
	config.grace = cmp.Or(config.grace, time.Millisecond)
	b, err := Start(testkit.Context(t), config)
	testkit.Must(t, err)
	t.Cleanup(b.Close)
	return b
}

func connectClient(t *testing.T, b *Broker, options ...nats.Option) *client.Client {
	t.Helper()
	c, err := client.Connect(b.URL(), options...)
	testkit.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

func connectStock(t *testing.T, b *Broker, options ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(b.URL(), options...)
	testkit.Must(t, err)
	t.Cleanup(nc.Close)
	return nc
}

func subscribe(t *testing.T, c *client.Client, filter string, options ...client.Option) *client.Subscription {
	t.Helper()
	sub, err := c.Subscribe(testkit.Context(t), filter, options...)
	testkit.Must(t, err)
	return sub
}

// publish returns when the broker has sorted the payloads.
func publish(t *testing.T, c *client.Client, payloads ...string) {
	t.Helper()
	ctx := testkit.Context(t)
	for _, payload := range payloads {
		testkit.Must(t, c.Publish(ctx, []byte(payload), nil))
	}
	testkit.Must(t, c.Flush(ctx))
}

// receive returns the next n payloads. A gap fails the test.
func receive(t *testing.T, sub *client.Subscription, n int) []string {
	t.Helper()
	ctx, payloads := testkit.Context(t), make([]string, n)
	for i := range payloads {
		m, err := sub.Next(ctx)
		if err != nil {
			t.Fatalf("message %d of %d: %v", i+1, n, err)
		}
		payloads[i] = string(m.Payload)
	}
	return payloads
}

// expect checks the next payloads. End with one that must match, to show that nothing else came before it.
func expect(t *testing.T, sub *client.Subscription, want ...string) {
	t.Helper()
	if got := receive(t, sub, len(want)); !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// startStill runs a broker whose tree changes only when the test says so.
func startStill(t *testing.T) *Broker {
	t.Helper()
	return startBroker(t, Config{Reflection: reflection.Config{Off: true}})
}

func nextStock(t *testing.T, sub *nats.Subscription) *nats.Msg {
	t.Helper()
	m, err := sub.NextMsg(testkit.Patience)
	testkit.Must(t, err)
	return m
}

// awaitPlain returns once the broker serves a plain subscription that takes every message, and leaves it empty.
func awaitPlain(t *testing.T, c *client.Client, sub *nats.Subscription) {
	t.Helper()
	testkit.Eventually(t, "the subscription to take effect", func() bool {
		publish(t, c, "probe")
		pending, _, _ := sub.Pending()
		return pending > 0
	})
	publish(t, c, "last probe")
	for m := nextStock(t, sub); string(m.Data) != "last probe"; {
		m = nextStock(t, sub)
	}
}

// awaitSubscribers waits until the broker's interests have so many subscribers in all.
func awaitSubscribers(t *testing.T, b *Broker, want int) {
	t.Helper()
	testkit.Eventually(t, "the broker to see its subscribers", func() bool {
		got := 0
		for _, in := range b.node.Interests.All() {
			got += in.Subscribers
		}
		return got == want
	})
}
