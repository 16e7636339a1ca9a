// Package federation serves a site's interests from the other sites, and
// theirs from it, through feeds that each link shares.
//
// An interest makes a claim on every origin. The claim is negotiated with the
// next site toward that origin, which is a ChaNE middleman like this one. What
// is agreed on a link is a commitment: a feed at its consumer's end, and a
// grant at its provider's.
//
// A site takes all of an origin's messages through one neighbour, so they keep
// their order and cross no link twice. Messages do not name their feeds: each
// site sorts what arrives among its own claims and grants.
//
// Package broker runs it. A program gives it a [Config], and asks for terms
// with the options of a client's subscription.
package federation

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/federation/internal/tap"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/mount"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	mount.Feeds = start
	mount.CheckFeeds = func(settings mount.FeedSettings, limits filter.Limits) error {
		_, err := settings.Config.(Config).compile(settings.See, limits)
		return err
	}
}

// A service is one node's part in the feeds. They are run by the node that holds the site's lease.
type service struct {
	parts  mount.FeedParts
	policy atomic.Pointer[policy]
	// limits apply to other sites' filters, which have grown by what each peer on the way may see.
	limits filter.Limits
	// nodes carries the traffic between the nodes of a cluster, and tap is this node's end of it. Both are nil without one.
	nodes *nats.Conn
	tap   *tap.Node

	mu      sync.Mutex
	engine  *engine       // nil off duty
	started chan struct{} // closed when engine is next set
}

func start(parts mount.FeedParts, settings mount.FeedSettings) (reconfigure func(mount.FeedSettings) error, err error) {
	const growth, defaultFilterBytes = 4, 64 << 10
	f := &service{parts: parts, limits: parts.Host.Limits, started: make(chan struct{})}
	f.limits.FilterBytes = growth * max(f.limits.FilterBytes, defaultFilterBytes)
	if err := f.reconfigure(settings); err != nil {
		return nil, err
	}
	if parts.Clustered {
		if f.nodes, err = parts.Host.Connect("feeds"); err != nil {
			return nil, fmt.Errorf("connect for the feeds: %w", err)
		}
		parts.Host.OnStop(f.nodes.Close)
		if f.tap, err = tap.Follow(parts.Host, f.nodes, f.limits, parts.Host.Sorters[wire.Events].Settle); err != nil {
			return nil, fmt.Errorf("follow the lease holder's feeds: %w", err)
		}
	}
	parts.Mesh.Handle(serviceUp, f.handler(upstream))
	parts.Mesh.Handle(serviceDown, f.handler(downstream))
	parts.Host.Duty("feeds", f.lead)
	return f.reconfigure, f.serve()
}

// An advert is what a site tells all others of its own messages.
type advert struct {
	// Offers changes with the offers, and is empty if there are none.
	Offers  string `json:"offers,omitempty"`
	Retains bool   `json:"retains,omitempty"`
}

const advertKey = "feeds"

// reconfigure applies a changed config. Commitments keep their terms, but end
// at once if their consumer may now see something else.
func (f *service) reconfigure(settings mount.FeedSettings) error {
	next, err := settings.Config.(Config).compile(settings.See, f.parts.Host.Limits)
	if err != nil {
		return err
	}
	before := f.policy.Swap(next)
	if e := f.current(); e != nil {
		e.review(before, next)
	}
	text, _ := json.Marshal(advert{next.digest, f.parts.Retained != nil}) // a string and a bool always encode
	return f.parts.Mesh.SetAttribute(advertKey, text)
}

func (f *service) lead(ctx context.Context) (func(), error) {
	e, err := startEngine(ctx, f)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	f.engine = e
	close(f.started)
	f.mu.Unlock()
	return func() {
		e.flush()
		f.mu.Lock()
		f.engine, f.started = nil, make(chan struct{})
		f.mu.Unlock()
		e.stop()
	}, nil
}

func (f *service) current() *engine {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.engine
}

// handler passes a neighbour's batches to the engine. Links can come up a
// moment before it does, and what they bring must wait, not be lost.
func (f *service) handler(way direction) func(context.Context, mesh.Message) error {
	return func(ctx context.Context, msg mesh.Message) error {
		if msg.Link == nil || msg.From != msg.Link.Site() {
			return fmt.Errorf("site %s is not a neighbour", msg.From)
		}
		for {
			f.mu.Lock()
			e, started := f.engine, f.started
			f.mu.Unlock()
			if e != nil {
				return e.receive(msg.Link, way, msg.Data)
			}
			select {
			case <-started:
			case <-ctx.Done():
				return nil
			}
		}
	}
}
