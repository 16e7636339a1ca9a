package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("views-large", "the memory, snapshots and reopening of a view of a million keys", viewLarge)
}

// largeView is what one size of view costs.
type largeView struct {
	peakMiB, reopenedMiB         float64
	whole, firstFew, few, reopen float64 // in seconds
}

func viewLarge(ctx context.Context) error {
	small, err := measureView(ctx, viewKeys)
	if err != nil {
		return err
	}
	large, err := measureView(ctx, 10*viewKeys)
	if err != nil {
		return err
	}
	fmt.Printf("a million keys: at most %.0f MiB while filling and reading, %.0f MiB reopened\n", large.peakMiB, large.reopenedMiB)
	fmt.Printf("snapshots: all %.2f s; 100 by an equality %.1f ms, and %.0f ms the first time that the field is compared\n", large.whole, large.few*1e3, large.firstFew*1e3)
	fmt.Printf("reopening: 100,000 keys %.2f s, a million %.2f s\n", small.reopen, large.reopen)
	atMost("the broker's resident GiB with a million keys", large.peakMiB/1024, 1)
	atMost("a snapshot of 100 over a whole one, in percent", 100*large.few/large.whole, 1)
	atMost("reopening ten times the keys", large.reopen/small.reopen, 15)
	return nil
}

func measureView(ctx context.Context, keys int) (m largeView, err error) {
	nodes, err := startNodeProcesses(ctx, 1, "1h")
	for _, n := range nodes {
		defer n.stop()
	}
	if err != nil {
		return m, err
	}
	n := nodes[0]
	js, err := durableConnect(n.url)
	if err != nil {
		return m, err
	}
	defer js.Conn().Close()
	// get returns the seconds that it takes to read a snapshot.
	get := func(filter string, want int) float64 {
		c, failure := client.Connect(n.url)
		if err = errors.Join(err, failure); err != nil {
			return 0
		}
		defer c.Close()
		began, got := time.Now(), 0
		if _, err = c.Get(ctx, "vans", filter, func(client.Event) error { got++; return nil }); err == nil && got != want {
			err = fmt.Errorf("%s gave %d records, not %d", filter, got, want)
		}
		return time.Since(began).Seconds()
	}
	if err := wire.Call(ctx, js.Conn(), wire.ViewAddSubject, client.View{Name: "vans", Key: []string{"id"}}, nil); err != nil {
		return m, err
	}
	err = publishVans(js, toInbox, keys, keys/100, 0)
	js.Conn().Close()
	get("id < 0", 0)
	m.firstFew, m.whole = get("zone == 1", 100), get("true", keys)
	few, _ := inTurns(5, func() (float64, error) { return get("zone == 2", 100), nil })
	peak, unread := peakMemory(n)
	m.few, m.peakMiB, err = few[0], peak/(1<<20), errors.Join(err, unread)
	n.stdin.Close()
	err = errors.Join(err, n.cmd.Wait())

	began := time.Now()
	if err = errors.Join(err, n.start(ctx), n.ready()); err != nil {
		return m, err
	}
	get("id < 0", 0)
	m.reopen = time.Since(began).Seconds()
	peak, unread = peakMemory(n)
	m.reopenedMiB = peak / (1 << 20)
	return m, errors.Join(err, unread)
}
