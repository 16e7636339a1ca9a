package retained

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// plainStream knows its end to be later than its description says by lag.
type plainStream struct {
	node.Retained // of which a reader needs only the methods below
	js            jetstream.JetStream
	lag           uint64
}

func (s plainStream) End(ctx context.Context) (uint64, error) {
	end, err := stream.Newest(ctx, s.js, "S")
	return end + s.lag, err
}

func (plainStream) Stream() string { return "S" }

func (plainStream) Decode(msg *nats.Msg) (filter.Message, bool) {
	return filter.Message{Payload: msg.Data}, true
}

// startReader returns a reader of an empty stream.
func startReader(t *testing.T) (*Reader, jetstream.JetStream, jetstream.Stream) {
	t.Helper()
	js, err := jetstream.New(natstest.Connect(t, natstest.Start(t, &server.Options{JetStream: true})))
	testkit.Must(t, err)
	created, err := js.CreateStream(testkit.Context(t), jetstream.StreamConfig{Name: "S"})
	testkit.Must(t, err)
	return &Reader{Store: &stream.Store{JS: js, Replicas: 1}, Stream: plainStream{js: js}}, js, created
}

func anyMessage(filter.Message) bool { return true }

func TestAMessageThatLooksLikeTheServersWordIsRead(t *testing.T) {
	reader, js, _ := startReader(t)
	defer reader.Close()
	ctx, statuses := testkit.Context(t), []string{"100", "404", "408", "409", "503"}
	for _, status := range statuses {
		_, err := js.PublishMsg(ctx, &nats.Msg{Subject: "S", Header: nats.Header{"Status": {status}, "Description": {"Consumer Deleted"}}})
		testkit.Must(t, err)
	}
	page, err := reader.Read(ctx, new(core.Position), anyMessage)
	if testkit.Must(t, err); len(page.Messages) != len(statuses) || page.Gap != "" {
		t.Errorf("got %+v, want %d messages", page, len(statuses))
	}
}

func TestAReplacedStreamIsAGapAndIsReadFromItsStart(t *testing.T) {
	reader, js, _ := startReader(t)
	defer reader.Close()
	ctx := testkit.Context(t)
	var page core.Page
	carry := func(payloads ...string) {
		for _, payload := range payloads {
			_, err := js.Publish(ctx, "S", []byte(payload))
			testkit.Must(t, err)
		}
		for page.Messages = nil; len(page.Messages) == 0; {
			var err error
			page, err = reader.Read(ctx, &page.Next, anyMessage)
			testkit.Must(t, err)
		}
	}
	carry("old")
	testkit.Must(t, js.DeleteStream(ctx, "S"))
	_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "S"})
	testkit.Must(t, err)
	carry("new 1", "new 2")
	if len(page.Messages) != 2 || string(page.Messages[0].Payload) != "new 1" || !strings.Contains(page.Gap, "replaced") {
		t.Errorf("got %+v", page)
	}
}

func TestAStreamThatOnlySeemsShortIsNotReplaced(t *testing.T) {
	for lag, replaced := range []bool{true, true, false} {
		reader, js, _ := startReader(t)
		reader.Stream = plainStream{js: js, lag: uint64(lag)}
		testkit.Must(t, reader.open(testkit.Context(t), core.Position{Sequence: 2, Time: 1}))
		if reader.Close(); reader.replaced != replaced {
			t.Errorf("with an end of %d, replaced is %v", lag, reader.replaced)
		}
	}
}

func TestAReadEndsWithItsStream(t *testing.T) {
	reader, js, created := startReader(t)
	ctx := testkit.Context(t)
	ended := make(chan error, 1)
	go func() {
		defer reader.Close()
		var err error
		for err == nil || errors.Is(err, stream.ErrUnanswered) {
			_, err = reader.Read(ctx, new(core.Position), anyMessage)
		}
		ended <- err
	}()
	testkit.Eventually(t, "the read to wait", func() bool {
		waiting := false
		for consumer := range created.ListConsumers(ctx).Info() {
			waiting = consumer.NumWaiting > 0
		}
		return waiting
	})
	testkit.Must(t, js.DeleteStream(ctx, "S"))
	select {
	case err := <-ended:
		if !errors.Is(err, jetstream.ErrStreamNotFound) {
			t.Errorf("got %v", err)
		}
	case <-ctx.Done():
		t.Fatal("the read outlasted its context")
	}
}
