package dispatch

import (
	heaps "container/heap"
	"errors"
	"math"
	"slices"
	"time"
)

const (
	// MostRequests bounds the takers of one user, and also their open requests.
	MostRequests = 10_000
	// linger is how long a taker with no request and no job still counts as present, since it is about to ask again.
	linger      = 2 * time.Second
	reviewEvery = 250 * time.Millisecond
	// mostBytes ends a request early, so that large jobs do not make a slow consumer of their taker.
	mostBytes = 8 << 20
)

// All is the place up to which a filter is known once it has been tried on every job.
const All = math.MaxUint64

// ErrTooMany refuses a request beyond MostRequests.
var ErrTooMany = errors.New("too many takers or open requests")

// A Group is one user's takers that have one filter.
type Group struct {
	user  *user
	wants set
	// known is the sequence up to which the filter has been tried on every job. Later ones must wait, as older ones may match.
	known   uint64
	takers  map[string]*taker
	stirred bool
	// spent is the turn at which it was last found to have no job ready.
	spent uint64
	used  time.Time
	taken uint64
}

type user struct {
	name                   string
	takers, requests, held int
}

type taker struct {
	name     string
	group    *Group
	requests []*request
	held     int
	// turn is when it last got a job, or came.
	turn  uint64
	heard time.Time
	// silent says that it has stopped, or seems to have died.
	silent bool
}

func (t *taker) before(other *taker) bool { return t.turn < other.turn }
func (t *taker) moved(int)                {}

func (t *taker) isPresent(now time.Time) bool {
	return len(t.requests) > 0 || !t.silent && (t.held > 0 || now.Sub(t.heard) < linger)
}

// A Request asks for up to Count jobs, until a time.
type Request struct {
	Taker, Reply string
	Count        int
	Until        time.Time
}

type request struct {
	timer
	taker       *taker
	reply       string
	owed, bytes int
}

func (d *Dispatcher) user(name string) *user {
	if d.users[name] == nil {
		d.users[name] = &user{name: name}
	}
	return d.users[name]
}

// AddGroup adds a filter that has been tried on no job yet.
func (d *Dispatcher) AddGroup(now time.Time, user string) *Group {
	g := &Group{user: d.user(user), takers: map[string]*taker{}, used: now}
	d.groups[g] = struct{}{}
	return g
}

// RemoveGroup ends a group's requests. Its takers keep the jobs that they hold.
func (d *Dispatcher) RemoveGroup(now time.Time, g *Group) {
	for name, t := range g.takers {
		d.Stop(now, g, name)
		d.forget(t)
	}
	delete(d.groups, g)
}

// Mark says that a group's filter matches a job.
func (d *Dispatcher) Mark(g *Group, sequence uint64) {
	g.wants.add(sequence)
	d.stir(g)
}

// SetKnown says up to which sequence a group's filter has been tried on every job.
func (d *Dispatcher) SetKnown(g *Group, sequence uint64) {
	g.known = sequence
	d.stir(g)
}

// Known returns what SetKnown was last given.
func (g *Group) Known() uint64 { return g.known }

// IsSettled reports whether a group has a job ready, or is known to have none.
func (d *Dispatcher) IsSettled(g *Group) bool {
	first := firstShared(g.wants, d.ready, 0)
	return first != 0 && first <= g.known || d.Next(min(g.known, All-1)) == 0
}

func (d *Dispatcher) stir(g *Group) {
	if !g.stirred {
		g.stirred, d.stirred = true, append(d.stirred, g)
	}
}

// Ask opens a request.
func (d *Dispatcher) Ask(now time.Time, g *Group, asked Request) error {
	t := g.takers[asked.Taker]
	if g.user.requests >= MostRequests || t == nil && g.user.takers >= MostRequests && !d.makeRoom(g.user) {
		return ErrTooMany
	}
	if t == nil {
		d.turns++
		t = &taker{name: asked.Taker, group: g, turn: d.turns}
		g.takers[t.name], d.takers[t] = t, struct{}{}
		g.user.takers++
	}
	r := &request{taker: t, reply: asked.Reply, owed: asked.Count}
	r.request = r
	t.requests, t.heard, t.silent, g.used = append(t.requests, r), now, false, now
	g.user.requests++
	d.set(&r.timer, asked.Until)
	d.stir(g)
	return nil
}

// makeRoom forgets a user's takers that only linger, and reports whether there were any.
func (d *Dispatcher) makeRoom(u *user) bool {
	for t := range d.takers {
		if t.group.user == u && len(t.requests)+t.held == 0 {
			d.forget(t)
		}
	}
	return u.takers < MostRequests
}

// Stop ends a taker's requests, and has no job kept for it.
func (d *Dispatcher) Stop(now time.Time, g *Group, name string) {
	if t := g.takers[name]; t != nil {
		for len(t.requests) > 0 {
			d.end(now, t.requests[0])
		}
		t.silent, d.allStirred = true, d.allStirred || d.reserving
	}
}

func (d *Dispatcher) end(now time.Time, r *request) {
	d.close(now, r)
	d.work.Ended = append(d.work.Ended, r.reply)
}

