package durable

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	mostQueues = 1000
	mostNamed  = 1000
	// anyTaker, among a queue's takers, stands for every login.
	anyTaker = "*"
)

// queues are all the site's, for one term of the keeper. They outlast its snapshots.
type queues struct {
	keeper *keeper
	// bodies belongs to the goroutine that reads the line.
	line   *raw.Conn
	bodies bodies
	// deleting bounds the deletions that a cluster is asked for at once.
	deleting  chan struct{}
	unstarted chan struct{}

	// mu is taken after the keeper's.
	mu     sync.RWMutex
	byID   map[string]*queue
	byName map[string][]*queue
}

func newQueues(k *keeper) *queues {
	return &queues{
		keeper: k, bodies: bodies{}, deleting: make(chan struct{}, 512), unstarted: make(chan struct{}, 1),
		byID: map[string]*queue{}, byName: map[string][]*queue{},
	}
}

// put returns the queue of an interest that is one, with its record as it is now. The caller holds the keeper's lock.
func (all *queues) put(t target) *queue {
	if !t.Queue {
		return nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	q := all.byID[t.ID]
	if q == nil {
		q = &queue{queues: all, wake: make(chan struct{}, 1), loads: map[string]int{}}
		all.byID[t.ID], all.byName[t.Name] = q, append(all.byName[t.Name], q)
		loop.Ring(all.unstarted)
	}
	q.target.Store(&t)
	q.feed(t.stream.revision)
	return q
}

func (all *queues) drop(id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	q := all.byID[id]
	if q == nil {
		return
	}
	name := q.target.Load().Name
	delete(all.byID, id)
	if all.byName[name] = slices.DeleteFunc(all.byName[name], func(other *queue) bool { return other == q }); len(all.byName[name]) == 0 {
		delete(all.byName, name)
	}
	if q.stop != nil {
		q.stop()
	}
}

func (all *queues) get(id string) *queue {
	all.mu.RLock()
	defer all.mu.RUnlock()
	return all.byID[id]
}

func (all *queues) len() int {
	all.mu.RLock()
	defer all.mu.RUnlock()
	return len(all.byID)
}

// run serves each queue until it is dropped or ctx ends.
func (all *queues) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for ; ctx.Err() == nil; loop.Sleep(ctx, time.Hour, all.unstarted) {
		all.mu.Lock()
		for _, q := range all.byID {
			if q.stop == nil {
				own, stop := context.WithCancel(ctx)
				q.stop = stop
				running.Go(func() { q.run(own) })
			}
		}
		all.mu.Unlock()
	}
}

// lets reports whether a caller may take a queue's jobs.
func (r *record) lets(caller access.Caller) bool {
	return caller.Is(access.Subscriber) && (caller.Owns(r.Owner) || slices.Contains(r.Takers, caller.User) || slices.Contains(r.Takers, anyTaker))
}

// find returns the queue that a taker means: its own of that name, or else the only one that it may take from. Any other
// is reported as missing, so that names cannot be probed.
func (all *queues) find(caller access.Caller, name, owner string) (*queue, error) {
	all.mu.RLock()
	defer all.mu.RUnlock()
	var found []*queue
	for _, q := range all.byName[name] {
		switch t := q.target.Load(); {
		case !t.lets(caller):
		case t.Owner == cmp.Or(owner, caller.User):
			return q, nil
		case owner == "":
			found = append(found, q)
		}
	}
	switch len(found) {
	case 0:
		return nil, wire.Errorf(wire.CodeNotFound, "there is no queue %q that you may take from; "+
			"add one with 'coppice interest add NAME FILTER --queue', or have its owner name you in --takers", wire.Clip(name, 100))
	case 1:
		return found[0], nil
	}
	return nil, wire.Errorf(wire.CodeConflict, "%d users have a queue %q that you may take from; name the owner", len(found), name)
}

// amendQueue lays a request's settings for a queue over a record.
func (svc *service) amendQueue(r *record, request client.Durable) error {
	switch {
	case request.Queue && !r.Queue || cmp.Or(request.OrderBy, r.OrderBy) != r.OrderBy:
		return wire.Errorf(wire.CodeConflict, "whether %q is a queue, and what it is ordered by, was set when it was added; add another, and remove this one", r.Name)
	case !r.Queue && (r.OrderBy != "" || len(request.Takers) > 0):
		return wire.Errorf(wire.CodeBadRequest, "only a queue has takers, or an order by a field; add it with --queue")
	case r.Queue && request.To != "":
		return wire.Errorf(wire.CodeBadRequest, "a queue's jobs go to its takers, so it cannot forward too; add another interest for that")
	case len(request.Takers) > mostNamed:
		return wire.Errorf(wire.CodeBadRequest, "a queue may name %d takers; give %s to let every login take", mostNamed, anyTaker)
	}
	if r.OrderBy != "" {
		if _, err := filter.ParseField(r.OrderBy); err != nil {
			return wire.Errorf(wire.CodeBadRequest, "cannot order by %q, which is not a field: %v", wire.Clip(r.OrderBy, 100), err)
		}
	}
	for _, name := range request.Takers {
		if taker, known := svc.node.Policy().Caller(name); name != anyTaker && (!known || name == "" || taker.User != name || !taker.Is(access.Subscriber)) {
			return wire.Errorf(wire.CodeBadRequest, "%q cannot be a taker: the broker has no login of that name with the role subscriber", wire.Clip(name, 100))
		}
	}
	if request.Takers != nil {
		r.Takers = slices.Compact(slices.Sorted(slices.Values(request.Takers)))
	}
	return nil
}
