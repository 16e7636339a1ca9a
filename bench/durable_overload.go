package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("neighbours", "a healthy subscriber's pace beside one that never reads and one that reads slowly", overloadNeighbours)
	register("flood", "the broker's memory under 16 flat-out publishers for a minute", func(ctx context.Context) error { return overloadFlood(ctx, "0s") })
	register("flood-retained", "the same, with --retain", func(ctx context.Context) error { return overloadFlood(ctx, "1h") })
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
	b, err := startCoppice(ctx, broker.Config{})
	if err != nil {
		return 0, 0, err
	}
	defer b.Close()
	healthy, err := client.Connect(b.URL())
	if err != nil {
		return 0, 0, err
	}
	defer healthy.Close()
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
	time.Sleep(200 * time.Millisecond) // where subjects take effect
	publisher, err := client.Connect(b.URL())
	if err != nil {
		return 0, 0, err
	}
	defer publisher.Close()
	payload := jobPayload(1)
	rate, err = f.rate(ctx, messages, endToEndWindow, func(int) error { return publisher.Publish(ctx, payload, nil) })
	return rate, pause, err
}

// overloadFlood has half its publishers on credit, and half publishing with a stock client and never waiting.
func overloadFlood(ctx context.Context, retain string) error {
	const publishers, seconds = 16, 60
	nodes, err := startNodeProcesses(ctx, 1, retain)
	for _, n := range nodes {
		defer n.stop()
	}
	if err != nil {
		return err
	}
	n := nodes[0]
	subscriber, err := client.Connect(n.url)
	if err != nil {
		return err
	}
	defer subscriber.Close()
	var arrived, onCredit, stock atomic.Int64
	if _, err := subscriber.Subscribe(ctx, depotFilter(0), client.Handle(func(client.Message) { arrived.Add(1) }, nil)); err != nil {
		return err
	}

	flooding, stop := context.WithCancel(ctx)
	defer stop()
	var load sync.WaitGroup
	failures := make([]error, publishers)
	for i := range publishers {
		load.Go(func() {
			if i%2 == 0 {
				failures[i] = floodOnCredit(ctx, flooding, n.url, &onCredit)
			} else {
				failures[i] = floodStock(flooding, n.url, &stock)
			}
		})
	}
	var resident []float64
	for began := time.Now(); time.Since(began) < seconds*time.Second && err == nil && ctx.Err() == nil; time.Sleep(time.Second) {
		var bytes float64
		bytes, err = n.metric("process_resident_memory_bytes")
		resident = append(resident, bytes/(1<<20))
	}
	stop()
	load.Wait()
	if err := errors.Join(append(failures, err, ctx.Err())...); err != nil {
		return err
	}
	for wait := time.Now(); arrived.Load() < onCredit.Load() && time.Since(wait) < 10*time.Second; {
		time.Sleep(10 * time.Millisecond)
	}
	counted := `coppice_messages_dropped_total{space="events"}`
	if retain != "0s" {
		counted = "coppice_retention_outran_total"
	}
	dropped, err := n.metric(counted)
	half := len(resident) / 2
	early, late := slices.Max(resident[:half]), slices.Max(resident[half:])
	fmt.Printf("on credit: %d published, %d arrived; stock: %d published, %.0f counted as dropped\n", onCredit.Load(), arrived.Load(), stock.Load(), dropped)
	fmt.Printf("peak resident memory: %.0f MiB in the first half, %.0f MiB in the second\n", early, late)
	atMost("second half's peak memory over the first half's", late/early, 1.15)
	atMost("messages on credit that were lost", float64(onCredit.Load()-arrived.Load()), 0)
	return err
}

func floodOnCredit(ctx, flooding context.Context, url string, published *atomic.Int64) error {
	c, err := client.Connect(url)
	if err != nil {
		return err
	}
	defer c.Close()
	for payload := jobPayload(0); flooding.Err() == nil; published.Add(1) {
		if err := c.Publish(ctx, payload, nil); err != nil {
			return err
		}
	}
	return c.Flush(ctx)
}

func floodStock(flooding context.Context, url string, published *atomic.Int64) error {
	nc, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer nc.Close()
	for payload := jobPayload(1); flooding.Err() == nil; published.Add(100) {
		for range 100 {
			if err := nc.Publish(wire.Inbox, payload); err != nil {
				return err
			}
		}
	}
	return nc.FlushTimeout(time.Minute)
}
