package federation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/sorter/thin"
)

// A turn is a message that waits in a thinner.
type turn struct {
	key string
	*kept
}

// Take implements interest.Sink: it sends a message on for the grants that it matched.
func (e *engine) Take(m *interest.Message, matched []*interest.Interest) {
	e.data.Lock()
	defer e.data.Unlock()
	grants := e.matched[:0]
	for _, in := range matched {
		grants = append(grants, e.grants[in.ID])
	}
	if a, relayed := m.Via.(*arrival); relayed {
		e.forward(a.origin, &a.Message, grants)
	} else {
		e.originate(m.Message, grants)
	}
	e.matched = grants
}

// takeTapped is Take for a message that another node of this site sorted.
func (e *engine) takeTapped(m filter.Message, names []string) {
	e.data.Lock()
	defer e.data.Unlock()
	grants := e.matched[:0]
	for _, name := range names {
		grants = append(grants, e.grants[name])
	}
	e.originate(m, grants)
	e.matched = grants
}

func (e *engine) originate(m filter.Message, grants []*grant) {
	e.sequence++
	e.forward(e.self, &batch.Message{Message: m, Source: e.self.source, Sequence: e.sequence, Live: true}, grants)
}

// forward puts a message once on each link that wants it. The complete grants
// go first, since what they send serves the link's thinned ones too.
func (e *engine) forward(o *origin, m *batch.Message, grants []*grant) {
	e.taken++
	now := time.Now()
	var k *kept
	for _, g := range grants {
		if g == nil || g.origin != o || g.item.kind != complete || g.peer == nil || !m.Live {
			continue
		}
		p := g.peer
		if p.lastTaken != e.taken {
			p.lastTaken, p.lastLost = e.taken, !e.put(p, m, now)
		}
		e.account(g, !p.lastLost, now)
	}
	for _, g := range grants {
		if g == nil || g.origin != o || g.item.kind != thinned {
			continue
		}
		key := g.item.keyOf(m.Message, e.limits)
		if g.latest.stale(key, m) {
			continue
		}
		if k == nil {
			k = &kept{Message: batch.Message{Message: cloneMessage(m.Message), Source: m.Source, Sequence: m.Sequence}}
		}
		t := turn{string(key), k}
		g.latest.keep(t.key, k)
		if p := g.peer; p != nil && p.lastTaken == e.taken && !p.lastLost {
			e.account(g, true, now)
		} else if p != nil {
			e.offer(g, t, now)
		}
	}
}

// put adds a message to a link's outbox, and reports whether there was room.
func (e *engine) put(p *peer, m *batch.Message, now time.Time) bool {
	out := &p.out[downstream]
	if batch.Size(m.Message) > batch.MaxRecord || out.bytes > int(e.policy.Load().Backlog) {
		p.meter.lost.Add(1)
		return false
	}
	out.add(now.Add(mostDelay), func(w *batch.Writer) { w.Message(m, p.memory) })
	p.meter.sent.Add(1)
	return true
}

// account notes that the message just put on a grant's link, or lost there, was one of its own.
func (e *engine) account(g *grant, sent bool, now time.Time) {
	if sent {
		g.peer.out[downstream].owe(g, now)
		return
	}
	g.lost++
	g.breaches.Add(1)
	e.lossy[g] = struct{}{}
}

func (e *engine) offer(g *grant, t turn, now time.Time) {
	g.thinner.Due(now, func(t turn) { e.sendTurn(g, t, g.id, now) })
	switch g.thinner.Offer(now, []byte(t.key), batch.Size(t.Message.Message), func() turn { return t }) {
	case thin.Send:
		e.sendTurn(g, t, g.id, now)
	case thin.Full:
		g.peer.meter.lost.Add(1)
		e.account(g, false, now)
	}
	if _, known := e.thinning[g]; !known {
		e.thinning[g] = struct{}{}
		loop.Ring(e.thinWake)
	}
}

// sendTurn sends a thinned message, unless it or a later one of its key has crossed the link already.
func (e *engine) sendTurn(g *grant, t turn, feed uint64, now time.Time) {
	if newest := g.latest.byKey[t.key]; newest != nil && newest != t.kept || feed != 0 && slices.Contains(t.sentTo, g.peer) {
		return
	}
	m := t.Message
	m.Feed = feed
	sent := e.put(g.peer, &m, now)
	if e.account(g, sent, now); sent && feed != 0 {
		t.sentTo = append(t.sentTo, g.peer)
	}
}

