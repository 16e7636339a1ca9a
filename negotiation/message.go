package negotiation

// A Kind is what a message does.
type Kind string

// The kinds. Only Propose travels upstream, and only an Accept that reaches
// the client closes a deal, so the client agrees to an offer by repeating it.
const (
	Propose Kind = "propose"
	Accept  Kind = "accept"
	Refuse  Kind = "refuse"
)

// An Outcome is how a negotiation ended.
type Outcome string

// The outcomes.
const (
	// Matched is a success that an existing commitment served.
	Matched Outcome = "matched"
	// Unmatched is a success that took a new or upgraded commitment of the supplier.
	Unmatched Outcome = "unmatched"
	// Forwarded is a success through a middleman that shares nothing.
	Forwarded Outcome = "forwarded"
	// Full is a failure because a party has no room for another commitment.
	Full Outcome = "full"
	// Expired is a failure to agree before the deadline.
	Expired Outcome = "expired"
	// Declined is a supplier's refusal to upgrade. The middleman that asked
	// goes on to seek a second commitment, so no client sees it.
	Declined Outcome = "declined"
)

// A Message is one step of a negotiation.
type Message struct {
	Kind  Kind     `json:"kind"`
	Terms Proposal `json:"terms,omitempty"`
	// Outcome is set on Accept and Refuse.
	Outcome Outcome `json:"outcome,omitempty"`
	// Tick is when the message arrives, and Deadline when time is up.
	Tick     int `json:"tick"`
	Deadline int `json:"deadline"`
	// Hops is the length of the chain, and Position the receiver's distance from the client.
	Hops     int `json:"hops"`
	Position int `json:"position"`
}

func (m Message) remaining() int { return m.Deadline - m.Tick }

// Leaves reports whether there is time, from the client, for so many more round trips to the supplier.
func (m Message) Leaves(roundTrips int) bool { return m.remaining() >= 2*roundTrips*m.Hops }

// Again returns the client's next proposal, for one that chooses its own.
func (m Message) Again(terms Proposal) Message { return m.up(terms) }

// Counter returns an offer in answer to a proposal, for a party that chooses its own.
func (m Message) Counter(terms Proposal) Message { return m.down(Propose, terms, "") }

// Progress runs from 0 to 1, which it reaches while there is still time for a last round trip.
func (m Message) Progress() float64 {
	horizon := (m.Deadline/m.Hops - 3) * m.Hops
	if m.Tick >= horizon {
		return 1
	}
	return float64(m.Tick) / float64(horizon)
}

func (m Message) up(terms Proposal) Message {
	m.Kind, m.Terms, m.Outcome = Propose, terms, ""
	m.Tick++
	m.Position++
	return m
}

func (m Message) down(kind Kind, terms Proposal, outcome Outcome) Message {
	m.Kind, m.Terms, m.Outcome = kind, terms, outcome
	m.Tick++
	m.Position--
	return m
}
