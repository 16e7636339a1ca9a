package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("neighbours", "a healthy subscriber's pace beside one that never reads and one that reads slowly", overloadNeighbours)
}

func overloadNeighbours(ctx context.Context) error {
	var pauses []time.Duration
	contender := func(bad bool) func() (float64, error) {
		return func() (float64, error) {
			rate, pause, err := overloadPace(ctx, bad)
			if bad {
				pauses = append(pauses, pause)
			}
			return rate, err
		}
	}
	rates, err := inTurns(3, contender(false), contender(true))
	if err != nil {
		return err
	}
	fmt.Printf("alone %.0f/s, beside both %.0f/s\n", rates[0], rates[1])
	atLeast("pace beside a stuck and a slow subscriber, over pace alone", rates[1]/rates[0], 0.8)
	atMost("longest wait for 1,000 messages beside them, in seconds", slices.Max(pauses).Seconds(), 1)
	return nil
}

// overloadPace sends a healthy subscriber four times what the server may hold for one that is behind.
func overloadPace(ctx context.Context, badNeighbours bool) (rate float64, pause time.Duration, err error) {
	const messages, slowBytesPerSecond = 1_000_000, 10 << 20
	b, healthy, stop, err := startWithClient(ctx, broker.Config{})
	if err != nil {
		return 0, 0, err
	}
	defer stop()
	f := newFlow()
	var last time.Time
	if _, err := healthy.Subscribe(ctx, depotFilter(1), client.Handle(func(client.Message) {
		if f.arrived.Load()%flowStep == 0 {
			if now := time.Now(); last.IsZero() {
				last = now
			} else {
				pause, last = max(pause, now.Sub(last)), now
			}
		}
		f.arrive(true)
	}, func(*client.Gap) { f.arrive(false) })); err != nil {
		return 0, 0, err
	}
	var readers sync.WaitGroup
	defer readers.Wait()
	for _, name := range []string{"stuck", "slow"} {
		if !badNeighbours {
			break
		}
		conn, err := net.Dial("tcp", strings.TrimPrefix(b.URL(), "nats://"))
		if err != nil {
			return 0, 0, err
		}
		defer conn.Close()
		fmt.Fprintf(conn, "CONNECT {\"name\":%q,\"verbose\":false,\"headers\":true}\r\nSUB %s 1\r\n", name, wire.Where("id>0"))
		readers.Go(func() {
			for err := error(nil); name == "slow" && err == nil; time.Sleep(10 * time.Millisecond) {
				_, err = io.CopyN(io.Discard, conn, slowBytesPerSecond/100)
			}
		})
	}
	publisher, err := client.Connect(b.URL())
	if err != nil {
		return 0, 0, err
	}
	defer publisher.Close()
	payload := jobPayload(1)
	rate, err = f.rate(ctx, messages, endToEndWindow, func(int) error { return publisher.Publish(ctx, payload, nil) })
	return rate, pause, err
}
