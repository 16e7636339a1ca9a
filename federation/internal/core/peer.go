package core

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// hearingAge is how long a consumer may take over its next proposal. One that gives up does not say so.
const hearingAge = time.Minute

var errUnknownNote = errors.New("a note of no known kind")

// A Link is the caller's number for a link. They begin at 1, and a later link has a higher one.
type Link uint64

// A peer is the feeds of one link. It ends with the link.
type peer struct {
	link          Link
	site          string
	meter         *meter
	gone          bool
	earned, spent tariffs
	// These are keyed by the ID that the consumer's end chose.
	feeds    map[uint64]*feed
	asked    map[uint64]*talk
	grants   map[uint64]*grant
	hearings map[uint64]*hearing
	swept    time.Time
	// retained counts the retained grants, by origin.
	retained map[*origin]int
}

// LinkUp takes a new link to a neighbour.
func (s *Site) LinkUp(link Link, site string) {
	p := &peer{
		link: link, site: site, meter: s.meter(site), retained: map[*origin]int{},
		feeds: map[uint64]*feed{}, asked: map[uint64]*talk{}, grants: map[uint64]*grant{}, hearings: map[uint64]*hearing{},
	}
	p.earned = tariffs{p, map[tariffKey]*tariff{}, &p.meter.earned}
	p.spent = tariffs{p, map[tariffKey]*tariff{}, &p.meter.spent}
	s.peers[link] = p
}

// LinkDown ends all that a link carried. The caller has passed on all that it brought.
func (s *Site) LinkDown(link Link) {
	p := s.peers[link]
	reason := fmt.Sprintf("the link between %s and %s went down", s.config.Name, p.site)
	if len(p.feeds) > 0 {
		s.log(slog.LevelWarn, "feeds interrupted", "peer", p.site, "feeds", len(p.feeds), "reason", reason)
	}
	s.drop(p, reason)
}

// neighbour returns the latest link to a site, or nil.
func (s *Site) neighbour(site string) (latest *peer) {
	for _, p := range s.peers {
		if p.site == site && (latest == nil || p.link > latest.link) {
			latest = p
		}
	}
	return latest
}

func (s *Site) drop(p *peer, reason string) {
	p.gone = true
	delete(s.peers, p.link)
	for _, h := range p.hearings {
		h.reply = nil
	}
	for _, g := range inOrder(p.grants) {
		s.orphan(g)
	}
	for _, f := range inOrder(p.feeds) {
		s.lose(f, gap{Reason: reason, Ended: true})
	}
	for _, t := range inOrder(p.asked) {
		s.conclude(t, unsettled(reason))
	}
	for _, o := range inOrderIf(s.origins, func(o *origin) bool { return o.supply.link() == p.link }) {
		s.resupply(o, nil)
	}
}

func (p *peer) sweepHearings(now time.Time) {
	if now.Sub(p.swept) > hearingAge {
		p.swept = now
		maps.DeleteFunc(p.hearings, func(_ uint64, h *hearing) bool { return !h.open && now.Sub(h.heard) > hearingAge })
	}
}

func (s *Site) send(p *peer, n Note) {
	if !p.gone {
		s.do(Send{p.link, n})
	}
}

// Receive takes a note from a link. After an error the caller must end the link.
func (s *Site) Receive(link Link, way Direction, n Note) error {
	p := s.peers[link]
	switch {
	case p == nil:
	case way != n.Way():
		return errUnknownNote
	case n.Propose != nil:
		return s.hear(p, n.Propose)
	case n.Lower != nil:
		return s.lowerGrant(p, n.Lower)
	case n.Release != 0:
		if g := p.grants[n.Release]; g != nil {
			s.end(g)
		}
	case n.Pull != nil:
		s.takePull(p, *n.Pull)
	case n.Mark != nil && (len(n.Mark.Below) == 0 || soundPath(n.Mark.Below)):
		s.passMarkUp(p, *n.Mark)

	case n.Answer != nil:
		n.Answer.Reason, n.Answer.Hint = wire.HeaderValue(n.Answer.Reason), wire.HeaderValue(n.Answer.Hint)
		return s.fromAbove(p, *n.Answer)
	case n.Gap != nil:
		if f := p.feeds[n.Gap.Feed]; f != nil {
			n.Gap.Reason = wire.HeaderValue(n.Gap.Reason)
			s.lose(f, *n.Gap)
		}
	case n.Repriced != nil && n.Repriced.sound():
		if f := p.feeds[n.Repriced.Feed]; f != nil {
			s.takePrice(f, *n.Repriced)
		}
	case n.Moved != nil && soundPath(n.Moved.Path) && len(n.Moved.Bounds) <= maxPath:
		if o := s.suppliedBy(p, n.Moved.Origin); o != nil {
			s.setPath(o, n.Moved.Path, n.Moved.Bounds)
		}
	case n.Page != nil:
		if o := s.suppliedBy(p, n.Page.Origin); o != nil {
			s.takePage(o, n.Page)
		}
	case n.Marked != nil:
		if o := s.suppliedBy(p, n.Marked.Origin); o != nil {
			s.passMarkDown(o, *n.Marked)
		}
	default:
		return errUnknownNote
	}
	return nil
}
