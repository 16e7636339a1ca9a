package board

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

const (
	// guestTimeout is how long a site that has delivered waits to hear whether it is paid.
	guestTimeout = 30 * 24 * time.Hour
	// mostRivals bounds the bids of one site that can each answer alone, and bidBytes all of its bids at one step.
	mostRivals = 16
	bidBytes   = 1 << 20
)

// An Agent is a request as it travels to other sites.
type Agent struct {
	ID    string `json:"id"`
	Stamp int64  `json:"stamp"`
	// Buyer is the owner, or its alias.
	Buyer string `json:"buyer"`
	// A site that looks for the question under "mql" plans by other rules. It finds none here, and so makes no bid.
	MQL     string              `json:"query"`
	Carried map[string][]string `json:"carried,omitempty"`
	Private bool                `json:"private,omitempty"`
}

// A Bid is an offer as a site reports it to a visiting agent, with its ask at one step.
type Bid struct {
	Site    string              `json:"site"`
	Offer   string              `json:"offer"`
	Seller  string              `json:"seller"`
	Price   client.Credits      `json:"price"`
	Stamp   int64               `json:"stamp"`
	Backlog int32               `json:"backlog,omitempty"`
	Views   []client.MarketView `json:"views"`
	// Once is true if only one request can have it. Then Auction is its regime, and Ceiling what the agent would pay.
	Once    bool           `json:"once,omitempty"`
	Auction int8           `json:"auction,omitempty"`
	Ceiling client.Credits `json:"ceiling,omitempty"`
}

// roam asks for a request to visit the other sites, unless it is doing so.
func (b *Board) roam(r *Task) {
	switch {
	case r.State != wire.TaskOpen || r.roaming || !r.Circle && !b.mayRoam(r):
	case !r.Circle && !r.Attended && b.abroad >= mostAbroad:
		b.round.again = true
	default:
		rare := r.edit()
		rare.roaming, rare.stale = true, false
		b.abroad++
		b.changes.Roaming = append(b.changes.Roaming, r.ID)
	}
}

func (b *Board) mayRoam(r *Task) bool { return !r.Offer && !r.Local && b.config.Linked() }

// home undoes roam.
func (b *Board) home(r *Task) {
	if r.roaming {
		r.roaming = false
		b.abroad--
	}
}

// WantsAll reports whether a request buys from all sellers, and so must hear from every site first.
func (b *Board) WantsAll(id string) bool { return b.tasks[id] != nil && b.tasks[id].Terms.AllSellers }

// Agent returns the travelling form of a request, while it is roaming.
func (b *Board) Agent(id string) (Agent, bool) {
	r := b.tasks[id]
	if r == nil || !r.roaming || !b.available(r) {
		return Agent{}, false
	}
	return agentOf(r, r.shape()), true
}

// Scout returns the travelling form of a request that is only to be quoted.
func (b *Board) Scout(owner string, post client.MarketPost) (Agent, error) {
	r, s, _, err := b.passer(owner, post)
	if err != nil {
		return Agent{}, err
	}
	return agentOf(r, s), nil
}

// agentOf writes the query with resolved names, since the other sites do not know this one's words. Its values, of which
// a chain has many, travel beside it, each list under the number of its condition.
func agentOf(r *Task, s *shape) Agent {
	query := mql.Query{Select: mql.Rename(*s.query, func(name mql.Name) mql.Name { return name }), Terms: r.Terms}
	query.Terms.Evaluate = ""
	if r.Terms.Decay > 0 {
		query.Terms.Price, query.Terms.Decay, query.Terms.Limited = r.price, 0, false
	}
	agent := Agent{ID: r.ID, Stamp: r.Stamp, Buyer: r.shown(), Private: r.Private, Carried: map[string][]string{}}
	mql.EachTest(query.Where, func(c *mql.Condition[mql.Name]) {
		agent.Carried[strconv.Itoa(len(agent.Carried))], c.Values = c.Values, []string{"0"}
	})
	agent.MQL = query.String()
	return agent
}

// guest makes a passing request of an agent from a site, which may be this one.
func (b *Board) guest(site string, agent Agent) (*Task, mql.Query, error) {
	if agent.MQL == "" {
		return nil, mql.Query{}, invalid("the market is of a later release than at site %s, which must be upgraded to buy there", site)
	}
	steps, err := mql.Parse(agent.MQL)
	if err != nil || steps[0].Offer || len(agent.Buyer) > maxName {
		return nil, mql.Query{}, cmp.Or(err, invalid("a visiting agent must be a request"))
	}
	query := steps[0]
	tests := 0
	mql.EachTest(query.Where, func(c *mql.Condition[mql.Name]) {
		c.Values = agent.Carried[strconv.Itoa(tests)]
		tests++
	})
	query.Terms.Evaluate = ""
	r := &Task{
		Owner: agent.Buyer, Terms: query.Terms, State: wire.TaskOpen, Stamp: agent.Stamp, Private: agent.Private,
		price: query.Terms.Price, alarmAt: -1, Rare: &Rare{Site: site},
	}
	if site == b.config.Site {
		r.Site = ""
		if own := b.tasks[agent.ID]; own != nil {
			r.Owner, r.Alias = own.Owner, own.Alias
		}
	}
	r.passing, err = b.requestShape(query, nil)
	if err == nil && len(r.passing.needs) == 0 {
		err = invalid("a visiting agent must name an item")
	}
	return r, query, err
}