// releaseThinned sends held messages as their turns come.
func (e *engine) releaseThinned() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		now, wait := time.Now(), time.Hour
		e.data.Lock()
		for g := range e.thinning {
			g.thinner.Due(now, func(t turn) { e.sendTurn(g, t, g.id, now) })
			if next, waiting := g.thinner.Next(); waiting {
				wait = min(wait, next.Sub(now))
			} else {
				delete(e.thinning, g)
			}
		}
		e.data.Unlock()
		timer.Reset(max(wait, time.Millisecond))
		select {
		case <-timer.C:
		case <-e.thinWake:
		case <-e.ctx.Done():
			return
		}
	}
}

// pace sets a grant's rate, and its share of the delay: what the feeds above have not used.
func (e *engine) pace(g *grant) {
	hold, now := delayOf(g.terms), time.Now()
	for _, f := range g.feeds {
		hold = max(0, min(hold, delayOf(g.terms)-delayOf(f.terms)))
	}
	e.data.Lock()
	defer e.data.Unlock()
	g.hold, g.owedIn = hold, 0
	rate := -g.terms[issueRate]
	if g.item.kind != thinned || g.peer == nil || rate == g.rate {
		return
	}
	old := g.thinner
	g.rate, g.thinner = rate, thin.New[turn](rate)
	if old != nil { // what it holds is still the latest of its keys
		var held []turn
		old.Due(time.Unix(1<<40, 0), func(t turn) { held = append(held, t) })
		for _, t := range held {
			e.offer(g, t, now)
		}
		loop.Ring(e.thinWake)
	}
}

// inherit gives a grant the latest of each key that another has kept.
func (e *engine) inherit(g, from *grant) {
	e.data.Lock()
	defer e.data.Unlock()
	for _, key := range from.latest.keys() {
		if k := from.latest.byKey[key]; !g.latest.stale([]byte(key), &k.Message) {
			g.latest.keep(key, k)
		}
	}
}

// replay sends a grant the latest of each key. The far end drops those that it has had.
func (e *engine) replay(g *grant) {
	e.data.Lock()
	defer e.data.Unlock()
	now := time.Now()
	for _, key := range g.latest.keys() {
		if g.peer != nil {
			e.sendTurn(g, turn{key, g.latest.byKey[key]}, 0, now)
		}
	}
}

// reportLosses tells consumers what their links had no room for.
func (e *engine) reportLosses() {
	losses, recovered := map[*grant]uint64{}, map[*grant]bool{}
	e.data.Lock()
	for g := range e.lossy {
		// A notice needs room too, and while there is none the gap is still growing.
		if g.peer.out[downstream].bytes <= int(e.policy.Load().Backlog)/2 || time.Since(g.reported) > time.Second {
			losses[g], recovered[g] = g.lost, g.peer.out[downstream].bytes <= int(e.policy.Load().Backlog)/2
			if g.lost, g.reported = 0, time.Now(); recovered[g] {
				delete(e.lossy, g)
			}
		}
	}
	e.data.Unlock()
	for g, lost := range losses {
		if lost > 0 {
			reason := fmt.Sprintf("the link from %s to %s could not carry them all", e.site, g.consumer)
			e.log.Warn("dropped messages for a feed", "origin", g.origin.name, "peer", g.consumer, "count", lost, "reason", reason)
			e.passGap(g, gap{Reason: reason, Lost: lost})
		}
		if g.item.kind == thinned && recovered[g] {
			e.replay(g)
		}
	}
}

// reportDrops passes on the sorter's own losses, which may have matched any feed.
func (e *engine) reportDrops() {
	if len(e.peers) == 0 {
		return
	}
	counts := e.sorter.Counts()
	if counts.Dropped > e.dropped {
		e.gapAtOrigin("its publishers outran its sorter")
	}
	if counts.Late > e.late {
		e.gapAtOrigin(sorter.LateReason)
	}
	e.dropped, e.late = counts.Dropped, counts.Late
}

// gapAtOrigin tells every consumer of this site's own messages of a gap.
func (e *engine) gapAtOrigin(reason string) {
	e.data.Lock()
	grants := slices.Collect(maps.Values(e.grants))
	e.data.Unlock()
	for _, g := range grants {
		if g.origin == e.self {
			e.passGap(g, gap{Reason: reason})
		}
	}
}
