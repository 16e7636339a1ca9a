package federation

import (
	"context"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// mostHeld bounds the live messages that wait for one replay. Those beyond it are read from the origin's stream instead.
const mostHeld = 4 << 20

// A replay gives one interest the past of one origin, page by page, and then joins it to the live feed.
//
// Each live message says its place in the origin's stream. They are held until the pages have reached the end of the
// stream, and every message that was let go for want of room. Those with a later place follow on, and so do all others.
type replay struct {
	inlet  *inlet
	id     string
	pages  chan *core.Page
	cancel context.CancelFunc

	// The inlet's lock guards these. dropped is the last place of a live message that was let go.
	held      []batch.Message
	heldBytes int
	dropped   uint64

	sieve *sorter.Sieve
	pacer *sorter.Pacer
}

// beginReplay is called within a step.
func (in *inlet) beginReplay(of *interest.Interest) {
	ctx, cancel := context.WithCancel(in.engine.ctx)
	r := &replay{inlet: in, id: of.ID, pages: make(chan *core.Page, 1), cancel: cancel}
	in.mu.Lock()
	defer in.mu.Unlock()
	to := in.recipient(of)
	to.replay = r
	in.engine.workers.Go(func() {
		defer cancel()
		reached, err := r.run(ctx, to)
		if err != nil && ctx.Err() == nil {
			in.engine.events.Notify(r.id, wire.Notice{Kind: wire.NoticeGap, Reason: fmt.Sprintf("the replay of site %s failed: %v", in.origin, err)})
		}
		if err != nil && r.awaitStart(in.engine.ctx) != nil {
			r.join(to, reached, true)
		}
		in.engine.step(func() { in.engine.site.Joined(r.id, in.origin) })
	})
}

// takePage is called within a step.
func (in *inlet) takePage(w core.Replayed) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch to := in.recipients[w.Interest]; {
	case to == nil || to.replay == nil:
	case w.Page == nil:
		to.replay.cancel()
	default:
		to.replay.pages <- w.Page // one was asked for, so there is room
	}
}

// run returns the place up to which it has delivered.
func (r *replay) run(ctx context.Context, to *recipient) (reached uint64, err error) {
	e := r.inlet.engine
	if r.pacer, err = e.events.NewPacer(e.node.Conn); err != nil {
		return 0, err
	}
	defer r.pacer.Close()
	r.sieve = sorter.NewSieve(ctx, e.node.Limits)
	var after *core.Position
	for {
		e.step(func() { e.site.Fetch(r.id, r.inlet.origin, after) })
		select {
		case page := <-r.pages:
			if err := r.deliver(ctx, page); err != nil {
				return reached, err
			}
			after, reached = &page.Next, page.Next.Sequence
			if page.End && r.join(to, reached, false) {
				return reached, nil
			}
		case <-ctx.Done():
			return reached, ctx.Err()
		}
	}
}

// awaitStart returns the interest once its owner is subscribed, or nil if it has ended.
func (r *replay) awaitStart(ctx context.Context) *interest.Interest {
	for retry := (loop.Backoff{First: time.Millisecond, Last: loop.Beat}); ; {
		if in := r.inlet.engine.node.Interests.Get(r.id); in == nil || in.Started {
			return in
		}
		if !retry.Wait(ctx) {
			return nil
		}
	}
}

func (r *replay) deliver(ctx context.Context, page *core.Page) error {
	e, in := r.inlet.engine, r.awaitStart(ctx)
	if in == nil {
		r.cancel()
		return ctx.Err()
	}
	if page.Gap != "" {
		reason := fmt.Sprintf("messages from site %s are missing from the replay: %s", r.inlet.origin, wire.HeaderValue(page.Gap))
		e.events.Notify(r.id, wire.Notice{Kind: wire.NoticeGap, Reason: reason})
	}
	matched, costly := r.sift(in.Filter, page.Messages)
	if ctx.Err() != nil { // a match may have been cut short
		return ctx.Err()
	}
	e.events.Deliver(r.id, matched...)
	if costly {
		r.inlet.suspend(r.id)
		r.cancel()
		return ctx.Err()
	}
	if len(matched) == 0 || page.End {
		return nil
	}
	return r.pacer.Wait(ctx, in)
}

// sift keeps the messages that match, up to one that shows the filter to be too costly. No other site is trusted with that.
func (r *replay) sift(f *filter.Filter, messages []filter.Message) (matched []filter.Message, costly bool) {
	r.sieve.Use(f)
	for _, m := range messages {
		matches, costly := r.sieve.Test(m)
		if costly {
			return matched, true
		}
		if matches {
			matched = append(matched, m)
		}
	}
	return matched, false
}

// hold keeps a live message back. The caller holds the inlet's lock.
func (r *replay) hold(m batch.Message) {
	m.Message = m.Clone()
	r.held, r.heldBytes = append(r.held, m), r.heldBytes+batch.Size(m.Message)+heldOverhead
	for r.heldBytes > mostHeld && len(r.held) > 1 {
		first := r.held[0]
		r.dropped, r.heldBytes = max(r.dropped, first.Place), r.heldBytes-batch.Size(first.Message)-heldOverhead
		r.held[0], r.held = batch.Message{}, r.held[1:]
	}
}

// heldOverhead is what a message takes besides its own bytes.
const heldOverhead = 120

// join makes the interest live from a place on. Unless it must, it does not while that would leave a hole.
func (r *replay) join(to *recipient, reached uint64, must bool) bool {
	in := r.inlet
	in.mu.Lock()
	defer in.mu.Unlock()
	if reached < r.dropped && !must {
		return false
	}
	if reached < r.dropped {
		in.engine.events.Notify(r.id, wire.Notice{Kind: wire.NoticeGap, Reason: fmt.Sprintf("the replay of site %s ended early", in.origin)})
	}
	to.replay, to.replayed = nil, reached
	var messages []filter.Message
	for _, m := range r.held {
		if !to.wasReplayed(&m) {
			messages = append(messages, m.Message)
		}
	}
	in.engine.events.Deliver(r.id, messages...)
	return true
}
