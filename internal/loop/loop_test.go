package loop

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestPausesDoubleToTheirLimitWithJitterAndStartAgainAfterASuccess(t *testing.T) {
	b := Backoff{First: time.Second, Last: 5 * time.Second, Random: rand.New(rand.NewPCG(1, 2))}
	seen := map[time.Duration]bool{}
	for range 20 {
		for _, seconds := range []time.Duration{1, 2, 4, 5, 5} {
			pause := b.Next()
			if limit := seconds * time.Second; pause > limit || pause < limit/2 {
				t.Fatalf("a pause of %v, want from half of %v to all of it", pause, limit)
			}
			seen[pause] = true
		}
		b.Reset()
	}
	if len(seen) < 100 {
		t.Errorf("only %d of 100 pauses differ", len(seen))
	}
}

func TestAGroupStopsBackwardAndOnce(t *testing.T) {
	var g Group
	var order []int
	for i := range 3 {
		g.OnStop(func() { order = append(order, i) })
	}
	g.Stop()
	g.Stop()
	if !slices.Equal(order, []int{2, 1, 0}) {
		t.Errorf("stopped %v", order)
	}
}
