package broker

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func subscribeStock(t *testing.T, nc *nats.Conn, subject string) *nats.Subscription {
	t.Helper()
	sub, err := nc.SubscribeSync(subject)
	testkit.Must(t, err)
	testkit.Must(t, nc.Flush())
	return sub
}

func expectStock(t *testing.T, sub *nats.Subscription, want ...string) {
	t.Helper()
	for _, payload := range want {
		if got := string(nextStock(t, sub).Data); got != payload {
			t.Fatalf("got %q, want %q", got, payload)
		}
	}
}

func TestAWhereSubjectIsAnInterestForAsLongAsItIsSubscribed(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	c, nc, subject := connectClient(t, b), connectStock(t, b), wire.Where(`s contains "oak"`)
	leaves, stays := subscribeStock(t, nc, subject), subscribeStock(t, connectStock(t, b), subject)
	subscribeStock(t, nc, "coppice.where.>")
	awaitSubscribers(t, b, 2)
	publish(t, c, `{"s":"ash"}`, `{"s":"oak"}`)
	expectStock(t, leaves, `{"s":"oak"}`)

	testkit.Must(t, leaves.Unsubscribe())
	awaitSubscribers(t, b, 1)
	publish(t, c, `{"s":"red oak"}`, `{"s":"last oak"}`)
	expectStock(t, stays, `{"s":"oak"}`, `{"s":"red oak"}`, `{"s":"last oak"}`)
	testkit.Must(t, stays.Unsubscribe())
	awaitSubscribers(t, b, 0)
}

// The server counts the end of a connection's two subscriptions as one change, and tells of two.
func TestASecondSubscriberIsSeenWhileAnotherConnectionCloses(t *testing.T) {
	t.Parallel()
	b, subject := startBroker(t, Config{}), wire.Where("n > 0")
	for subscribers := 1; subscribers <= 3; subscribers++ {
		leaving, joining := connectStock(t, b), connectStock(t, b)
		subscribeStock(t, leaving, wire.Where("n == -1"))
		subscribeStock(t, leaving, wire.Where("n == -2"))
		awaitSubscribers(t, b, subscribers+1)
		leaving.Close()
		awaitSubscribers(t, b, subscribers-1)
		subscribeStock(t, joining, subject)
		awaitSubscribers(t, b, subscribers)
	}
}

func TestAQueueGroupSharesAWhereSubject(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	got := make(chan *nats.Msg, 200)
	for range 2 {
		_, err := connectStock(t, b).ChanQueueSubscribe("coppice.where.n>=100", "workers", got)
		testkit.Must(t, err)
	}
	awaitSubscribers(t, b, 2)
	var payloads []string
	for n := range 200 {
		payloads = append(payloads, fmt.Sprintf(`{"n":%d}`, n))
	}
	publish(t, connectClient(t, b), payloads...)
	testkit.Eventually(t, "the matches", func() bool { return len(got) >= 100 })
	seen, workers := map[string]bool{}, map[*nats.Subscription]bool{}
	for len(got) > 0 {
		m := <-got
		if seen[string(m.Data)] || len(m.Data) != len(`{"n":100}`) {
			t.Fatalf("%s is a repeat, or does not match", m.Data)
		}
		seen[string(m.Data)], workers[m.Sub] = true, true
	}
	if len(workers) != 2 {
		t.Errorf("%d workers got messages", len(workers))
	}
}

func TestEachSubscriberToABadFilterIsToldWhy(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	nc := connectStock(t, b)
	for rest, want := range map[string]string{
		"delay>":                  "column 7",
		"n%2==0":                  "%25",
		strings.Repeat("a", 3900): wire.DeclareSubject,
	} {
		for range 2 {
			m := nextStock(t, subscribeStock(t, nc, wire.WherePrefix+rest))
			if !strings.Contains(string(m.Data), want) || m.Header.Get(wire.HeaderServiceError) != string(m.Data) {
				t.Errorf("%.20s: got %q with headers %v, want %q", rest, m.Data, m.Header, want)
			}
		}
	}
	if n := b.node.Interests.Len(); n != 0 {
		t.Errorf("there are %d interests", n)
	}
}
