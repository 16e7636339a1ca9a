package broker

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestTerminatedMessagesAreDeadLettersAndGoBackWhole(t *testing.T) {
	t.Parallel()
	named := retaining(t)
	named.NATS = withPasswords(map[string]User{"subscriber": {}, "admin": {}}).NATS
	roles := withPasswords(usersByRole)
	roles.Retain, roles.Retention = time.Hour, named.Retention
	for name, start := range map[string]func(*testing.T) (*Broker, func(string) []nats.Option){
		"no logins": func(t *testing.T) (*Broker, func(string) []nats.Option) {
			return startBroker(t, retaining(t)), func(string) []nats.Option { return nil }
		},
		"logins": func(t *testing.T) (*Broker, func(string) []nats.Option) { return startBroker(t, named), passwordOf },
		"roles, off the lease holder": func(t *testing.T) (*Broker, func(string) []nats.Option) {
			brokers, _ := startCluster(t, roles)
			_, others := splitByLease(brokers)
			return others[0], passwordOf
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, as := start(t)
			checkRedrive(t, connectClient(t, b, as("admin")...), connectClient(t, b, as("subscriber")...),
				durableJS(t, b, append(as("subscriber"), nats.CustomInboxPrefix(wire.Replies("subscriber")))...))
		})
	}
}

func checkRedrive(t *testing.T, publisher, c *client.Client, js jetstream.JetStream) {
	ctx, name := testkit.Context(t), client.DurableName{Name: "jobs"}
	jobs, other := durableAdd(t, c, client.Durable{Name: "jobs", Filter: "true"}), durableAdd(t, c, client.Durable{Name: "other", Filter: "true"})
	for _, payload := range durableNumbers(0, 3) {
		testkit.Must(t, publisher.Publish(ctx, []byte(payload), nats.Header{"Trace": {"a", "b"}}))
	}
	testkit.Must(t, publisher.Flush(ctx))
	consumer, err := js.Consumer(ctx, jobs.Stream, jobs.Consumer)
	testkit.Must(t, err)
	next := func(want string) jetstream.Msg {
		t.Helper()
		msg, err := consumer.Next(jetstream.FetchMaxWait(testkit.Patience))
		testkit.Must(t, err)
		names := slices.Sorted(maps.Keys(msg.Headers()))
		if string(msg.Data()) != want || !slices.Equal(names, []string{wire.HeaderSequence, "Trace"}) || len(msg.Headers()["Trace"]) != 2 ||
			(client.Message{Header: msg.Headers()}).Sequence() == 0 {
			t.Fatalf("a stock worker got %s with %v, want %s", msg.Data(), msg.Headers(), want)
		}
		return msg
	}
	testkit.Must(t, next(`{"n":0}`).TermWithReason("card declined"))
	testkit.Must(t, next(`{"n":1}`).DoubleAck(ctx))
	testkit.Must(t, next(`{"n":2}`).Term())
	durableUntil(t, c, "jobs", "to have two dead letters", func(d client.DurableInfo) bool { return d.Dead == 2 && d.Waiting+d.Unacked == 0 })
	letters, err := c.DeadLetters(ctx, name, 0)
	if err != nil || len(letters) != 2 || letters[0].Reason != "terminated by a worker: card declined" || letters[1].Reason != "terminated by a worker" {
		t.Fatalf("the dead letters are %+v, %v", letters, err)
	}

	for _, want := range []uint64{2, 0} {
		if moved, err := c.RedriveDurable(ctx, name); err != nil || moved != want {
			t.Fatalf("moved %d, %v; want %d", moved, err, want)
		}
	}
	if letters, err = c.DeadLetters(ctx, name, 0); err != nil || len(letters) != 0 {
		t.Errorf("after the redrive the dead letters are %+v, %v", letters, err)
	}
	testkit.Must(t, next(`{"n":0}`).DoubleAck(ctx))
	worker, err := c.Work(jobs)
	testkit.Must(t, err)
	defer worker.Close()
	d, err := worker.Next(ctx)
	testkit.Must(t, err)
	testkit.Must(t, worker.Terminate(ctx, d, "again"))
	if purged, err := c.PurgeDeadLetters(ctx, name); err != nil || purged != 1 {
		t.Errorf("purged %d, %v", purged, err)
	}
	durableUntil(t, c, "jobs", "to be clear", func(d client.DurableInfo) bool { return d.Dead+d.Dropped+d.Waiting+d.Unacked == 0 })
	publish(t, publisher, `{"n":3}`)
	durableExpect(t, c, other, durableNumbers(0, 4)...)
}

