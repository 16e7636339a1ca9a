// Package dispatch decides which taker of a queue gets which job. It has no sockets, goroutines or clock: its caller
// matches the filters, stores the journal, and carries the messages.
//
// Invariants: a job has at most one holder; of the jobs with one key, only the oldest is ever handed out; and after
// Dispatch no open request could have a job that is ready.
package dispatch

import (
	"math"
	"math/bits"
	"time"
)

// Settings are those of a queue.
type Settings struct {
	AckWait time.Duration
	// MaxDeliver is -1 for no limit.
	MaxDeliver int
	// Ordered says that jobs have keys. It never changes.
	Ordered bool
	// MostHeld bounds the jobs that one user holds, and MostDead the dead letters and the finishers that are remembered.
	MostHeld, MostDead int
}

// A Job is a stored message, known by its sequence.
type Job struct {
	Sequence uint64
	// Key is a digest. Two keys that share one only wait for each other.
	Key uint64
	// Published is in Unix nanoseconds.
	Published int64
}

// A job is linked to those before and after it with the same key.
type job struct {
	key, earlier, later uint64
	published           int64
}

// A Dispatcher is one queue. It is for one goroutine.
type Dispatcher struct {
	Settings
	jobs map[uint64]job
	// live is the sequences of jobs, and ready those that may be handed out now.
	live, ready set
	// newest is the last job of each key.
	newest map[uint64]uint64
	// attempts has the jobs that have ever been handed out, and out counts those that are held or on their way out.
	attempts map[uint64]*attempt
	out      int
	// dead are the latest jobs that became dead letters, oldest first, and isDead the same.
	dead   []uint64
	isDead set
	// finishers has the delivery that finished each of the latest jobs that took several, and finished their order.
	finishers map[uint64]int
	finished  []uint64
	// removed counts the jobs that the groups may still have marks for.
	removed int

	groups map[*Group]struct{}
	takers map[*taker]struct{}
	users  map[string]*user
	// stirred are the groups that may have a job for an open request. With allStirred that is any of them.
	stirred    []*Group
	allStirred bool
	// reserving says that a job is being kept for another taker than one that could have it.
	reserving bool
	turns     uint64
	timers    heap[*timer]
	review    time.Time
	unsent    []*attempt
	work      Work
}

// Work is what the caller has to do. Entries must be stored before any of the rest is done, or any job is sent.
type Work struct {
	Entries []Entry
	// Ended are the reply subjects of the requests that have ended before they had all their jobs.
	Ended []string
	// Leaving are to be deleted from the store, and then reported to Remove.
	Leaving []Leaving
}

// A Leaving job has been acknowledged, or if it has a Reason, is to be a dead letter first.
type Leaving struct {
	Sequence uint64
	Reason   string
}

// New returns a Dispatcher with no jobs.
func New(settings Settings) *Dispatcher {
	return &Dispatcher{
		Settings: settings, jobs: map[uint64]job{}, newest: map[uint64]uint64{}, attempts: map[uint64]*attempt{}, finishers: map[uint64]int{},
		groups: map[*Group]struct{}{}, takers: map[*taker]struct{}{}, users: map[string]*user{},
	}
}

// Work returns what has gathered since the last call.
func (d *Dispatcher) Work() Work {
	work := d.work
	d.work = Work{}
	return work
}

// Add takes in a job, whose sequence must be above all before it.
func (d *Dispatcher) Add(added Job) {
	j := job{key: added.Key, published: added.Published}
	if d.Ordered {
		j.earlier, d.newest[j.key] = d.newest[j.key], added.Sequence
		d.edit(j.earlier, func(earlier *job) { earlier.later = added.Sequence })
	}
	d.jobs[added.Sequence] = j
	if d.live.add(added.Sequence); j.earlier == 0 {
		d.ready.add(added.Sequence)
	}
}

