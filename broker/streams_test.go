package broker

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/stream/backup"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func nextOf(t *testing.T, sub *client.Subscription) client.Message {
	t.Helper()
	m, err := sub.Next(testkit.Context(t))
	testkit.Must(t, err)
	return m
}

func TestAStreamIsSortedFromItsBeginning(t *testing.T) {
	t.Parallel()
	hub, ctx := startTheirNATS(t, func(o *server.Options) { o.JetStreamLimits.MaxRequestBatch = 500 }), testkit.Context(t)
	orders := hub.add("ORDERS")
	hub.add("REFUNDS")
	history := testkit.Load(4000)
	hub.numbers("orders.eu", 0, history)
	testkit.Must(t, orders.DeleteMsg(ctx, 2)) // a hole in the history is no gap
	b := startBroker(t, hub.attached("ORDERS", "REFUNDS"))
	c := connectClient(t, b)
	live, replay := subscribe(t, c, "n >= 0"), subscribe(t, c, "n >= 0", client.From(fromTheStart))
	fresh := durableAdd(t, c, client.Durable{Name: "fresh", Filter: "n >= 0"})
	whole := durableAdd(t, c, client.Durable{Name: "whole", Filter: `$subject == "orders.eu"`, From: fromTheStart})
	if len(fresh.Warnings) != 1 || !strings.Contains(fresh.Warnings[0], "--after 0") {
		t.Errorf("an interest that misses the history was told %q", fresh.Warnings)
	}
	past := slices.Delete(durableNumbers(0, history), 1, 2)
	expect(t, replay, past...)
	durableExpect(t, c, whole, past...)

	t.Log("a new message keeps all that it had, and its ID is no other stream's")
	msg := &nats.Msg{Subject: "orders.us", Data: []byte(`{"n":1e6}`), Header: nats.Header{"Region": {"us"}, wire.HeaderStream: {"FORGED"}}}
	ack, err := hub.PublishMsg(ctx, msg, jetstream.WithMsgID("same"))
	testkit.Must(t, err)
	stored, err := orders.GetMsg(ctx, ack.Sequence)
	testkit.Must(t, err)
	when := stored.Time.UTC().Format(time.RFC3339Nano)
	timed := subscribe(t, c, fmt.Sprintf(`$time == date(%q)`, when), client.From(fromTheStart))
	for _, sub := range []*client.Subscription{live, replay, timed} {
		m := nextOf(t, sub)
		delete(m.Header, wire.HeaderSequence)
		if got, want := fmt.Sprint(m.Header), fmt.Sprint(nats.Header{
			"Region": {"us"}, jetstream.MsgIDHeader: {"same"}, wire.HeaderSubject: {"orders.us"}, wire.HeaderStream: {"ORDERS"},
			wire.HeaderStreamSequence: {strconv.Itoa(history + 1)}, wire.HeaderStreamTime: {when},
		}); got != want || string(m.Payload) != `{"n":1e6}` {
			t.Errorf("got %s with %s, want %s", m.Payload, got, want)
		}
	}
	_, errBroken := hub.Publish(ctx, "refunds.us", []byte(`{"n":`))
	_, err = hub.Publish(ctx, "refunds.us", []byte(`{"n":2e6}`), jetstream.WithMsgID("same"))
	testkit.Must(t, errors.Join(errBroken, err))
	expect(t, live, `{"n":2e6}`)
	durableExpect(t, c, fresh, `{"n":1e6}`, `{"n":2e6}`)
	testkit.Eventually(t, "the rejected message", func() bool {
		kept, _ := c.Rejected(ctx, 0)
		return len(kept) == 1 && strings.Contains(kept[0].Reason, "message 1 of stream REFUNDS")
	})
	if status := sourceReaches(t, c, "ORDERS", ack.Sequence); status.Gaps+status.Lag != 0 || !status.Attached || status.History {
		t.Errorf("the status is %+v", status)
	}

	b.Close()
	testkit.Eventually(t, "the broker's consumer to go", func() bool {
		info, err := orders.Info(ctx)
		return err == nil && info.State.Consumers == 0
	})
}