func (d *Dispatcher) close(now time.Time, r *request) {
	t := r.taker
	d.unset(&r.timer)
	t.requests, t.heard = slices.DeleteFunc(t.requests, func(other *request) bool { return other == r }), now
	t.group.user.requests--
}

func (d *Dispatcher) forget(t *taker) {
	t.silent = true
	t.group.user.takers--
	delete(t.group.takers, t.name)
	delete(d.takers, t)
}

func (d *Dispatcher) reviewTakers(now time.Time) {
	for t := range d.takers {
		if t.held > 0 || t.isPresent(now) {
			t.group.used = now
		} else {
			d.forget(t)
		}
	}
	d.allStirred, d.reserving = d.allStirred || d.reserving, false
}

// present returns a taker of the group that is present, other than those named, or nil.
func (g *Group) present(now time.Time, but []takerName) *taker {
	for _, t := range g.takers {
		if t.isPresent(now) && !slices.Contains(but, t.fullName()) {
			return t
		}
	}
	return nil
}

// Usage is how a group stands. Used is when it last had a taker.
type Usage struct {
	Takers, Asking, Held int
	Taken                uint64
	Used                 time.Time
}

// Usage counts the group's takers that are present, those of them that have room, and the jobs that it holds and has had.
func (g *Group) Usage(now time.Time) Usage {
	usage := Usage{Taken: g.taken, Used: g.used}
	for _, t := range g.takers {
		if usage.Held += t.held; t.isPresent(now) {
			usage.Takers++
			usage.Asking += min(len(t.requests), 1)
		}
	}
	return usage
}

// A Handout is a job for a request. Count is 1 for the job's first.
type Handout struct {
	Sequence    uint64
	Count       int
	User, Reply string
}

// An Outcome is what became of a Handout.
type Outcome uint8

const (
	// Packed says that it will be sent, once the journal has it.
	Packed Outcome = iota
	// Gone says that the job is no longer stored.
	Gone
	// Unheard says that nobody listens on the reply subject.
	Unheard
	// Full says that there is no room for it just now. It ends the Dispatch, and the next goes on.
	Full
)

// Dispatch gives out jobs, one at a time, to the taker with room that has gone longest without one: the oldest that it
// wants. pack is told of each, and also returns the job's size. Call Sent once they are on their way.
func (d *Dispatcher) Dispatch(now time.Time, pack func(Handout) (Outcome, int)) {
	line := d.lineUp()
	d.turns++
	for began := d.turns; len(line) > 0 && len(d.ready) > 0; {
		t, sequence := line[0], uint64(0)
		g := t.group
		if len(t.requests) > 0 && g.spent != began && g.user.held < d.MostHeld {
			sequence = d.choose(now, t, began)
		}
		if sequence == 0 {
			heaps.Pop(&line)
			continue
		}
		r, count := t.requests[0], 1
		if a := d.attempts[sequence]; a != nil {
			count += a.count
		}
		switch outcome, size := pack(Handout{sequence, count, g.user.name, r.reply}); outcome {
		case Packed:
			d.hand(t, sequence)
			d.turns++
			t.turn, r.owed, r.bytes = d.turns, r.owed-1, r.bytes+size
			if heaps.Fix(&line, 0); r.owed == 0 {
				d.close(now, r)
			} else if r.bytes >= mostBytes {
				d.end(now, r)
			}
		case Gone:
			d.Remove(sequence)
		case Unheard:
			d.close(now, r)
			t.silent, d.allStirred = len(t.requests) == 0, d.allStirred || d.reserving
		case Full:
			d.allStirred = true
			return
		}
	}
}

// Stirred reports whether another Dispatch may find work.
func (d *Dispatcher) Stirred() bool { return d.allStirred || len(d.stirred) > 0 }

// lineUp returns the takers that have room and may have a job.
func (d *Dispatcher) lineUp() (line heap[*taker]) {
	if d.allStirred && len(d.ready) > 0 {
		for g := range d.groups {
			d.stir(g)
		}
	}
	for _, g := range d.stirred {
		if g.stirred = false; firstShared(g.wants, d.ready, 0) == 0 {
			continue
		}
		for _, t := range g.takers {
			if len(t.requests) > 0 {
				line = append(line, t)
			}
		}
	}
	clear(d.stirred)
	d.stirred, d.allStirred = d.stirred[:0], false
	heaps.Init(&line)
	return line
}

// choose returns the oldest job that a taker may have, or 0.
func (d *Dispatcher) choose(now time.Time, t *taker, began uint64) uint64 {
	g := t.group
	for len(g.wants) > 0 && g.wants[0].bits&d.live.at(g.wants[0].place) == 0 {
		g.wants = g.wants[1:]
	}
	for after := uint64(0); ; {
		sequence := firstShared(g.wants, d.ready, after)
		if sequence == 0 || sequence > g.known {
			if after == 0 {
				g.spent = began
			}
			return 0
		}
		if a := d.attempts[sequence]; a == nil || !d.isKeptFrom(now, a, t) {
			return sequence
		}
		after, d.reserving = sequence, true
	}
}
