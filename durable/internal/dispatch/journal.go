package dispatch

import (
	"maps"
	"slices"
	"time"
)

// An Entry is the state of a job that has been handed out. Its JSON is part of the stored format. An acknowledgement has
// none, since it deletes the job. Nor has an extension, since a hold that is restored begins again.
type Entry struct {
	Sequence uint64 `json:"seq"`
	Count    int    `json:"count,omitempty"`
	User     string `json:"user,omitempty"`
	Taker    string `json:"taker,omitempty"`
	Held     bool   `json:"held,omitempty"`
	// After is when a job that was handed back with a delay may go out again.
	After time.Time `json:"after,omitzero"`
	// Dead is the reason of a dead letter. It may be cut short once that is stored.
	Dead string `json:"dead,omitempty"`
}

func (a *attempt) entry() Entry {
	e := Entry{Sequence: a.sequence, Count: a.count, User: a.last().user, Taker: a.last().name}
	switch a.state {
	case held, acknowledged:
		e.Held = true
	case delayed:
		e.After = a.at
	case dying:
		e.Dead = a.reason
	case waiting:
	}
	return e
}

func (d *Dispatcher) note(a *attempt) { d.work.Entries = append(d.work.Entries, a.entry()) }

// Entries returns what can take the place of all the entries so far.
func (d *Dispatcher) Entries() []Entry {
	entries := make([]Entry, 0, d.EntryCount())
	for _, sequence := range d.dead {
		entries = append(entries, Entry{Sequence: sequence, Dead: "-"})
	}
	for _, sequence := range slices.Sorted(maps.Keys(d.attempts)) {
		entries = append(entries, d.attempts[sequence].entry())
	}
	return entries
}

// EntryCount is the length of Entries.
func (d *Dispatcher) EntryCount() int { return len(d.dead) + len(d.attempts) }

// Restore applies the journal, oldest first, once all the stored jobs have been added. No clock says how long a job has been
// held, so its holder gets the whole time again, from the next Sent.
func (d *Dispatcher) Restore(now time.Time, entries []Entry) {
	for _, e := range entries {
		if _, live := d.jobs[e.Sequence]; !live {
			if e.Dead != "" {
				d.rememberDead(e.Sequence)
			} else {
				d.rememberFinisher(e.Sequence, e.Count)
			}
			continue
		}
		a := d.attemptOf(e.Sequence)
		if a.state == dying {
			continue
		}
		d.enter(a, waiting)
		switch a.count, a.tried = e.Count, []takerName{{e.User, e.Taker}}; {
		case e.Dead != "":
			d.kill(a, e.Dead)
		case e.Held:
			d.enter(a, held)
			d.unsent = append(d.unsent, a)
		case e.After.After(now):
			d.enter(a, delayed)
			d.set(&a.timer, e.After)
		default:
			d.wait(now, a)
		}
	}
}