func TestWhatAStreamLosesIsAGap(t *testing.T) {
	t.Parallel()
	hub, ctx := startTheirNATS(t), testkit.Context(t)
	orders, config := hub.add("ORDERS"), hub.attached("ORDERS")
	b := startBroker(t, config)
	c := connectClient(t, b)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	hub.numbers("orders.x", 0, 3)
	durableExpect(t, c, info, durableNumbers(0, 3)...)
	meanwhile := func(work func()) {
		c.Close()
		b.Close()
		work()
		b = startBroker(t, config)
		c = connectClient(t, b)
	}

	t.Log("nothing is lost while either side is away")
	meanwhile(func() {
		hub.numbers("orders.x", 3, 6)
		hub.restart()
	})
	durableExpect(t, c, info, durableNumbers(3, 6)...)

	t.Log("the stream drops what has not been read")
	meanwhile(func() {
		hub.numbers("orders.x", 6, 10)
		testkit.Must(t, orders.Purge(ctx, jetstream.WithPurgeKeep(1)))
	})
	durableExpect(t, c, info, "gap 3", `{"n":9}`)
	meanwhile(func() {
		hub.numbers("orders.x", 10, 12)
		testkit.Must(t, orders.Purge(ctx))
	})
	if status := sourceReaches(t, c, "ORDERS", 12); status.Gaps != 2 || status.Lost != 5 {
		t.Errorf("with nothing after the gap, the status is %+v", status)
	}
	hub.numbers("orders.x", 12, 13)
	durableExpect(t, c, info, "gap 2", `{"n":12}`)

	t.Log("it is made anew, and has more messages than before by the time that the broker is back")
	meanwhile(func() {
		testkit.Must(t, hub.DeleteStream(ctx, "ORDERS"))
		hub.add("ORDERS")
		hub.numbers("orders.x", 100, 120)
	})
	durableExpect(t, c, info, append([]string{"gap 0"}, durableNumbers(100, 120)...)...)

	t.Log("and again under a live subscriber")
	live := subscribe(t, c, "true")
	testkit.Must(t, hub.DeleteStream(ctx, "ORDERS"))
	hub.add("ORDERS")
	hub.numbers("orders.x", 200, 202)
	expectGap(t, live, "made anew")
	durableExpect(t, c, info, "gap 0", `{"n":200}`, `{"n":201}`)
	replay := subscribe(t, c, "n >= 9", client.From(fromTheStart))
	expectGap(t, replay, "dropped messages")
	expect(t, replay, `{"n":9}`)
}

func TestABucketsDeletesAreMarked(t *testing.T) {
	t.Parallel()
	config, ctx := retaining(t), testkit.Context(t)
	config.FromStream = []string{"KV_stock"}
	b := startBroker(t, config)
	c, js := connectClient(t, b), durableJS(t, b)
	sourceUntil(t, c, "KV_stock", "to be missed", func(s wire.SourceStatus) bool { return strings.Contains(s.Waiting, "there is no stream") })
	bucket, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "stock", LimitMarkerTTL: time.Minute})
	testkit.Must(t, err)
	sourceReaches(t, c, "KV_stock", 0)
	live := subscribe(t, c, `$header["Coppice-Bucket-Key"] startsWith "sku."`)
	put := func(key string, options ...jetstream.KVCreateOpt) error {
		_, err := bucket.Create(ctx, key, []byte(`{"left":1}`), options...)
		return err
	}
	for _, step := range []struct {
		do           func() error
		key, deleted string
	}{
		{func() error { return put("sku.1") }, "sku.1", ""},
		{func() error { return bucket.Delete(ctx, "sku.1") }, "sku.1", wire.Deleted},
		{func() error { return bucket.Purge(ctx, "sku.1") }, "sku.1", wire.Purged},
		{func() error { return put("sku.2", jetstream.KeyTTL(time.Second)) }, "sku.2", ""},
		{func() error { return nil }, "sku.2", wire.Expired},
	} {
		testkit.Must(t, step.do())
		if h := nextOf(t, live).Header; h.Get(wire.HeaderBucketKey) != step.key || h.Get(wire.HeaderDeleted) != step.deleted || h.Get(wire.HeaderSubject) != "$KV.stock."+step.key {
			t.Errorf("got %v, want %s marked %q", h, step.key, step.deleted)
		}
	}

	t.Log("a value that is replaced before it can be read is counted, and no gap")
	theirStreams{js, t}.numbers("$KV.stock.hot", 0, 500)
	if status := sourceReaches(t, c, "KV_stock", 505); status.Gaps > 0 || status.Replaced+durableStatus(t, c).Inbox.Messages != 505 {
		t.Errorf("the status is %+v", status)
	}
}

