package watch

import (
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/table"
)

// Costly ends a watch whose filter has run out of steps.
var Costly = wire.Errorf(wire.CodeBadRequest, "%s", sorter.CostlyReason)

// A scan finds what a watcher must be told to go from one filter to another, at one instant. For a snapshot it has no from.
type scan struct {
	image           *table.Image
	from, to, bound *filter.Filter
	// warning is sent before the end, if it is set.
	warning string
	// routed is the Set's total of bytes at that instant.
	routed int64

	// The records that leave are found first, and then those that enter.
	entering bool
	records  *table.Scan
	untried  []*table.Record
}

// scanSome goes on with the scan for a turn's time.
func (w *Watch) scanSome(began time.Time) {
	s, sc := w.sender, w.scan
	if sc.records == nil {
		if sc.entering = sc.entering || sc.from == nil; sc.entering {
			sc.records = sc.image.Scan(sc.to)
		} else {
			sc.records = sc.image.Scan(sc.from)
		}
	}
	mustHold, mustLack := sc.from, sc.to
	if sc.entering {
		mustHold, mustLack = sc.to, sc.from
	}
	holds, lacks := s.use(&s.holds, mustHold), (*sorter.Sieve)(nil)
	if mustLack != nil {
		lacks = s.use(&s.lacks, mustLack)
	}
	for steps := 1; len(w.due) < ahead && (steps%32 != 0 || time.Since(began) < turnTime); steps++ {
		if len(sc.untried) == 0 {
			var more bool
			if sc.untried, more = sc.records.Next(); !more {
				w.endPass()
				return
			}
			continue
		}
		r := sc.untried[0]
		sc.untried = sc.untried[1:]
		differs, costly := holds.Test(r.Message())
		if differs && lacks != nil {
			var both bool
			both, costly = lacks.Test(r.Message())
			differs = !both
		}
		if costly {
			w.fail(Costly)
			return
		}
		if differs {
			w.found(r, sc.entering)
		}
	}
}

func (w *Watch) found(r *table.Record, enters bool) {
	e := event{name: wire.EventEnter, after: r}
	if !enters {
		e = event{name: wire.EventLeave, reason: wire.LeftFilter, before: r, after: r}
	}
	if w.counter != nil {
		w.count(&e)
	} else {
		w.addDue(e)
	}
}

func (w *Watch) endPass() {
	sc := w.scan
	if !sc.entering {
		sc.entering, sc.records = true, nil
		return
	}
	if w.sender.post.ctx.Err() != nil { // so matches were cut short
		return
	}
	w.counter.drain(w.addDue)
	if sc.warning != "" {
		w.addDue(event{name: wire.EventWarning, reason: sc.warning})
	}
	w.addDue(event{name: wire.EventReady})
	w.scan = nil
	w.finishScan(w.seen)
}
