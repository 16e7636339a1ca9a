package federation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/retained"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// pullPatience covers a pull that was lost while paths changed. The origin answers well within it.
	pullPatience = 10 * time.Minute
	// remindEvery spaces the reminders of a pull that is out. An older pull that comes late by a slower path takes its place.
	remindEvery = 5 * time.Second
	pullRest    = time.Second
)

// A puller reads one origin's retained stream for all of this site's durable
// interests. Its position moves only by pages that were asked for, and came,
// while every one of them had its feed; so none of them is ever passed over.
// The engine's mu guards it.
type puller struct {
	stop context.CancelFunc
	// asked is the pull that is out, or 0.
	asked uint64
	pages chan page
	wake  chan struct{}
	// placed says that a position is stored, so that nothing published from now on can be missed.
	placed, ready bool
}

// outdate gives up the pull that is out.
func (p *puller) outdate() {
	p.asked = 0
	loop.Ring(p.wake)
}

func (p *puller) take(reply page) {
	if p != nil && p.ready && p.asked == reply.ID && p.asked != 0 {
		p.asked = 0
		p.pages <- reply
	}
}

// keepPulling starts, pauses or stops an origin's puller, as its claims now stand.
func (e *engine) keepPulling(o *origin) {
	p, ready := o.puller, o.reading > 0 && o.unsettled == 0
	switch {
	case p == nil && ready && e.ctx.Err() == nil && e.retained != nil && !e.forgetting:
		p = &puller{pages: make(chan page, 1), wake: make(chan struct{}, 1), ready: true}
		var ctx context.Context
		ctx, p.stop = context.WithCancel(e.ctx)
		o.puller = p
		e.pullers++
		e.workers.Go(func() {
			e.pullUntil(ctx, o, p)
			e.mu.Lock()
			defer e.mu.Unlock()
			e.pullers--
			loop.Ring(e.wake)
		})
	case p == nil:
	case o.reading+o.unsettled == 0 || e.forgetting:
		p.stop()
		o.puller = nil
	case p.ready != ready:
		p.ready = ready
		p.outdate()
	}
}

func (e *engine) store(o *origin) *retained.Store {
	return &retained.Store{Node: e.node, Stream: e.retained, Origin: o.name, Lost: func(reason string) { e.durableGap(o, "%s", reason) }}
}

func (e *engine) pullUntil(ctx context.Context, o *origin, p *puller) {
	for logged := ""; ; {
		err := e.pullPages(ctx, o, p)
		if ctx.Err() != nil {
			return
		}
		if err.Error() != logged {
			logged = err.Error()
			e.log.Warn("durable interests are waiting for a site's messages", "site", o.name, "reason", wire.HeaderValue(logged))
		}
		select {
		case <-time.After(pullRest):
		case <-ctx.Done():
		}
	}
}

// pullPages reads from the stored position on, until something fails.
func (e *engine) pullPages(ctx context.Context, o *origin, p *puller) error {
	store := e.store(o)
	defer store.Close()
	position, err := store.Open(ctx)
	for err == nil {
		var reply page
		if reply, err = e.nextPage(ctx, o, p, position); err != nil {
			break
		}
		position, err = &reply.Next, store.Append(ctx, reply.Page)
	}
	return err
}

func (e *engine) nextPage(ctx context.Context, o *origin, p *puller, after *retained.Position) (page, error) {
	reminders := time.NewTicker(remindEvery)
	defer reminders.Stop()
	var since time.Time
	for remind := false; ; {
		e.mu.Lock()
		if remind && time.Since(since) > pullPatience {
			p.asked = 0
		}
		if after != nil && !p.placed {
			p.placed = true
			e.touchAll(o)
		}
		if p.ready && o.supply != nil && (p.asked == 0 || remind) && len(p.pages) == 0 && ctx.Err() == nil {
			if remind = p.asked != 0; !remind {
				p.asked, since = e.newID(), time.Now()
			}
			e.send(o.supply.peer, upstream, note{Pull: &pull{Origin: o.name, Reader: e.site, ID: p.asked, After: after, Reminder: remind}})
		}
		e.unlock()
		select {
		case reply := <-p.pages:
			if reply.Error != "" {
				return reply, errors.New(reply.Error)
			}
			return reply, nil
		case <-p.wake:
			remind = false
		case <-reminders.C:
			remind = true
		case <-ctx.Done():
			return page{}, ctx.Err()
		}
	}
}

func (e *engine) durableGap(o *origin, format string, args ...any) {
	e.durableGaps.Add(1)
	e.log.Error("durable interests have lost messages of a site", "site", o.name, "reason", fmt.Sprintf(format, args...))
}

// forgetPositions drops the positions once the last durable interest has gone,
// so that a later one is not sent the past. No puller runs meanwhile.
func (e *engine) forgetPositions() {
	e.mu.Lock()
	due := e.forgetting && e.pullers == 0
	e.mu.Unlock()
	if !due {
		return
	}
	if err := retained.Forget(e.ctx, e.node.Store); err != nil && e.ctx.Err() == nil {
		e.log.Warn("could not reset the positions in other sites' streams", "error", err)
	}
	e.mu.Lock()
	defer e.unlock()
	e.forgetting = false
}
