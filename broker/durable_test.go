package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

// retaining is the config of a broker that retains messages, and spares the test the syncs.
func retaining(t *testing.T) Config {
	return Config{Retain: time.Hour, Data: t.TempDir(), Retention: RetentionConfig{Sync: "interval"}}
}

func durableJS(t *testing.T, b *Broker, options ...nats.Option) jetstream.JetStream {
	t.Helper()
	js, err := jetstream.New(connectStock(t, b, options...), jetstream.WithDefaultTimeout(testkit.Patience))
	testkit.Must(t, err)
	return js
}

func durableAdd(t *testing.T, c *client.Client, durable client.Durable) client.DurableInfo {
	t.Helper()
	info, err := c.AddDurable(testkit.Context(t), durable)
	testkit.Must(t, err)
	return info
}

// durableTake reads and acknowledges n messages. A gap stands among them as "gap N".
func durableTake(t *testing.T, c *client.Client, info client.DurableInfo, n int) []string {
	t.Helper()
	ctx := testkit.Context(t)
	worker, err := c.Work(info)
	testkit.Must(t, err)
	defer worker.Close()
	var got []string
	var deliveries []client.Delivery
	for len(deliveries) < n {
		worker.Ahead = n - len(deliveries)
		d, err := worker.Next(ctx)
		if gap, is := errors.AsType[*client.Gap](err); is {
			got = append(got, fmt.Sprint("gap ", gap.Lost))
			continue
		}
		if err != nil {
			t.Fatalf("after %d of %d messages: %v", len(deliveries), n, err)
		}
		got, deliveries = append(got, string(d.Payload)), append(deliveries, d)
	}
	testkit.Must(t, worker.Ack(ctx, deliveries...))
	return got
}

