package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func expectGap(t *testing.T, sub *client.Subscription, reason string) {
	t.Helper()
	m, err := sub.Next(testkit.Context(t))
	gap, is := errors.AsType[*client.Gap](err)
	if !is || !strings.Contains(gap.Reason, reason) {
		t.Fatalf("got %.40q and %v, want a gap because %q", m.Payload, err, reason)
	}
}

func TestDeliveryResumesAfterARestartWithAGap(t *testing.T) {
	t.Parallel()
	config := Config{Listen: testkit.Address(t), Data: t.TempDir()}
	b := startBroker(t, config)
	c := connectClient(t, b)
	sub, where := subscribe(t, c, "n == 1"), subscribeStock(t, connectStock(t, b), "coppice.where.n>0")
	testkit.Must(t, sub.Change(testkit.Context(t), "n > 0"))
	awaitSubscribers(t, b, 2)
	publish(t, c, `{"n":1}`)
	expect(t, sub, `{"n":1}`)

	b.Close()
	b = startBroker(t, config)
	expectGap(t, sub, "")
	awaitSubscribers(t, b, 2)
	publish(t, c, `{"n":0}`, `{"n":2}`)
	expect(t, sub, `{"n":2}`)
	expectStock(t, where, `{"n":1}`, `{"n":2}`)
}

func TestASorterThatLosesItsConnectionRecoversAndSaysSo(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	c := connectClient(t, b)
	sub := subscribe(t, c, "true")
	connections, err := b.node.Server.NATS().Connz(&server.ConnzOptions{})
	testkit.Must(t, err)
	for _, connection := range connections.Conns {
		if strings.Contains(connection.Name, "sorter of events") {
			testkit.Must(t, b.node.Server.NATS().DisconnectClientByID(connection.Cid))
		}
	}
	expectGap(t, sub, "sorter")
	publish(t, c, "again")
	expect(t, sub, "again")
}

func TestCloseDeliversWhatWasAdmitted(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	nc := connectStock(t, b)
	sub := subscribeStock(t, connectStock(t, b), "coppice.where.true")
	awaitSubscribers(t, b, 1)
	var payloads []string
	for n := range 5000 {
		payloads = append(payloads, fmt.Sprint("message ", n))
		testkit.Must(t, nc.Publish(wire.Inbox, []byte(payloads[n])))
	}
	testkit.Must(t, nc.Flush())
	b.Close()
	expectStock(t, sub, payloads...)
}

func TestAClientWhoseBufferOverflowsStartsOverWithAGap(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	overflowed, stuck, events := make(chan struct{}, 1), make(chan struct{}), make(chan string, 1000)
	c := connectClient(t, b, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {
		select {
		case overflowed <- struct{}{}:
		default:
		}
	}))
	for range 20 {
		subscribe(t, c, "n % 2 == 0", client.Handle(func(m client.Message) {
			if <-stuck; string(m.Payload) != `{"n":0}` {
				events <- string(m.Payload)
			}
		}, func(gap *client.Gap) { events <- gap.Reason }))
	}
	publisher := connectClient(t, b)
	testkit.Eventually(t, "the buffer to overflow", func() bool {
		publish(t, publisher, slices.Repeat([]string{`{"n":0}`}, 2000)...)
		return len(overflowed) > 0
	})
	close(stuck)
	testkit.Eventually(t, "each subscription's gap", func() bool { return len(events) == 20 })
	publish(t, publisher, `{"n":2}`)
	testkit.Eventually(t, "delivery to resume", func() bool { return len(events) == 40 })
	for i := range 40 {
		if got := <-events; i < 20 && !strings.Contains(got, "buffer was full") || i >= 20 && got != `{"n":2}` {
			t.Errorf("event %d is %q", i, got)
		}
	}
}
