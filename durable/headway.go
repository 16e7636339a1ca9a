package durable

import (
	"math"
	"sync"
	"time"
)

const (
	// headwayTime is how much of the live reader's work may be on its way to it. leastHeadway is that in messages, at the least.
	headwayTime  = 150 * time.Millisecond
	leastHeadway = 256
	// A live reader is taken to have had all once it has rested for stallTime, or has sorted a message within caughtUpLag of its storing.
	stallTime   = 250 * time.Millisecond
	caughtUpLag = 20 * time.Millisecond
	// mostStalls is how often the least headway doubles while nothing reaches the live reader.
	mostStalls = 8
)

// A headway keeps storing just ahead of the live reader. Storing can be far faster than sorting, as when many subscribers match,
// and what waits between the two is the lag of all the node's publishers. It has no clock of its own.
//
// Some messages never reach the reader, such as repeats, and none does during an election. So the count is forgotten
// whenever the reader has nothing to do, and storing never depends on it for long.
type headway struct {
	mu sync.Mutex
	// ahead counts what has been admitted and not sorted.
	ahead int
	// recent is about how many messages were sorted in the headwayTime before measured.
	recent   float64
	measured time.Time
	// moved is when the reader last ended a batch, or began to be waited for.
	moved   time.Time
	sorting bool
	stalls  int
}

// admit counts messages that are about to be stored. Unless it is forced, it reports false if they should wait.
func (h *headway) admit(now time.Time, messages int, forced bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ahead > max(leastHeadway<<h.stalls, int(h.recent*fade(now.Sub(h.measured)))) && !forced {
		if h.sorting || now.Sub(h.moved) < stallTime {
			return false
		}
		h.ahead, h.stalls = 0, min(h.stalls+1, mostStalls)
	}
	if h.ahead == 0 {
		h.moved = now
	}
	h.ahead += messages
	return true
}

func (h *headway) beginBatch() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sorting = true
}

// endBatch takes note of sorted messages, the last of which had been stored at a time.
func (h *headway) endBatch(began, now, stored time.Time, messages int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	lately := float64(messages)
	if took := now.Sub(began); took > 0 { // the first of them have faded already
		lately *= (1 - fade(took)) * float64(headwayTime) / float64(took)
	}
	h.recent = h.recent*fade(now.Sub(h.measured)) + lately
	h.ahead, h.measured, h.moved, h.sorting, h.stalls = max(h.ahead-messages, 0), now, now, false, 0
	if now.Sub(stored).Abs() < caughtUpLag {
		h.ahead = min(h.ahead, leastHeadway)
	}
}

func fade(after time.Duration) float64 { return math.Exp(-float64(after) / float64(headwayTime)) }
