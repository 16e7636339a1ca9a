package federation

import (
	"slices"

	"github.com/coppice-mq/coppice/internal/loop"
)

// commit puts a new or upgraded grant in effect, and only then accepts.
func (e *engine) commit(p *peer, g *grant, a answer, margin float64, resume bool, reply func(answer)) {
	p.meter.earned.change(g.terms, a.Terms)
	g.terms, g.need = a.Terms, withPrice(a.Terms, a.Terms[issuePrice]/(1+margin))
	g.seek.cancel()
	g.seek = nil
	earlier, fresh := slices.Clone(g.origin.remembered[g.item.key]), g.name == ""
	if fresh {
		e.open(p, g)
	}
	e.back(g, a.feeds)
	accept := func() { e.accept(g, a, earlier, resume, reply) }
	if !fresh || g.item.kind == fromStream {
		accept()
		return
	}
	e.accepting = append(e.accepting, accept)
	loop.Ring(e.acceptWake)
}

// acceptSettled accepts new grants once all that was sorted without them is in the outboxes. The consumer takes whatever
// follows the acceptance, and of those messages it would get only the ones that other feeds carry.
func (e *engine) acceptSettled() {
	for {
		select {
		case <-e.acceptWake:
		case <-e.ctx.Done():
			return
		}
		e.mu.Lock()
		accepting, barrier := e.accepting, e.barrier
		e.accepting, e.barrier = nil, 0
		e.mu.Unlock()
		if e.sorter.Settle(); barrier != 0 {
			e.hub.Await(e.ctx, barrier)
		}
		e.mu.Lock()
		for _, accept := range accepting {
			accept()
		}
		e.unlock()
	}
}

// accept answers the consumer. If it is resuming, it then gets the latest of each key: what an earlier grant of its
// item kept, and what went ahead of the acceptance.
func (e *engine) accept(g *grant, a answer, earlier []*grant, resume bool, reply func(answer)) {
	if g.peer == nil {
		reply(unsettled("the feed ended before it began"))
		return
	}
	if a.Path = []string{e.site}; g.origin != e.self {
		a.Path = append(slices.Clone(g.feeds[0].supply.path), e.site)
	}
	reply(a)
	if resume {
		if len(earlier) > 0 {
			e.inherit(g, earlier[0])
		}
		e.replay(g)
	}
	for _, other := range earlier {
		if _, orphaned := e.orphans[other]; orphaned && other.consumer == g.consumer {
			e.end(other)
		}
	}
}
