package board

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// A deal with a seller at another site is a deal at both. The buyer's site holds the money and leads: it places an
// order, fetches the rows, pays, and then says so until the seller's site confirms. Every step may be repeated.

// An Order is one sale, as the buyer's site places it with the seller's.
type Order struct {
	// ID is unique at the buyer's site.
	ID    string             `json:"id"`
	Agent Agent              `json:"agent"`
	Step  int                `json:"step"`
	Offer string             `json:"offer"`
	Price client.Credits     `json:"price"`
	Jobs  []client.MarketJob `json:"jobs"`
	// Within is the time left to deliver, since the two clocks may differ.
	Within time.Duration `json:"within"`
}

// An OrderState is the seller's site's answer. Results has one entry for each job, once all are delivered.
type OrderState struct {
	Results    []Result `json:"results,omitempty"`
	Failure    string   `json:"failure,omitempty"`
	SellerLeft bool     `json:"seller_left,omitempty"`
}

// An Errand is what a deal needs done outside the board: orders placed and settled, and parts joined.
type Errand struct {
	State string
	// Orders are the sales at other sites that still need something, by their index.
	Orders map[int]FarOrder
	// Assembly is set once all parts are delivered. Carries names the columns of the result that the next step needs.
	Assembly *Assembly
	Carries  map[string]int
}

// A FarOrder is an Order, where it goes, and which parts of the deal its jobs are.
type FarOrder struct {
	Order
	Site  string
	Parts []int
}

// Errand returns what a deal needs next, or false if that is nothing for now.
func (b *Board) Errand(id string) (Errand, bool) {
	b.Tick()
	d := b.deals[id]
	if d == nil {
		return Errand{}, false
	}
	errand := Errand{State: d.State, Orders: map[int]FarOrder{}}
	if d.State == wire.DealHeld && d.delivered() {
		errand.Assembly, errand.Carries = new(d.assembly()), d.carries()
		return errand, true
	}
	for i, sale := range d.Sales {
		if sale.Site != "" && !sale.Told {
			if order := b.orderOf(d, i); d.State != wire.DealHeld || len(order.Parts) > 0 {
				errand.Orders[i] = order
			}
		}
	}
	return errand, len(errand.Orders) > 0
}

func (b *Board) orderOf(d *Deal, sale int) FarOrder {
	order := FarOrder{Site: d.Sales[sale].Site, Order: Order{
		ID: d.ID + "-" + strconv.Itoa(sale), Step: d.Step, Offer: d.Sales[sale].Offer, Price: d.Sales[sale].Price,
		Within: time.Duration(d.Due - b.now),
	}}
	if d.State != wire.DealHeld {
		return order
	}
	for i, part := range d.Parts {
		if part.Sale == sale && !part.Result.Stored() {
			order.Parts, order.Jobs = append(order.Parts, i), append(order.Jobs, part.Job)
		}
	}
	if s, err := b.shapeOf(d.task); err == nil {
		order.Agent = agentOf(d.task, s)
	}
	return order
}

// Fetched notes that the rows of parts which another site delivered are now stored here.
func (b *Board) Fetched(id string, parts []int, results []Result) {
	b.Tick()
	for i, part := range parts {
		if d := b.deals[id]; d != nil && d.State == wire.DealHeld && !d.Parts[part].Result.Stored() {
			b.delivered(d, part, results[i])
		}
	}
}

// Told notes that the site of a sale knows how the deal ended.
func (b *Board) Told(id string, sale int) {
	if d := b.deals[id]; d != nil {
		d.Sales[sale].Told, b.dirty[d.task] = true, true
	}
}

// GuestID is the ID of the task that stands here for another site's order.
func GuestID(site, order string) string { return site + "/" + order }

// A Credit is what another site may owe this one. With a Refusal it may buy nothing.
type Credit struct {
	Limited bool
	Most    client.Credits
	Refusal error
}

// Host takes another site's order, if it is new, and says how it stands.
func (b *Board) Host(site string, order Order, credit Credit) OrderState {
	b.Tick()
	if b.tasks[GuestID(site, order.ID)] == nil {
		if credit.Refusal != nil {
			return OrderState{Failure: credit.Refusal.Error()}
		}
		if left := credit.Most - client.Credits(b.config.Book.Owed(site)); credit.Limited && order.Price > max(left, 0) {
			return OrderState{Failure: fmt.Sprintf("site %s has only %s of its credit left, and the price is %s", site, max(left, 0), order.Price)}
		}
		if state := b.accept(site, order); state.Failure != "" {
			return state
		}
	}
	return b.Hosted(site, order.ID)
}

// Hosted says how an order stands.
func (b *Board) Hosted(site, order string) OrderState {
	r := b.tasks[GuestID(site, order)]
	if r == nil {
		return OrderState{Failure: "the order is unknown"}
	}
	d := r.Deals[0]
	state := OrderState{Failure: d.Reason, SellerLeft: d.SellerLeft}
	if d.State != wire.DealReleased && d.delivered() {
		for _, part := range d.Parts {
			state.Results = append(state.Results, part.Result)
		}
	}
	return state
}

// accept tests the conditions again, so that no site gets more than its agent could have matched.
func (b *Board) accept(site string, order Order) OrderState {
	r, _, err := b.guest(site, order.Agent)
	if err == nil {
		err = b.checkRoom(r.Owner)
	}
	if err != nil {
		return OrderState{Failure: err.Error()}
	}
	if !ValidID(order.ID) || site == b.config.Site || len(order.Jobs) == 0 || len(order.Jobs) > maxViews ||
		order.Step < 0 || order.Step > Steps || order.Price > client.MostCredits ||
		slices.ContainsFunc(order.Jobs, func(job client.MarketJob) bool { return len(job.Columns) == 0 }) {
		return OrderState{Failure: "the order makes no sense"}
	}
	o := b.tasks[order.Offer]
	if o == nil || !o.Offer || !b.available(o) {
		return OrderState{Failure: "the offer has gone", SellerLeft: true}
	}
	selects := !slices.ContainsFunc(o.views(), func(v client.MarketView) bool { return !v.Selects })
	if !selects && slices.ContainsFunc(order.Jobs, func(job client.MarketJob) bool { return job.Select != nil }) {
		return OrderState{Failure: "the seller cannot run such a job"}
	}
	if fit, ok := b.fit(r, o, order.Step); !ok || order.Price < fit.price {
		return OrderState{Failure: "the offer's terms have changed", SellerLeft: true}
	}
	d := &Deal{How: "ordered by site " + site, Sales: []Sale{{Offer: o.ID, Seller: o.Owner, Alias: o.Alias, Price: order.Price}}}
	for _, job := range order.Jobs {
		d.Parts = append(d.Parts, Part{Job: job})
	}
	r.ID, r.Stamp, r.State, r.Terms, r.price = GuestID(site, order.ID), b.nextStamp(), "", mql.Terms{Price: order.Price}, order.Price
	b.remember(r)
	b.name(d, r, b.now+int64(min(max(order.Within, 0), guestTimeout)))
	b.start(d)
	return OrderState{}
}

// Settle ends an order as the buyer's site says, and on payment credits the seller.
func (b *Board) Settle(site, order string, paid bool) {
	b.Tick()
	r := b.tasks[GuestID(site, order)]
	switch {
	case r == nil || r.Deals[0].State != wire.DealHeld:
	case paid:
		b.complete(r.Deals[0], Result{}, nil)
	default:
		b.release(r.Deals[0], "the buyer's site released it", false)
	}
}
