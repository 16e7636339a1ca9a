package federation

import (
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

// A neighbour whose feeds take more than their share of the sorter's time gets its messages late. Whatever the core
// means to follow those messages must then wait for them.

// send queues a note of the core's. A page that it passes on is first cut down to what the link wants, which holds up nobody else.
func (e *engine) send(l *link, n core.Note) {
	switch {
	case n.Page != nil && len(n.Page.Messages) > 0:
		p := l.pages[n.Page.Origin]
		e.workers.Go(func() {
			if n.Page.Messages = p.sift(n.Page.Messages); p.ctx.Err() != nil {
				n.Page.Messages, n.Page.Error = nil, "the path has changed"
			}
			l.queue(n)
		})
	case n.Way() == core.Downstream:
		e.events.Behind(ledger.Site(l.Site()), func() { l.queue(n) })
	default:
		l.queue(n)
	}
}

// withdrawInTurn ends a grant once it has been served all that was sorted while it held.
func (e *engine) withdrawInTurn(grant string) {
	e.outlet.mu.Lock()
	r := *e.outlet.routes[grant]
	e.outlet.mu.Unlock()
	if r.Item.Kind == core.Retained || r.link == nil || r.link.Err() != nil || e.ctx.Err() != nil {
		e.withdraw(grant)
		return
	}
	e.events.Behind(ledger.Site(r.Consumer), func() { e.withdraw(grant) })
}

// Lose implements interest.Sink, for the grants that relay the origin's messages.
func (in *inlet) Lose(payer string, count uint64) { in.engine.outlet.Lose(payer, count) }

// Keep implements interest.Lent.
func (a *arrival) Keep(m *interest.Message) {
	kept := *a
	kept.Message.Message = m.Message
	m.Via, m.Only = &kept, func(in *interest.Interest) bool {
		kept.inlet.mu.Lock()
		defer kept.inlet.mu.Unlock()
		return kept.wantedBy(in)
	}
}
