package core

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A Verdict is what the other sites made of a declaration.
type Verdict struct {
	Agreed   []wire.Agreed `json:"agreed,omitempty"`
	Refusals []string      `json:"refusals,omitempty"`
	Warnings []string      `json:"warnings,omitempty"`
	// Replays says that some site is replaying its past.
	Replays bool `json:"replays,omitempty"`
}

// Await asks for an Answer, once every site in reach has answered for an interest, or has had its time.
func (s *Site) Await(id string) {
	s.awaited[id] = s.now
	s.answer(id)
}

func (s *Site) answerAll() {
	for _, id := range sortedKeys(s.awaited) {
		s.answer(id)
	}
}

// answer ends the wait for an interest, if there is one and it is over.
func (s *Site) answer(id string) {
	since, awaited := s.awaited[id]
	if !awaited {
		return
	}
	var v Verdict
	var timeout time.Duration
	w := s.wants[id]
	if w != nil {
		v, timeout = s.judge(w)
	}
	if s.now.Sub(since) >= timeout {
		if w != nil {
			w.answered, w.unreplayed = true, nil
		}
		delete(s.awaited, id)
		s.do(Answer{id, v})
	}
}

// judge says how a want stands, and how long the sites that have yet to answer may take in all.
func (s *Site) judge(w *want) (v Verdict, timeout time.Duration) {
	for _, c := range inOrder(w.claims) {
		o := c.origin
		switch {
		case c.served() && (c.item.Kind != Retained || o.puller.position != nil) && w.history.settledWith(o):
			terms := s.agreedBy(c)
			v.Agreed = append(v.Agreed, terms)
			if terms.Bound != "" {
				v.Warnings = append(v.Warnings, fmt.Sprintf("the feed from site %s is bounded: it has only what matches %s", o.name, terms.Bound))
			}
			if w.durable() && c.item.Kind != Retained {
				v.Warnings = append(v.Warnings, fmt.Sprintf(
					"site %s retains nothing, so what it publishes during an outage is lost; start it with --retain", o.name))
			}
		case c.refused != "":
			v.Refusals = append(v.Refusals, fmt.Sprintf("site %s: %s", o.name, c.refused))
		case o.offers():
			roundTrip, _ := s.view.Cost(s.config.Name, o.name)
			timeout = max(timeout, s.policy.AnswerTimeout+ticksPerHop/2*roundTrip)
			v.Warnings = append(v.Warnings, strings.TrimSuffix(
				fmt.Sprintf("site %s has not agreed yet, and its messages start when it does: %s", o.name, c.pending), ": "))
		}
	}
	for _, o := range inOrderIf(s.origins, func(o *origin) bool { return o.closedBy != "" && o.closedBy != s.config.Name && o.away.IsZero() }) {
		if o.advert.Offers != "" {
			v.Warnings = append(v.Warnings, fmt.Sprintf("no messages come from site %s: site %s passes no interests on to it", o.name, o.closedBy))
		}
	}
	v.Warnings, v.Replays = append(v.Warnings, w.unreplayed...), w.history != nil && len(w.history.claims) > 0
	return v, timeout
}

// settledWith reports whether a want, which may be nil, waits for no answer from an origin.
func (w *want) settledWith(o *origin) bool {
	return w == nil || w.claims[o.name] == nil || w.claims[o.name].served()
}

// agreedBy returns the terms of a claim that is served.
func (s *Site) agreedBy(c *claim) wire.Agreed {
	terms := agreed(c.origin.name, c.terms)
	if f := c.feeds[0]; f.offer == c.offer && c.offer != "" {
		terms.Price = min(terms.Price, f.price())
	}
	terms.Bound = s.boundOf(c)
	return terms
}

// report tells a subscriber its terms, if they have changed.
func (s *Site) report(w *want) {
	var now []wire.Agreed
	for _, c := range inOrderIf(w.claims, (*claim).served) {
		now = append(now, s.agreedBy(c))
	}
	if !slices.Equal(now, w.told) && w.in.Notices && s.wants[w.in.ID] == w {
		s.do(Notify{Interest: w.in, Notice: wire.Notice{Kind: wire.NoticeAgreed, Agreed: now}})
	}
	w.told = now
	s.answer(w.in.ID)
}