func TestRewindAndPurge(t *testing.T) {
	t.Parallel()
	c, ctx, name := connectClient(t, startBroker(t, retaining(t))), testkit.Context(t), client.DurableName{Name: "d"}
	publish(t, c, durableNumbers(0, 5)...)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "n != 2", MaxMessages: 12})
	publish(t, c, durableNumbers(5, 10)...)
	durableExpect(t, c, info, durableNumbers(5, 7)...)
	rewind := func(to client.Start, waiting uint64) {
		t.Helper()
		_, err := c.RewindDurable(ctx, name, to)
		testkit.Must(t, err)
		durableUntil(t, c, "d", "to be rewound", func(d client.DurableInfo) bool { return d.Waiting == waiting && d.Behind == 0 })
	}

	t.Log("what it held comes once, in its place")
	rewind(client.Start{Time: time.Now().Add(-time.Minute)}, 9)
	durableExpect(t, c, info, `{"n":0}`, `{"n":1}`, `{"n":3}`)
	t.Log("what it holds from before stays")
	rewind(client.Start{After: new(uint64(7))}, 6)
	publish(t, c, `{"n":10}`)
	durableExpect(t, c, info, durableNumbers(4, 11)...)

	t.Log("a purge takes what it is behind on too")
	publish(t, c, durableNumbers(11, 40)...)
	durableUntil(t, c, "d", "to fill", func(d client.DurableInfo) bool { return d.Waiting == 12 && d.Behind > 0 })
	_, err := c.RewindDurable(ctx, name, client.Start{After: new(uint64(39))})
	durableRefusal(t, err, wire.CodeConflict, "further back")
	if purged, err := c.PurgeDurable(ctx, name); err != nil || purged != 12 {
		t.Errorf("purged %d, %v", purged, err)
	}
	publish(t, c, `{"n":40}`)
	durableExpect(t, c, info, `{"n":40}`)

	for says, to := range map[string]client.Start{
		"say where": {}, "ends at sequence 41": {After: new(uint64(42))}, "time zone": {Time: time.Now().Add(time.Hour)},
		"one of them": {Age: time.Hour, After: new(uint64(1))},
	} {
		_, err := c.RewindDurable(ctx, name, to)
		durableRefusal(t, err, wire.CodeBadRequest, says)
	}
}

func TestAddingADurableAgainSaysWhatItDoesNot(t *testing.T) {
	t.Parallel()
	c, ctx := connectClient(t, startBroker(t, retaining(t))), testkit.Context(t)
	past := client.Durable{Name: "Past", Filter: "true", Since: client.Duration(time.Hour)}
	durableAdd(t, c, client.Durable{Name: "now", Filter: "true"})
	if durableAdd(t, c, past).Existed {
		t.Error("a new interest existed")
	}
	if again := durableAdd(t, c, past); !again.Existed || len(again.Warnings) != 1 {
		t.Errorf("adding it again gave %+v", again)
	}
	if bare := durableAdd(t, c, client.Durable{Name: "Past"}); bare.Filter != "true" {
		t.Errorf("with no filter it is %+v", bare)
	}
	_, err := c.AddDurable(ctx, client.Durable{Name: "now", Filter: "true", Since: past.Since})
	durableRefusal(t, err, wire.CodeConflict, "interest rewind")
	_, err = c.AddDurable(ctx, client.Durable{Name: "new"})
	durableRefusal(t, err, wire.CodeNotFound, "give a filter")
	_, err = c.AddDurable(ctx, client.Durable{Name: "past", Filter: "true"})
	durableRefusal(t, err, wire.CodeConflict, "only in case")
}
