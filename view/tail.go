package view

import (
	"context"
	"sync"

	"github.com/coppice-mq/coppice/internal/node"
)

// tailBytes bounds the lots that a tail keeps, each message of which counts messageBytes more than it has.
const (
	tailBytes    = 16 << 20
	messageBytes = 256
)

// A tail is the latest lots of the retained stream, so that the views which keep up read it once between them. It has no
// goroutine: whichever view first needs the next lot reads it.
type tail struct {
	retained node.Retained
	// reading holds a token while someone uses follower.
	reading  chan struct{}
	follower node.Follower

	mu    sync.Mutex
	lots  []*node.Lot
	bytes int
	// last is the sequence after which the follower goes on, and grown is closed when that next changes.
	last  uint64
	grown chan struct{}
}

func newTail(retained node.Retained) *tail {
	return &tail{retained: retained, reading: make(chan struct{}, 1), grown: make(chan struct{})}
}

func (t *tail) close() {
	if t.follower != nil {
		t.follower.Close()
	}
}

// follow passes on all that follows a sequence, until ctx ends. The first lot may begin before it.
func (t *tail) follow(ctx context.Context, after uint64, lots chan<- *node.Lot) {
	var own node.Follower // for while the tail is ahead
	defer func() {
		if own != nil {
			own.Close()
		}
	}()
	for ctx.Err() == nil {
		lot, passed, grown := t.find(after)
		if own != nil && !passed {
			own.Close()
			own = nil
		} else if own == nil && passed {
			own = t.retained.Follow(after)
		}
		if passed {
			lot, _ = own.Read(ctx) // fails only when ctx ends
		} else if lot == nil {
			t.extend(ctx, after, grown)
		}
		if lot != nil {
			select {
			case lots <- lot:
				after = lot.Last
			case <-ctx.Done():
			}
		}
	}
}

// find returns the lot that has what follows a sequence. If there is none, passed says that there will never be.
func (t *tail) find(after uint64) (lot *node.Lot, passed bool, grown <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := len(t.lots) - 1; i >= 0 && after < t.last; i-- {
		if t.lots[i].After <= after {
			return t.lots[i], false, nil
		}
	}
	return nil, after < t.last, t.grown
}

// extend returns when the tail has grown. One that ends before a sequence is moved up to there.
func (t *tail) extend(ctx context.Context, after uint64, grown <-chan struct{}) {
	select {
	case t.reading <- struct{}{}:
		defer func() { <-t.reading }()
	case <-grown:
		return
	case <-ctx.Done():
		return
	}
	t.mu.Lock()
	last := t.last
	if last < after {
		t.lots, t.bytes, t.last = nil, 0, after
	}
	t.mu.Unlock()
	if last > after {
		return
	}
	if last < after || t.follower == nil {
		t.close()
		t.follower = t.retained.Follow(after)
	}
	if lot, err := t.follower.Read(ctx); err == nil {
		t.add(lot)
	}
}

func (t *tail) add(lot *node.Lot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	const mostLots = 1024
	for t.bytes += bytesOf(lot); len(t.lots) > 0 && (t.bytes > tailBytes || len(t.lots) >= mostLots); t.lots = t.lots[1:] {
		t.bytes -= bytesOf(t.lots[0])
		t.lots[0] = nil
	}
	t.lots, t.last = append(t.lots, lot), lot.Last
	close(t.grown)
	t.grown = make(chan struct{})
}

func bytesOf(lot *node.Lot) int {
	bytes := 0
	for i := range lot.Messages {
		bytes += messageBytes + len(lot.Messages[i].Header) + len(lot.Messages[i].Payload)
	}
	return bytes
}
