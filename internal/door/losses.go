package door

import (
	"sync"
	"sync/atomic"

	"github.com/coppice-mq/coppice/internal/wire"
)

// losses are the publishes that Door.Unstored counts.
type losses struct {
	total atomic.Uint64

	mu sync.Mutex
	// untold have not been reported yet, and reason is the latest.
	untold uint64
	reason string
}

func (l *losses) add(reason string) {
	l.total.Add(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.untold, l.reason = l.untold+1, reason
}

// reportLosses logs the latest losses, and tells live subscribers of the gap.
func (d *Door) reportLosses() {
	d.losses.mu.Lock()
	count, reason := d.losses.untold, d.losses.reason
	d.losses.untold = 0
	d.losses.mu.Unlock()
	if count > 0 {
		d.config.Log.Warn("dropped messages unstored", "count", count, "reason", reason)
		d.config.Events.NotifyAll(wire.Notice{Kind: wire.NoticeGap, Reason: reason, Lost: count})
	}
}
