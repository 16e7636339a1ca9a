// Package history records what the clients of a fault run did and saw, and checks it against the seven promises.
//
// A run is a series of rounds. Each begins and ends with nothing in flight, so each can be checked by itself and then
// forgotten. The checks have no clock, socket or goroutine: the same round always gives the same violations.
package history

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// A Round is all that happened between two moments of rest.
type Round struct {
	Faults      []Fault
	Publishers  []*Publisher
	Subscribers []*Subscriber
	// Recorded is what every site's view takes, and Watches are what clients saw of those views.
	Recorded   Want
	Watches    []*Watch
	Queues     []*Queue
	Asks       []*Ask
	Responders []*Responder
	Mirrors    []Mirror
	Backups    []*Backup
	Floods     []FloodEnd
	// Puts and Reads are in the order in which they ended. Puts starts with what each object held when the round began.
	Puts  []Put
	Reads []Read
	Deals []Deal
	// Opening and Closing are the accounts of all sites.
	Opening, Closing []Account
	Nuisances        []Nuisance
	// Work and Carried are measured only in a round with nothing but messages.
	Work    []Work
	Carried []Carried
}

// A FaultKind is what a fault does.
type FaultKind string

// The kinds of fault.
const (
	Kill   FaultKind = "kill"   // kill -9 a broker, and start it again
	Pause  FaultKind = "pause"  // SIGSTOP a broker, and then SIGCONT
	Cut    FaultKind = "cut"    // close a link's connections, and refuse new ones
	Stall  FaultKind = "stall"  // have a link's connections swallow everything, with neither end told
	Delay  FaultKind = "delay"  // lengthen a link's round trip
	Stuck  FaultKind = "stuck"  // connect a subscriber that never reads
	Flood  FaultKind = "flood"  // have a stock publisher go flat out
	Costly FaultKind = "costly" // connect a tenant whose filters need more time than there is
)

// A Fault is one that was inflicted.
type Fault struct {
	Kind FaultKind
	// Target is a broker or a link. Site is the broker's.
	Target, Site string
	From, Until  time.Time
}

// disturbs reports whether the fault may break the flow of live messages from one site to another, or to itself.
// Any site or link can be on the path between two sites.
func (f Fault) disturbs(from, to string) bool {
	switch f.Kind {
	case Kill, Pause:
		return from != to || f.Site == to
	case Cut, Stall:
		return from != to
	}
	return false
}

// roundEnd is later than anything that a round records.
var roundEnd = time.Unix(1<<40, 0)

// disturbed reports whether such a fault had begun by a time.
func (r *Round) disturbed(from, to string, by time.Time) bool {
	return slices.ContainsFunc(r.Faults, func(f Fault) bool { return f.disturbs(from, to) && f.From.Before(by) })
}

// mostRelink is how soon after a fault the feeds between sites are back. Half of it is for noticing that a link has stalled.
const mostRelink = 20 * time.Second

// relinkedBy returns when the feeds must be back after the faults that had begun by a time.
func (r *Round) relinkedBy(from, to string, begun time.Time) (by time.Time) {
	for _, f := range r.Faults {
		if f.disturbs(from, to) && f.From.Before(begun) && f.Until.After(by) {
			by = f.Until
		}
	}
	return by.Add(mostRelink)
}

// A Promise is one of the seven, or the return of goroutines and memory.
type Promise string

// The promises.
const (
	Exact          Promise = "exact"
	NoSilentLoss   Promise = "no silent loss"
	NoHoldUp       Promise = "nobody holds up the rest"
	FlatCost       Promise = "flat cost"
	PlainNATS      Promise = "plain NATS works"
	OncePerLink    Promise = "once per link"
	RightOrRefused Promise = "right or refused"
	NoLeak         Promise = "goroutines and memory come back"
)

// A Violation is a broken promise.
type Violation struct {
	Promise Promise
	Text    string
	// Owed says that something is missing, which more waiting might yet bring.
	Owed bool
}

func (v Violation) String() string { return string(v.Promise) + ": " + v.Text }

type findings []Violation

func (f *findings) add(p Promise, format string, args ...any) {
	*f = append(*f, Violation{Promise: p, Text: fmt.Sprintf(format, args...)})
}

func (f *findings) owe(p Promise, format string, args ...any) {
	*f = append(*f, Violation{Promise: p, Text: fmt.Sprintf(format, args...), Owed: true})
}

// Check returns the promises that a round broke.
func Check(r *Round) []Violation {
	var found findings
	for _, s := range r.Subscribers {
		r.checkSubscriber(&found, s)
	}
	views := r.model()
	for _, w := range r.Watches {
		r.checkWatch(&found, views, w)
	}
	for _, q := range r.Queues {
		r.checkQueue(&found, q)
	}
	r.checkAsks(&found)
	for _, m := range r.Mirrors {
		m.check(&found)
	}
	for _, b := range r.Backups {
		r.checkBackup(&found, views, b)
	}
	r.checkObjects(&found)
	r.checkMoney(&found)
	r.checkNuisances(&found)
	r.checkWork(&found)
	r.checkLinks(&found)
	return found
}

// Next forgets a round that has been checked, but for what the next one begins with.
func (r *Round) Next() {
	r.Watches = slices.DeleteFunc(r.Watches, func(w *Watch) bool { return w.Once })
	views := r.model()
	for _, w := range r.Watches {
		w.Opening, w.Events = r.checkWatch(new(findings), views, w), nil
	}
	for _, p := range r.Publishers {
		p.Before, p.Sent, p.Earlier = p.Before+len(p.Sent), nil, nil
	}
	for _, key := range slices.Sorted(maps.Keys(views)) {
		p := views[key].publisher
		p.Earlier = append(p.Earlier, views[key].current(roundEnd)...)
	}
	r.Subscribers = slices.DeleteFunc(r.Subscribers, func(s *Subscriber) bool { return s.Visitor })
	for _, s := range r.Subscribers {
		for _, d := range s.Got {
			s.Floor = max(s.Floor, d.Place)
		}
		s.Got, s.Gaps = nil, nil
		for publisher, spans := range s.Plain {
			s.Plain[publisher] = slices.Clone(spans[len(spans)-1:])
		}
	}
	for _, q := range r.Queues {
		q.Holds = nil
	}
	for _, s := range r.Responders {
		s.Got = nil
	}
	*r = Round{
		Publishers: r.Publishers, Subscribers: r.Subscribers, Recorded: r.Recorded, Watches: r.Watches, Queues: r.Queues,
		Responders: r.Responders, Opening: r.Closing, Closing: r.Closing,
	}
}

func clock(t time.Time) string { return t.Format("15:04:05.000") }
