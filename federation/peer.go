package federation

import (
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
)

// talkAge is how long a consumer may take over its next proposal. One that gives up does not say so.
const talkAge = time.Minute

// A peer is the feeds of one link. It ends with the link.
type peer struct {
	link  *mesh.Link
	site  string
	meter *meter
	gone  bool
	// These are keyed by the ID that the consumer's end chose.
	feeds  map[uint64]*feed
	asked  map[uint64]*talk
	grants map[uint64]*grant
	talks  map[uint64]*hearing
	swept  time.Time
	// shelves holds the filters of the retained grants, by origin.
	shelves map[*origin]*shelf
	// Each reader, and the room for its runs, belongs to the goroutine that handles its direction.
	readers [directions]batch.Reader
	runs    [directions][]batch.Message

	// The engine's data lock guards the rest.
	out [directions]outbox
	// memory is in use once the link has had a retained grant.
	memory *batch.Memory
	// lastTaken is the last message that the complete grants sent, or lost if lastLost is set.
	lastTaken uint64
	lastLost  bool
}

// peer returns the state of a link, or nil if the link has ended.
func (e *engine) peer(link *mesh.Link) *peer {
	if p := e.peers[link]; p != nil || link == nil || link.Err() != nil || e.ctx.Err() != nil {
		return p
	}
	p := &peer{
		link: link, site: link.Site(), meter: e.meter(link.Site()),
		feeds: map[uint64]*feed{}, asked: map[uint64]*talk{}, grants: map[uint64]*grant{}, talks: map[uint64]*hearing{},
		shelves: map[*origin]*shelf{},
	}
	if len(e.peers) == 0 { // what was dropped before is no loss of this peer's
		counts := e.sorter.Counts()
		e.dropped, e.late = counts.Dropped, counts.Late
	}
	e.peers[link] = p
	for way := range directions {
		p.out[way].wake = make(chan struct{}, 1)
		e.workers.Go(func() { e.write(p, way) })
	}
	e.workers.Go(func() {
		select {
		case <-link.Drained(mesh.Feed):
		case <-e.ctx.Done():
		}
		e.mu.Lock()
		defer e.unlock()
		e.drop(p, fmt.Sprintf("the link between %s and %s went down", e.site, p.site))
	})
	loop.Ring(e.wake)
	return p
}

// drop ends all that a link carried.
func (e *engine) drop(p *peer, reason string) {
	if p.gone {
		return
	}
	p.gone = true
	delete(e.peers, p.link)
	for _, h := range p.talks {
		h.reply = nil
	}
	for _, g := range p.grants {
		e.orphan(g)
	}
	if len(p.feeds) > 0 && e.ctx.Err() == nil {
		e.log.Warn("feeds interrupted", "peer", p.site, "feeds", len(p.feeds), "reason", reason)
	}
	for _, f := range p.feeds {
		e.lose(f, gap{Reason: reason, Ended: true})
	}
	for _, t := range p.asked {
		e.conclude(t, unsettled(reason))
	}
	for _, o := range e.origins {
		if o.supply != nil && o.supply.peer == p {
			e.resupply(o, nil)
		}
	}
}

func (p *peer) sweepTalks(now time.Time) {
	if now.Sub(p.swept) > talkAge {
		p.swept = now
		maps.DeleteFunc(p.talks, func(_ uint64, h *hearing) bool { return !h.open && now.Sub(h.heard) > talkAge })
	}
}

// send queues a note. It never waits, so a peer that takes none for too long loses its link.
func (e *engine) send(p *peer, way direction, n note, attached ...filter.Message) {
	const room = 64 << 20
	if p.gone {
		return
	}
	text, _ := json.Marshal(n) // strings and finite numbers always encode
	e.data.Lock()
	defer e.data.Unlock()
	out := &p.out[way]
	if out.bytes > room+int(e.policy.Load().Backlog) {
		p.link.Close(fmt.Errorf("site %s has stopped reading its link", p.site))
		return
	}
	out.add(time.Time{}, func(w *batch.Writer) { w.Note(text, attached, p.memory) })
}
