package transfer

import (
	"time"

	"github.com/coppice-mq/coppice/internal/object"
)

const (
	// block is the smallest piece, and the unit in which part of a chunk is remembered.
	block       = 4 << 10
	minWindow   = 64 << 10
	firstWindow = 128 << 10
	maxWindow   = 16 << 20
	// slack is the queueing delay that a transfer may add to a path, beyond half its round trip.
	slack = 25 * time.Millisecond
)

// pace decides how much to have in flight from one supplier, and in pieces of what size.
//
// The window grows until pieces start to queue, which fills a long path without making feeds wait
// behind it. A cut loses the piece that was crossing, so pieces are kept to a small share of what
// the path has lately carried between cuts.
type pace struct {
	window   int
	base     time.Duration // the least round trip seen
	run      int           // bytes since the last cut
	survived int           // bytes between the two cuts before that
	cuts     int
}

func newPace() pace { return pace{window: firstWindow, survived: firstWindow} }

func (p *pace) piece() int {
	size := min(p.window/4, max(p.run, p.survived)/8, object.MaxChunk)
	return max(block, size-size%block)
}

func (p *pace) arrived(size int, roundTrip time.Duration) {
	p.run = min(p.run+size, 1<<28)
	// At the least window nothing of ours is queueing, so a longer trip means a longer path.
	if p.base == 0 || roundTrip < p.base || p.window == minWindow {
		p.base = roundTrip
	}
	if roundTrip <= p.base+p.base/2+slack {
		p.window = min(p.window+size, maxWindow, max(firstWindow, 4*max(p.run, p.survived)))
	} else {
		p.window = max(p.window-size/4, minWindow)
	}
}

// failed notes the loss of a piece that was asked for after so many cuts. All that were in flight
// together count as one cut.
func (p *pace) failed(cuts int) {
	if cuts != p.cuts {
		return
	}
	if p.run == 0 {
		p.run = p.survived / 4
	}
	p.cuts, p.survived, p.run = cuts+1, p.run, 0
}