func TestStreamsThatWouldLoopOrRepeatAreRefused(t *testing.T) {
	t.Parallel()
	hub := startTheirNATS(t)
	hub.add("ORDERS")
	hub.add("OUTPUT", func(c *jetstream.StreamConfig) { c.Subjects = []string{"coppice.named.>"} })
	hub.add("COPY", func(c *jetstream.StreamConfig) { c.Sources = []*jetstream.StreamSource{{Name: "OUTPUT"}} })
	hub.add("ALL", func(c *jetstream.StreamConfig) { c.Sources = []*jetstream.StreamSource{{Name: "ORDERS"}} })
	hub.add("ECHO", func(c *jetstream.StreamConfig) {
		c.RePublish = &jetstream.RePublish{Source: "echo.*", Destination: "seen.{{wildcard(1)}}"}
	})
	hub.add("JOBS", func(c *jetstream.StreamConfig) { c.Retention = jetstream.WorkQueuePolicy })
	for streams, says := range map[string]string{
		"COPPICE_INBOX": "Coppice's own", "KV_COPPICE_SOURCES": "Coppice's own", "orders.>": "not the name of a stream", "ORDERS ORDERS": "twice",
		"OUTPUT": "would loop", "COPY": "stream OUTPUT takes coppice.named.>", "ORDERS ALL": "copies stream ORDERS", "ECHO": "republishes on seen.x",
		"JOBS": "work queue", "ORDERS": "remove that --from",
	} {
		config := hub.attached(strings.Fields(streams)...)
		config.Listen, config.Log, config.From = "127.0.0.1:0", testkit.Log(t), []string{"seen.x"}
		if streams == "ORDERS" {
			config.From = []string{"orders.eu"}
		}
		b, err := Start(testkit.Context(t), config)
		if err == nil {
			b.Close()
		}
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", streams, err, says)
		}
	}
	if err := (Config{FromStream: []string{"ORDERS"}}).Check(); err == nil || !strings.Contains(err.Error(), "--retain") {
		t.Errorf("without retain: %v", err)
	}
}

// The duplicate windows are so short that no ID can hide a repeat.
func forgetful(c *jetstream.StreamConfig) { c.Duplicates = 100 * time.Millisecond }

