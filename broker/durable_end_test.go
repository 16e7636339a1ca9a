package broker

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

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
	holder, _ := splitByLease(brokers)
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

func splitByLease(brokers []*Broker) (holder *Broker, others []*Broker) {
	i := slices.IndexFunc(brokers, func(b *Broker) bool { return b.node.Cluster.Holds() })
	return brokers[i], slices.Delete(slices.Clone(brokers), i, i+1)
}

// A leader of JetStream that was paused while the first durable interest was added does not list its stream.
func TestADurableInterestThatAnOutdatedListLeftOutLosesNothing(t *testing.T) {
	t.Parallel()
	brokers, _ := startCluster(t, retaining(t))
	holder, _ := splitByLease(brokers)
	ctx, c := testkit.Context(t), connectClient(t, holder)
	const list = "$JS.API.STREAM.NAMES"
	own := holder.node.Store.JS.Conn() // so that it answers before the real leader
	outdated, err := own.RequestWithContext(ctx, list, nil)
	testkit.Must(t, err)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	deposed, err := own.Subscribe(list, func(m *nats.Msg) { _ = m.Respond(outdated.Data) })
	testkit.Must(t, err)
	testkit.Eventually(t, "the outdated list to come first", func() bool {
		holder.node.SetPolicy(holder.node.Policy()) // so that the streams are read again
		return c.Call(ctx, wire.DurableListSubject, wire.DurableQuery{Name: "d"}, nil) != nil && holder.node.Interests.Len() == 0
	})
	publish(t, c, `{"n":1}`)
	testkit.Must(t, deposed.Unsubscribe())
	testkit.Eventually(t, "the interest to be found", func() bool { return holder.node.Interests.Len() == 1 })
	durableExpect(t, c, info, `{"n":1}`)
}

func TestAddingADurableInterestAgainWhileANodeIsLostKeepsItsPlace(t *testing.T) {
	t.Parallel()
	brokers, _ := startCluster(t, retaining(t))
	holder, others := splitByLease(brokers)
	ctx, c, durable := testkit.Context(t), connectClient(t, holder), client.Durable{Name: "d", Filter: "true"}
	first := durableAdd(t, c, durable)
	publish(t, c, durableNumbers(0, 3)...)
	durableUntil(t, c, "d", "to hold the messages", func(d client.DurableInfo) bool { return d.Waiting == 3 })

	var closing sync.WaitGroup
	closing.Go(others[0].Close)
	defer closing.Wait()
	testkit.Eventually(t, "an addition after the loss", func() bool {
		lost := len(holder.node.Cluster.Peers()) == 1
		holder.node.SetPolicy(holder.node.Policy()) // so that the loss is likely to interrupt a reading of the streams
		again, err := c.AddDurable(ctx, durable)
		if err == nil && !again.Created.Equal(first.Created) {
			t.Fatalf("the interest of %v was replaced by one of %v", first.Created, again.Created)
		}
		return lost && err == nil
	})
	durableExpect(t, c, first, durableNumbers(0, 3)...)
}

func TestADeadLetterKeepsAnyHeaderName(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	ctx, c := testkit.Context(t), connectClient(t, b)
	worker, err := c.Work(durableAdd(t, c, client.Durable{Name: "d", Filter: "true", MaxDeliver: 1, AckWait: client.Duration(10 * time.Millisecond)}))
	testkit.Must(t, err)
	defer worker.Close()
	rawPublisher(t, placeOf("the node", b))(wire.Inbox, sent{crossingMessage: crossingMessage{header: nats.Header{"app/version": {"2"}}, payload: "{}"}}, true)
	_, err = worker.Next(ctx)
	testkit.Must(t, err)
	var letters []client.Kept
	testkit.Eventually(t, "the dead letter", func() bool {
		waiting, cancel := context.WithTimeout(ctx, 50*time.Millisecond) // JetStream gives a message up only while a worker asks
		defer cancel()
		_, _ = worker.Next(waiting)
		letters, err = c.DeadLetters(ctx, client.DurableName{Name: "d"}, 0)
		return err == nil && len(letters) == 1
	})
	if got := letters[0]; !slices.Equal(got.Header["app/version"], []string{"2"}) || got.Reason != "not acknowledged in 1 deliveries" {
		t.Errorf("the dead letter is %+v", got)
	}
}
