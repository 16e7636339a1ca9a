package core

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/negotiation"
)

// A Direction is toward an origin or away from it. Notes go upstream ahead of
// all else, and downstream in order with the messages that they speak of.
type Direction int

// The directions, and their number.
const (
	Upstream Direction = iota
	Downstream
	Directions
)

const (
	maxPath = 1024
	maxName = 64
	// MaxNote leaves room for a filter that JSON has swollen, and keeps what a site passes on within a batch.
	MaxNote = 2 << 20
	maxPer  = 8
	// MaxOffers bounds those of one site.
	MaxOffers = 1024
)

var outcomes = []negotiation.Outcome{
	"", negotiation.Matched, negotiation.Unmatched, negotiation.Forwarded, negotiation.Full, negotiation.Expired, negotiation.Declined,
}

// soundPath reports whether a list of sites from a peer can be kept and passed on.
func soundPath(path []string) bool {
	return len(path) > 0 && len(path) <= maxPath && !slices.ContainsFunc(path, func(site string) bool { return len(site) > maxName })
}

// A Note is a control message between neighbours. One of its fields is set.
type Note struct {
	// These go upstream.
	Propose *proposal `json:"propose,omitempty"`
	Lower   *lowering `json:"lower,omitempty"`
	Release uint64    `json:"release,omitempty"`
	Pull    *Pull     `json:"pull,omitempty"`
	Mark    *mark     `json:"mark,omitempty"`

	// These go downstream.
	Answer   *answer    `json:"answer,omitempty"`
	Gap      *gap       `json:"gap,omitempty"`
	Moved    *moved     `json:"moved,omitempty"`
	Repriced *repricing `json:"repriced,omitempty"`
	Page     *Page      `json:"page,omitempty"`
	Marked   *mark      `json:"marked,omitempty"`
}

// Way returns the direction in which a note goes.
func (n Note) Way() Direction {
	if n.Propose != nil || n.Lower != nil || n.Release != 0 || n.Pull != nil || n.Mark != nil {
		return Upstream
	}
	return Downstream
}

// A proposal is one step of a negotiation. The feed that comes of it takes its ID.
type proposal struct {
	ID     uint64         `json:"id"`
	Origin string         `json:"origin"`
	Carry  Kind           `json:"carry"`
	Filter string         `json:"filter"`
	Per    []filter.Field `json:"per,omitempty"`
	// Upgrade is the feed whose terms it would replace.
	Upgrade uint64 `json:"upgrade,omitempty"`
	// Resume asks for the latest of each key, after an outage.
	Resume bool `json:"resume,omitempty"`
	// Below lists the sites that it has passed, which must not turn out to lie upstream too.
	Below []string `json:"below"`
	// Offer, if set, is the one that it must be under.
	Offer string `json:"offer,omitempty"`
	// Last asks for the origin's last prices. Hasty says that its client may take an earlier one, so only the origin can quote.
	Last  bool `json:"last,omitempty"`
	Hasty bool `json:"hasty,omitempty"`
	negotiation.Message
}

func (p *proposal) check() error {
	const mostTicks = 100 * maxPath
	switch {
	case p.ID == 0 || p.Carry != Complete && p.Carry != Thinned && p.Carry != Retained || len(p.Per) > maxPer || !soundPath(p.Below) || len(p.Offer) > maxName:
		return errors.New("a proposal for no known kind of feed")
	case p.Kind != negotiation.Propose || !sound(p.Terms) || p.Carry != Thinned && rateOf(p.Terms) != 0:
		return fmt.Errorf("a proposal with the terms %v", p.Terms)
	case min(p.Hops, p.Position, p.Tick, p.Deadline) < 1 || max(p.Hops, p.Position, p.Tick, p.Deadline) > mostTicks:
		return errors.New("a proposal whose deadline or place in the chain is out of range")
	}
	return nil
}

