package federation

import (
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
)

const (
	// lateness is how far past its agreed delay a message may leave before that counts as a breach.
	lateness = 250 * time.Millisecond
	// slowWrite is how long a batch takes to leave on a link that is the bottleneck.
	slowWrite = 10 * time.Millisecond
)

// An outbox holds what waits to go one way on a link, in order. The engine's data lock guards it.
type outbox struct {
	queue []*parcel
	spare *parcel
	// bytes includes the parcel being written, and opened counts the parcels ever begun.
	bytes  int
	opened uint64
	wake   chan struct{}
}

// A parcel is a batch and when it must leave.
type parcel struct {
	batch.Writer
	due time.Time
	// owed holds each grant's first deadline in the batch.
	owed []debt
}

type debt struct {
	grant *grant
	due   time.Time
}

// add has write append records, which must leave by due.
func (o *outbox) add(due time.Time, write func(*batch.Writer)) {
	if len(o.queue) == 0 || o.last().Len() >= batch.Full {
		next := o.spare
		if next == nil {
			next = new(parcel)
		}
		next.due, o.spare, o.queue = due, nil, append(o.queue, next)
		o.opened++
		loop.Ring(o.wake)
	}
	last := o.last()
	o.bytes -= last.Len()
	write(&last.Writer)
	o.bytes += last.Len()
	o.hasten(due)
}

func (o *outbox) last() *parcel { return o.queue[len(o.queue)-1] }

func (o *outbox) hasten(due time.Time) {
	if last := o.last(); due.Before(last.due) {
		last.due = due
		loop.Ring(o.wake)
	}
}

// owe notes that the message last added is for a grant. It leaves a little before the delay is up.
func (o *outbox) owe(g *grant, now time.Time) {
	if g.owedIn != o.opened {
		g.owedIn = o.opened
		o.last().owed = append(o.last().owed, debt{g, now.Add(g.hold)})
		o.hasten(now.Add(g.hold - g.hold/10))
	}
}

// hurry sends everything now, and reports whether there is anything.
func (o *outbox) hurry() bool {
	if len(o.queue) > 0 {
		o.hasten(time.Time{})
	}
	return o.bytes > 0
}

// take returns the next parcel, or how long it may still wait.
func (o *outbox) take(now time.Time) (*parcel, time.Duration) {
	if len(o.queue) == 0 {
		return nil, 0
	}
	first := o.queue[0]
	if len(o.queue) == 1 && first.due.After(now) {
		return nil, first.due.Sub(now)
	}
	o.queue[0], o.queue = nil, o.queue[1:]
	return first, 0
}

// write sends an outbox's parcels until the link ends. While one is on its way the next fills.
func (e *engine) write(p *peer, way direction) {
	out, service, class := &p.out[way], serviceDown, mesh.Feed
	if way == upstream {
		service, class = serviceUp, mesh.Control
	}
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	var sealer batch.Sealer
	slow := false
	for {
		e.data.Lock()
		next, wait := out.take(time.Now())
		e.data.Unlock()
		if next != nil {
			// Bytes matter more than time if the batch could wait, or the link is not keeping up.
			thorough := slow || len(next.owed) > 0 && next.owed[0].due.After(time.Now())
			data, err := sealer.Seal(&next.Writer, thorough)
			began := time.Now()
			if err == nil {
				err = p.link.Write(e.ctx, service, class, data)
			}
			if slow = time.Since(began) > slowWrite; err != nil {
				if e.ctx.Err() == nil {
					p.link.Close(err)
				}
				return
			}
			e.written(p, out, next)
			continue
		}
		if wait > 0 {
			timer.Reset(wait)
		}
		select {
		case <-out.wake:
		case <-timer.C:
		case <-p.link.Done():
			return
		case <-e.ctx.Done():
			return
		}
	}
}

func (e *engine) written(p *peer, out *outbox, sent *parcel) {
	now := time.Now()
	for _, d := range sent.owed {
		if now.Sub(d.due) > lateness {
			d.grant.breaches.Add(1)
			p.meter.late.Add(1)
		}
	}
	clear(sent.owed)
	e.data.Lock()
	defer e.data.Unlock()
	if out.bytes -= sent.Len(); sent.Len() < 2*batch.Full {
		sent.Reset()
		sent.owed, out.spare = sent.owed[:0], sent
	}
}
