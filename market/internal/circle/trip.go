package circle

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/auction"
	"github.com/coppice-mq/coppice/market/internal/board"
)

// A trip is one of this site's requests on its round of the hosts.
type trip struct {
	self    Rival
	started time.Time
	hosts   []string
	// matches holds each host's latest report for each step, and reached the last step that it has reported.
	matches [board.Steps + 1]map[string][]Match
	reached map[string]int
	closest map[string]string
	// auctioned holds the offers whose auction is over. waiting is when the trip began to wait for a controller.
	auctioned map[agentKey]bool
	outbid    bool
	waiting   time.Time
}

// Open sends a roaming request to the hosts, which should include this site.
func (d *Desk) Open(now time.Time, id string, hosts []string) {
	agent, roaming := d.board.Agent(id)
	if !roaming {
		return
	}
	if old := d.trips[id]; old != nil {
		d.close(old)
	}
	if len(d.trips) >= mostAgents {
		d.board.Returned(id, "this site has too many agents abroad; try again", "")
		return
	}
	d.trips[id] = &trip{
		self: Rival{Site: d.site, Agent: id, Stamp: agent.Stamp}, started: now, hosts: hosts,
		reached: map[string]int{}, closest: map[string]string{}, auctioned: map[agentKey]bool{},
	}
	for _, host := range hosts {
		d.send(host, Message{Visit: &Visit{agent, d.window}})
	}
}

func (d *Desk) close(t *trip) {
	delete(d.trips, t.self.Agent)
	for _, host := range t.hosts {
		d.send(host, Message{Leave: t.self.Agent})
	}
}

func (d *Desk) hear(now time.Time, from string, report Report) {
	t := d.trips[report.Agent]
	if t == nil || report.Step < 0 || report.Step > board.Steps || !slices.Contains(t.hosts, from) {
		return // A report that comes after the assignment is ignored.
	}
	for i := range report.Matches {
		report.Matches[i].Site = from
	}
	if t.matches[report.Step] == nil {
		t.matches[report.Step] = map[string][]Match{}
	}
	t.matches[report.Step][from], t.reached[from] = report.Matches, max(t.reached[from], report.Step)
	if report.Closest != "" && from != d.site {
		t.closest[from] = report.Closest
	}
	// Once every host has answered, and no rival can turn up, the rest of the first window would change nothing.
	if first := t.at(0); len(t.reached) == len(t.hosts) && !slices.ContainsFunc(first, func(m Match) bool { return m.Once }) {
		if over, _ := d.settle(now, t, 0); over {
			d.close(t)
		}
	}
}

// at returns the matches that stand at a step, cheapest first: each host's latest report up to then.
func (t *trip) at(step int) (matches []Match) {
	for _, host := range t.hosts {
		for s := step; s >= 0; s-- {
			if reported, found := t.matches[s][host]; found {
				matches = append(matches, reported...)
				break
			}
		}
	}
	matches = slices.DeleteFunc(matches, func(m Match) bool { return t.auctioned[agentKey{m.Site, m.Offer}] })
	slices.SortStableFunc(matches, func(x, y Match) int { return cmp.Compare(x.Price, y.Price) })
	return matches
}

func (d *Desk) tickTrips(now time.Time) {
	for _, t := range slices.SortedFunc(maps.Values(d.trips), func(x, y *trip) int { return earlier(x.self, y.self) }) {
		if _, roaming := d.board.Agent(t.self.Agent); !roaming || d.decide(now, t) {
			d.close(t)
		}
	}
}

