package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/coppice-mq/coppice/client"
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

func measureView(ctx context.Context, keys int) (m largeView, _ error) {
	y, err := newYard()
	if err != nil {
		return m, err
	}
	defer y.close()
	program, err := buildCoppice(ctx)
	if err != nil {
		return m, err
	}
	flags := []string{"--retain", "1h", "--data", y.path("views")}
	s, err := serveCoppice(ctx, y, program, nil, flags...)
	if err != nil {
		return m, err
	}
	js, err := durableConnect(s.url)
	if err != nil {
		return m, err
	}
	// get returns the seconds that it takes to read a snapshot.
	get := func(filter string, want int) float64 {
		began, got := time.Now(), 0
		_, failure := s.client.Get(ctx, "vans", filter, func(client.Event) error { got++; return nil })
		if err = errors.Join(err, failure); err == nil && got != want {
			err = fmt.Errorf("%s gave %d records, not %d", filter, got, want)
		}
		return time.Since(began).Seconds()
	}
	peak := func() float64 {
		mib, failure := objectPeakMiB(&os.Process{Pid: s.pid})
		err = errors.Join(err, failure)
		return mib
	}
	_, err = s.client.AddView(ctx, client.View{Name: "vans", Key: []string{"id"}})
	err = errors.Join(err, publishVans(js, toInbox, keys, keys/100, 0))
	js.Conn().Close()
	m.whole, m.firstFew = get("true", keys), get("zone == 1", 100)
	few, _ := inTurns(5, func() (float64, error) { return get("zone == 2", 100), nil })
	m.few, m.peakMiB = few[0], peak()
	s.client.Close()
	if err = errors.Join(err, syscall.Kill(s.pid, syscall.SIGTERM)); err != nil {
		return m, err
	}
	<-s.ended

	began := time.Now()
	if s, err = serveCoppice(ctx, y, program, nil, flags...); err != nil {
		return m, err
	}
	get("zone == 1", 100)
	m.reopen, m.reopenedMiB = time.Since(began).Seconds(), peak()
	return m, err
}
