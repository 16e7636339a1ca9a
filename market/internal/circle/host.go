package circle

import (
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/market/internal/board"
)

// A guest is another site's agent, or one of this site's that goes round the circle.
type guest struct {
	Visit
	site    string
	arrived time.Time
	step    int
	// bids are those last reported, at step reported.
	bids     []board.Bid
	reported int
}

func (g *guest) rival() Rival { return Rival{Site: g.site, Agent: g.Agent.ID, Stamp: g.Agent.Stamp} }

func (d *Desk) host(now time.Time, from string, visit Visit) {
	key := agentKey{from, visit.Agent.ID}
	d.dismiss(d.guests[key])
	if len(d.guests) >= mostAgents {
		d.send(from, Message{Report: &Report{Agent: key.id, Step: board.Steps, Closest: "it hosts too many agents already"}})
		return
	}
	visit.Window = min(max(visit.Window, time.Millisecond), longestWindow)
	d.guests[key] = &guest{Visit: visit, site: from, arrived: now}
	d.try(d.guests[key])
}

func (d *Desk) tickGuests(now time.Time) {
	for _, g := range slices.SortedFunc(maps.Values(d.guests), func(x, y *guest) int { return earlier(x.rival(), y.rival()) }) {
		windows := int(now.Sub(g.arrived) / g.Window)
		for g.step < min(windows, board.Steps) {
			g.step++
			d.try(g)
		}
		if windows > board.Steps+verdictWindows {
			d.dismiss(g)
		}
	}
}

// try reports the first step and the last, so that the agent knows whom it still waits for, and between them only news.
func (d *Desk) try(g *guest) {
	bids, closest := d.board.Bids(g.site, g.Agent, g.step)
	same := slices.EqualFunc(bids, g.bids, func(x, y board.Bid) bool { return x.Offer == y.Offer })
	if same && g.step > 0 && g.step < board.Steps {
		return
	}
	d.forgetWants(g)
	g.bids, g.reported = bids, g.step
	var told []*guest
	for _, bid := range bids {
		if bid.Once {
			told = append(told, d.want(g, bid)...)
		}
	}
	d.report(g, closest)
	for _, other := range told {
		d.report(other, "")
	}
}

// want notes that a guest is after an offer. It returns the guest that controlled its circle until now, if any, which
// has either a new rival or a new controller.
func (d *Desk) want(g *guest, bid board.Bid) []*guest {
	before := d.circleOf(bid.Offer)
	if d.wanted[bid.Offer] == nil {
		d.wanted[bid.Offer] = map[*guest]Rival{}
	}
	rival := g.rival()
	rival.Ask, rival.Ceiling = bid.Price, bid.Ceiling
	d.wanted[bid.Offer][g] = rival
	return before[:min(len(before), 1)]
}

// circleOf returns the guests that want an offer, the controller first.
func (d *Desk) circleOf(offer string) []*guest {
	return slices.SortedFunc(maps.Keys(d.wanted[offer]), func(x, y *guest) int { return earlier(x.rival(), y.rival()) })
}

func (d *Desk) report(g *guest, closest string) {
	report := &Report{Agent: g.Agent.ID, Step: g.reported, Closest: closest}
	for _, bid := range g.bids {
		match, circle := Match{Bid: bid}, d.circleOf(bid.Offer)
		if len(circle) > 0 && circle[0] != g {
			circle = circle[:1]
		}
		for _, other := range circle {
			if other != g {
				match.Rivals = append(match.Rivals, d.wanted[bid.Offer][other])
			}
		}
		report.Matches = append(report.Matches, match)
	}
	d.send(g.site, Message{Report: report})
}

func (d *Desk) forgetWants(g *guest) {
	for _, bid := range g.bids {
		delete(d.wanted[bid.Offer], g)
		if len(d.wanted[bid.Offer]) == 0 {
			delete(d.wanted, bid.Offer)
		}
	}
}

func (d *Desk) dismiss(g *guest) {
	if g != nil {
		d.forgetWants(g)
		delete(d.guests, agentKey{g.site, g.Agent.ID})
	}
}
