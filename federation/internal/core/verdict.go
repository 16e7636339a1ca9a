package core

import (
	"fmt"
	"maps"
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
}

// Await asks for an Answer, once every site in reach has answered for an interest, or has had its time.
func (s *Site) Await(id string) {
	s.awaited[id] = s.now
	s.answer(id)
}

func (s *Site) answerAll() {
	for _, id := range slices.Sorted(maps.Keys(s.awaited)) {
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
	if w := s.wants[id]; w != nil {
		v, timeout = s.judge(w)
	}
	if s.now.Sub(since) >= timeout {
		delete(s.awaited, id)
		s.do(Answer{id, v})
	}
}

// judge says how a want stands, and how long the sites that have yet to answer may take in all.
func (s *Site) judge(w *want) (v Verdict, timeout time.Duration) {
	for _, c := range inOrder(w.claims) {
		o := c.origin
		switch {
		case c.served() && (c.item.Kind != Retained || o.puller.position != nil):
			v.Agreed = append(v.Agreed, agreed(o.name, c.terms))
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
	return v, timeout
}

// report tells a subscriber its terms, if they have changed.
func (s *Site) report(w *want) {
	var now []wire.Agreed
	for _, c := range inOrderIf(w.claims, (*claim).served) {
		now = append(now, agreed(c.origin.name, c.terms))
	}
	if !slices.Equal(now, w.told) && w.in.Notices && s.wants[w.in.ID] == w {
		s.do(Notify{Interest: w.in, Notice: wire.Notice{Kind: wire.NoticeAgreed, Agreed: now}})
	}
	w.told = now
	s.answer(w.in.ID)
}
