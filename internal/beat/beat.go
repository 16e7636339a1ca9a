// Package beat lets a broker's pollers wake together. Waking the process costs an idle broker more than any poll does.
package beat

import (
	"context"
	"time"
)

// Shortest is the period of the most frequent polls. Longer ones wake with them if they are multiples of it.
const Shortest = 50 * time.Millisecond

// Idle is that period in a broker with nothing to do.
const Idle = 5 * Shortest

// Until returns the time to the next whole multiple of period on the clock, which is at most period.
func Until(period time.Duration) time.Duration {
	return period - time.Duration(time.Now().UnixNano()).Abs()%period
}

// Rest waits for d, and reports whether ctx is still alive. It returns at once when ctx ends.
func Rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
