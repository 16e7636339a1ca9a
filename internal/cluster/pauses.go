package cluster

import (
	"sync"
	"time"
)

// pauses notices that this process has stood still for long enough to lose a route. Its publishers may then have gone
// on through another node, whichever routes did break, and before this node has looked at any of them.
type pauses struct {
	least time.Duration

	mu            sync.Mutex
	ticked, ended time.Time
}

// tick says that the process is running.
func (p *pauses) tick(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notice(now)
	p.ticked = now
}

// lastEnd returns when the last pause ended, in Unix nanoseconds, or 0. It may be the first to notice one.
func (p *pauses) lastEnd(now time.Time) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notice(now)
	if p.ended.IsZero() {
		return 0
	}
	return p.ended.UnixNano()
}

func (p *pauses) notice(now time.Time) {
	if !p.ticked.IsZero() && now.Sub(p.ticked) > max(p.least, 4*heartbeat) {
		p.ticked, p.ended = now, now
	}
}
