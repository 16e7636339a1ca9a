package negotiation

// roundTrip is the ticks that the nearest possible answer takes.
const roundTrip = 2

// A Client is the party that wants the item, in one negotiation.
type Client struct {
	Strategy Strategy
	Scale    Scale

	closest Proposal
}

// Open returns the first message, to send upstream, for a chain of so many
// hops and a deadline in ticks. It is a Refuse if there is no time at all.
func (c *Client) Open(hops, deadline int) Message {
	c.closest = nil
	start := Message{Hops: hops, Deadline: deadline}
	if hops < 1 || deadline < roundTrip {
		return Message{Kind: Refuse, Outcome: Expired}
	}
	return start.up(c.Strategy.Plan(start.Progress()))
}

// Step takes a message from upstream. If it returns a Propose, send that
// upstream; an Accept or a Refuse is the result.
func (c *Client) Step(m Message) Message {
	if m.Kind != Propose {
		return m
	}
	limit := c.Strategy.Plan(1)
	if c.closest == nil || c.Scale.gap(limit, m.Terms) <= c.Scale.gap(limit, c.closest) {
		c.closest = m.Terms
	}
	if m.remaining() < roundTrip {
		return Message{Kind: Refuse, Outcome: Expired}
	}
	return m.up(c.Strategy.Plan(m.Progress()).Best(m.Terms))
}

// Closest returns the offer that came nearest to the client's reservation
// values, or nil if none was made.
func (c *Client) Closest() Proposal { return c.closest }
