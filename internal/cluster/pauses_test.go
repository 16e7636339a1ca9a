package cluster

import (
	"testing"
	"time"
)

func TestAPauseIsABreakBeforeAnyRouteHasBeenLookedAt(t *testing.T) {
	p, now := pauses{least: 2500 * time.Millisecond}, time.Now()
	for range 40 {
		now = now.Add(heartbeat)
		p.tick(now)
	}
	if end := p.lastEnd(now.Add(2 * time.Second)); end != 0 {
		t.Errorf("a short stall counted as a pause, ending at %d", end)
	}
	woke := now.Add(4 * time.Second)
	first := p.lastEnd(woke)
	p.tick(woke.Add(time.Millisecond))
	if later := p.lastEnd(woke.Add(heartbeat)); first != woke.UnixNano() || later != first {
		t.Errorf("the pause ended at %d and then at %d, want %d", first, later, woke.UnixNano())
	}
}
