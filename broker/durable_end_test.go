package broker

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A deposed leader may describe a stream, as may any node during an election.
func TestAnOutdatedDescriptionOfTheInboxRepeatsNothing(t *testing.T) {
	t.Parallel()
	brokers, _ := startCluster(t, retaining(t))
	holder := brokers[slices.IndexFunc(brokers, func(b *Broker) bool { return b.node.Cluster.Holds() })]
	ctx, c, js := testkit.Context(t), connectClient(t, holder), durableJS(t, holder)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	carry := func(n int) {
		t.Helper()
		payloads := durableNumbers(n, n+1)
		_, err := js.Publish(ctx, wire.Inbox, []byte(payloads[0]))
		testkit.Must(t, err)
		durableExpect(t, c, info, payloads...)
	}
	const describe = "$JS.API.STREAM.INFO." + wire.InboxStream
	own := holder.node.Store.JS.Conn() // so that it answers before the real leader
	outdated, err := own.RequestWithContext(ctx, describe, nil)
	testkit.Must(t, err)
	carry(0)
	_, err = own.Subscribe(describe, func(m *nats.Msg) { _ = m.Respond(outdated.Data) })
	testkit.Must(t, err)

	stream, err := js.Stream(ctx, wire.InboxStream)
	testkit.Must(t, err)
	n := 0
	testkit.Eventually(t, "the outdated description to come first, and be doubted", func() bool {
		holder.node.SetPolicy(holder.node.Policy()) // so that the streams are read again
		n++
		carry(n)
		_, err := stream.GetLastMsgForSubject(ctx, wire.SystemPrefix+"inbox")
		return err == nil
	})
	carry(n + 1)
}

func TestDurablesGoOnAfterTheInboxIsDeleted(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	b := startBroker(t, config)
	ctx, c := testkit.Context(t), connectClient(t, b)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	carry := func(js jetstream.JetStream, payloads []string) {
		t.Helper()
		for _, payload := range payloads {
			_, err := js.Publish(ctx, wire.Inbox, []byte(payload))
			testkit.Must(t, err)
		}
		durableExpect(t, c, info, payloads...)
	}
	js := durableJS(t, b)
	carry(js, durableNumbers(0, 5))
	testkit.Must(t, js.DeleteStream(ctx, wire.InboxStream))
	b.Close()

	b = startBroker(t, config)
	c = connectClient(t, b)
	carry(durableJS(t, b), durableNumbers(5, 7))
}
