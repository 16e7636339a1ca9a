package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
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
func (c *Cluster) openLease(ctx context.Context, store *stream.Store) (jetstream.KeyValue, error) {
	var reminded time.Time
	for {
		bucket, found, err := store.ExistingBucket(ctx, leaseBucket, leaseFormat)
		if err == nil && !found {
			bucket, err = store.Bucket(ctx, jetstream.KeyValueConfig{Bucket: leaseBucket, Description: "Which node does the site's duties"}, leaseFormat)
		}
		if err == nil || errors.Is(err, stream.ErrNewerFormat) {
			return bucket, err
		}
		if time.Since(reminded) > remindEvery {
			reminded = time.Now()
			c.config.Log.Info("waiting for JetStream; a new cluster needs three nodes running", "reached", c.Peers(), "error", err)
		}
		if !loop.Rest(ctx, heartbeat) {
			return nil, fmt.Errorf("open the lease: %w", errors.Join(ctx.Err(), err))
		}
	}
}

// Contend competes for the lease until stop is called, and runs duties whenever this node holds it. It returns once
// some node is doing them.
func (c *Cluster) Contend(ctx context.Context, duties Duties) (stop func(), err error) {
	l := &lease{bucket: c.leases, self: tenant{c.name, c.epoch}, reachable: c.reachable, quorate: c.quorate}
	stop = loop.Background(func(ctx context.Context) {
		defer l.release()
		for ctx.Err() == nil {
			if l.step(ctx) {
				c.hold(ctx, l, duties)
			}
			loop.Rest(ctx, heartbeat)
		}
	})
	if err := c.await(ctx, func() bool { return c.holder() != "" }); err != nil {
		stop()
		return nil, fmt.Errorf("wait for a node to take the lease: %w", err)
	}
	return stop, nil
}

// hold runs the duties until the lease is lost or ctx ends.
func (c *Cluster) hold(ctx context.Context, l *lease, duties Duties) {
	c.config.Log.Info("took the lease", "revision", l.revision)
	c.setDuty(startingDuty)
	majority := c.majority() // asked once, since a slow disk can hold up the answer
	c.fence.raise()
	stopPushing := loop.Background(func(ctx context.Context) {
		for loop.Rest(ctx, heartbeat) {
			c.fence.pushBack(c.heard(majority))
		}
	})
	stopDuties := loop.Background(func(ctx context.Context) { c.perform(ctx, duties) })
	for loop.Rest(ctx, heartbeat) && !c.fence.closed() && l.step(ctx) {
		continue
	}
	if ctx.Err() == nil {
		c.fence.close()
		l.held = false
		c.config.Log.Warn("lost the lease; stopping its duties")
	}
	stopDuties()
	stopPushing()
	c.fence.remove()
	c.setDuty(offDuty)
}

func (c *Cluster) perform(ctx context.Context, duties Duties) {
	retry := loop.Backoff{First: heartbeat, Last: 5 * time.Second}
	for {
		if c.AwaitLeaders(ctx, 2*election) != nil { // a split vote takes a second election
			return
		}
		stop, err := duties(ctx)
		if err == nil {
			defer stop()
			c.setDuty(onDuty)
			<-ctx.Done()
			return
		}
		if ctx.Err() == nil {
			c.config.Log.Error("could not start the lease holder's duties; trying again", "error", err)
		}
		retry.Wait(ctx)
	}
}

func (c *Cluster) setDuty(state dutyState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.duty = state
	c.announce()
	c.poke()
}

// holder names the node that is doing the duties, if any. The caller holds the lock.
func (c *Cluster) holder() string {
	if c.duty == onDuty {
		return c.name
	}
	for name, p := range c.peers {
		if p.duty == onDuty {
			return name
		}
	}
	return ""
}

func (c *Cluster) reachable(h tenant) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.peers[h.Node]
	return p != nil && p.epoch == h.Epoch && p.duty != offDuty
}

func (c *Cluster) quorate() bool { return len(c.Peers()) >= c.majority() }

// majority is how many other nodes make up most of the cluster with this one.
func (c *Cluster) majority() int { return max(Replicas, c.config.Server.ClusterSize()) / 2 }

// heard returns the latest time since which a majority has been heard from.
func (c *Cluster) heard(majority int) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	majority = max(majority, (len(c.peers)+1)/2) // the cluster may have grown
	var times []time.Time
	for _, p := range c.peers {
		times = append(times, p.heard)
	}
	if len(times) < majority {
		return time.Time{}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times[len(times)-majority]
}
