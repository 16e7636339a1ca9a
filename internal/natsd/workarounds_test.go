package natsd

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// Without this a broker still stops, but takes 10 ms for each durable interest.
func TestFlushersCanBeEndedAndAConsumersStateIsStillSaved(t *testing.T) {
	s, _ := start(t, Config{})
	js, ctx := must(jetstream.New(connect(t, s))), testkit.Context(t)
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "S"}))
	consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "c"}))
	must(js.Publish(ctx, "S", nil))
	if ended := s.endFlushers(); ended != 1 {
		t.Fatalf("%d flushers were ended", ended)
	}
	testkit.Must(t, must(consumer.Next()).DoubleAck(ctx))
	testkit.Must(t, must(s.StopJetStream())())
	if floor := must(consumer.Info(ctx)).AckFloor.Stream; floor != 1 {
		t.Errorf("the consumer came back at %d", floor)
	}
}

func TestStoreHeadersAreHiddenAndTheBlockKeepsItsLength(t *testing.T) {
	const hidden = "Nats-Batch-Id: a\r\n" + "Coppice-Offset: 1 2\r\n"
	block := []byte("NATS/1.0\r\nNats-Batch-Id: a\r\nA: b\r\nCoppice-Sequence: 7\r\nCoppice-Offset: 1 2\r\nCoppice-Lost: 0\r\n\r\n")
	hideStoreHeaders(block)
	if want := "NATS/1.0\r\nA: b\r\nCoppice-Sequence:" + strings.Repeat(" ", len(hidden)) + " 7\r\nCoppice-Lost: 0\r\n\r\n"; string(block) != want {
		t.Errorf("got %q", block)
	}
}

func TestLimitsThatWouldBreakTheBrokerAreRefusedByName(t *testing.T) {
	account := func(limit string) string { return "accounts { A: { jetstream { " + limit + " } } }" }
	for key, text := range map[string]string{
		"max_request_batch":  "jetstream { limits { max_request_batch: 1000 } }",
		"batch.max_msgs":     "jetstream { limits { batch { max_msgs: 50 } } }",
		"max_ack_pending":    "jetstream { limits { max_ack_pending: 1000 } }",
		"duplicate_window":   `jetstream { limits { duplicate_window: "1m" } }`,
		"max_buffered_msgs":  "jetstream { max_buffered_msgs: 20 }",
		"max_streams":        account("max_streams: 3"),
		"max_bytes_required": account("max_bytes_required: true"),
		"":                   `jetstream { limits { max_request_batch: 5000, max_ack_pending: 10000, duplicate_window: "5m" } }`,
	} {
		err := Check(Config{Text: text, DataDir: t.TempDir(), Needs: Needs{Unacknowledged: 10_000, Duplicates: 2 * time.Minute}})
		if key == "" && err != nil || key != "" && (err == nil || !strings.Contains(err.Error(), key) || !strings.Contains(err.Error(), "jetstream.")) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

// Without this a broker still works, but a flood of large messages takes gigabytes.
func TestABusyStreamsBlocksCanBeGivenAShortLife(t *testing.T) {
	s, _ := start(t, Config{})
	s.running.Stop() // so that only the test looks at the streams
	js, ctx := must(jetstream.New(connect(t, s))), testkit.Context(t)
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "S"}))
	sequences := s.limitCaches(nil)
	must(js.Publish(ctx, "S", make([]byte, busyBytes)))
	for _, want := range []time.Duration{busyCache, calmCache} {
		sequences = s.limitCaches(sequences)
		if config := field[server.FileStoreConfig](storeOf(s.streams()["S"]), "fcfg"); config == nil || config.CacheExpire != want {
			t.Errorf("the store has %+v, want a life of %v", config, want)
		}
	}
}