func awaitForgotten(t *testing.T, s theirStreams) {
	s.add("CLOCK", forgetful)
	for first := true; ; first = false {
		ack, err := s.Publish(testkit.Context(t), "clock.x", nil, jetstream.WithMsgID("tick"))
		if testkit.Must(t, err); !ack.Duplicate && !first {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func TestARestoreNeitherRepeatsNorSkips(t *testing.T) {
	t.Parallel()
	hub := startTheirNATS(t)
	hub.add("ORDERS")
	hub.add("BILLING", forgetful)
	b := startBroker(t, hub.attached("ORDERS"))
	c := connectClient(t, b)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	durableAdd(t, c, client.Durable{Name: "f", Filter: "true", To: "billing.x"})
	hub.numbers("orders.x", 0, 20)
	hub.holds("BILLING", durableNumbers(0, 20)...)
	file, config := filepath.Join(t.TempDir(), "backup.zip"), hub.attached("ORDERS")
	testkit.Must(t, backup.WriteWhole(file, func(out io.Writer) error {
		_, err := c.Backup(testkit.Context(t), out)
		return err
	}))
	hub.numbers("orders.x", 20, 40)
	hub.holds("BILLING", durableNumbers(0, 40)...)
	c.Close()
	b.Close()
	hub.numbers("orders.x", 40, 60)
	awaitForgotten(t, hub.theirStreams)

	_, err := backup.Stage(file, config.Data)
	testkit.Must(t, err)
	c = connectClient(t, startBroker(t, config))
	durableExpect(t, c, info, durableNumbers(0, 60)...)
	durableUntil(t, c, "f", "to forward all", func(d client.DurableInfo) bool { return d.Waiting == 0 })
	hub.holds("BILLING", durableNumbers(0, 60)...)
}

func TestARestoreOfTheBrokersOwnStreamGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	config, restored := retaining(t), retaining(t)
	config.FromStream, restored.FromStream = []string{"ORDERS"}, []string{"ORDERS"}
	b := startBroker(t, config)
	c, own := connectClient(t, b), theirStreams{durableJS(t, b), t}
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	own.add("ORDERS")
	own.numbers("orders.x", 0, 5)
	sourceReaches(t, c, "ORDERS", 5)
	file := filepath.Join(t.TempDir(), "backup.zip")
	testkit.Must(t, backup.WriteWhole(file, func(out io.Writer) error {
		_, err := c.Backup(testkit.Context(t), out)
		return err
	}))
	_, err := backup.Stage(file, restored.Data)
	testkit.Must(t, err)
	b = startBroker(t, restored)
	theirStreams{durableJS(t, b), t}.numbers("orders.x", 5, 8)
	durableExpect(t, connectClient(t, b), info, durableNumbers(0, 8)...)
}

func TestAClusterSortsAndForwardsThroughAFailover(t *testing.T) {
	t.Parallel()
	hub := startTheirNATS(t)
	hub.add("ORDERS")
	hub.add("BILLING", forgetful)
	hub.numbers("orders.x", 0, 50)
	config := hub.attached("ORDERS", "OWN")
	brokers, _ := startCluster(t, config)
	holder := slices.IndexFunc(brokers, func(b *Broker) bool { return b.node.Cluster.Holds() })
	c, own := connectClient(t, brokers[(holder+1)%3]), theirStreams{durableJS(t, brokers[(holder+1)%3]), t}
	far := durableAdd(t, c, client.Durable{Name: "far", Filter: `$subject == "orders.x"`, From: fromTheStart})
	near := durableAdd(t, c, client.Durable{Name: "near", Filter: `$subject == "own.x"`, From: fromTheStart})
	durableAdd(t, c, client.Durable{Name: "f", Filter: `$subject == "orders.x"`, From: fromTheStart, To: "billing.x"})
	own.add("OWN", func(c *jetstream.StreamConfig) { c.Replicas = 3 })
	own.numbers("own.x", 0, 50)
	live := subscribe(t, c, `$subject == "orders.x"`)
	hub.numbers("orders.x", 50, 100)
	expect(t, live, durableNumbers(50, 100)...)

	hub.numbers("orders.x", 100, 300)
	brokers[holder].Close()
	hub.numbers("orders.x", 300, 350)
	hub.holds("BILLING", durableNumbers(0, 350)...)
	testkit.Eventually(t, "the stream to have a leader", func() bool {
		_, err := own.Publish(testkit.Context(t), "own.x", []byte(`{"n":50}`), jetstream.WithMsgID("50"))
		return err == nil
	})
	durableExpect(t, c, far, durableNumbers(0, 350)...)
	durableExpect(t, c, near, durableNumbers(0, 51)...)
	if status := sourceReaches(t, c, "ORDERS", 350); status.Gaps > 0 {
		t.Errorf("the status is %+v", status)
	}
}

func TestASubscriberThatResumesGetsNoHistory(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.Listen = testkit.Address(t)
	b := startBroker(t, config)
	theirStreams{durableJS(t, b), t}.add("LATER")
	theirStreams{durableJS(t, b), t}.numbers("later.x", 0, 5)
	b.Close()
	config.FromStream = []string{"NONE"}
	b = startBroker(t, config)
	c := connectClient(t, b)
	live, info := subscribe(t, c, "true"), durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	b.Close()
	config.FromStream = []string{"LATER"}
	b = startBroker(t, config)
	theirStreams{durableJS(t, b), t}.numbers("later.x", 5, 6)
	expect(t, live, `{"n":5}`)
	durableExpect(t, connectClient(t, b), info, durableNumbers(0, 6)...)
}