// Bids returns the offers here that suit a visiting agent at a step, or else what came closest.
func (b *Board) Bids(site string, agent Agent, step int) (bids []Bid, closest string) {
	b.Tick()
	r, query, err := b.guest(site, agent)
	if err == nil && site != b.config.Site && b.config.Barred != nil {
		err = b.config.Barred(site)
	}
	if err != nil {
		return nil, err.Error()
	}
	groups := b.suitable(r.passing)
	p, page, rivals := plannerOf(r.passing, groups), node.NewPage[Bid](mostPooled+1, bidBytes), 0
	for _, c := range b.offersAt(r, groups, step) {
		s, err := p.share(c)
		if !r.passing.partial && (err != nil || !p.helps(s)) {
			continue
		}
		if err == nil && !r.passing.allSellers && p.covers(s) {
			rivals++
		}
		o := c.task
		fits := page.Add(Bid{
			Site: b.config.Site, Offer: o.ID, Seller: o.shown(), Price: c.price, Stamp: o.Stamp, Backlog: o.backlog,
			Views: translate(o.views(), c.shape, r.passing.query.Columns(), query.Columns()),
			Once:  !o.standing(), Auction: o.Terms.Auction, Ceiling: max(c.price, r.ceilingAt(step)),
		})
		if !fits || rivals == mostRivals {
			break
		}
	}
	if len(page.Items) == 0 && step == 0 {
		closest, _ = b.closestOffer(r, r.passing)
	}
	return page.Items, closest
}

// translate tells the visitor which columns hold its items, where this site's words made the connection.
func translate(published []client.MarketView, offer *shape, resolved, written []mql.Name) []client.MarketView {
	views := slices.Clone(published)
	for i, v := range offer.views {
		views[i].Columns = slices.Clone(views[i].Columns)
		for n, c := range v.columns {
			at := slices.IndexFunc(resolved, func(name mql.Name) bool { return name.Item != mql.Star && v.column(name) == &v.columns[n] })
			if at >= 0 && written[at].Item != mql.Fold(c.name) {
				views[i].Columns[n].Item = written[at].Item
			}
		}
	}
	return views
}

// candidates applies this site's policies, and the request's own rules, to the bids of any site.
func (b *Board) candidates(r *Task, step int, bids []Bid) (offers []candidate) {
	for _, bid := range bids {
		o := b.tasks[bid.Offer]
		if bid.Site != b.config.Site {
			o = &Task{
				ID: bid.Offer, Owner: bid.Seller, Offer: true, State: wire.TaskOpen, Stamp: bid.Stamp,
				price: bid.Price, backlog: bid.Backlog, Rare: &Rare{Site: bid.Site, Views: bid.Views},
			}
			o.passing, _ = b.offerShape(bid.Views) // nil for a bid that makes no sense
		}
		if o == nil || !o.Offer || o.shape() == nil || bid.Price < 0 || bid.Price > client.MostCredits {
			continue
		}
		if fit, ok := b.fit(r, o, step); ok {
			offers = append(offers, candidate{o, o.shape(), fit.price, fit.buyerScore})
		}
	}
	slices.SortFunc(offers, cheaper)
	return offers
}

func (b *Board) chooseAmong(r *Task, step int, bids []Bid) (*purchase, error) {
	offers := b.candidates(r, step, bids)
	p := plannerOf(r.shape(), b.suitable(r.shape()))
	for _, offer := range offers {
		p.known = append(p.known, offer.shape)
	}
	return p.choose(r, step, offers)
}

// Award lets a roaming request choose among the bids of one step. It reports whether the request is now off the board.
func (b *Board) Award(id string, step int, bids []Bid) bool { return b.award(id, step, bids, nil) }

// Won assigns a roaming request to the bid that it won, at the price that the auction set.
func (b *Board) Won(id string, step int, bid Bid, price client.Credits) bool {
	return b.award(id, step, []Bid{bid}, &price)
}

func (b *Board) award(id string, step int, bids []Bid, price *client.Credits) bool {
	b.Tick()
	if _, roaming := b.Agent(id); !roaming {
		return true
	}
	r := b.tasks[id]
	found, err := b.chooseAmong(r, step, bids)
	if err != nil && len(bids) > 0 {
		r.among = "of the offers of all sites, " + err.Error()
	}
	if err != nil || price != nil && (*price < found.plan.cost || *price > max(found.plan.cost, r.ceilingAt(step))) {
		return false
	}
	if price != nil {
		found.fix(*price, bids[0].Auction)
	}
	b.assign(r, found)
	return true
}

// Returned notes that a roaming request found nothing. One that went only round the circle dies; its owner may revive it.
func (b *Board) Returned(id, reason, closest string) {
	r := b.tasks[id]
	if r == nil || !r.roaming {
		return
	}
	b.home(r)
	r.far, r.among = cmp.Or(r.among, closest), ""
	if r.Circle {
		b.end(r, wire.TaskFailed, reason)
	}
	if r.stale {
		b.roam(r)
	}
}
