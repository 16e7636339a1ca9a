// Package loop has what every long-running goroutine needs: an owner, a way to be woken, and ways to wait.
package loop

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Background runs a goroutine until stop is called, which ends its context and waits for it.
func Background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// A Group stops things in the reverse of the order in which they started. Its zero value is ready.
type Group struct {
	mu    sync.Mutex
	stops []func()
}

// OnStop has Stop call stop.
func (g *Group) OnStop(stop func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stops = append(g.stops, stop)
}

// Go runs a goroutine until Stop, which ends its context and waits for it.
func (g *Group) Go(run func(context.Context)) { g.OnStop(Background(run)) }

// Stop calls what OnStop registered, once.
func (g *Group) Stop() {
	g.mu.Lock()
	stops := g.stops
	g.stops = nil
	g.mu.Unlock()
	for _, stop := range slices.Backward(stops) {
		stop()
	}
}

// Ring wakes whoever waits on c, which has room for one, now or next. It never blocks: rings that have not been
// answered count as one.
func Ring(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Rest waits for d, and reports whether ctx is still alive. It returns at once when ctx ends.
func Rest(ctx context.Context, d time.Duration) bool {
	Sleep(ctx, d, nil)
	return ctx.Err() == nil
}

// Sleep waits for d at most, and reports whether wake ended the wait.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-wake:
		return true
	case <-time.After(d):
	case <-ctx.Done():
	}
	return false
}

// Pollers wake together, on a beat, because waking the process costs an idle broker more than any poll does.
const (
	// Beat is the period of the most frequent polls. Longer ones wake with them if they are multiples of it.
	Beat = 50 * time.Millisecond
	// IdleBeat is that period in a broker with nothing to do.
	IdleBeat = 5 * Beat
)

// UntilBeat returns the time to the next whole multiple of period on the clock, which is at most period.
func UntilBeat(period time.Duration) time.Duration {
	return period - time.Duration(time.Now().UnixNano()).Abs()%period
}