func durableExpect(t *testing.T, c *client.Client, info client.DurableInfo, want ...string) {
	t.Helper()
	n := len(want)
	for _, w := range want {
		if strings.HasPrefix(w, "gap ") {
			n--
		}
	}
	if got := durableTake(t, c, info, n); !slices.Equal(got, want) {
		t.Fatalf("%s: got %.400q, want %.400q", info.Name, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// durableUntil waits until an interest's state satisfies a condition.
func durableUntil(t *testing.T, c *client.Client, name, what string, done func(client.DurableInfo) bool) {
	t.Helper()
	testkit.Eventually(t, name+" "+what, func() bool {
		all, err := c.Durables(testkit.Context(t))
		i := slices.IndexFunc(all, func(d client.DurableInfo) bool { return d.Name == name })
		return err == nil && i >= 0 && done(all[i])
	})
}

// durableNumbers returns {"n":from} and so on, up to but not including to.
func durableNumbers(from, to int) (payloads []string) {
	for n := from; n < to; n++ {
		payloads = append(payloads, fmt.Sprintf(`{"n":%d}`, n))
	}
	return payloads
}

func durableRefusal(t *testing.T, err error, code int, says string) {
	t.Helper()
	if refusal, is := errors.AsType[*client.Error](err); !is || refusal.Code != code || !strings.Contains(refusal.Description, says) {
		t.Errorf("got %v, want a refusal with code %d that says %q", err, code, says)
	}
}

func durableStatus(t *testing.T, c *client.Client) (status operator.RetentionStatus) {
	t.Helper()
	testkit.Eventually(t, "the status of retention", func() bool {
		all, err := c.Status(testkit.Context(t), 0, 1)
		testkit.Must(t, err)
		testkit.Must(t, json.Unmarshal(all.Sections["retention"], &status))
		return status.Durables != nil
	})
	return status
}

func TestWithoutRetentionTheRefusalsNameTheFlag(t *testing.T) {
	t.Parallel()
	c, ctx := connectClient(t, startBroker(t, Config{})), testkit.Context(t)
	_, addErr := c.AddDurable(ctx, client.Durable{Name: "a", Filter: "true"})
	_, listErr := c.Durables(ctx)
	_, rejectedErr := c.Rejected(ctx, 0)
	_, sinceErr := c.Subscribe(ctx, "true", client.Since(time.Hour))
	for _, err := range []error{addErr, listErr, rejectedErr, sinceErr} {
		durableRefusal(t, err, wire.CodeBadRequest, "--retain")
	}
}

func TestRetainedInboxAcknowledgesAndHonoursMessageIDs(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Retain: time.Hour})
	c, js, ctx := connectClient(t, b), durableJS(t, b), testkit.Context(t)
	live := subscribe(t, c, "n >= 0")
	first, second := durableAdd(t, c, client.Durable{Name: "first", Filter: "n >= 0"}), durableAdd(t, c, client.Durable{Name: "second", Filter: "n >= 0"})

	for i, wantDuplicate := range []bool{false, true} {
		msg := &nats.Msg{Subject: wire.Inbox, Data: []byte(`{"n":0}`), Header: nats.Header{"X-Kind": {"a", "b"}, "Coppice-Lost": {"9"}}}
		ack, err := js.PublishMsg(ctx, msg, jetstream.WithMsgID("same"), jetstream.WithExpectStream(wire.InboxStream))
		if err != nil || ack.Duplicate != wantDuplicate || ack.Sequence != 1 {
			t.Fatalf("publish %d: %+v, %v", i+1, ack, err)
		}
	}
	// Empty, with the header by which a server says that a consumer has gone: it must stop no reader.
	testkit.Must(t, c.Publish(ctx, nil, nats.Header{"Status": {"409"}, "Description": {"Consumer Deleted"}}))
	testkit.Must(t, c.Publish(ctx, []byte(`{"n":`), nil))
	if failed, is := errors.AsType[*client.PublishError](c.Flush(ctx)); !is || failed.Refused != 1 {
		t.Errorf("publishing broken JSON gave %v", failed)
	}
	publish(t, c, `{"n":1}`)
	expect(t, live, `{"n":0}`, `{"n":1}`)
	durableExpect(t, c, first, `{"n":0}`, `{"n":1}`)

	consumer, err := js.Consumer(ctx, "COPPICE_DURABLE", second.Name)
	testkit.Must(t, err)
	msg, err := consumer.Next(jetstream.FetchMaxWait(testkit.Patience))
	testkit.Must(t, err)
	if h := msg.Headers(); !slices.Equal(h["X-Kind"], []string{"a", "b"}) || h.Get(wire.HeaderMsgID) != "same" ||
		h.Get(wire.HeaderSequence) != "1" || h.Get(wire.HeaderLost) != "" {
		t.Errorf("a stock worker got the headers %v", h)
	}

	var rejected []client.Kept
	testkit.Eventually(t, "the rejected message", func() bool {
		rejected, err = c.Rejected(ctx, 0)
		return len(rejected) > 0
	})
	if len(rejected) != 1 || string(rejected[0].Payload) != `{"n":` || !strings.Contains(rejected[0].Reason, "JSON") {
		t.Errorf("kept %+v", rejected)
	}
	if status := durableStatus(t, c); !status.Inbox.Synced || status.Inbox.Messages != 3 || status.Inbox.Outran != 0 || status.Total != 2 {
		t.Errorf("status: %+v, %+v", status, status.Inbox)
	}
}

func TestDurableFilterChangesWithNoGapAndSurvivesARestart(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	b := startBroker(t, config)
	c, ctx := connectClient(t, b), testkit.Context(t)
	publish(t, c, `{"n":0,"early":true}`)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "n < 10"})
	cycle := durableNumbers(0, 30)
	var want []string
	for range 30 {
		publish(t, c, cycle...)
		want = append(want, cycle[:10]...)
	}
	_, err := c.UpdateDurable(ctx, client.Durable{Name: "d", Filter: "n < 20"})
	testkit.Must(t, err)
	publish(t, c, cycle...)
	b.Close()

	c = connectClient(t, startBroker(t, config))
	live := subscribe(t, c, "true")
	publish(t, c, cycle...)
	publish(t, c, `{"n":-1}`)
	durableExpect(t, c, info, slices.Concat(want, cycle[:20], cycle[:20], []string{`{"n":-1}`})...)
	expect(t, live, append(cycle, `{"n":-1}`)...) // and no backlog from before the restart

	durableAdd(t, c, client.Durable{Name: "d", Filter: "n<20"})
	_, err = c.AddDurable(ctx, client.Durable{Name: "d", Filter: "n < 10"})
	durableRefusal(t, err, wire.CodeConflict, "n < 20")
}

func TestWorkerCarriesOnInOrderAfterARestart(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.Listen = testkit.Address(t)
	b := startBroker(t, config)
	c, ctx := connectClient(t, b), testkit.Context(t)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	worker, err := c.Work(info)
	testkit.Must(t, err)
	defer worker.Close()
	publish(t, c, durableNumbers(0, 3)...)
	for _, want := range []string{`{"n":0}`, "restart", `{"n":0}`, `{"n":1}`} { // the first is not acknowledged
		if want == "restart" {
			b.Close()
			startBroker(t, config)
		} else if d, err := worker.Next(ctx); err != nil || string(d.Payload) != want {
			t.Fatalf("got %s, %v; want %s", d.Payload, err, want)
		}
	}
}

