package core

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// pullTimeout covers a pull that was lost while paths changed. The origin answers well within it.
	pullTimeout = 10 * time.Minute
	// remindEvery spaces the reminders of a pull that is out. An older pull that comes late by a slower path takes its place.
	remindEvery = 5 * time.Second
)

// A readiness is how a claim bears on the reading of its origin's stream.
type readiness uint8

const (
	unconcerned readiness = iota
	unanswered
	reading
	readinesses
)

// A puller reads one origin's retained stream for all of this site's durable interests. Its position moves only by
// pages that were asked for, and came, while every one of them had its feed; so none of them is ever passed over.
type puller struct {
	claims [readinesses]int
	// position is set once one is stored, so that nothing published from then on can be missed. It is certain unless
	// something has failed since. storing says that the caller is at work on a Store.
	position         *Position
	certain, storing bool
	// asked is the pull that is out, or 0.
	asked             uint64
	since, reminded   time.Time
	backoff           loop.Backoff
	restUntil         time.Time
	lastLoggedFailure string
}

func (p *puller) recount(c *claim) {
	p.claims[c.counted]--
	switch {
	case c.ended() || !c.want.durable() || c.wanted.Kind != Retained || !c.served() && c.refused != "":
		c.counted = unconcerned
	case c.served():
		c.counted = reading
	default:
		c.counted = unanswered
	}
	p.claims[c.counted]++
}

// keepPulling takes an origin's puller a step on, as its claims now stand.
func (s *Site) keepPulling(o *origin) {
	p := &o.puller
	switch {
	case s.stale || p.claims[reading]+p.claims[unanswered] == 0:
		p.asked, p.position, p.certain = 0, nil, false
	case p.claims[unanswered] > 0:
		p.asked = 0
	case p.storing || o.supply == nil || s.now.Before(p.restUntil):
	case !p.certain:
		p.storing = true
		s.do(Store{Origin: o.name})
	case p.asked == 0 || s.now.Sub(p.reminded) >= remindEvery:
		reminder := p.asked != 0 && s.now.Sub(p.since) < pullTimeout
		if !reminder {
			p.asked, p.since = s.newID(), s.now
		}
		p.reminded = s.now
		s.send(o.supply.peer, Note{Pull: &Pull{Origin: o.name, Reader: s.config.Name, ID: p.asked, After: p.position, Reminder: reminder}})
	}
}

// Stored ends a Store, with the position that has been reached, if there is one.
func (s *Site) Stored(origin string, position *Position, err error) {
	o := s.origins[origin]
	p := &o.puller
	p.storing = false
	if err != nil {
		s.failPull(o, err.Error())
		return
	}
	first := p.position == nil
	p.position, p.certain = position, true
	if first && !s.stale {
		s.answerAll()
	}
}

func (s *Site) failPull(o *origin, reason string) {
	p := &o.puller
	s.logPullFailure(o, "durable interests are waiting for a site's messages", reason)
	p.backoff.First, p.backoff.Last, p.backoff.Random = time.Second/4, 2*time.Second, s.config.Random
	p.certain, p.restUntil = false, s.now.Add(p.backoff.Next())
}

func (s *Site) logPullFailure(o *origin, message, reason string) {
	if reason != o.puller.lastLoggedFailure {
		s.log(slog.LevelWarn, message, "site", o.name, "reason", wire.HeaderValue(reason))
	}
	o.puller.lastLoggedFailure = reason
}

// ReviewPositions has the stored positions dropped if there is no durable interest, so that a later one is not sent
// the past. The caller calls it once, when it has declared the interests that it began with.
func (s *Site) ReviewPositions() {
	if s.durables > 0 || !s.config.Retains {
		return
	}
	s.stale = true
	for _, o := range s.origins {
		o.puller.position = nil
	}
}

func (s *Site) dropPositions(origins []*origin) {
	if s.stale && !s.dropping && !slices.ContainsFunc(origins, func(o *origin) bool { return o.puller.storing }) {
		s.dropping = true
		s.do(DropPositions{})
	}
}

// PositionsDropped ends a DropPositions.
func (s *Site) PositionsDropped() { s.stale, s.dropping = false, false }

// A relayedPull is another site's latest pull.
type relayedPull struct {
	Pull
	from  *peer
	heard time.Time
}

func (s *Site) takePull(p *peer, ask Pull) {
	o := s.origin(ask.Origin)
	fail := func(reason string) {
		s.send(p, Note{Page: &Page{Origin: ask.Origin, Reader: ask.Reader, ID: ask.ID, Replay: ask.Replay, Error: reason}})
	}
	if p.retained[o] == 0 || s.view.Instance(ask.Reader) == "" || o != s.self && o.supply == nil {
		fail("the path has changed")
		return
	}
	if _, held := o.pulls[ask.Key()]; !held && ask.Replay != 0 && len(o.pulls) >= mostReplays {
		fail(fmt.Sprintf("site %s has had its limit of %d replays within a minute", s.config.Name, mostReplays))
		return
	}
	// A reminder of the pull in hand needs no answer: its page is being read, or is on its way.
	held := o.pulls[ask.Key()]
	known := ask.Reminder && held.ID == ask.ID && held.from == p
	ask.Reminder = false
	o.pulls[ask.Key()] = relayedPull{ask, p, s.now}
	ask.Reminder = known
	if o != s.self {
		s.send(o.supply.peer, Note{Pull: &ask})
	} else if !known {
		s.do(Read{p.link, ask})
	}
}

func (s *Site) takePage(o *origin, page *Page) {
	if page.Reader != s.config.Name {
		if r, relayed := o.pulls[pullKey(page.Reader, page.Replay)]; relayed && r.ID == page.ID {
			s.send(r.from, Note{Page: page})
		}
		return
	}
	if page.Replay != 0 {
		s.takeHistory(o, page)
		return
	}
	p := &o.puller
	if p.asked == 0 || p.asked != page.ID || p.claims[unanswered] > 0 {
		return
	}
	p.asked = 0
	if page.Error != "" {
		s.failPull(o, page.Error)
		return
	}
	p.storing = true
	p.backoff.Reset()
	s.do(Store{o.name, page})
}

// pullAgain repeats an origin's pulls on its new path.
func (s *Site) pullAgain(o *origin) {
	o.puller.asked = 0
	for _, c := range o.replays {
		c.replay.asked = 0
	}
	for _, r := range inOrder(o.pulls) {
		s.send(o.supply.peer, Note{Pull: &r.Pull})
	}
}