func (d *Dispatcher) edit(sequence uint64, change func(*job)) {
	if j, found := d.jobs[sequence]; found {
		change(&j)
		d.jobs[sequence] = j
	}
}

// Remove forgets a job that is no longer stored, which lets the next of its key go.
func (d *Dispatcher) Remove(sequence uint64) {
	j, found := d.jobs[sequence]
	if !found {
		return
	}
	if a := d.attempts[sequence]; a != nil {
		if a.state == dying {
			d.rememberDead(sequence)
		} else {
			d.rememberFinisher(sequence, a.count)
		}
		d.enter(a, waiting)
		delete(d.attempts, sequence)
	}
	delete(d.jobs, sequence)
	d.live.remove(sequence)
	d.ready.remove(sequence)
	if d.Ordered {
		d.unlink(j)
	}
	if d.removed++; d.removed > max(len(d.jobs), 1024) {
		d.sweep()
	}
}

func (d *Dispatcher) unlink(j job) {
	d.edit(j.earlier, func(earlier *job) { earlier.later = j.later })
	d.edit(j.later, func(later *job) { later.earlier = j.earlier })
	switch {
	case j.later == 0 && j.earlier == 0:
		delete(d.newest, j.key)
	case j.later == 0:
		d.newest[j.key] = j.earlier
	case j.earlier == 0:
		if a := d.attempts[j.later]; a == nil || a.state == waiting {
			d.release(j.later)
		}
	}
}

// release makes a job ready that groups may have marked already.
func (d *Dispatcher) release(sequence uint64) {
	if d.jobs[sequence].earlier == 0 {
		d.ready.add(sequence)
		d.allStirred = true
	}
}

func (d *Dispatcher) sweep() {
	d.removed = 0
	for g := range d.groups {
		g.wants.keep(d.live)
	}
	if len(d.jobs) == 0 { // lets go of the room that a backlog left behind
		d.jobs, d.newest, d.attempts = map[uint64]job{}, map[uint64]uint64{}, map[uint64]*attempt{}
	}
}

// RemoveBefore is Remove for the jobs before a sequence. One that is held stays until its holder is done, and keeps its key.
func (d *Dispatcher) RemoveBefore(first uint64) {
	for at := d.Next(0); at != 0 && at < first; at = d.Next(at) {
		if !d.attempts[at].isOut() {
			d.Remove(at)
		}
	}
}

// Next returns the first job after a sequence, or 0.
func (d *Dispatcher) Next(after uint64) uint64 { return firstShared(d.live, d.live, after) }

// Counts is how a queue stands.
type Counts struct {
	// Waiting jobs are all but those that are Held.
	Waiting, Held int
	// Unwanted are the waiting jobs that no present taker's filter matches. Since is the oldest one's Published.
	Unwanted int
	Since    int64
}

// Count counts the jobs. One that a present taker's filter has yet to be tried on is not unwanted.
func (d *Dispatcher) Count(now time.Time) Counts {
	counts, tried := Counts{Waiting: len(d.jobs) - d.out, Held: d.out}, uint64(math.MaxUint64)
	unwanted := append(set(nil), d.live...)
	strike := func(w word) {
		if i, found := unwanted.find(w.place); found {
			unwanted[i].bits &^= w.bits
		}
	}
	for g := range d.groups {
		if g.present(now, nil) != nil {
			tried = min(tried, g.known)
			for _, w := range g.wants {
				strike(w)
			}
		}
	}
	for sequence, a := range d.attempts {
		if place, bit := split(sequence); a.isOut() {
			strike(word{place, bit})
		}
	}
	if first := firstShared(unwanted, unwanted, 0); first != 0 && first <= tried {
		counts.Since = d.jobs[first].published
	}
	last, bit := split(tried)
	for _, w := range unwanted {
		if w.place == last {
			w.bits &= bit | (bit - 1)
		}
		if w.place <= last {
			counts.Unwanted += bits.OnesCount64(w.bits)
		}
	}
	return counts
}