func TestRemovedDurableLeavesNothing(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, ctx := connectClient(t, b), testkit.Context(t)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	publish(t, c, `{"n":1}`)
	durableUntil(t, c, "d", "to hold a message", func(d client.DurableInfo) bool { return d.Waiting == 1 })
	testkit.Must(t, c.RemoveDurable(ctx, client.DurableName{Name: "d"}))
	durableRefusal(t, c.RemoveDurable(ctx, client.DurableName{Name: "d"}), wire.CodeNotFound, "no durable interest")
	worker, err := c.Work(info)
	testkit.Must(t, err)
	defer worker.Close()
	_, err = worker.Next(ctx)
	durableRefusal(t, err, wire.CodeNotFound, "no durable interest")

	publish(t, c, `{"n":2}`)
	info = durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	publish(t, c, `{"n":3}`)
	durableExpect(t, c, info, `{"n":3}`)
}

func TestBadDurablesAreRefused(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.Retention.MaxDurables = 1
	b := startBroker(t, config)
	c := connectClient(t, b)
	for says, durable := range map[string]client.Durable{
		"will not do": {Name: "a.b", Filter: "true"},
		"column":      {Name: "a", Filter: "n >"},
		"drop-old":    {Name: "a", Filter: "true", WhenFull: "block"},
		"negative":    {Name: "a", Filter: "true", MaxBytes: -1},
		"no user":     {Name: "a", Filter: "true", Owner: "ghost"},
	} {
		_, err := c.AddDurable(testkit.Context(t), durable)
		durableRefusal(t, err, wire.CodeBadRequest, says)
	}
	durableAdd(t, c, client.Durable{Name: "a", Filter: "true"})
	_, err := c.AddDurable(testkit.Context(t), client.Durable{Name: "b", Filter: "true"})
	durableRefusal(t, err, wire.CodeLimit, "max_durables")
	all := b.node.Interests.All()
	if len(all) != 1 {
		t.Fatalf("the table holds %d interests", len(all))
	}

	// Its ID shows in status, and is of no use to the requests that manage live interests.
	nc, ctx := connectStock(t, b), testkit.Context(t)
	testkit.Must(t, nc.Publish(wire.ConfirmPrefix+b.node.Sorters[wire.Events].Name(), fmt.Appendf(nil, `{"id":%q,"offer":1}`, all[0].ID)))
	testkit.Must(t, nc.Flush())
	durableRefusal(t, c.Call(ctx, wire.EndSubject, wire.Named{ID: all[0].ID}, nil), wire.CodeNotFound, "no interest")
}

func TestFullDurableFollowsItsRuleAndHarmsNoOther(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	b := startBroker(t, config)
	c := connectClient(t, b)
	all := durableAdd(t, c, client.Durable{Name: "all", Filter: "true"})
	oldest := durableAdd(t, c, client.Durable{Name: "oldest", Filter: "true", MaxMessages: 10, WhenFull: wire.DropNew})
	newest := durableAdd(t, c, client.Durable{Name: "newest", Filter: "true", MaxMessages: 10, WhenFull: wire.DropOld})
	small := durableAdd(t, c, client.Durable{Name: "small", Filter: "true", MaxBytes: int64(5 * len(`{"n":100}`)), WhenFull: wire.DropNew})
	publish(t, c, durableNumbers(100, 103)...)
	durableUntil(t, c, "small", "to hold three", func(d client.DurableInfo) bool { return d.Waiting == 3 })
	b.Close() // what each holds must be known after a restart too

	c = connectClient(t, startBroker(t, config))
	publish(t, c, durableNumbers(103, 600)...)
	for name, held := range map[string]uint64{"oldest": 10, "newest": 10, "small": 5, "all": 500} {
		durableUntil(t, c, name, "to be full", func(d client.DurableInfo) bool { return d.Waiting == held && d.Dropped == 500-held })
	}
	durableExpect(t, c, all, durableNumbers(100, 600)...)
	durableExpect(t, c, oldest, durableNumbers(100, 110)...)
	durableExpect(t, c, small, durableNumbers(100, 105)...)
	durableExpect(t, c, newest, durableNumbers(590, 600)...)

	time.Sleep(25 * time.Millisecond) // a full interest is measured only so often
	publish(t, c, `{"n":600}`)
	durableExpect(t, c, oldest, "gap 490", `{"n":600}`)
	durableExpect(t, c, newest, "gap 0", `{"n":600}`)
}

