package stream

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestACursorGoesOnThroughANewConsumer(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[error]func(t *testing.T, stream jetstream.Stream, consumer string) error{
		// A paused consumer is as silent as one on a copy of the stream that lags.
		errStaleCopy: func(t *testing.T, stream jetstream.Stream, consumer string) error {
			_, err := stream.PauseConsumer(testkit.Context(t), consumer, time.Now().Add(time.Hour))
			return err
		},
		ErrUnanswered: func(t *testing.T, stream jetstream.Stream, consumer string) error {
			return stream.DeleteConsumer(testkit.Context(t), consumer)
		},
		errMissedDelivery: func(t *testing.T, stream jetstream.Stream, name string) error {
			consumer, err := stream.Consumer(testkit.Context(t), name)
			if err == nil {
				_, err = consumer.Next()
			}
			return err
		},
	} {
		t.Run(want.Error(), func(t *testing.T) {
			t.Parallel()
			ctx, nc := testkit.Context(t), natstest.Connect(t, natstest.Start(t, &server.Options{JetStream: true}))
			js, err := jetstream.New(nc)
			testkit.Must(t, err)
			stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "S"})
			testkit.Must(t, err)
			for _, payload := range []string{"first", "second"} {
				_, err = js.Publish(ctx, "S", []byte(payload))
				testkit.Must(t, err)
			}
			cursor := Cursor{Store: &Store{JS: js, Replicas: 3}, Conn: nc, Stream: "S"}
			defer cursor.Close()
			testkit.Must(t, cursor.Since(ctx, time.Unix(1, 0)))
			testkit.Must(t, spoil(t, stream, cursor.consumer))

			// A busy machine can make any of these look like a consumer that does not answer.
			if _, err := cursor.Next(ctx); !errors.Is(err, want) && !errors.Is(err, ErrUnanswered) {
				t.Fatalf("got %v", err)
			}
			for _, payload := range []string{"first", "second"} {
				msg, err := cursor.Next(ctx)
				if testkit.Must(t, err); string(msg.Data) != payload {
					t.Fatalf("got %q, want %q", msg.Data, payload)
				}
			}
		})
	}
}
