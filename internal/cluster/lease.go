package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	leaseBucket = "COPPICE_LEASE"
	leaseFormat = 1
	leaseKey    = "holder"

	// leaseTerm is how long the lease must go unrenewed before another node may take it. Its holder stands down sooner.
	// Each node times that on its own clock, so clocks need not agree.
	leaseTerm  = 3 * time.Second
	leaseGrace = 2 * time.Second
	leaseRenew = 750 * time.Millisecond
	// leaseCall bounds one request. One sent during an election is never answered, so it is best to send another soon.
	leaseCall = time.Second
)

// A tenant names the holder.
type tenant struct {
	Node  string `json:"node"`
	Epoch string `json:"epoch"`
}

// A lease is one node's view of who does the duties. Every write to it names the revision that it replaces, so of two
// nodes only one can take it, and a deposed holder cannot renew it.
//
// JetStream stalls for several seconds when it elects a leader. So that this alone moves no duties, a holder that
// cannot renew carries on while it reaches most nodes, and nobody takes the lease from a holder that it can reach.
type lease struct {
	bucket jetstream.KeyValue
	self   tenant
	// reachable reports whether a holder is a live peer that says it is on duty; quorate, whether most nodes are in reach.
	reachable func(tenant) bool
	quorate   func() bool

	holder   tenant
	revision uint64
	seen     time.Time // when revision was new
	renewed  time.Time // when the last write that succeeded was sent
	behind   time.Time // since when reads have given a lower revision
	held     bool
}

// step reads the lease, renews or takes it if that is due, and reports whether this node holds it.
func (l *lease) step(ctx context.Context) bool {
	if l.lapsed() {
		l.held = false
		return false // at once: the requests below may take seconds
	}
	vacant, err := l.read(ctx)
	switch {
	case err != nil:
	case l.holder == l.self && l.held && time.Since(l.renewed) < leaseRenew:
	case l.holder == l.self, vacant, time.Since(l.seen) >= leaseTerm && !l.reachable(l.holder):
		l.write(ctx, l.self)
	}
	l.held = l.held && l.holder == l.self && !l.lapsed()
	return l.held
}

func (l *lease) lapsed() bool { return l.held && time.Since(l.renewed) > leaseGrace && !l.quorate() }

func (l *lease) read(ctx context.Context) (vacant bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, leaseCall)
	defer cancel()
	var revision uint64
	var holder tenant
	entry, err := l.bucket.Get(ctx, leaseKey)
	if err == nil {
		revision = entry.Revision()
		_ = json.Unmarshal(entry.Value(), &holder) // what cannot be read names nobody
	} else if !errors.Is(err, jetstream.ErrKeyNotFound) {
		return false, err
	}
	// A lower revision comes from a replica that lags, unless it lasts: then the bucket was made anew.
	const lasting = 5 * leaseTerm
	if revision >= l.revision {
		l.behind = time.Time{}
	} else if l.behind.IsZero() {
		l.behind = time.Now()
	}
	if revision > l.revision || revision < l.revision && time.Since(l.behind) > lasting {
		l.holder, l.revision, l.seen = holder, revision, time.Now()
	}
	return l.holder == tenant{}, nil
}

func (l *lease) write(ctx context.Context, holder tenant) {
	ctx, cancel := context.WithTimeout(ctx, leaseCall)
	defer cancel()
	sent := time.Now()
	value, _ := json.Marshal(holder) // only strings
	var revision uint64
	var err error
	if l.revision == 0 {
		revision, err = l.bucket.Create(ctx, leaseKey, value)
	} else {
		revision, err = l.bucket.Update(ctx, leaseKey, value, l.revision)
	}
	if err == nil {
		l.holder, l.revision, l.seen, l.renewed, l.held = holder, revision, time.Now(), sent, holder == l.self
	}
}

// release lets another node take the lease without waiting out its term.
func (l *lease) release() {
	ctx := context.Background()
	if _, err := l.read(ctx); err == nil && l.holder == l.self {
		l.write(ctx, tenant{})
	}
}
