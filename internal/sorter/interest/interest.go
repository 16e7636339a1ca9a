// Package interest holds the one table of a node's interests. Whatever serves interests watches it.
package interest

import (
	"cmp"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A Kind says how an interest was declared.
type Kind string

// The kinds. A part that declares interests for itself names a kind of its own.
const (
	Where Kind = "where"
	API   Kind = "api"
	// Responder is the subscribers of an answer subject.
	Responder Kind = "responder"
	// Named is a named channel. Each node makes its own, from what is stored and configured.
	Named Kind = "named"
	// Feed matches messages for another site. Unless it is Relayed, each node of a cluster has a copy.
	Feed Kind = "feed"
)

// A Spec is an interest as plain data, which can be sent to another node.
type Spec struct {
	ID    string     `json:"id"`
	Kind  Kind       `json:"kind"`
	Space wire.Space `json:"space"`
	// Source is the filter as its owner wrote it, and Bound the filter that limits the owner, if any.
	Source string `json:"source"`
	Bound  string `json:"bound,omitempty"`
	// Subject is where deliveries go, unless the interest has a Sink.
	Subject string `json:"subject,omitempty"`
	Owner   string `json:"owner,omitempty"`
	// Payer is who is charged for what the filter costs to match: a login, or without logins a connection. If empty, it is Owner.
	Payer string `json:"payer,omitempty"`
	Name  string `json:"name,omitempty"`
	// Subscribers is how many share the interest: 1, but for a where subject.
	Subscribers int `json:"subscribers"`

	// Select, if set, is the only fields of a payload that are delivered.
	Select []string `json:"select,omitempty"`

	Local bool       `json:"local,omitempty"`
	Terms wire.Terms `json:"terms,omitzero"`
	// Replay, if set, keeps the interest out of the sorter's index: a replay serves it, through the sorter's Deliver. It
	// is Fixed, so it holds a time or a sequence, and no age.
	Replay wire.Start `json:"replay,omitzero"`
	// Resumes says that the owner makes up for a break from the retained stream, if it is told to declare afresh.
	Resumes bool `json:"resumes,omitempty"`

	Notices bool `json:"notices,omitempty"`
	Migrate bool `json:"migrate,omitempty"`
	// Foreign says that the owner is a client of a NATS cluster that is not the site's.
	Foreign bool `json:"foreign,omitempty"`
	// Started says that the owner has said that it is subscribed to Subject.
	Started bool `json:"started,omitempty"`

	// Lease is how long the interest lasts after Renewals last changed. 0 means until it is removed.
	Lease    time.Duration `json:"lease,omitempty"`
	Renewals uint64        `json:"renewals,omitempty"`
	// Suspended says why the interest is not being served. A change of filter clears it.
	Suspended string `json:"suspended,omitempty"`
}

// An Interest is a declared filter. Once in a Table it never changes: a changed copy takes its place.
type Interest struct {
	Spec
	// Filter is Source and Bound together.
	Filter *filter.Filter
	// Per is Terms.Per, parsed.
	Per []filter.Field
	// Sink, if set, takes the deliveries in this process.
	Sink Sink
	// Relayed says that the Sink passes on another site's messages, so it takes none but those that Message.Only admits.
	Relayed bool
	// Counters are set by the Table, and pass from each version of an interest to the next.
	Counters *Counters
}

// Counters are what has happened to an interest on this node.
type Counters struct {
	Matched atomic.Uint64
	// Unknown counts the messages for which the filter was neither true nor false.
	Unknown atomic.Uint64
	// Dropped counts matching messages that were lost, and Thinned those left out as the terms asked.
	Dropped atomic.Uint64
	Thinned atomic.Uint64
	// Covered says that the subscriber is on its cover.
	Covered atomic.Bool
}

// A Message is a message on its way through a sorter.
type Message struct {
	filter.Message
	// Published says that it comes straight from a publisher, so the broker's own headers are removed from it and the
	// publisher interceptors see it.
	Published bool
	// Only, if set, keeps the message from the matching interests for which it reports false.
	Only func(*Interest) bool
	// Sequence is its place in the retained stream, or 0.
	Sequence uint64
	// Serial is set by the sorter, and grows with each message that it sorts. Those who lag get a message under the same one.
	Serial uint64
	// Via is for whoever passed the message in to recognise it by in a Sink.
	Via any
	// Rejected is set by the sorter, if it rejects the message.
	Rejected error
}

// Lent is a Via that lasts only while its message is sorted, as its Only does. Any other must last for as long as someone lags.
type Lent interface {
	// Keep gives a copy of the message a Via and an Only that last. That Only is called with no lock held.
	Keep(m *Message)
}

// A Sink takes deliveries in-process. It must be comparable, such as a pointer.
type Sink interface {
	// Take gets each message once, with those of the sink's interests that it matched. It runs inside the sorter, so it
	// must not block, keep its arguments, or call the sorter or the Table.
	// For the interests of a payer that lags, the message comes again, later.
	Take(m *Message, matched []*Interest)
	// Lose says that a payer lagged so far that its interests have not been matched against so many messages. It runs as Take does.
	Lose(payer string, count uint64)
}

const maxPer = 8

// Compile parses the filters and checks the terms of a Spec.
func Compile(spec Spec, limits filter.Limits) (*Interest, error) {
	in := &Interest{Spec: spec}
	var err error
	if in.Filter, err = limits.Parse(spec.Source); err != nil {
		return nil, err
	}
	if spec.Bound != "" {
		bound, err := limits.Parse(spec.Bound)
		if err != nil {
			return nil, fmt.Errorf("the filter that bounds user %q: %w", spec.Owner, err)
		}
		in.Filter = filter.And(bound, in.Filter)
	}
	if err := checkTerms(spec.Terms); err != nil {
		return nil, err
	}
	if len(spec.Select) > 0 {
		if _, err := limits.Select(spec.Select...); err != nil {
			return nil, wire.Errorf(wire.CodeBadRequest, "%v", err)
		}
	}
	for _, name := range spec.Terms.Per {
		field, err := filter.ParseField(name)
		if err != nil {
			return nil, wire.Errorf(wire.CodeBadRequest, "per: %q is not a field: %v", name, err)
		}
		in.Per = append(in.Per, field)
	}
	return in, nil
}

func checkTerms(terms wire.Terms) error {
	switch {
	case !(terms.Rate >= 0 && terms.LeastRate >= 0) || math.IsInf(terms.Rate, 0):
		return wire.Errorf(wire.CodeBadRequest, "the rate must be a positive number of messages a second")
	case terms.Rate > 0 && terms.LeastRate > terms.Rate:
		return wire.Errorf(wire.CodeBadRequest, "the least rate, %g, is above the most, %g; swap them", terms.LeastRate, terms.Rate)
	case terms.LeastDelay != nil && (*terms.LeastDelay < 0 || *terms.LeastDelay > terms.Delay):
		return wire.Errorf(wire.CodeBadRequest, "the least delay, %v, must be from 0 to the delay, %v", *terms.LeastDelay, terms.Delay)
	case terms.LeastPrice < 0 || terms.LeastPrice > max(terms.Price, 0):
		return wire.Errorf(wire.CodeBadRequest, "the least price, %g, must be from 0 to the price, %g", terms.LeastPrice, terms.Price)
	case len(terms.Per) > 0 && terms.Rate == 0:
		return wire.Errorf(wire.CodeBadRequest, "per needs a rate to apply to each key; give one")
	case len(terms.Per) > maxPer:
		return wire.Errorf(wire.CodeBadRequest, "per names %d fields; a key has at most %d", len(terms.Per), maxPer)
	}
	return nil
}

// ChargedTo returns who pays for what the filter costs to match.
func (in *Interest) ChargedTo() string { return cmp.Or(in.Payer, in.Owner) }

// Live reports whether the sorter matches messages against the interest.
func (in *Interest) Live() bool { return in.Replay.IsZero() && in.Suspended == "" }

// CanMigrate reports whether the subscriber can be served through channels. One that thins or selects cannot, since a channel
// carries everything, and a bounded owner may not subscribe to one. No sorter can see whether a cover has crossed
// the routes of a foreign cluster.
func (in *Interest) CanMigrate() bool {
	return in.Migrate && !in.Foreign && in.Live() && in.Sink == nil && in.Bound == "" && in.Terms.Rate == 0 && len(in.Select) == 0
}
