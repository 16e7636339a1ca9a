package federation

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// mostHeld bounds the live messages that wait for one replay. Those beyond it are read from the origin's stream instead.
	mostHeld = 4 << 20
	// A client that takes notices is sent at most pagesAhead pages that it has not read. Any other cannot say, so it gets
	// one every blindPause.
	pagesAhead = 4
	blindPause = 50 * time.Millisecond
)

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

	filter     *filter.Filter
	matcher    *sorter.Matcher[struct{}]
	costly     bool
	paces      *nats.Subscription
	unanswered int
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
	r.paces, err = e.node.Conn.SubscribeSync(wire.PacePrefix + rand.Text())
	if err != nil {
		return 0, err
	}
	defer func() { _ = r.paces.Unsubscribe() }() // fails only on a closed connection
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
	matched := r.sift(ctx, in.Filter, page.Messages)
	if ctx.Err() != nil { // a match may have been cut short
		return ctx.Err()
	}
	e.events.Deliver(r.id, matched...)
	if r.costly {
		r.inlet.suspend(r.id)
		r.cancel()
		return ctx.Err()
	}
	if len(matched) == 0 || page.End {
		return nil
	}
	if !in.Notices {
		loop.Rest(ctx, blindPause)
		return ctx.Err()
	}
	e.events.Pace(r.id, r.paces.Subject)
	for r.unanswered++; r.unanswered >= pagesAhead; r.unanswered-- {
		if _, err := r.paces.NextMsgWithContext(ctx); err != nil {
			return err
		}
	}
	return nil
}

// sift keeps the messages that match, up to one that shows the filter to be too costly. No other site is trusted with that.
func (r *replay) sift(ctx context.Context, f *filter.Filter, messages []filter.Message) []filter.Message {
	if r.filter != f {
		r.filter, r.matcher = f, sorter.NewMatcher(r.inlet.engine.node.Limits, func(struct{}) sorter.Remedy {
			r.costly = true
			return sorter.Suspend
		})
		r.matcher.Add(f, struct{}{})
		r.matcher.Yield(func() bool { return ctx.Err() == nil })
	}
	return slices.DeleteFunc(messages, func(m filter.Message) bool {
		matched, _ := r.matcher.Match(m) // what is unreadable matches nothing
		return len(matched) == 0
	})
}

// hold keeps a live message back. The caller holds the inlet's lock.
func (r *replay) hold(m batch.Message) {
	m.Message = cloneMessage(m.Message)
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
