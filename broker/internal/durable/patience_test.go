package durable

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// unanswered returns the seconds for which p waits for a load that never ends.
func unanswered(ctx context.Context, p *patience) float64 {
	began := time.Now()
	_ = p.tryLoad(ctx, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	return time.Since(began).Seconds()
}

func TestALoadGetsLongerOnlyWhenItsTimeWasTooShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p patience
		interrupted, cancel := context.WithCancel(t.Context())
		cancel()
		var waits []float64
		for range 7 {
			unanswered(interrupted, &p)
			waits = append(waits, unanswered(t.Context(), &p))
		}
		_ = p.tryLoad(t.Context(), func(context.Context) error { return nil })
		waits = append(waits, unanswered(t.Context(), &p))
		if want := []float64{2, 4, 8, 16, 32, 60, 60, 2}; !slices.Equal(waits, want) {
			t.Errorf("waited %v s, want %v", waits, want)
		}
	})
}

func TestANewTermForgetsTheWaitsOfTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p patience
		first, end := context.WithCancel(t.Context())
		defer end()
		for _, c := range []struct {
			term         context.Context
			load, commit float64
		}{{first, 2, 1.5}, {first, 4, 11.5}, {t.Context(), 2, 1.5}} {
			p.serve(c.term)
			commit, ended := p.forCommit()
			time.Sleep(10 * time.Second)
			ended()
			if load := unanswered(c.term, &p); load != c.load || commit.Seconds() != c.commit {
				t.Errorf("a load gets %v s and a commit %v, want %v s and %v s", load, commit, c.load, c.commit)
			}
		}
	})
}
