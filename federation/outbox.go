package federation

import (
	"sync"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/internal/loop"
)

// An outbox holds what waits to go one way on a link, in order. The outlet's lock guards it.
type outbox struct {
	queue []*parcel
	// bytes includes the parcel being written, and opened counts the parcels ever begun.
	bytes  int
	opened uint64
	wake   chan struct{}
}

// A parcel is a batch and when it must leave.
type parcel struct {
	batch.Writer
	due time.Time
	// owed holds each route's first deadline in the batch.
	owed []debt
}

var spareParcels = sync.Pool{New: func() any { return new(parcel) }}

type debt struct {
	route *route
	due   time.Time
}

// add has write append records, which must leave by due.
func (o *outbox) add(due time.Time, write func(*batch.Writer)) {
	if len(o.queue) == 0 || o.last().Len() >= batch.Full {
		next := spareParcels.Get().(*parcel)
		next.due, o.queue = due, append(o.queue, next)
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

// owe notes that the message last added is for a route. It leaves a little before the delay is up.
func (o *outbox) owe(r *route, now time.Time) {
	if r.owedIn != o.opened {
		r.owedIn = o.opened
		o.last().owed = append(o.last().owed, debt{r, now.Add(r.Hold)})
		o.hasten(now.Add(r.Hold - r.Hold/10))
	}
}

// take returns the next parcel, or how long it may still wait.
func (o *outbox) take(now time.Time) (*parcel, time.Duration) {
	if len(o.queue) == 0 {
		return nil, time.Hour
	}
	first := o.queue[0]
	if len(o.queue) == 1 && first.due.After(now) {
		return nil, first.due.Sub(now)
	}
	o.queue[0], o.queue = nil, o.queue[1:]
	return first, 0
}

// written frees the room of a parcel that has left.
func (o *outbox) written(sent *parcel) {
	o.bytes -= sent.Len()
	if sent.Len() < 2*batch.Full {
		sent.Reset()
		clear(sent.owed)
		sent.owed = sent.owed[:0]
		spareParcels.Put(sent)
	}
}