func TestStockWorkersGetRedeliveriesAndDeadLetters(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, js, ctx := connectClient(t, b), durableJS(t, b), testkit.Context(t)
	info := durableAdd(t, c, client.Durable{Name: "jobs", Filter: "n >= 0", MaxDeliver: 3, AckWait: client.Duration(time.Hour)})
	letters, err := js.Conn().SubscribeSync("coppice.dead._.jobs")
	testkit.Must(t, err)
	testkit.Must(t, js.Conn().Flush())
	publish(t, c, durableNumbers(0, 50)...)

	seen := make(chan string, 100)
	for range 3 {
		consumer, err := js.Consumer(ctx, info.Stream, info.Consumer)
		testkit.Must(t, err)
		consuming, err := consumer.Consume(func(msg jetstream.Msg) {
			if seen <- string(msg.Data()); string(msg.Data()) == `{"n":7}` {
				_ = msg.Nak()
			} else {
				_ = msg.Ack()
			}
		}, jetstream.PullMaxMessages(4))
		testkit.Must(t, err)
		defer consuming.Stop()
	}
	letter, err := letters.NextMsgWithContext(ctx)
	if err != nil || string(letter.Data) != `{"n":7}` || !strings.Contains(letter.Header.Get(wire.HeaderError), "3 deliveries") {
		t.Fatalf("dead letter: %+v, %v", letter, err)
	}
	durableUntil(t, c, "jobs", "to be done", func(d client.DurableInfo) bool { return d.Dead == 1 && d.Waiting+d.Unacked == 0 })
	if len(seen) != 52 {
		t.Errorf("50 messages, one of them three times, took %d deliveries", len(seen))
	}
	if dead, err := c.DeadLetters(ctx, client.DurableName{Name: "jobs"}, 0); err != nil || len(dead) != 1 {
		t.Errorf("kept %+v, %v", dead, err)
	}
}

func TestDeadLetterIsFoundWithoutItsAdvisory(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	b := startBroker(t, config)
	c, ctx := connectClient(t, b), testkit.Context(t)
	info := durableAdd(t, c, client.Durable{Name: "jobs", Filter: "true", MaxDeliver: 1, AckWait: client.Duration(time.Hour)})
	publish(t, c, `{"n":1}`, `{"n":2}`)
	durableUntil(t, c, "jobs", "to hold both", func(d client.DurableInfo) bool { return d.Waiting == 2 })
	// With its stream gone, the dead letter cannot be stored when the advisory comes.
	testkit.Must(t, durableJS(t, b).DeleteStream(ctx, wire.DeadStream))
	worker, err := c.Work(info)
	testkit.Must(t, err)
	d, err := worker.Next(ctx)
	testkit.Must(t, err)
	testkit.Must(t, worker.Retry(d, 0))
	worker.Close()
	durableExpect(t, c, info, `{"n":2}`)
	consumer, err := durableJS(t, b).Consumer(ctx, info.Stream, "jobs")
	testkit.Must(t, err)
	testkit.Eventually(t, "JetStream to give the message up, which it does only when a worker asks for more", func() bool {
		batch, err := consumer.Fetch(1, jetstream.FetchMaxWait(50*time.Millisecond))
		testkit.Must(t, err)
		for m := range batch.Messages() {
			t.Fatalf("%s was delivered again", m.Data())
		}
		state, err := consumer.Info(ctx)
		testkit.Must(t, err)
		return state.NumAckPending == 0
	})
	b.Close()

	c = connectClient(t, startBroker(t, config))
	durableUntil(t, c, "jobs", "to have a dead letter", func(d client.DurableInfo) bool { return d.Dead == 1 })
}

func TestCopiesOfOneMessageCanSpanBatches(t *testing.T) {
	t.Parallel()
	c := connectClient(t, startBroker(t, retaining(t)))
	var all []client.DurableInfo
	for i := range 7 {
		all = append(all, durableAdd(t, c, client.Durable{Name: fmt.Sprint("d", i), Filter: "true"}))
	}
	payloads := append(durableNumbers(0, 700), `{"large":"`+strings.Repeat("x", 1<<20-20)+`"}`)
	publish(t, c, payloads...)
	for _, info := range all {
		durableExpect(t, c, info, payloads...)
	}
}

func TestDurableCanBeginInThePast(t *testing.T) {
	t.Parallel()
	c := connectClient(t, startBroker(t, retaining(t)))
	publish(t, c, durableNumbers(0, 3000)...)
	published := make(chan struct{})
	go func() {
		defer close(published)
		publish(t, c, durableNumbers(3000, 5000)...)
	}()
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "n >= 1000", Since: client.Duration(time.Hour)})
	<-published
	durableExpect(t, c, info, durableNumbers(1000, 5000)...)
}

func TestStoreWithRetainedStateNeedsRetainOrDiscard(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	b := startBroker(t, config)
	c := connectClient(t, b)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	publish(t, c, `{"n":1}`)
	b.Close()

	plain := Config{Data: config.Data, Listen: "127.0.0.1:0", Log: testkit.Log(t)}
	if _, err := Start(context.Background(), plain); err == nil || !strings.Contains(err.Error(), "--retain 1h") {
		t.Fatalf("started without --retain: %v", err)
	}
	b = startBroker(t, config)
	durableExpect(t, connectClient(t, b), info, `{"n":1}`)
	b.Close()

	plain.Retention.Discard = true
	startBroker(t, plain).Close()
	if all, err := connectClient(t, startBroker(t, config)).Durables(testkit.Context(t)); err != nil || len(all) != 0 {
		t.Errorf("after discarding: %v, %v", all, err)
	}
}
