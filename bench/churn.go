package main

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
)

func init() {
	register("churn", "memory before and after 200,000 interests are declared and ended", churn)
}

func churn(ctx context.Context) error {
	_, c, stop, err := startWithClient(ctx, broker.Config{})
	if err != nil {
		return err
	}
	defer stop()

	// cycle returns the live heap once the interests from..to have come and gone.
	cycle := func(from, to int) (float64, error) {
		var group errgroup.Group
		group.SetLimit(64)
		for i := from; i < to; i++ {
			group.Go(func() error {
				sub, err := c.Subscribe(ctx, fmt.Sprintf("id == %d", i))
				if err == nil {
					sub.Close()
				}
				return err
			})
		}
		err := group.Wait()
		for status := (client.Status{InterestCount: 1}); err == nil && status.InterestCount > 0; {
			time.Sleep(time.Second)
			status, err = c.Status(ctx, 0, 1)
		}
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // the second frees what pools held
		runtime.ReadMemStats(&memory)
		return float64(memory.HeapAlloc) / (1 << 20), err
	}
	before, err := cycle(0, 2000)
	if err != nil {
		return err
	}
	after, err := cycle(2000, 202_000)
	if err != nil {
		return err
	}
	fmt.Printf("live heap of broker and client: %.1f MiB before, %.1f MiB after\n", before, after)
	atMost("after, over before", after/before, 1.1)
	return nil
}