// decide tries each step whose window has ended, earliest first, so a late report of an early step still wins until
// the request is assigned. It reports whether the trip is over.
func (d *Desk) decide(now time.Time, t *trip) bool {
	windows := int(now.Sub(t.started) / d.window)
	if d.board.WantsAll(t.self.Agent) && len(t.reached) < len(t.hosts) && windows < silentWindows {
		return false
	}
	for step := range min(windows, board.Steps+1) {
		if over, waiting := d.settle(now, t, step); over || waiting {
			return over
		}
	}
	silent := slices.DeleteFunc(slices.Clone(t.hosts), func(host string) bool { return t.reached[host] == board.Steps })
	if !t.outbid && (windows <= board.Steps || len(silent) > 0 && windows < silentWindows) {
		return false
	}
	reason := "no site had a match at any step"
	if t.outbid {
		reason = "another request won the auction"
	}
	var closest []string
	for _, host := range t.hosts {
		if text := t.closest[host]; text != "" {
			closest = append(closest, "at site "+host+", "+text)
		} else if slices.Contains(silent, host) && !t.outbid {
			closest = append(closest, "site "+host+" did not answer")
		}
	}
	const mostNamed = 5
	d.board.Returned(t.self.Agent, reason, strings.Join(closest[:min(len(closest), mostNamed)], "; "))
	return true
}

// settle buys at one step if it can. If the best match is contested, that takes an auction, here or at the controller.
func (d *Desk) settle(now time.Time, t *trip, step int) (over, waiting bool) {
	for {
		matches := t.at(step)
		if len(matches) == 0 {
			return false, false
		}
		best := matches[0]
		if len(best.Rivals) > 0 && t.controls(best) {
			if price, won := d.hold(t, best, true); won && d.board.Won(t.self.Agent, step, best.Bid, price) {
				return true, false
			}
			continue
		}
		if len(best.Rivals) > 0 {
			if t.waiting.IsZero() {
				t.waiting = now
			}
			if now.Sub(t.waiting) < verdictWindows*d.window {
				return false, true
			}
			// The controller has gone. The offer's own site still gives it to only one.
		}
		return d.award(t, step, matches), false
	}
}

// award chooses among the best match and those that nobody else wants. Circles that it controls go on without it.
func (d *Desk) award(t *trip, step int, matches []Match) bool {
	bids := []board.Bid{matches[0].Bid}
	for _, m := range matches[1:] {
		if len(m.Rivals) == 0 {
			bids = append(bids, m.Bid)
		}
	}
	if !d.board.Award(t.self.Agent, step, bids) {
		return false
	}
	for _, m := range matches[1:] {
		if len(m.Rivals) > 0 && t.controls(m) {
			d.hold(t, m, false)
		}
	}
	return true
}

func (t *trip) controls(m Match) bool { return earlier(t.self, slices.MinFunc(m.Rivals, earlier)) < 0 }

// hold auctions an offer among its circle, and tells each rival. It returns the price, and whether this trip won.
func (d *Desk) hold(t *trip, m Match, bidding bool) (price client.Credits, won bool) {
	self, circle := t.self, slices.Clone(m.Rivals)
	self.Ask, self.Ceiling = m.Price, m.Ceiling
	if bidding {
		circle = append(circle, self)
	}
	slices.SortFunc(circle, func(x, y Rival) int { return cmp.Or(cmp.Compare(y.Ceiling, x.Ceiling), earlier(x, y)) })
	winner := circle[0]
	price = winner.Ask
	if len(circle) > 1 {
		price = auction.Selling(m.Auction, winner.Ask, winner.Ceiling, max(winner.Ask, circle[1].Ceiling))
	}
	for _, rival := range m.Rivals {
		verdict := &Verdict{Agent: rival.Agent, Site: m.Site, Offer: m.Offer}
		if rival == winner {
			verdict.Won, verdict.Price = true, price
		}
		d.send(rival.Site, Message{Verdict: verdict})
	}
	t.auctioned[agentKey{m.Site, m.Offer}], t.outbid = true, winner != self
	return price, winner == self
}

func (d *Desk) obey(now time.Time, verdict Verdict) {
	t := d.trips[verdict.Agent]
	if t == nil {
		return
	}
	for step := 0; verdict.Won && step <= board.Steps; step++ {
		for _, m := range t.at(step) {
			if m.Site == verdict.Site && m.Offer == verdict.Offer && d.board.Won(t.self.Agent, step, m.Bid, verdict.Price) {
				d.close(t)
				return
			}
		}
	}
	t.auctioned[agentKey{verdict.Site, verdict.Offer}], t.outbid, t.waiting = true, true, time.Time{}
	if now.Sub(t.started) >= d.window && d.decide(now, t) {
		d.close(t)
	}
}
