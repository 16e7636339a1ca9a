package federation

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
)

const (
	// lateness is how far past its agreed delay a message may leave before that counts as a breach.
	lateness = 250 * time.Millisecond
	// slowWrite is how long a batch takes to leave on a link that is the bottleneck.
	slowWrite = 10 * time.Millisecond
	// noteRoom is what may wait for a link beyond its backlog of messages.
	noteRoom = 64 << 20
)

var (
	services = [core.Directions]string{core.Upstream: "up", core.Downstream: "down"}
	classes  = [core.Directions]mesh.Class{core.Upstream: mesh.Control, core.Downstream: mesh.Feed}
)

// traffic counts the messages to and from one neighbour, over all its links.
type traffic struct{ sent, received, late, lost atomic.Uint64 }

// A link is a link of the mesh, and what waits to go on it.
type link struct {
	*mesh.Link
	number  core.Link
	outlet  *outlet
	traffic *traffic
	// Each intake belongs to the goroutine that handles its direction.
	intakes [core.Directions]intake
	// pages holds what the retained grants match, by origin. The engine's lock guards it.
	pages map[string]*pages

	// The outlet's lock guards the rest.
	out [core.Directions]outbox
	// memory is in use once the link has had a retained grant.
	memory *batch.Memory
	// places says that the neighbour can read the places of messages.
	places bool
	// lastTaken is the last message that the complete grants sent, or lost if lastLost is set.
	lastTaken uint64
	lastLost  bool
}

// link returns the state of a link, or nil if that has ended. It is called within a step.
func (e *engine) link(to *mesh.Link) *link {
	if l := e.links[e.numbers[to]]; l != nil || to == nil || to.Err() != nil {
		return l
	}
	if len(e.traffic) >= core.MaxPeers {
		maps.DeleteFunc(e.traffic, func(site string, _ *traffic) bool { return e.node.Mesh.Link(site) == nil })
	}
	if e.traffic[to.Site()] == nil {
		e.traffic[to.Site()] = new(traffic)
	}
	e.lastLink++
	l := &link{Link: to, number: e.lastLink, outlet: e.outlet, traffic: e.traffic[to.Site()], pages: map[string]*pages{}}
	e.links[l.number], e.numbers[to] = l, l.number
	e.site.LinkUp(l.number, to.Site())
	loop.Ring(e.wake)
	loop.Ring(e.billsDue)

	ctx, cancel := context.WithCancel(e.ctx)
	for way := range core.Directions {
		l.intakes[way], l.out[way].wake = intake{engine: e, from: l, way: way}, make(chan struct{}, 1)
		e.workers.Go(func() { l.write(ctx, way) })
	}
	e.workers.Go(func() {
		defer cancel()
		select {
		case <-to.Drained(mesh.Feed):
		case <-ctx.Done():
		}
		e.step(func() { e.site.LinkDown(l.number) })
		e.step(func() { // the work of the step before may still name it
			delete(e.links, l.number)
			delete(e.numbers, to)
		})
	})
	return l
}

// queue never waits, so a peer that takes no note for too long loses its link.
func (l *link) queue(n core.Note) {
	var attached []filter.Message
	if n.Page != nil {
		attached = n.Page.Messages
		l.traffic.sent.Add(uint64(len(attached)))
	}
	if !l.Times() {
		attached = slices.Clone(attached)
		for i := range attached {
			attached[i].Time = time.Time{}
		}
	}
	text, _ := json.Marshal(n) // strings and finite numbers always encode
	l.outlet.mu.Lock()
	defer l.outlet.mu.Unlock()
	out := &l.out[n.Way()]
	if out.bytes > noteRoom+l.outlet.room() {
		l.Close(fmt.Errorf("site %s has stopped reading its link", l.Site()))
		return
	}
	out.add(time.Time{}, func(w *batch.Writer) { w.Note(text, attached, l.memory) })
}

// put queues a message, and reports whether there was room. The caller holds the outlet's lock.
func (l *link) put(m *batch.Message, now time.Time) bool {
	out := &l.out[core.Downstream]
	if batch.Size(m.Message) > batch.MaxRecord || out.bytes > l.outlet.room() {
		l.traffic.lost.Add(1)
		return false
	}
	sent := *m
	if !l.places {
		sent.Place = 0
	}
	if !l.Times() {
		sent.Time = time.Time{}
	}
	out.add(now.Add(core.MostDelay), func(w *batch.Writer) { w.Message(&sent, l.memory) })
	l.traffic.sent.Add(1)
	return true
}

// hurry sends all messages now, and reports whether there are any.
func (l *link) hurry() bool {
	l.outlet.mu.Lock()
	defer l.outlet.mu.Unlock()
	out := &l.out[core.Downstream]
	if len(out.queue) > 0 {
		out.hasten(time.Time{})
	}
	return out.bytes > 0
}

// write sends an outbox's parcels until the link ends. While one is on its way the next fills.
func (l *link) write(ctx context.Context, way core.Direction) {
	out, mu := &l.out[way], &l.outlet.mu
	var sealer batch.Sealer
	for slow := false; ctx.Err() == nil; {
		mu.Lock()
		next, wait := out.take(time.Now())
		mu.Unlock()
		if next == nil {
			loop.Sleep(ctx, wait, out.wake)
			continue
		}
		// Bytes matter more than time if the batch could wait, or the link is not keeping up.
		data, err := sealer.Seal(&next.Writer, slow || len(next.owed) > 0 && next.owed[0].due.After(time.Now()))
		began := time.Now()
		if err == nil {
			err = l.Write(ctx, services[way], classes[way], data)
		}
		if err != nil {
			if ctx.Err() == nil {
				l.Close(err)
			}
			return
		}
		now := time.Now()
		slow = now.Sub(began) > slowWrite
		mu.Lock()
		for _, d := range next.owed {
			if now.Sub(d.due) > lateness {
				d.route.breaches++
				l.traffic.late.Add(1)
			}
		}
		out.written(next)
		mu.Unlock()
	}
}
