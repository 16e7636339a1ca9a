package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/table"
	"github.com/coppice-mq/coppice/view/internal/watch"
)

const (
	// saveEvery is how often a view stores its place while no record changes.
	saveEvery = time.Second
	// Records that expire within expiryGrain of each other share a page.
	expiryGrain = 10 * time.Millisecond
	// fillTime is how long a view works on its columns between other things.
	fillTime = 2 * time.Millisecond
)

// A run is a view's goroutine, from reading its journal until a failure. No change is shown before it has been stored.
type run struct {
	*view
	ctx     context.Context
	table   *table.Table
	journal *journal
	set     *watch.Set
	local   bool
	// saved is the state in the last page, and savedAt when that was stored.
	saved   table.State
	savedAt time.Time
	// clock is when the last message was stored. While behind, more are waiting, and records expire by that clock.
	clock  time.Time
	behind bool
	// waiting are the tasks whose sequences are yet to come.
	waiting []*task
	// types are those by which the records have been read.
	types *protoregistry.Files

	harms, oddities rate.Sometimes
}

func (v *view) run(ctx context.Context) (err error) {
	k, d := v.keeper, v.defined()
	rules, err := k.rulesOf(d.View, k.node.Limits.Again())
	if err != nil {
		return fmt.Errorf("it is no longer allowed: %w", err)
	}
	rules.Wanted = func() bool { return ctx.Err() == nil }
	r := &run{
		view: v, ctx: ctx, table: table.New(rules), local: d.Local, types: k.node.Limits.Types.Files(),
		harms: rate.Sometimes{Interval: 10 * time.Second}, oddities: rate.Sometimes{Interval: time.Minute},
	}
	r.table.Place = d.After
	if r.journal, err = k.openJournal(ctx, v.name, r.table); err != nil {
		return err
	}
	defer r.journal.writer.Close()
	r.set = k.post.NewSet(r.table)
	defer r.set.Close()
	defer func() {
		for _, t := range r.waiting {
			t.done <- wire.Errorf(wire.CodeUnavailable, "the view %q has stopped: %v", v.name, err)
		}
	}()
	if err := r.begin(); err != nil {
		return err
	}
	lots := make(chan *node.Lot, 1)
	place := r.table.Place
	defer loop.Background(func(ctx context.Context) { k.tail.follow(ctx, place, lots) })()
	return r.follow(lots)
}

func (r *run) begin() error {
	k := r.keeper
	r.saved = r.table.State
	r.show()
	end, err := k.retained.End(r.ctx)
	if err != nil {
		return err
	}
	if r.table.Place > end { // or new messages would pass for ones that it has had
		k.node.Log.Error("the retained stream has lost its end; a view goes on from where it stops now", "view", r.name, "read", r.table.Place, "end", end)
		if r.table.Place, _, err = k.retained.Locate(r.ctx, wire.Start{Since: wire.When{At: k.node.Started}}); err != nil {
			return err
		}
	}
	if err := r.seed(); err != nil {
		return err
	}
	if k.node.Cluster != nil || r.table.State != r.saved { // in a cluster, only a write shows that no page was missed
		if err := r.save(); err != nil {
			return err
		}
	}
	if r.refusal() != nil {
		r.suspend("")
		k.retrySubjects(r.name)
	}
	return nil
}

// seed takes the entries that the site's buckets hold. Any that changes meanwhile comes again from the retained stream.
func (r *run) seed() error {
	if r.table.Seeded {
		return nil
	}
	err := r.keeper.retained.ScanBuckets(r.ctx, func(m filter.Message) error {
		if err := r.advance(time.Now()); err != nil {
			return err
		}
		return r.table.Take(r.clock, m)
	})
	r.table.Seeded = err == nil
	return err
}

func (r *run) follow(lots <-chan *node.Lot) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var err error
		select {
		case lot := <-lots:
			err = r.take(lot)
		case t := <-r.tasks:
			r.waiting = append(r.waiting, t)
		case <-r.stirred:
		case <-timer.C:
		case <-r.ctx.Done():
			return r.ctx.Err()
		}
		var rest time.Duration
		if err == nil {
			rest, err = r.tend(time.Now())
		}
		if err != nil {
			return err
		}
		timer.Reset(rest)
	}
}

// take applies a lot, and stores all but the last page of that.
func (r *run) take(lot *node.Lot) error {
	t := r.table
	r.followTypes()
	next := lot.Last + 1
	if len(lot.Messages) > 0 {
		next = lot.Messages[0].Sequence
	}
	if missed := min(lot.Missed, next-1-min(next-1, t.Place)); missed > 0 {
		t.Missed += missed
		t.Harm(time.Now(), "messages left the retained stream before it had read them; raise --retain or retention.max_bytes")
	}
	for i := range lot.Messages {
		m := &lot.Messages[i]
		if m.Sequence <= t.Place {
			continue
		}
		t.Place = m.Sequence - 1
		if err := r.advance(m.At); err != nil {
			return err
		}
		if arrival := r.firstArrival.Load(); arrival != 0 && arrival < m.At.UnixNano() {
			if err := r.commit(); err != nil {
				return err
			}
			r.admit(m.At)
		}
		if err := r.takeMessage(m); errors.Is(err, table.ErrCostly) {
			return errors.Join(fmt.Errorf("at message %d, %w", m.Sequence, err), r.commit())
		} else if err != nil {
			return err
		}
	}
	t.Place, r.behind = max(t.Place, lot.Last), lot.Behind
	return nil
}

