package watch

import (
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// A turn ends after turnBytes, or a scan of turnTime. Each event counts eventBytes more than it has.
	turnBytes  = 128 << 10
	turnTime   = time.Millisecond
	eventBytes = 256
	// ahead is how many events a scan finds before they can be sent. Most scans thus end soon, and let go of their images.
	ahead = 8192

	// A paced reader is asked after each stretch whether it has read it, and is sent at most window unanswered.
	stretch = 512 << 10
	window  = 4 * stretch
	// Any reader is left alone while the server holds mostBacklog for it, which is looked at after each stretch.
	mostBacklog = 2 << 20
	// A library may read far ahead of its program, so one that cannot say gets a snapshot at blindRate bytes a second at most.
	blindRate = 32 << 20
)

// progress is the part of a watch that belongs to its sender's goroutine.
type progress struct {
	// seen is the epoch that the rest is of, and rejoining the last in which Rejoin was called.
	seen, rejoining uint64
	scan            *scan
	bound           *filter.Filter
	counter         *counter
	merger          *merger
	// due are the events to send next, and snapshots how many scans have their ends yet to be sent.
	due       []event
	snapshots int
	// informed says that the watcher may hold something that a reset would make it forget.
	informed bool
	// failed says that nothing more is to be written but the end, and finished that this has been.
	failed, finished bool

	serial uint64
	// sent counts bytes, and asked and checked are what it was at the last pace notice and the last look at the backlog.
	sent, asked, checked int64
	// Nothing is sent before restUntil. pause is the last rest for a backlog, or 0.
	restUntil time.Time
	pause     time.Duration
	timer     *time.Timer
	timerAt   time.Time
}

// turn does some of a watch's work, and reports whether more can be done at once.
func (w *Watch) turn(now time.Time) bool {
	s := w.sender
	s.mu.Lock()
	epoch, cause, unjoined, ended, ending, read, reminded := w.epoch, w.cause, w.unjoined, w.ended, w.ending, w.read, w.reminded
	w.scheduled, w.reminded = false, false
	s.mu.Unlock()
	if ended {
		w.finish(ending)
		return false
	}
	if epoch != w.seen {
		w.seen, w.scan, w.counter, w.merger, w.due, w.snapshots = epoch, nil, nil, nil, nil, 0
		if w.informed {
			w.write(&event{name: wire.EventReset, reason: cause})
			w.informed = false
		}
	}
	if reminded && read < w.sent {
		w.ask()
	}
	if unjoined {
		if w.rejoining != epoch && w.hasRoom(now, read) {
			w.rejoining = epoch
			w.Rejoin()
		}
		return false
	}
	more := w.prepare(now)
	if len(w.due) > 0 && w.hasRoom(now, read) {
		w.send(now)
		return len(w.due) > 0 || w.scan != nil || more
	}
	return w.scan != nil && len(w.due) < ahead || len(w.due) == 0 && more
}

func (w *Watch) fail(why *wire.Error) {
	w.failed = true
	w.End(why)
}

func (w *Watch) finish(why *wire.Error) {
	if w.finished {
		return
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	if why != nil {
		w.writeEnd(why)
	}
	w.sender.flush(time.Now())
	w.progress = progress{finished: true}
	w.Ended()
	w.sender.post.forget(w)
}

// prepare works out the next events. It reports whether the queue may have more.
func (w *Watch) prepare(now time.Time) (more bool) {
	s := w.sender
	if w.scan == nil && len(w.due) == 0 {
		w.due = w.due[:0]
		w.merger.release(now, w.addDue)
		s.batch, more = w.pop(w.seen, s.batch[:0])
		for i := range s.batch {
			w.accept(now, &s.batch[i])
		}
		clear(s.batch)
		if w.scan == nil {
			w.counter.drain(func(e event) { w.offer(now, e) })
			if next, waits := w.merger.next(); waits {
				w.wakeAt(now, next)
			}
			return more
		}
	}
	if w.scan != nil {
		w.scanSome(now)
	}
	return true
}

func (w *Watch) addDue(e event) { w.due = append(w.due, e) }

func (w *Watch) accept(now time.Time, e *event) {
	switch {
	case e.scan != nil:
		w.merger.releaseAll(w.addDue) // a difference is from all that the watcher was due
		w.scan, w.bound, w.merger = e.scan, e.scan.bound, nil
		w.snapshots++
		if w.counter == nil && w.CountBy != (filter.Field{}) {
			w.counter = newCounter(w.CountBy, w.sender.post.limits)
		}
	case e.name == wire.EventWarning:
		w.addDue(*e)
	case w.counter != nil:
		w.count(e)
	default:
		w.offer(now, *e)
	}
}

func (w *Watch) count(e *event) {
	if err := w.counter.count(e); err != nil {
		w.fail(err)
	}
}

func (w *Watch) offer(now time.Time, e event) {
	if w.Rate == 0 {
		w.addDue(e)
		return
	}
	if w.merger == nil {
		w.merger = newMerger(w.Rate)
	}
	w.merger.offer(now, e, w.addDue)
}

// hasRoom reports whether the reader can take more. If not, the watch gets a turn when it may.
func (w *Watch) hasRoom(now time.Time, read int64) bool {
	s := w.sender
	if w.Paced && w.sent-read >= window {
		return false
	}
	if !now.Before(w.restUntil) && (w.pause > 0 || w.sent-w.checked >= stretch || s.unchecked >= window) {
		s.flush(now)
		if s.post.outlet.Backlog(s.post.ctx, w.Subject) > mostBacklog {
			w.pause = min(2*w.pause+time.Millisecond, 200*time.Millisecond)
			w.restUntil = now.Add(w.pause)
		} else {
			w.pause, w.checked, s.unchecked = 0, w.sent, 0
		}
	}
	if now.Before(w.restUntil) {
		w.wakeAt(now, w.restUntil)
		return false
	}
	return true
}

func (w *Watch) send(now time.Time) {
	began, blind, n := w.sent, !w.Paced && w.snapshots > 0, 0
	for work := 0; n < len(w.due) && work < turnBytes; n++ {
		e := &w.due[n]
		work += e.size()
		w.write(e)
		if w.informed = true; e.name != wire.EventReady {
			continue
		}
		if w.snapshots--; w.Once {
			w.End(nil)
		}
	}
	clear(w.due[:n])
	if n == len(w.due) && cap(w.due) <= 16 {
		w.due = w.due[:0]
	} else if w.due = w.due[n:]; len(w.due) == 0 {
		w.due = nil
	}
	w.sender.unchecked += int(w.sent - began)
	if w.sent-w.asked >= stretch {
		w.ask()
	}
	if blind && w.snapshots > 0 {
		w.restUntil = now.Add(time.Duration(w.sent-began) * time.Second / blindRate)
	}
}
