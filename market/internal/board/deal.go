package board

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/rowset"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// A Deal is one step of a request, assigned. Its price is held from then until it is paid or released, and each of
// those changes is stored in one atomic step with its entry in the book.
type Deal struct {
	ID    string         `json:"id"`
	State string         `json:"state"`
	Stamp int64          `json:"stamp"`
	Due   int64          `json:"due"`
	How   string         `json:"how"`
	Note  string         `json:"note,omitempty"`
	Loan  client.Credits `json:"loan,omitempty"`
	// Step is the step of negotiation at which it closed.
	Step  int    `json:"step,omitempty"`
	Sales []Sale `json:"sales"`
	Parts []Part `json:"parts"`
	// Either Outputs says where each of Columns comes from, or Finish how they are worked out.
	Columns []string          `json:"columns,omitempty"`
	Outputs []Cell            `json:"outputs,omitempty"`
	Finish  *mql.Select[Cell] `json:"finish,omitempty"`
	Missing []string          `json:"missing,omitempty"`
	Joins   []string          `json:"joins,omitempty"`

	Result     Result `json:"result,omitzero"`
	Reason     string `json:"reason,omitempty"`
	SellerLeft bool   `json:"seller_left,omitempty"`

	task *Task
}

// A Sale is one offer's share of a deal.
type Sale struct {
	Offer  string         `json:"offer"`
	Seller string         `json:"seller"`
	Alias  string         `json:"alias,omitempty"`
	Price  client.Credits `json:"price"`
	// Part is true if the offer has only some rows, and Rows says which.
	Part bool   `json:"part,omitempty"`
	Rows string `json:"rows,omitempty"`
	// Site is set if the offer stands at another site, and Told once that site knows how the deal ended.
	Site string `json:"site,omitempty"`
	Told bool   `json:"told,omitempty"`
}

// A Part is one job of a deal. Each but the first is joined to earlier ones, or else united with the one before.
type Part struct {
	Sale   int              `json:"sale"`
	Job    client.MarketJob `json:"job"`
	On     []Equality       `json:"on,omitempty"`
	Unites bool             `json:"unites,omitempty"`
	// Columns describes the rows of the job and of those united with it. Label, if set, is added to each of its own.
	Columns []rowset.Column `json:"columns,omitempty"`
	Label   string          `json:"label,omitempty"`
	Result  Result          `json:"result,omitzero"`
}

// A Cell is a column of a part, by their indexes.
type Cell struct {
	Part   int `json:"part"`
	Column int `json:"column"`
}

// An Equality says that a column of a part equals a column of an earlier one.
type Equality struct {
	Column int         `json:"column"`
	Equals Cell        `json:"equals"`
	Type   *value.Type `json:"type,omitempty"`
}

// A Result says where delivered rows are stored. It has at least one page.
type Result struct {
	Key   string `json:"key"`
	Pages int    `json:"pages"`
	Rows  int    `json:"rows"`
}

// Stored reports whether there is a result.
func (r Result) Stored() bool { return r.Pages > 0 }

func (s Sale) shown() string { return atSite(cmp.Or(s.Alias, s.Seller), s.Site) }

func (d *Deal) price() (total client.Credits) {
	for _, sale := range d.Sales {
		total += sale.Price
	}
	return total
}

func (d *Deal) delivered() bool {
	return !slices.ContainsFunc(d.Parts, func(p Part) bool { return !p.Result.Stored() })
}

func (d *Deal) untold() bool {
	return slices.ContainsFunc(d.Sales, func(s Sale) bool { return s.Site != "" && !s.Told })
}

func draft(r *Task, found *purchase) *Deal {
	d := found.plan.split()
	d.How, d.Step, d.Loan = found.how(), found.step, min(r.loan, found.plan.cost)
	outputs := r.queries()[r.Step].Outputs
	for i := range outputs {
		if slices.Contains(found.dropped, i) {
			d.Missing = append(d.Missing, heading(outputs, i))
		} else {
			d.Columns = append(d.Columns, heading(outputs, i))
		}
	}
	if left := found.plan.leftOut; left > 0 {
		d.Note = fmt.Sprintf("%d more would sell, but a question has at most %d sellers, within its ceiling in all", left, mostPooled)
	}
	return d
}

// heading names an output as the buyer wrote it, with its scope only if that is needed to tell it from another.
func heading(outputs []mql.Output[mql.Name], i int) string {
	own := outputs[i]
	name := own.Column.Item
	if own.Column.Scope != "" && slices.ContainsFunc(outputs, func(o mql.Output[mql.Name]) bool {
		return o.Func == own.Func && o.Column.Item == name && o.Column.Scope != own.Column.Scope
	}) {
		name = own.Column.Scope + "." + name
	}
	switch own.Func {
	case "":
		return name
	case mql.CountRows:
		return mql.CountRows
	}
	return own.Func + "(" + name + ")"
}

