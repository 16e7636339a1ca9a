package view

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/table"
)

// catchUpTime is how long a request waits for a view to have all that was published before it.
const catchUpTime = 20 * time.Second

// A view is how the keeper and requests reach the goroutine that has one view's records. Each has its own, so that one
// which is costly, large or far behind holds up no other.
type view struct {
	keeper   *keeper
	name, id string
	stop     func()
	// counters are those of its entry in the table of interests.
	counters *interest.Counters
	// halted is closed when the goroutine has ended.
	halted chan struct{}
	tasks  chan *task
	// stirred wakes the goroutine, and called the one that admits watchers.
	stirred, called chan struct{}
	// firstArrival is when the first of arriving came, in Unix nanoseconds, or 0.
	firstArrival atomic.Int64

	mu         sync.Mutex
	definition definition
	// state, keys and bytes are as of the last page.
	state       table.State
	keys, bytes int64
	opened      bool
	suspended   string
	watches     int
	// arriving are the watchers that wait for a snapshot, oldest first, and leaving those that have ended since they had one.
	arriving, leaving []*watcher
}

// A task is something to do with a view's records, once those have all up to a sequence.
type task struct {
	ctx     context.Context
	through uint64
	do      func(*run) error
	done    chan error
}

// open starts to keep a view. Its records are read in the background.
func (k *keeper) open(d definition) *view {
	v := &view{
		keeper: k, name: d.Name, id: d.ID, definition: d, state: table.State{Place: d.After}, counters: new(interest.Counters), halted: make(chan struct{}),
		tasks: make(chan *task), stirred: make(chan struct{}, 1), called: make(chan struct{}, 1),
	}
	if rules, err := k.rulesOf(d.View, k.node.Limits.Again()); err == nil { // or it is suspended in a moment
		if in, err := k.interestOf(d, rules); err == nil {
			k.node.Interests.Put(in)
			v.counters = in.Counters
		}
	}
	var group loop.Group
	group.Go(v.keepRunning)
	group.Go(v.admitArrivals)
	v.stop = group.Stop
	k.mu.Lock()
	defer k.mu.Unlock()
	k.views[v.name] = v
	return v
}

func (v *view) keepRunning(ctx context.Context) {
	defer close(v.halted)
	// The pause gives a node that was deposed time to learn it.
	for retry := (loop.Backoff{First: time.Second, Last: time.Minute}); ; {
		err := v.run(ctx)
		if ctx.Err() != nil {
			return
		}
		v.keeper.node.Log.Error("suspended a view", "view", v.name, "reason", err)
		v.suspend(err.Error())
		why, pause := v.refusal(), retry.Next()
		if errors.Is(err, table.ErrCostly) {
			pause = 24 * time.Hour
		}
		v.keeper.endWatches(v, why)
		for again := time.After(pause); again != nil; {
			select {
			case t := <-v.tasks:
				t.done <- why
			case <-again:
				again = nil
			case <-ctx.Done():
				return
			}
		}
	}
}

func (v *view) suspend(reason string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.suspended = reason
}

// refusal says why the view serves nothing, or returns nil.
func (v *view) refusal() *wire.Error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.suspended == "" {
		return nil
	}
	return wire.Errorf(wire.CodeUnavailable, "the view %q is suspended: %s", v.name, v.suspended)
}

// whenCurrent calls do on the view's goroutine, once that has stored all that is retained now.
func (v *view) whenCurrent(ctx context.Context, do func(*run) error) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	end, err := v.keeper.retained.End(ctx)
	if err == nil {
		err = v.when(ctx, end, do)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return wire.Errorf(wire.CodeUnavailable, "the view %q is still catching up; 'coppice view ls' shows how far it is behind", v.name)
	}
	return err
}

// when is whenCurrent for what is retained up to a sequence. If ctx ends first, do may still be running.
func (v *view) when(ctx context.Context, through uint64, do func(*run) error) error {
	t := &task{ctx: ctx, through: through, do: do, done: make(chan error, 1)}
	for tasks := v.tasks; ; tasks = nil {
		select {
		case tasks <- t:
		case err := <-t.done:
			return err
		case <-v.halted:
			return wire.Errorf(wire.CodeUnavailable, "the view %q has been removed, or its node is stopping", v.name)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// arrive has a watcher sent a snapshot. It has all that was acknowledged before now, and nothing that is stored after.
func (v *view) arrive(w *watcher) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if w.arrived != 0 {
		return
	}
	if len(v.arriving) > 2*v.watches {
		v.arriving = slices.DeleteFunc(v.arriving, func(w *watcher) bool { return w.ended })
	}
	w.arrived, v.arriving = time.Now().UnixNano(), append(v.arriving, w)
	v.firstArrival.Store(v.arriving[0].arrived)
	loop.Ring(v.called)
}

// admitArrivals admits watchers that no later message has shown to be due.
func (v *view) admitArrivals(ctx context.Context) {
	for retry := (loop.Backoff{First: 50 * time.Millisecond, Last: time.Second}); ctx.Err() == nil; {
		if v.firstArrival.Load() == 0 {
			loop.Sleep(ctx, time.Hour, v.called)
			continue
		}
		now := time.Now()
		if v.whenCurrent(ctx, func(r *run) error { r.admit(now); return nil }) == nil {
			retry.Reset()
		} else {
			retry.Wait(ctx)
		}
	}
}

// describe needs the end of the retained stream.
func (v *view) describe(end uint64) client.ViewInfo {
	v.mu.Lock()
	defer v.mu.Unlock()
	d, s := v.definition, v.state
	d.Filter = cmp.Or(d.Filter, "true")
	return client.ViewInfo{View: d.View, Owner: d.Owner, Created: d.Created, Incomplete: s.Incomplete, Gap: s.Gap, Opening: !v.opened, Suspended: v.suspended, ViewCounts: client.ViewCounts{
		Keys: v.keys, Bytes: v.bytes, Watches: v.watches, Behind: end - min(end, s.Place),
		Keyless: s.Keyless, Unordered: s.Unordered, Late: s.Late, LeftOut: s.LeftOut, Missed: s.Missed,
	}}
}

func (v *view) defined() definition {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.definition
}
