package transfer

import (
	"context"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
)

// A pipe shares one supplier's window among the objects that come from it. They take turns piece by
// piece, so a small object does not wait for a large one.
type pipe struct {
	turn  chan struct{} // held by whoever waits for room
	freed chan struct{}

	mu       sync.Mutex
	pace     pace
	inFlight int
}

// A ticket is room in the window for one piece.
type ticket struct{ size, cuts int }

func newPipe() *pipe {
	return &pipe{turn: make(chan struct{}, 1), freed: make(chan struct{}, 1), pace: newPace()}
}

// acquire waits for room, and says how much of most to ask for.
func (p *pipe) acquire(ctx context.Context, most int) (ticket, error) {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return ticket{}, ctx.Err()
	}
	for ctx.Err() == nil {
		if t, ok := p.take(most); ok {
			return t, nil
		}
		select {
		case <-p.freed:
		case <-ctx.Done():
		}
	}
	return ticket{}, ctx.Err()
}

func (p *pipe) take(most int) (ticket, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inFlight >= p.pace.window {
		return ticket{}, false
	}
	t := ticket{size: min(most, p.pace.piece()), cuts: p.pace.cuts}
	p.inFlight += max(t.size, block)
	return t, true
}

func (p *pipe) arrived(t ticket, roundTrip time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pace.arrived(t.size, roundTrip)
}

func (p *pipe) failed(t ticket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pace.failed(t.cuts)
}

func (p *pipe) release(t ticket) {
	p.mu.Lock()
	p.inFlight -= max(t.size, block)
	p.mu.Unlock()
	loop.Ring(p.freed)
}