// An answer replies to a proposal.
type answer struct {
	ID uint64 `json:"id"`
	// Path runs from the origin to the site that accepts.
	Path []string `json:"path,omitempty"`
	// Reason explains a refusal that bargaining cannot change.
	Reason string `json:"reason,omitempty"`
	// Retry says that the refusal comes of paths changing, and not of the terms.
	Retry bool `json:"retry,omitempty"`
	// Detour says that another path may not meet the refusal.
	Detour bool `json:"detour,omitempty"`
	// Menu comes with a counter-offer. Hint says why an offer is not on it.
	Menu []quote `json:"menu,omitempty"`
	Hint string  `json:"hint,omitempty"`
	// These come with an acceptance: the filters that cut the feed down on its way, and whether its price is the lowest for
	// all that it can serve.
	Bounds   []string `json:"bounds,omitempty"`
	Cheapest bool     `json:"cheapest,omitempty"`
	negotiation.Message

	// feeds are what serves an accepted proposal at this site.
	feeds []*feed
}

func refusal(reason string) answer {
	return answer{Reason: reason, Message: negotiation.Message{Kind: negotiation.Refuse}}
}

func detour(reason string) answer {
	a := refusal(reason)
	a.Detour = true
	return a
}

func unsettled(reason string) answer {
	a := refusal(reason)
	a.Retry = true
	return a
}

// A lowering relaxes the rate and delay of a feed. It needs no consent.
type lowering struct {
	Feed  uint64               `json:"feed"`
	Terms negotiation.Proposal `json:"terms"`
}

// A repricing gives a feed another price.
type repricing struct {
	Feed  uint64  `json:"feed"`
	Offer string  `json:"offer,omitempty"`
	Price float64 `json:"price"`
}

func (r *repricing) sound() bool {
	return r.Price >= 0 && r.Price <= MostPrice && len(r.Offer) <= maxName
}

// A gap says that a feed has lost messages.
type gap struct {
	Feed   uint64 `json:"feed"`
	Reason string `json:"reason"`
	Lost   uint64 `json:"lost,omitempty"`
	// Ended says that the feed is no more, and Barred that its filter would end another too.
	Ended  bool `json:"ended,omitempty"`
	Barred bool `json:"barred,omitempty"`
	// Dismissed says that an admin has ended it, so it is not to be asked for again.
	Dismissed bool `json:"dismissed,omitempty"`
}

// moved gives the new path by which an origin's messages come.
type moved struct {
	Origin string   `json:"origin"`
	Path   []string `json:"path"`
	Bounds []string `json:"bounds,omitempty"`
}

// A mark goes up to an origin and comes back behind all that it had sent by then.
type mark struct {
	Origin string   `json:"origin"`
	ID     uint64   `json:"id"`
	Below  []string `json:"below"`
}

// A Pull asks for a page of what the link's retained feeds match. It replaces the reader's last.
type Pull struct {
	Origin string    `json:"origin"`
	Reader string    `json:"reader"`
	ID     uint64    `json:"id"`
	After  *Position `json:"after,omitempty"`
	// Reminder says that this pull has been sent before, and is still unanswered.
	Reminder bool `json:"reminder,omitempty"`
	// Replay is the reader's number for a replay, which wants only what matches Filter, and with no After begins at Since.
	Replay uint64    `json:"replay,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	Filter string    `json:"filter,omitempty"`
}

// Key is the same for the pulls that replace each other.
func (p Pull) Key() string { return pullKey(p.Reader, p.Replay) }

func pullKey(reader string, replay uint64) string { return fmt.Sprintf("%d/%s", replay, reader) }

// A Page answers a pull, with its messages attached.
type Page struct {
	Origin string `json:"origin"`
	Reader string `json:"reader"`
	ID     uint64 `json:"id"`
	Error  string `json:"error,omitempty"`
	// Messages are those that match, up to the position Next.
	Messages []filter.Message `json:"-"`
	Next     Position         `json:"next"`
	// Gap says why messages before these can no longer be had, if any cannot.
	Gap string `json:"gap,omitempty"`
	// Replay is that of the pull. End says that the page reaches what was the stream's end at some time after the replay began.
	Replay uint64 `json:"replay,omitempty"`
	End    bool   `json:"end,omitempty"`
}

// A Position is the last message read. Its time tells a stream from another that has taken its place.
type Position struct {
	Sequence uint64 `json:"sequence"`
	Time     int64  `json:"time"`
}
