package broker

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestAnInboxLargerThanTheStoreIsRefusedWithTheFix(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.Listen, config.Log = "127.0.0.1:0", testkit.Log(t)
	config.NATS.Config, config.Retention.MaxBytes = "jetstream { max_file_store: 8MB }", 64<<20
	b, err := Start(testkit.Context(t), config)
	if err == nil {
		b.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "it reserves 64 MiB") || !strings.Contains(err.Error(), "higher max_file_store") {
		t.Errorf("got %v", err)
	}
}

func TestStoreAtItsLimitRefusesUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.NATS.Config = "jetstream { max_file_store: 8MB }"
	b := startBroker(t, config)
	c, js, ctx := connectClient(t, b), durableJS(t, b), testkit.Context(t)
	testkit.Eventually(t, "a refusal that names the limit", func() bool {
		var err error
		for i := 0; i < 10 && err == nil; i++ {
			attempt, cancel := context.WithTimeout(ctx, 2*time.Second) // one on its way to the stream as it closes gets no answer
			_, err = js.Publish(attempt, wire.Inbox, make([]byte, 100<<10))
			cancel()
		}
		refusal, is := errors.AsType[*jetstream.APIError](err)
		return is && strings.Contains(refusal.Description, "max_file_store")
	})
	if inbox := durableStatus(t, c).Inbox; inbox.Refused == 0 || inbox.Refusing == "" {
		t.Errorf("status: %+v", inbox)
	}
	stream, err := js.Stream(ctx, wire.InboxStream)
	testkit.Must(t, err)
	testkit.Must(t, stream.Purge(ctx))
	testkit.Eventually(t, "publishing to resume", func() bool { return durableStatus(t, c).Inbox.Refusing == "" })
	sub := subscribe(t, c, "n == 1")
	publish(t, c, `{"n":1}`)
	expect(t, sub, `{"n":1}`)
}

func TestDurableReportsWhatExpiredUnsorted(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	b := startBroker(t, config)
	info := durableAdd(t, connectClient(t, b), client.Durable{Name: "d", Filter: "true"})
	b.Close()

	// Only the server runs, as in the moments before a crash.
	config.Listen, config.Log = "127.0.0.1:0", testkit.Log(t)
	serverConfig, _, err := config.server(config.Data)
	testkit.Must(t, err)
	serverConfig.Prepare = nil
	bare, err := natsd.Start(serverConfig)
	testkit.Must(t, err)
	js, err := jetstream.New(natstest.Connect(t, bare.NATS()))
	testkit.Must(t, err)
	ctx := testkit.Context(t)
	for _, payload := range durableNumbers(0, 5) {
		_, err := js.Publish(ctx, wire.Inbox, []byte(payload))
		testkit.Must(t, err)
	}
	stream, err := js.Stream(ctx, wire.InboxStream)
	testkit.Must(t, err)
	testkit.Must(t, stream.Purge(ctx, jetstream.WithPurgeKeep(2)))
	js.Conn().Close()
	bare.Close()

	c := connectClient(t, startBroker(t, config))
	durableExpect(t, c, info, "gap 0", `{"n":3}`, `{"n":4}`)
	if expired := durableStatus(t, c).Inbox.Expired; expired != 3 {
		t.Errorf("%d messages are counted as expired", expired)
	}
}

func TestCostlyDurableIsSuspendedAndCatchesUpOnceItIsUpdated(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.Limits.Steps = 1000
	c := connectClient(t, startBroker(t, config))
	costly := durableAdd(t, c, client.Durable{Name: "costly", Filter: "any(list, any(list, # * 2 == 1))"})
	cheap := durableAdd(t, c, client.Durable{Name: "cheap", Filter: "n == 1"})
	long := `{"n":1,"list":[` + strings.Repeat("0,", 2000) + "0]}"
	publish(t, c, long)
	durableExpect(t, c, cheap, long)
	durableUntil(t, c, "costly", "to be suspended", func(d client.DurableInfo) bool { return d.Suspended != "" })
	publish(t, c, `{"n":2}`, `{"n":3}`)
	_, err := c.UpdateDurable(testkit.Context(t), client.Durable{Name: "costly", Filter: "n <= 2"})
	testkit.Must(t, err)
	publish(t, c, `{"n":0}`)
	durableExpect(t, c, costly, long, `{"n":2}`, `{"n":0}`)
}
