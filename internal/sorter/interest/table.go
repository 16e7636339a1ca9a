package interest

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A Watcher is told of each change, in order: before is nil for a new interest, and after for an ended one. A renewal
// is a change too. It runs under the Table's lock, so it must be quick and must not call the Table.
type Watcher func(before, after *Interest)

// A Check may refuse a declaration or change that came through the API, before it is in the Table.
type Check func(ctx context.Context, in *Interest) error

// A Stage runs once such a declaration or change is in the Table, and before it is acknowledged. It may wait, and add
// to the reply. An error undoes the declaration or change, and goes to the caller.
type Stage func(ctx context.Context, in *Interest, reply *wire.Declared) error

// A Table holds a node's interests by ID. Its zero value is empty and ready, and it is safe for concurrent use.
type Table struct {
	mu       sync.RWMutex
	byID     map[string]*Interest
	owned    map[string]int
	watchers []*Watcher
	checks   []Check
	stages   []Stage
}

// Put adds an interest, or replaces the one with its ID. The caller must not change it afterwards.
func (t *Table) Put(in *Interest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.swap(t.byID[in.ID], in)
}

// Add is Put for an interest that counts against limits: on the interests of the node, and of its owner. 0 is no limit.
func (t *Table) Add(in *Interest, most, mostOwned int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := t.byID[in.ID]
	if before == nil && most > 0 && len(t.byID) >= most {
		return wire.Errorf(wire.CodeLimit, "the broker holds its limit of %d interests; end some, or raise limits.interests", most)
	}
	if before == nil && mostOwned > 0 && t.owned[in.Owner] >= mostOwned {
		return wire.Errorf(wire.CodeLimit, "user %q holds its quota of %d interests; end some, or ask for a larger quota", in.Owner, mostOwned)
	}
	t.swap(before, in)
	return nil
}

// Update replaces an interest by a copy that edit has changed, and returns the copy, or nil if there is no such interest.
func (t *Table) Update(id string, edit func(*Interest)) *Interest {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := t.byID[id]
	if before == nil {
		return nil
	}
	after := *before
	edit(&after)
	t.swap(before, &after)
	return &after
}

// Remove ends an interest, if there is one with that ID.
func (t *Table) Remove(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if before := t.byID[id]; before != nil {
		t.swap(before, nil)
	}
}

func (t *Table) swap(before, after *Interest) {
	if len(t.byID) == 0 { // also lets go of the room that a crowd of interests left behind
		t.byID, t.owned = map[string]*Interest{}, map[string]int{}
	}
	if before != nil {
		delete(t.byID, before.ID)
		t.owned[before.Owner]--
		if t.owned[before.Owner] == 0 {
			delete(t.owned, before.Owner)
		}
	}
	if after != nil {
		if before == nil {
			after.Counters = new(Counters)
		} else {
			after.Counters = before.Counters
		}
		t.byID[after.ID] = after
		t.owned[after.Owner]++
	}
	for _, watch := range t.watchers {
		(*watch)(before, after)
	}
}

// Get returns the interest with an ID, or nil.
func (t *Table) Get(id string) *Interest {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

// All returns every interest, in no order.
func (t *Table) All() []*Interest {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.AppendSeq(make([]*Interest, 0, len(t.byID)), maps.Values(t.byID))
}

// Len returns the number of interests.
func (t *Table) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.byID)
}

// Watch tells watch of every present interest as a new one, and then of each change until stop is called.
func (t *Table) Watch(watch Watcher) (stop func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, in := range t.byID {
		watch(nil, in)
	}
	t.watchers = append(t.watchers, &watch)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.watchers = slices.DeleteFunc(t.watchers, func(w *Watcher) bool { return w == &watch })
	}
}

// AddCheck adds a Check. Parts call it as they start, before the API is served.
func (t *Table) AddCheck(check Check) { t.checks = append(t.checks, check) }

// AddStage adds a Stage, to run after those already added. Parts call it as they start, before the API is served.
func (t *Table) AddStage(stage Stage) { t.stages = append(t.stages, stage) }

// RunChecks runs each Check until one fails.
func (t *Table) RunChecks(ctx context.Context, in *Interest) error {
	for _, check := range t.checks {
		if err := check(ctx, in); err != nil {
			return err
		}
	}
	return nil
}

// RunStages runs each Stage until one fails.
func (t *Table) RunStages(ctx context.Context, in *Interest, reply *wire.Declared) error {
	for _, stage := range t.stages {
		if err := stage(ctx, in, reply); err != nil {
			return err
		}
	}
	return nil
}
