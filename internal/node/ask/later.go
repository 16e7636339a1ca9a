package ask

import (
	"context"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	mostLater      = 16384
	mostLaterBytes = 32 << 20
	// costlyTime is how long a request may have waited and still be tried against the costly filters. So those delay a
	// request that is for another site, or for nobody, by no more than that and one of them.
	costlyTime = 500 * time.Millisecond
)

// seekFurther deals with a request that no responder here has taken. With costly, those that are have yet to be tried.
func (r *router) seekFurther(req request, costly bool) {
	switch {
	case costly:
		r.postpone(req)
	case req.back != nil:
		r.findNone(req) // the site that asked knows all the others
	case !r.node.Holds():
		r.pass(req)
	case r.sites.any():
		req.passed = true
		r.postpone(req)
	default:
		r.findNone(req)
	}
}

// pass sends a request to the lease holder, which has the links.
func (r *router) pass(req request) {
	holder := wire.OnNode(passPrefix, r.node.Cluster.Holder())
	if !r.node.Server.Subscribed(holder) {
		r.findNone(req)
	} else if reply, err := r.replyFor(req, true); err != nil {
		r.refuse(req, err)
	} else {
		r.publish(holder, reply, req.Header, req.Payload)
	}
}

func (r *router) postpone(req request) {
	if r.laterBytes.Add(int64(req.size())) <= mostLaterBytes {
		select {
		case r.later <- req.clone():
			return
		default:
		}
	}
	r.laterBytes.Add(-int64(req.size()))
	r.refuse(req, wire.Errorf(wire.CodeLimit, "too many requests are waiting to be matched; try again"))
}

func (r *router) runLater(ctx context.Context) {
	for {
		select {
		case req := <-r.later:
			r.laterBytes.Add(-int64(req.size()))
			r.routeLater(ctx, req)
		case <-ctx.Done():
			return
		}
	}
}

func (r *router) routeLater(ctx context.Context, req request) {
	if req.passed {
		r.sites.send(req, r.sites.match(req.Message))
		return
	}
	// A request that holds up no other is tried against one filter however long it has waited.
	enough := func(tried int) bool {
		req.untried = time.Since(req.Time) > costlyTime && (tried > 0 || len(r.later) > 0)
		return req.untried
	}
	switch {
	case r.offer(req, r.responders.costly(ctx, enough)):
	case req.back == nil && r.node.Holds():
		r.sites.send(req, r.sites.match(req.Message))
	default:
		r.seekFurther(req, false)
	}
}
