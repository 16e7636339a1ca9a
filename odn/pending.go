package odn

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
	"github.com/coppice-mq/coppice/odn/internal/store"
	"github.com/coppice-mq/coppice/odn/internal/transfer"
)

const (
	// laneWidth is how many objects of one home are fetched at once.
	laneWidth = 32
	// comingRetry is the longest wait before asking again of a supplier that is itself still fetching.
	comingRetry = 2 * time.Second
)

// A pending is a version whose content is wanted and not yet here. At any time it is in its lane's
// queue, in an attempt, or resting on a timer. The attempt has its list of chunks and suppliers to
// itself, and the agent's lock guards the rest.
type pending struct {
	entry   *entry
	version *manifest.Signed
	since   time.Time
	// received counts the bytes of content that are stored.
	received atomic.Int64
	// listing is set once it has been read and the room reserved, and missing is then what is left.
	listing *object.Listing
	missing []object.Ref

	cancel context.CancelFunc // of the attempt
	rest   *time.Timer
	kicked bool

	failure error
	retry   loop.Backoff
	// passed holds the suppliers that have had their turn in this round.
	passed map[string]bool
	// suspicious says that a chunk has arrived corrupt.
	suspicious bool
}

func (p *pending) running() bool { return p.cancel != nil }

// hopeful reports whether sites further down the chain should wait for this one.
func (p *pending) hopeful() bool {
	return !errors.Is(p.failure, store.ErrNoSpace) && !errors.Is(p.failure, errNoSupplier) && !errors.Is(p.failure, errInvalid)
}

// A lane runs the transfers of one home's objects, so that a slow or dead home delays only its own.
type lane struct {
	all     map[*pending]bool
	queue   []*pending
	running int
}

// enqueue starts fetching an entry's latest version. Everything in this file but run needs a.mu.
func (a *agent) enqueue(e *entry) {
	l := a.lanes[e.id.Site]
	if l == nil {
		l = &lane{all: map[*pending]bool{}}
		a.lanes[e.id.Site] = l
	}
	e.pending = &pending{
		entry: e, version: e.Latest, since: time.Now(), passed: map[string]bool{}, retry: loop.Backoff{First: firstRetry, Last: lastRetry},
	}
	l.all[e.pending] = true
	l.queue = append(l.queue, e.pending)
	a.metrics.pending.Inc()
	a.dispatch(l)
}

// abandon ends an entry's transfer. Its chunks stay held, since the next version may share them.
func (a *agent) abandon(e *entry) {
	p := e.pending
	if p == nil {
		return
	}
	e.pending = nil
	delete(a.lanes[e.id.Site].all, p)
	a.metrics.pending.Dec()
	if p.running() {
		p.cancel()
	}
	if p.rest != nil {
		p.rest.Stop()
		p.rest = nil
	}
}

func (a *agent) dispatch(l *lane) {
	for l.running < laneWidth && len(l.queue) > 0 {
		p := l.queue[0]
		l.queue[0], l.queue = nil, l.queue[1:]
		if !l.all[p] {
			continue
		}
		ctx, cancel := context.WithCancel(a.ctx)
		p.cancel, p.kicked = cancel, false
		l.running++
		a.spawn(func() { a.run(ctx, l, p) })
	}
}

// kick cuts a transfer's rest short, because something that it may be waiting for has happened.
func (a *agent) kick(p *pending) {
	p.kicked = true
	if p.rest != nil {
		p.rest.Stop()
		p.rest = nil
		l := a.lanes[p.entry.id.Site]
		l.queue = append(l.queue, p)
		a.dispatch(l)
	}
}

func (a *agent) kickAll(those func(*pending) bool) {
	for _, l := range a.lanes {
		for p := range l.all {
			if those(p) {
				a.kick(p)
			}
		}
	}
}

// run makes one attempt, and then completes the transfer or schedules the next.
func (a *agent) run(ctx context.Context, l *lane, p *pending) {
	before := p.received.Load()
	err := a.attempt(ctx, p)

	a.mu.Lock()
	defer a.mu.Unlock()
	p.cancel()
	p.cancel = nil
	l.running--
	defer a.dispatch(l)
	if err == nil && l.all[p] {
		err = a.complete(p)
	}
	if !l.all[p] || a.ctx.Err() != nil {
		return
	}
	if p.received.Load() > before {
		p.retry.Reset()
	}
	a.noteFailure(p, err)
	pause := p.retry.Next()
	if held, ok := errors.AsType[*heldBack](err); ok {
		pause = time.Until(held.until)
	} else if errors.Is(err, errComing) || errors.Is(err, errUnheard) {
		pause = min(pause, comingRetry)
	}
	if p.kicked {
		pause = 0
	}
	p.rest = time.AfterFunc(pause, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.kick(p)
	})
}

func (a *agent) noteFailure(p *pending, err error) {
	switch {
	case errors.Is(err, transfer.ErrCorrupt):
		a.metrics.corrupt.Inc()
		a.log.Warn("a chunk is discarded, and will be fetched again", "object", p.entry.id, "reason", err)
	case errors.Is(err, store.ErrNoSpace) && !errors.Is(p.failure, store.ErrNoSpace), errors.Is(err, errInvalid) && p.hopeful():
		a.log.Warn("an object cannot be stored", "object", p.entry.id, "reason", err)
	}
	p.failure = err
}

// complete makes a version that has fully arrived the one that is read.
func (a *agent) complete(p *pending) error {
	e := p.entry
	if err := a.update(e, func(r *record) { r.Whole = p.version }); err != nil {
		return err
	}
	e.damaged, e.parsed = false, &parsedListing{p.version.Index, p.listing}
	a.chunks.Share(e.wholeOwner(), e.pendingOwner())
	a.metrics.replicated.Inc()
	a.touch(e)
	a.settle(e)
	return nil
}
