package cluster

import (
	"sync/atomic"
	"time"
)

// A fence keeps a holder that may have been deposed from writing. It closes by itself unless it is pushed back in time,
// so a node that wakes from a long pause finds it closed before any of its code has noticed. Once closed it stays so
// until it is removed.
type fence struct {
	// span is how long the holder can be silent before the others may depose it.
	span   time.Duration
	closes atomic.Pointer[time.Time] // nil while this node does not hold the lease
}

func (f *fence) raise() { f.closes.Store(new(time.Now().Add(f.span))) }

// pushBack is told when most nodes were last heard from. A holder that is cut off is thus fenced before they depose it.
func (f *fence) pushBack(heard time.Time) {
	if closes := f.closes.Load(); closes != nil && time.Now().Before(*closes) && heard.Add(f.span).After(*closes) {
		f.closes.CompareAndSwap(closes, new(heard.Add(f.span)))
	}
}

func (f *fence) close() { f.closes.Store(new(time.Time)) }

func (f *fence) remove() { f.closes.Store(nil) }

func (f *fence) closed() bool {
	closes := f.closes.Load()
	return closes != nil && !time.Now().Before(*closes)
}

// Fenced reports whether this node must not write: it has lost the lease, or may have, and its duties are still running.
func (c *Cluster) Fenced() bool { return c.fence.closed() }
