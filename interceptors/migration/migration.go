// Package migration moves a subscriber between its private subject and a cover, with no gap, repeat or reordering.
// It holds both halves of the protocol, as state machines with no I/O.
//
// The subscriber always holds its private subject, and everything that one sorter sends it arrives in order. So:
//
//  1. An offer ends the cover that its sorter was serving. From there on that sorter uses the private subject, so a
//     rewrite never waits for a client, and a confirmation that is lost or late costs only speed.
//  2. The client subscribes to the offered cover, and then confirms on the same connection, naming the offer.
//  3. The sorter ignores a confirmation of any offer but its latest. Otherwise it sends a marker, and from there on may
//     leave out the private copy of a message that it publishes on a channel.
//  4. The client accepts everything on its private subject, and a channel's message only through the cover that the
//     message's sorter has marked.
//  5. The client holds a subject for as long as it is in some sorter's latest offer.
//  6. Whenever a notice may have been lost, the client drops its Receiver and declares a new interest.
//  7. A sorter that may have lost a notice on a route goes on under another name, since its messages can reach the
//     client again before the news of the loss does.
//
// Step 7 relies on each node looking at its routes every 250 ms, while NATS waits a second before it remakes a configured
// one. A route that was only discovered can be back sooner, which is why every node belongs in the cluster's routes.
//
// Step 2 needs the subscription to reach the sorter's server before the confirmation. When two clients of a node subscribe
// to one subject, NATS leaves it to the first to tell the other nodes, and the second's confirmation can overtake that. So
// in a cluster the caller of Confirm looks for the cover on the subscriber's route, and otherwise takes the confirmation
// as lost. No sorter can see the routes of an attached cluster, so its clients are offered no cover.
//
// The tests simulate several sorters, dead ones, lost confirmations, lost markers and cut routes, and show that leaving out
// any of six safeguards gives gaps or repeats.
package migration

import (
	"slices"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A Sender is one sorter's half, for one interest. Its zero value serves the private subject.
type Sender struct {
	covered bool
	offer   uint64
	cover   []string
}

// Covered reports whether a publish on a channel of the cover serves the subscriber.
func (s *Sender) Covered() bool { return s.covered }

// Cover returns the subjects of the latest offer.
func (s *Sender) Cover() []string { return s.cover }

// Offer sets the cover that the interest should have from now on, which is empty if it has none. It returns the notice
// to send before any further message, or false if the subscriber is already where it should be.
func (s *Sender) Offer(sorter string, cover []string) (wire.Notice, bool) {
	if slices.Equal(cover, s.cover) {
		return wire.Notice{}, false
	}
	*s = Sender{offer: s.offer + 1, cover: cover}
	return s.notice(sorter), true
}

// Remind returns the latest offer again if it is still unconfirmed, in case the confirmation was lost.
func (s *Sender) Remind(sorter string) (wire.Notice, bool) {
	return s.notice(sorter), !s.covered && len(s.cover) > 0
}

func (s *Sender) notice(sorter string) wire.Notice {
	return wire.Notice{Kind: wire.NoticeOffer, Sorter: sorter, Offer: s.offer, Cover: s.cover}
}

// Confirm takes the subscriber's confirmation. It returns the marker to send before any further message, or false if
// the confirmation is stale.
func (s *Sender) Confirm(sorter string, offer uint64) (wire.Notice, bool) {
	if offer != s.offer || s.covered || len(s.cover) == 0 {
		return wire.Notice{}, false
	}
	s.covered = true
	return wire.Notice{Kind: wire.NoticeMarker, Sorter: sorter, Offer: offer}, true
}

// A Receiver is the client's half, for one interest. Its zero value holds no cover.
type Receiver struct {
	offers []offered // one for each sorter that is offering a cover
}

type offered struct {
	sorter string
	cover  []string
	marked bool
}

// Steps are what the client must do for a notice, in the order of the fields.
type Steps struct {
	Subscribe   []string
	Unsubscribe []string
	Confirm     bool
}

// Handle takes an offer or a marker.
func (r *Receiver) Handle(notice wire.Notice) Steps {
	from := func(o offered) bool { return o.sorter == notice.Sorter }
	if notice.Kind == wire.NoticeMarker {
		if i := slices.IndexFunc(r.offers, from); i >= 0 {
			r.offers[i].marked = true
		}
		return Steps{}
	}
	before := r.Held()
	r.offers = slices.DeleteFunc(r.offers, from)
	if len(notice.Cover) > 0 {
		r.offers = append(r.offers, offered{sorter: notice.Sorter, cover: notice.Cover})
	}
	after := r.Held()
	return Steps{Subscribe: without(after, before), Unsubscribe: without(before, after), Confirm: len(notice.Cover) > 0}
}

// Accepts reports whether a message that sorter published on a channel, and that arrived through the subscription to
// subject, is one for this interest.
func (r *Receiver) Accepts(sorter, subject string) bool {
	for i := range r.offers {
		if o := &r.offers[i]; o.sorter == sorter {
			return o.marked && slices.Contains(o.cover, subject)
		}
	}
	return false
}

// Held returns the subjects to which the client must be subscribed, besides the private one.
func (r *Receiver) Held() []string {
	var held []string
	for _, o := range r.offers {
		held = append(held, o.cover...)
	}
	slices.Sort(held)
	return slices.Compact(held)
}

func without(subjects, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(subjects), func(s string) bool { return slices.Contains(unwanted, s) })
}
