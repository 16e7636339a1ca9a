package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
)

// startCoppice runs a broker on a free loopback port.
func startCoppice(ctx context.Context, config broker.Config) (*broker.Broker, error) {
	config.Listen = "127.0.0.1:0"
	config.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return broker.Start(ctx, config)
}

// startWithClient is startCoppice with one Go client. stop ends both.
func startWithClient(ctx context.Context, config broker.Config) (b *broker.Broker, c *client.Client, stop func(), err error) {
	if b, err = startCoppice(ctx, config); err != nil {
		return nil, nil, nil, err
	}
	if c, err = client.Connect(b.URL()); err != nil {
		b.Close()
		return nil, nil, nil, err
	}
	return b, c, func() { c.Close(); b.Close() }, nil
}

// startPlainNATS runs an unmodified nats-server, with its defaults, on a free loopback port.
func startPlainNATS() (*server.Server, error) {
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true})
	if err != nil {
		return nil, err
	}
	s.Start()
	if !s.ReadyForConnections(10 * time.Second) {
		s.Shutdown()
		return nil, fmt.Errorf("nats-server did not start")
	}
	return s, nil
}

// jobPayload is a JSON message of 256 bytes and ten fields, for one depot.
func jobPayload(depot int) []byte {
	text := fmt.Sprintf(`{"id":%d,"kind":"parcel","country":"IE","city":"Limerick","weight":12.5,"hours":4,"fragile":false,`+
		`"sent":"2026-03-01T09:30:00Z","depot":"d%d","note":"`, 1_000_000+depot, depot)
	return []byte(text + strings.Repeat("x", 256-len(text)-2) + `"}`)
}

// A flow counts what arrives, so that a publisher can keep a fixed number of messages in flight.
type flow struct {
	arrived atomic.Int64
	wrong   atomic.Int64
	step    chan struct{}
}

// flowStep is how many arrivals wake the publisher. The messages of a run and its window are multiples of it.
const flowStep = 1000

func newFlow() *flow { return &flow{step: make(chan struct{}, 1)} }

// arrive counts a message, and whether it came to the right subscriber.
func (f *flow) arrive(right bool) {
	if !right {
		f.wrong.Add(1)
	}
	if f.arrived.Add(1)%flowStep == 0 {
		select {
		case f.step <- struct{}{}:
		default:
		}
	}
}

// rate publishes messages, with at most window in flight, and returns how many arrived in a second.
func (f *flow) rate(ctx context.Context, messages, window int, publish func(i int) error) (float64, error) {
	f.arrived.Store(0)
	await := func(n int) error {
		for f.arrived.Load() < int64(n) {
			select {
			case <-f.step:
			case <-time.After(30 * time.Second):
				return fmt.Errorf("only %d of %d messages arrived", f.arrived.Load(), n)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	}
	began := time.Now()
	for i := range messages {
		if i%flowStep == 0 {
			if err := await(i + flowStep - window); err != nil {
				return 0, err
			}
		}
		if err := publish(i); err != nil {
			return 0, err
		}
	}
	if err := await(messages); err != nil {
		return 0, err
	}
	if wrong := f.wrong.Load(); wrong > 0 {
		return 0, fmt.Errorf("%d messages were not what their subscriber should have got", wrong)
	}
	return float64(messages) / time.Since(began).Seconds(), nil
}
