package broker

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestReplayGoesLiveWithNoGapOrRepeat(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, publisher := connectClient(t, b), connectClient(t, b)
	const total = 6000
	publish(t, publisher, durableNumbers(0, 2000)...)
	published := make(chan struct{})
	go func() {
		defer close(published)
		for from := 2000; from < total; from += 100 {
			publish(t, publisher, durableNumbers(from, from+100)...)
		}
	}()
	var subs []*client.Subscription
	for range 4 {
		subs = append(subs, subscribe(t, c, "n >= 500", client.Since(time.Hour)))
	}
	<-published
	testkit.Eventually(t, "the sorter to take over", func() bool {
		live := 0
		for _, in := range b.node.Interests.All() {
			if in.Kind == interest.API && in.Live() {
				live++
			}
		}
		return live == len(subs)
	})
	publish(t, publisher, durableNumbers(total, total+1)...)
	for _, sub := range subs {
		expect(t, sub, durableNumbers(500, total+1)...)
	}
}

func TestReplayLeavesOutWhatIsOlder(t *testing.T) {
	t.Parallel()
	c := connectClient(t, startBroker(t, retaining(t)))
	publish(t, c, `{"n":1}`)
	time.Sleep(20 * time.Millisecond)
	sub := subscribe(t, c, "true", client.Since(time.Millisecond))
	publish(t, c, `{"n":2}`)
	expect(t, sub, `{"n":2}`)
}

func TestReplayWaitsForASlowReader(t *testing.T) {
	t.Parallel()
	c := connectClient(t, startBroker(t, retaining(t)))
	const count = 100
	var payloads []string
	for n := range count {
		payloads = append(payloads, fmt.Sprintf(`{"n":%d,"pad":"%s"}`, n, strings.Repeat("x", 128<<10)))
	}
	publish(t, c, payloads...)
	sub := subscribe(t, c, "true", client.Since(time.Hour))
	testkit.Eventually(t, "the first stretches", func() bool { return sub.Pending() >= 32 })
	time.Sleep(100 * time.Millisecond) // room for a replay that does not wait to go wrong
	if pending := sub.Pending(); pending > 40 {
		t.Errorf("%d messages of 128 KiB were sent to a client that had read none", pending)
	}
	expect(t, sub, payloads...)
}

func TestStockClientReplaysThroughTheAPI(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, nc, ctx := connectClient(t, b), connectStock(t, b), testkit.Context(t)
	publish(t, c, durableNumbers(0, 10)...)
	var declared wire.Declared
	testkit.Must(t, wire.Call(ctx, nc, wire.DeclareSubject, map[string]string{"filter": "n >= 8", "since": "1h", "lease": "10m"}, &declared))
	sub, err := nc.SubscribeSync(declared.Subject)
	testkit.Must(t, err)
	testkit.Must(t, wire.Call(ctx, nc, wire.StartSubject, wire.Named{ID: declared.ID}, nil))
	publish(t, c, `{"n":10}`)
	for _, want := range durableNumbers(8, 11) {
		if msg, err := sub.NextMsgWithContext(ctx); err != nil || string(msg.Data) != want {
			t.Fatalf("got %v, %v; want %s", msg, err, want)
		}
	}
}
