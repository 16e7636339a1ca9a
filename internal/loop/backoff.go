package loop

import (
	"context"
	"math/rand/v2"
	"time"
)

// A Backoff spaces the attempts at something that keeps failing. Its limit doubles from First to Last, and each pause is
// drawn from the upper half of the limit, so that those who failed together do not try again together.
type Backoff struct {
	First, Last time.Duration
	// Random, if set, is the source of the jitter, for code whose runs must replay.
	Random *rand.Rand

	limit time.Duration
}

// Next returns the pause before the next attempt.
func (b *Backoff) Next() time.Duration {
	b.limit = min(max(2*b.limit, b.First), b.Last)
	share := rand.Float64
	if b.Random != nil {
		share = b.Random.Float64
	}
	return b.limit - time.Duration(share()*float64(b.limit/2))
}

// Wait pauses before the next attempt, and reports whether ctx is still alive.
func (b *Backoff) Wait(ctx context.Context) bool { return Rest(ctx, b.Next()) }

// Reset goes back to the first pause, after a success.
func (b *Backoff) Reset() { b.limit = 0 }