// assign makes the deal that a purchase describes, if the buyer can pay for it.
func (b *Board) assign(r *Task, found *purchase) {
	d := draft(r, found)
	r.edit().loan = 0
	b.name(d, r, max(r.Expires, b.now+int64(b.config.Grace)))
	if err := b.hold(d); err != nil {
		b.end(r, wire.TaskRefused, fmt.Sprintf("it costs %s and %s has %s; an admin can add funds with `coppice market fund`",
			d.price(), r.Owner, client.Credits(b.config.Book.Account(r.Owner).Available)))
		return
	}
	if d.Step > 0 {
		b.record(r, wire.EventNegotiated, d.price())
	}
	if found.auctioned != "" {
		b.record(r, wire.EventAuction, d.price())
	}
	if d.Loan > 0 {
		b.record(r, wire.EventLoan, d.Loan)
	}
	b.start(d)
}

func (b *Board) name(d *Deal, r *Task, due int64) {
	d.Stamp = b.nextStamp()
	d.ID, d.State, d.Due, d.task = "d"+strconv.FormatInt(d.Stamp, 36), wire.DealHeld, due, r
}

// start takes the request, and any offer that serves only once, off the board, and queues the jobs.
func (b *Board) start(d *Deal) {
	r := d.task
	b.recordDeal(d, wire.EventDeal)
	b.shut(r)
	rare := r.edit()
	rare.Deals = append(rare.Deals, d)
	b.setState(r, wire.TaskAssigned)
	b.setAlarm(r)
	for _, o := range b.offersOf(d) {
		if !o.standing() {
			b.shut(o)
			b.setState(o, wire.TaskAssigned)
			b.setAlarm(o)
		}
	}
	b.track(d)
}

// track makes a deal findable, and sets going whatever it still needs.
func (b *Board) track(d *Deal) {
	b.deals[d.ID] = d
	b.dealLog.ReplaceOrInsert(d)
	b.pledge(d, +1)
	for i, part := range d.Parts {
		if d.State == wire.DealHeld && !part.Result.Stored() && d.Sales[part.Sale].Site == "" {
			b.enqueue(d, i)
		}
	}
	if d.untold() || d.State == wire.DealHeld && d.delivered() && d.task.Site == "" {
		b.changes.Errands = append(b.changes.Errands, d.ID)
	}
}

// offersOf returns the offers of a deal that stand at this site.
func (b *Board) offersOf(d *Deal) (offers []*Task) {
	for _, sale := range d.Sales {
		if o := b.tasks[sale.Offer]; o != nil && o.Offer && sale.Site == "" {
			offers = append(offers, o)
		}
	}
	return offers
}

// Complete pays for a deal whose rows are stored, and starts the next step with the columns that it carries over.
func (b *Board) Complete(id string, result Result, carried map[string][]string) {
	b.Tick()
	if d := b.deals[id]; d != nil && d.State == wire.DealHeld && d.delivered() {
		b.complete(d, result, carried)
	}
}

func (b *Board) complete(d *Deal, result Result, carried map[string][]string) {
	if err := b.pay(d); err != nil {
		b.release(d, "it could not be paid: "+err.Error(), false)
		return
	}
	d.Result = result
	b.close(d, wire.DealPaid)
	r := d.task
	if r.isLastStep() {
		b.end(r, wire.TaskDone, "")
	} else {
		b.advance(r, r.queries()[r.Step+1], carried)
	}
}

func (b *Board) advance(r *Task, next mql.Query, carried map[string][]string) {
	s, err := b.requestShape(next, carried)
	r.Step, r.Terms, r.Carried = r.Step+1, next.Terms, carried
	for _, c := range next.Where {
		if c.Previous != "" && len(carried[mql.Fold(c.Previous)]) == 0 && c.Op != "!=" {
			err = fmt.Errorf("step %d gave no values for $%s, so the rest was not bought", r.Step, c.Previous)
		}
	}
	switch {
	case err != nil:
		b.end(r, wire.TaskFailed, err.Error())
	case b.deserted(r):
		b.end(r, wire.TaskLapsed, "its owner stopped answering")
	default:
		b.open(r, s, wire.MarketRequest)
	}
}

// Release gives up a deal that is held, and returns the buyer's money.
func (b *Board) Release(id, reason string, sellerLeft bool) {
	b.Tick()
	if d := b.deals[id]; d != nil {
		b.release(d, reason, sellerLeft)
	}
}

func (b *Board) release(d *Deal, reason string, sellerLeft bool) {
	if d.State != wire.DealHeld {
		return
	}
	const longest = 1000
	d.Reason, d.SellerLeft = reason[:min(len(reason), longest)], sellerLeft
	b.refund(d)
	b.close(d, wire.DealReleased)
	b.end(d.task, wire.TaskFailed, d.Reason)
}

// close drops the jobs of a deal that has ended, and ends the offers that it used up.
func (b *Board) close(d *Deal, state string) {
	b.pledge(d, -1)
	d.State, b.dirty[d.task] = state, true
	b.recordDeal(d, state)
	if d.untold() {
		b.changes.Errands = append(b.changes.Errands, d.ID)
	}
	for i := range d.Parts {
		b.dequeue(d, i)
		d.Parts[i].Job.Tables, d.Parts[i].Job.Select, d.Parts[i].Columns = nil, nil, nil // They can be large, and are of no more use.
	}
	d.Finish = nil
	for _, o := range b.offersOf(d) {
		switch {
		case o.State != wire.TaskAssigned:
		case state == wire.DealPaid:
			b.end(o, wire.TaskDone, "")
		default:
			b.end(o, wire.TaskFailed, d.Reason)
		}
	}
}
