package dispatch

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// mostTried is how many of a job's holders are remembered.
const mostTried = 8

type state uint8

const (
	waiting state = iota
	delayed
	held
	// The last two wait for the store.
	acknowledged
	dying
)

// A takerName outlasts the taker's filter, and the Dispatcher.
type takerName struct{ user, name string }

func (t *taker) fullName() takerName { return takerName{t.group.user.name, t.name} }

// An attempt is a job that has been handed out at least once.
type attempt struct {
	timer
	sequence uint64
	count    int
	state    state
	reason   string
	// tried are its holders, and the last of them the latest. holder is nil for one that is known only from the journal.
	tried  []takerName
	holder *taker
	// Until keptUntil, those who have tried it wait for as long as other, who has not, is present.
	other     *taker
	keptUntil time.Time
}

func (a *attempt) isOut() bool     { return a != nil && a.state >= held }
func (a *attempt) last() takerName { return a.tried[len(a.tried)-1] }

func (d *Dispatcher) attemptOf(sequence uint64) *attempt {
	a := d.attempts[sequence]
	if a == nil {
		a = &attempt{sequence: sequence}
		a.attempt, d.attempts[sequence] = a, a
	}
	return a
}

// enter moves a job to a state, in which it is not ready and has no timer.
func (d *Dispatcher) enter(a *attempt, next state) {
	if a.isOut() {
		u := d.user(a.last().user)
		d.allStirred = d.allStirred || u.held >= d.MostHeld
		d.out, u.held = d.out-1, u.held-1
	}
	if a.holder != nil {
		a.holder.held--
	}
	if a.state, a.holder, a.other = next, nil, nil; a.isOut() {
		d.out++
		d.user(a.last().user).held++
	}
	d.unset(&a.timer)
	d.ready.remove(a.sequence)
}

func (d *Dispatcher) hand(t *taker, sequence uint64) {
	a := d.attemptOf(sequence)
	a.tried = slices.DeleteFunc(a.tried, func(name takerName) bool { return name == t.fullName() })
	a.tried = append(a.tried[max(len(a.tried)-mostTried+1, 0):], t.fullName())
	d.enter(a, held)
	a.count, a.holder = a.count+1, t
	t.held++
	t.group.taken++
	d.unsent = append(d.unsent, a)
	d.note(a)
}

// Sent starts the time of the jobs that have been handed out or restored since the last call.
func (d *Dispatcher) Sent(now time.Time) {
	for _, a := range d.unsent {
		if a.state == held {
			d.set(&a.timer, now.Add(d.AckWait))
		}
	}
	clear(d.unsent)
	d.unsent = d.unsent[:0]
}

func (d *Dispatcher) giveBack(now time.Time, a *attempt, delay time.Duration) {
	switch {
	case d.MaxDeliver > 0 && a.count >= d.MaxDeliver:
		d.kill(a, Exhausted(a.count))
		return
	case delay > 0:
		d.enter(a, delayed)
		d.set(&a.timer, now.Add(delay))
	default:
		d.wait(now, a)
	}
	d.note(a)
}

// Exhausted is the reason of a dead letter that has had so many deliveries.
func Exhausted(deliveries int) string {
	return fmt.Sprintf("not acknowledged in %d deliveries", deliveries)
}

func (d *Dispatcher) wait(now time.Time, a *attempt) {
	d.enter(a, waiting)
	a.keptUntil = now.Add(d.AckWait)
	d.release(a.sequence)
}

func (d *Dispatcher) kill(a *attempt, reason string) {
	d.enter(a, dying)
	a.reason = reason
	d.note(a)
	d.work.Leaving = append(d.work.Leaving, Leaving{a.sequence, reason})
}

// isKeptFrom reports whether a job that a taker has had must first go to another.
func (d *Dispatcher) isKeptFrom(now time.Time, a *attempt, t *taker) bool {
	for now.Before(a.keptUntil) && slices.Contains(a.tried, t.fullName()) {
		if a.other != nil && a.other.isPresent(now) {
			return true
		}
		a.other = nil
		for g := range d.groups {
			if a.other == nil && g.wants.has(a.sequence) {
				a.other = g.present(now, a.tried)
			}
		}
		if a.other == nil && len(a.tried) == 1 {
			break
		}
		if a.other == nil { // all have had it, so it goes round again
			a.tried, d.allStirred = a.tried[1:], true
		}
	}
	return false
}

// A Verb is what a holder says of a job.
type Verb uint8

// The verbs.
const (
	Acknowledge Verb = iota
	HandBack
	Extend
	Terminate
)

// A Word is a user's on one delivery of a job. Delay goes with HandBack, and Reason, which must not be empty, with Terminate.
type Word struct {
	Verb     Verb
	User     string
	Sequence uint64
	Count    int
	Delay    time.Duration
	Reason   string
}

// Why a Word is refused.
var (
	ErrLapsed = errors.New("the job is no longer this taker's: it was handed back, or its time ran out")
	ErrDead   = errors.New("the job has become a dead letter")
	ErrGone   = errors.New("the job has left the queue")
)

// Hear acts on a Word. If the job is leaving, the word holds only once Remove is called for it. A Word may be repeated.
func (d *Dispatcher) Hear(now time.Time, w Word) (leaving bool, _ error) {
	a := d.attempts[w.Sequence]
	_, live := d.jobs[w.Sequence]
	switch dead := d.isDead.has(w.Sequence) || a != nil && a.state == dying; {
	case dead && w.Verb == Terminate:
		return live, nil
	case !dead && w.Count < d.finishers[w.Sequence]:
		return false, ErrLapsed
	case dead && w.Verb == HandBack, !dead && !live && w.Verb == Acknowledge:
		return false, nil
	case dead:
		return false, ErrDead
	case !live:
		return false, ErrGone
	case a == nil || a.count != w.Count || a.last().user != w.User:
		return false, ErrLapsed
	case a.state == acknowledged && w.Verb != Acknowledge:
		return false, ErrGone
	}
	if a.holder != nil {
		a.holder.heard = now
	}
	switch {
	case a.state == acknowledged:
	case w.Verb == Acknowledge: // also when it is late, as long as nobody else has had the job
		d.enter(a, acknowledged)
		d.work.Leaving = append(d.work.Leaving, Leaving{Sequence: a.sequence})
	case w.Verb == Terminate:
		d.kill(a, w.Reason)
	case w.Verb == Extend && a.state != held:
		return false, ErrLapsed
	case w.Verb == Extend:
		d.set(&a.timer, now.Add(d.AckWait))
	case a.state == held:
		d.giveBack(now, a, w.Delay)
	}
	return a.state > held, nil
}

func (d *Dispatcher) rememberDead(sequence uint64) {
	if d.isDead.has(sequence) {
		return
	}
	d.isDead.add(sequence)
	if d.dead = append(d.dead, sequence); len(d.dead) > d.MostDead {
		d.isDead.remove(d.dead[0])
		d.dead = d.dead[1:]
	}
}

// rememberFinisher is so that an earlier holder's late acknowledgement is not taken for a repeat of the last one's.
func (d *Dispatcher) rememberFinisher(sequence uint64, count int) {
	if count < 2 {
		return
	}
	if d.finishers[sequence] == 0 {
		d.finished = append(d.finished, sequence)
	}
	if d.finishers[sequence] = count; len(d.finished) > d.MostDead {
		delete(d.finishers, d.finished[0])
		d.finished = d.finished[1:]
	}
}
