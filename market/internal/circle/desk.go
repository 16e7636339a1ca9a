// Package circle matches requests with the offers of other sites, with no blackboard above them.
//
// A request's site sends its agent to every host. Each host tries it against its own offers, one step of negotiation in
// each window of time, and reports what suits. At the end of a window the agent takes the earliest step that has a
// match. Agents that want an offer which only one can have form a circle, and the site of the earliest holds the auction.
//
// A Desk is pure: it is handed the time, and leaves the messages to be sent.
package circle

import (
	"cmp"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/board"
)

const (
	// mostAgents bounds both the agents that a site has abroad and those that it hosts.
	mostAgents = 10_000
	// silentWindows is how long an agent waits for a host, and verdictWindows for its circle's controller.
	silentWindows  = 40
	verdictWindows = 8
	longestWindow  = time.Minute
)

// A Message has one of its fields set.
type Message struct {
	Visit   *Visit   `json:"visit,omitempty"`
	Report  *Report  `json:"report,omitempty"`
	Verdict *Verdict `json:"verdict,omitempty"`
	// Leave is the ID of an agent that needs no more reports.
	Leave string `json:"leave,omitempty"`
}

// A Visit starts an agent's steps at a host.
type Visit struct {
	Agent  board.Agent   `json:"agent"`
	Window time.Duration `json:"window"`
}

// A Report is a host's matches for an agent at one step.
type Report struct {
	Agent   string  `json:"agent"`
	Step    int     `json:"step"`
	Matches []Match `json:"matches,omitempty"`
	Closest string  `json:"closest,omitempty"`
}

// A Match is a bid, and the other agents that want it if only one can have it. The controller is told of them all, and
// the rest only of the controller.
type Match struct {
	board.Bid
	Rivals []Rival `json:"rivals,omitempty"`
}

// A Rival is an agent in a circle.
type Rival struct {
	Site    string         `json:"site"`
	Agent   string         `json:"agent"`
	Stamp   int64          `json:"stamp"`
	Ask     client.Credits `json:"ask"`
	Ceiling client.Credits `json:"ceiling"`
}

func earlier(x, y Rival) int {
	return cmp.Or(cmp.Compare(x.Stamp, y.Stamp), strings.Compare(x.Agent, y.Agent), strings.Compare(x.Site, y.Site))
}

// A Verdict tells an agent how the auction of an offer went.
type Verdict struct {
	Agent string         `json:"agent"`
	Site  string         `json:"site"`
	Offer string         `json:"offer"`
	Won   bool           `json:"won,omitempty"`
	Price client.Credits `json:"price,omitempty"`
}

// An Envelope is a message and the site that it is for, which may be this one.
type Envelope struct {
	To string
	Message
}

// A Desk is one site's part in all circles. It shares its board's goroutine.
type Desk struct {
	site   string
	window time.Duration
	board  *board.Board

	trips  map[string]*trip
	guests map[agentKey]*guest
	// wanted holds, for each offer here that only one can have, the guests that it suits.
	wanted map[string]map[*guest]Rival
	outbox []Envelope
}

type agentKey struct{ site, id string }

// New returns the Desk of a site whose own agents take a window for each step.
func New(site string, window time.Duration, b *board.Board) *Desk {
	return &Desk{
		site: site, window: window, board: b,
		trips: map[string]*trip{}, guests: map[agentKey]*guest{}, wanted: map[string]map[*guest]Rival{},
	}
}

// Receive takes a message from a site.
func (d *Desk) Receive(now time.Time, from string, m Message) {
	switch {
	case m.Visit != nil:
		d.host(now, from, *m.Visit)
	case m.Report != nil:
		d.hear(now, from, *m.Report)
	case m.Verdict != nil:
		d.obey(now, *m.Verdict)
	default:
		d.dismiss(d.guests[agentKey{from, m.Leave}])
	}
}

// Outbox returns the messages that have been left since the last call.
func (d *Desk) Outbox() []Envelope {
	outbox := d.outbox
	d.outbox = nil
	return outbox
}

func (d *Desk) send(to string, m Message) { d.outbox = append(d.outbox, Envelope{to, m}) }

// Tick moves every agent on to the step that the clock has reached.
func (d *Desk) Tick(now time.Time) {
	d.tickGuests(now)
	d.tickTrips(now)
}

// Idle reports whether Tick has nothing to look at.
func (d *Desk) Idle() bool { return len(d.trips)+len(d.guests) == 0 }
