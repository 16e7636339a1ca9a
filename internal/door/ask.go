package door

import (
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// A Request was published on wire.Ask. It lasts only until the function that is given it returns.
type Request struct {
	filter.Message
	// Reply is empty if there is none, or the broker may not answer on it.
	Reply string
	// Rejected says why it fails the door's check.
	Rejected error
}

// Route has requests passed to route, in order with the subscriptions. Two goroutines may call that at once. Call Route before Open.
func (d *Door) Route(route func([]Request)) { d.route = route }

// takeRequests routes the requests among some frames, and returns the rest. They are never sorted or stored.
func (d *Door) takeRequests(at *desk, frames []raw.Frame) []raw.Frame {
	at.requests = at.requests[:0]
	for i := range frames {
		if f := &frames[i]; f.Subscription == kindAsk {
			r := Request{Message: published(f)}
			if r.Time = time.Now(); at.mayAnswer(f.Reply) {
				r.Reply = string(f.Reply)
			}
			if len(r.Header) > 0 {
				r.Header, r.Rejected = sorter.CleanHeader(nil, r.Message)
			}
			if r.Rejected == nil {
				r.Rejected = at.rules.Check(r.Message)
			}
			at.requests = append(at.requests, r)
		}
	}
	if len(at.requests) == 0 {
		return frames
	}
	d.route(at.requests)
	return slices.DeleteFunc(frames, func(f raw.Frame) bool { return f.Subscription == kindAsk })
}

// crowdedOut is a request for which the queue had no room.
func (d *Door) crowdedOut(f *raw.Frame) Request {
	r := Request{Rejected: wire.Errorf(wire.CodeLimit, "another server's publishers have outrun the broker; try again, or raise limits.queue")}
	if d.config.Rights.Policy().MayAnswer(string(f.Reply)) {
		r.Reply = string(f.Reply)
	}
	return r
}