func (r *run) takeMessage(m *node.Stored) error {
	switch {
	case m.Remote && r.local:
	case m.Loss == nil:
		return r.table.Take(m.At, m.Message)
	case !m.Loss.Concerns(r.id):
	case m.Loss.Count == 0:
		r.table.Gap, r.table.GapAt = m.Loss.Reason, m.At
	default:
		r.table.Missed += m.Loss.Count
		r.table.Harm(m.At, "some messages never reached this site: "+m.Loss.Reason)
	}
	return nil
}

// advance removes what has expired by a time, and leaves room on the page.
func (r *run) advance(now time.Time) error {
	for r.clock = now; !r.table.Advance(now) || r.table.PageIsFull(); {
		if err := r.save(); err != nil {
			return err
		}
	}
	return nil
}

// commit stores any changes, and shows them.
func (r *run) commit() error {
	if r.table.PageIsEmpty() && r.table.Incomplete == r.saved.Incomplete && r.table.GapAt.Equal(r.saved.GapAt) {
		return nil
	}
	return r.save()
}

// save stores a page, and passes its changes to the watches.
func (r *run) save() error {
	t, log := r.table, r.keeper.node.Log
	if err := r.journal.store(r.ctx, t); err != nil {
		return err
	}
	changes := t.Changes()
	r.set.Route(changes, r.clock)
	r.counters.Matched.Add(uint64(len(changes)))
	if t.Incomplete != "" && t.Incomplete != r.saved.Incomplete {
		r.set.Warn(r.warning())
	}
	if t.Gap != "" && !t.GapAt.Equal(r.saved.GapAt) {
		r.set.Warn(gapWarning(r.name, t.Gap))
	}
	if t.Incomplete != "" && !t.HarmedAt.Equal(r.saved.HarmedAt) {
		r.harms.Do(func() {
			log.Warn("a view is incomplete", "view", r.name, "reason", t.Incomplete, "left_out", t.LeftOut, "missed", t.Missed)
		})
	}
	if t.Keyless != r.saved.Keyless || t.Unordered != r.saved.Unordered {
		r.oddities.Do(func() {
			log.Warn("a view has left out messages that lack its key, or a value to order by", "view", r.name, "keyless", t.Keyless, "unordered", t.Unordered)
		})
	}
	r.saved, r.savedAt = t.State, time.Now()
	return nil
}

func (r *run) warning() string {
	if r.table.Incomplete == "" {
		return ""
	}
	return fmt.Sprintf("the view %q is incomplete: %s", r.name, r.table.Incomplete)
}

func gapWarning(view, gap string) string {
	return fmt.Sprintf("the view %q may have missed messages: %s", view, gap)
}

// show brings what status sees up to date.
func (r *run) show() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state, r.opened = r.table.State, true
	r.keys, r.bytes = r.table.Size()
}

// tend does all that is due between lots, and returns how long it can rest.
func (r *run) tend(now time.Time) (time.Duration, error) {
	t := r.table
	r.followTypes()
	r.dismiss()
	isDue := func(task *task) bool { return task.through <= t.Place }
	if !r.behind || slices.ContainsFunc(r.waiting, func(task *task) bool { return task.through > 0 && isDue(task) }) {
		if err := r.advance(now); err != nil {
			return 0, err
		}
	}
	store := r.commit
	roomy := !r.keeper.retained.Starved() // or a page that can wait would hold up the watches
	if roomy && (t.Sweeping() || t.State != r.saved && now.Sub(r.savedAt) >= saveEvery) {
		store = r.save
	}
	err := store()
	r.show()
	r.waiting = slices.DeleteFunc(r.waiting, func(task *task) bool {
		if err != nil || task.ctx.Err() != nil || !isDue(task) {
			return task.ctx.Err() != nil
		}
		err = task.do(r)
		r.show()
		task.done <- err
		return true
	})
	filling := true
	for began := time.Now(); filling && time.Since(began) < fillTime; {
		filling = t.Fill()
	}
	rest := time.Hour
	if filling || t.Sweeping() && roomy {
		rest = 0
	} else if t.State != r.saved || t.Sweeping() || t.Incomplete+t.Gap != "" {
		rest = saveEvery
	}
	if next, expires := t.Next(); expires {
		rest = min(rest, max(next.Sub(now), expiryGrain))
	}
	return rest, err
}

// followTypes starts every watch again when the Protobuf types have been reloaded, since the records may now read otherwise.
func (r *run) followTypes() {
	if types := r.keeper.node.Limits.Types.Files(); types != r.types {
		r.types = types
		r.table.ForgetColumns()
		for _, w := range r.keeper.allWatchers() {
			if w.view == r.view {
				w.interrupt("the Protobuf types were reloaded")
			}
		}
	}
}

// admit sends a snapshot to the watchers that arrived by a time.
func (r *run) admit(by time.Time) {
	r.mu.Lock()
	n := 0
	for n < len(r.arriving) && r.arriving[n].arrived <= by.UnixNano() {
		r.arriving[n].arrived = 0
		n++
	}
	due := r.arriving[:n]
	r.arriving = slices.Clone(r.arriving[n:])
	if r.firstArrival.Store(0); len(r.arriving) > 0 {
		r.firstArrival.Store(r.arriving[0].arrived)
	}
	r.mu.Unlock()
	for _, w := range due {
		r.join(w)
	}
}

// join holds the lock throughout, so that a change of the watcher's rights comes wholly before it, or interrupts it.
func (r *run) join(w *watcher) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !w.ended {
		w.joined = true
		r.set.Join(w.Watch, w.filter, w.bound, r.warning())
	}
}

func (r *run) dismiss() {
	r.mu.Lock()
	leaving := r.leaving
	r.leaving = nil
	r.mu.Unlock()
	for _, w := range leaving {
		r.set.Leave(w.Watch)
	}
}
