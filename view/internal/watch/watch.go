// Package watch turns the changes of a view into the events of its watches.
//
// A Set matches each change's old record and new one against all the view's filters, and queues an event for each watch
// that either matches. So no watch keeps a list of keys. The rest is done by a sender, which is a goroutine for all the
// watches of one payer: it scans for snapshots, counts, merges, selects, and writes at each reader's pace.
package watch

import (
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/table"
)

const (
	// A watch is reset when the records that wait for it have mostQueued bytes. So is one that has more than its part
	// when mostOwed events wait for all those of its payer.
	mostQueued = 64 << 20
	mostOwed   = 2 << 20
	// scanBytes is what a scan that has yet to begin counts as.
	scanBytes = 256 << 10
	// popped is how many events a watch takes from its queue in a turn.
	popped = 256
)

const fellBehind = "the watch fell too far behind its view"

// A Spec describes a watch, but for its filter.
type Spec struct {
	// ID is in the reply subjects of pace notices.
	ID, Subject, Payer string
	// Stock says that the watch begins with a reset, as a resubscription must.
	Stock             bool
	Paced, Once, JSON bool
	Selection         *filter.Selection
	CountBy           filter.Field
	Rate              float64
	Counters          *interest.Counters
	// Rejoin is called when a watch that was interrupted is ready for another Join, and Ended when it has sent its last.
	// Neither is called with a lock of this package held.
	Rejoin, Ended func()
}

// A Watch is safe for concurrent use.
type Watch struct {
	Spec
	sender *sender

	// The sender's lock guards these.
	scheduled, forgotten bool
	// epoch goes up with each interruption. What was meant for an earlier one is dropped.
	epoch uint64
	// cause is why it was last interrupted, and unjoined says that no Join has followed.
	cause    string
	unjoined bool
	queue    []event
	queued   int
	// scans counts those that are queued or running, and pinnedAt is the Set's total of bytes when the first began.
	scans    int
	pinnedAt int64
	// read is how far the reader has said that it has come, and reminded says that it is to be asked again.
	read     int64
	reminded bool
	ended    bool
	ending   *wire.Error

	progress
}

// An event is something to tell a watcher, or with scan a stretch of them.
type event struct {
	name, reason string
	// before is the record that the watcher has, and after the key's new one, whether it matches or not.
	before, after *table.Record
	scan          *scan
}

func (e *event) key() string {
	if e.after != nil {
		return e.after.Key
	}
	return e.before.Key
}

func (e *event) size() int {
	if e.scan != nil {
		return scanBytes
	}
	return max(e.before.Size(), e.after.Size())
}

// Interrupt drops all that has yet to be sent, and resets the watcher. The watch then needs another Join, and calls
// Rejoin when its reader has room for that.
func (w *Watch) Interrupt(cause string) {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	w.interrupt(cause)
}

func (w *Watch) interrupt(cause string) {
	if w.Once {
		w.end(wire.Errorf(wire.CodeUnavailable, "the snapshot is not whole: %s; ask again", cause))
		return
	}
	w.dropQueue()
	w.cause, w.unjoined = cause, true
	w.sender.schedule(w)
}

func (w *Watch) dropQueue() {
	w.epoch++
	w.sender.owed -= len(w.queue)
	w.queue, w.queued, w.scans = nil, 0, 0
}

// End drops all that has yet to be sent, and tells the watcher why, unless that is nil.
func (w *Watch) End(why *wire.Error) {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	w.end(why)
}

func (w *Watch) end(why *wire.Error) {
	if !w.ended {
		w.dropQueue()
		w.ended, w.ending = true, why
		w.sender.schedule(w)
	}
}

// begin returns the epoch of a Join.
func (w *Watch) begin() uint64 {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	w.dropQueue()
	w.unjoined = false
	return w.epoch
}

// push queues an event that was meant for an epoch.
func (w *Watch) push(epoch uint64, e event) {
	s := w.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	if epoch != w.epoch || w.ended {
		return
	}
	if w.queued > mostQueued || s.owed > mostOwed && len(w.queue) >= s.owed/s.watches {
		w.interrupt(fellBehind)
		return
	}
	if e.scan != nil {
		if w.scans++; w.scans == 1 {
			w.pinnedAt = e.scan.routed
		}
	}
	w.queue, w.queued, s.owed = append(w.queue, e), w.queued+e.size(), s.owed+1
	s.schedule(w)
}

// pop appends the next few events of an epoch, of which only the last can be a scan. It reports whether more wait.
func (w *Watch) pop(epoch uint64, to []event) (_ []event, more bool) {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	n := 0
	for ; epoch == w.epoch && n < min(len(w.queue), popped) && (n == 0 || w.queue[n-1].scan == nil); n++ {
		to, w.queued = append(to, w.queue[n]), w.queued-w.queue[n].size()
	}
	clear(w.queue[:n])
	if w.sender.owed -= n; n == len(w.queue) && cap(w.queue) <= 16 {
		w.queue = w.queue[:0]
	} else if w.queue = w.queue[n:]; len(w.queue) == 0 {
		w.queue = nil
	}
	return to, len(w.queue) > 0
}

// unpin interrupts a watch that holds an image from before a total of bytes, as that keeps every record of its time.
func (w *Watch) unpin(before int64) {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	if w.scans > 0 && w.pinnedAt < before {
		w.interrupt(fellBehind)
	}
}

func (w *Watch) finishScan(epoch uint64) {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	if epoch == w.epoch {
		w.scans--
	}
}

// Read takes the answer to a pace notice.
func (w *Watch) Read(mark int64) {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	w.read = max(w.read, mark)
	w.sender.schedule(w)
}

// Remind has a pace notice sent, unless the reader has answered for everything. So a lost event or answer comes to light.
func (w *Watch) Remind() {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	w.reminded = true
	w.sender.schedule(w)
}

func (w *Watch) wake() {
	w.sender.mu.Lock()
	defer w.sender.mu.Unlock()
	w.sender.schedule(w)
}

// wakeAt has the watch get a turn at a time, if not before.
func (w *Watch) wakeAt(now, at time.Time) {
	switch {
	case w.timer == nil:
		w.timer = time.AfterFunc(at.Sub(now), w.wake)
	case !w.timerAt.After(now) || at.Before(w.timerAt):
		w.timer.Reset(at.Sub(now))
	default:
		return
	}
	w.timerAt = at
}
