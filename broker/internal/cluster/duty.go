package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/state"
)

// dutyState is how far a node is with the duties.
type dutyState string

const (
	offDuty      dutyState = ""
	startingDuty dutyState = "starting"
	onDuty       dutyState = "holder"
)

// Duties starts the work that one node does for the site, and returns what stops it.
type Duties func(context.Context) (stop func(), err error)

// openLease waits until the lease can be read, which shows that state can be stored with all its replicas.
func (n *Node) openLease(ctx context.Context, store *state.Store) (jetstream.KeyValue, error) {
	var reminded time.Time
	for {
		bucket, found, err := store.ExistingBucket(ctx, leaseBucket, leaseFormat)
		if err == nil && !found {
			bucket, err = store.Bucket(ctx, jetstream.KeyValueConfig{Bucket: leaseBucket, Description: "Which node does the site's duties"}, leaseFormat)
		}
		if err == nil || errors.Is(err, state.ErrNewerFormat) {
			return bucket, err
		}
		if time.Since(reminded) > remindEvery {
			reminded = time.Now()
			n.config.Log.Info("waiting for JetStream; a new cluster needs three nodes running", "reached", n.Peers(), "error", err)
		}
		if !beat.Rest(ctx, heartbeat) {
			return nil, fmt.Errorf("open the lease: %w", errors.Join(ctx.Err(), err))
		}
	}
}

// Contend competes for the lease until stop is called, and runs duties whenever this node holds it. It returns once
// some node is doing them.
func (n *Node) Contend(ctx context.Context, duties Duties) (stop func(), err error) {
	l := &lease{bucket: n.leases, self: claim{n.config.Name, n.epoch}, reachable: n.reachable, quorate: n.quorate}
	stop = part.Background(func(ctx context.Context) {
		defer l.release()
		for ctx.Err() == nil {
			if l.step(ctx) {
				n.hold(ctx, l, duties)
			}
			beat.Rest(ctx, heartbeat)
		}
	})
	if err := n.await(ctx, func() bool { return n.holder() != "" }); err != nil {
		stop()
		return nil, fmt.Errorf("wait for a node to take the lease: %w", err)
	}
	return stop, nil
}

// hold runs the duties until the lease is lost or ctx ends.
func (n *Node) hold(ctx context.Context, l *lease, duties Duties) {
	n.config.Log.Info("took the lease", "revision", l.revision)
	n.setDuty(startingDuty)
	majority := n.majority() // asked once, since a slow disk can hold up the answer
	n.fence.raise()
	stopPushing := part.Background(func(ctx context.Context) {
		for beat.Rest(ctx, heartbeat) {
			n.fence.pushBack(n.heard(majority))
		}
	})
	stopDuties := part.Background(func(ctx context.Context) { n.perform(ctx, duties) })
	for beat.Rest(ctx, heartbeat) && !n.fence.closed() && l.step(ctx) {
		continue
	}
	if ctx.Err() == nil {
		n.fence.close()
		l.held = false
		n.config.Log.Warn("lost the lease; stopping its duties")
	}
	stopDuties()
	stopPushing()
	n.fence.remove()
	n.setDuty(offDuty)
}

func (n *Node) perform(ctx context.Context, duties Duties) {
	for wait := heartbeat; ; wait = min(2*wait, 5*time.Second) {
		if n.AwaitLeaders(ctx, 2*election) != nil { // a split vote takes a second election
			return
		}
		stop, err := duties(ctx)
		if err == nil {
			defer stop()
			n.setDuty(onDuty)
			<-ctx.Done()
			return
		}
		if ctx.Err() == nil {
			n.config.Log.Error("could not start the lease holder's duties; trying again", "error", err)
		}
		beat.Rest(ctx, wait)
	}
}

func (n *Node) setDuty(state dutyState) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.duty = state
	n.announce()
	n.poke()
}

// holder names the node that is doing the duties, if any. The caller holds the lock.
func (n *Node) holder() string {
	if n.duty == onDuty {
		return n.config.Name
	}
	for name, p := range n.peers {
		if p.duty == onDuty {
			return name
		}
	}
	return ""
}

func (n *Node) reachable(c claim) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.peers[c.Node]
	return p != nil && p.epoch == c.Epoch && p.duty != offDuty
}

func (n *Node) quorate() bool { return len(n.Peers()) >= n.majority() }

// majority is how many other nodes make up most of the cluster with this one.
func (n *Node) majority() int {
	size := Replicas
	if info, err := n.config.Server.Jsz(nil); err == nil && info.Meta != nil {
		size = max(size, info.Meta.Size)
	}
	return size / 2
}

// heard returns the latest time since which a majority has been heard from.
func (n *Node) heard(majority int) time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	majority = max(majority, (len(n.peers)+1)/2) // the cluster may have grown
	var times []time.Time
	for _, p := range n.peers {
		times = append(times, p.heard)
	}
	if len(times) < majority {
		return time.Time{}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times[len(times)-majority]
}
