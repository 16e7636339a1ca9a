package retained

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/natstest"
)

type plainStream struct{}

func (plainStream) Stream() string { return "S" }

func (plainStream) Decode(_ string, _ nats.Header, data []byte) (filter.Message, bool) {
	return filter.Message{Payload: data}, true
}

func startStream(t *testing.T) (jetstream.JetStream, jetstream.Stream) {
	t.Helper()
	js, err := jetstream.New(natstest.Connect(t, natstest.Start(t, &server.Options{JetStream: true})))
	testkit.Must(t, err)
	stream, err := js.CreateStream(testkit.Context(t), jetstream.StreamConfig{Name: "S"})
	testkit.Must(t, err)
	return js, stream
}

func anyMessage(filter.Message) bool { return true }

// A paused consumer is as silent as one on a copy of the stream that lags.
func TestASilentConsumerIsReplaced(t *testing.T) {
	js, stream := startStream(t)
	ctx, reader := testkit.Context(t), &Reader{JS: js, Stream: plainStream{}}
	defer reader.Close()
	testkit.Must(t, reader.open(ctx, Position{}))
	for name := range stream.ConsumerNames(ctx).Name() {
		_, err := stream.PauseConsumer(ctx, name, time.Now().Add(time.Hour))
		testkit.Must(t, err)
	}
	_, err := js.Publish(ctx, "S", []byte("late"))
	testkit.Must(t, err)
	var page Page
	for len(page.Messages) == 0 {
		page, err = reader.Read(ctx, &page.Next, anyMessage)
		testkit.Must(t, err)
	}
	if len(page.Messages) != 1 || string(page.Messages[0].Payload) != "late" || page.Gap != "" {
		t.Errorf("got %+v", page)
	}
}

func TestAReadEndsWhenItsConsumerCannotBeReplaced(t *testing.T) {
	js, stream := startStream(t)
	ctx := testkit.Context(t)
	ended := make(chan error, 1)
	go func() {
		reader := &Reader{JS: js, Stream: plainStream{}}
		defer reader.Close()
		_, err := reader.Read(ctx, new(Position), anyMessage)
		ended <- err
	}()
	testkit.Eventually(t, "the read to wait", func() bool {
		waiting := false
		for consumer := range stream.ListConsumers(ctx).Info() {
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
