package board

import (
	"cmp"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// hiddenSeller stands in for a name that the viewer may not see.
const hiddenSeller = "a seller"

// hides reports whether the viewer may see only the side, the items and the price of the tasks that it is no party to.
func (b *Board) hides(v Viewer) bool { return !v.Admin && b.config.Logins() }

// isParty reports whether the viewer owns a task, or sells to it.
func (v Viewer) isParty(t *Task) bool {
	return t.Site == "" && v.owns(t.Owner) || slices.ContainsFunc(t.Deals, func(d *Deal) bool { return d.involves(v.Name) })
}

func limitOf(asked int) int {
	const usual, most = 100, 5000
	return min(cmp.Or(max(asked, 0), usual), most)
}

// Task returns one of the viewer's tasks in full. For its owner, that renews its lease and sends it roaming again.
func (b *Board) Task(v Viewer, id string) (client.MarketTask, error) {
	t, err := b.attend(v, id)
	if err != nil {
		return client.MarketTask{}, err
	}
	shown := b.show(v, t)
	for _, d := range t.Deals {
		shown.Deals = append(shown.Deals, d.show(v))
	}
	if unanswered := len(t.Deals) == int(t.Step) && t.backlog == 0; unanswered && t.State != wire.TaskRefused && t.State != wire.TaskDone && t.State != wire.TaskAssigned {
		if s, err := b.shapeOf(t); err == nil {
			shown.Closest = b.closest(t, s)
		}
	}
	return shown, nil
}

// Underway is Task for a caller that is only waiting for the end, and needs no description until then.
func (b *Board) Underway(v Viewer, id string) bool {
	t, err := b.attend(v, id)
	return err == nil && !client.MarketTask{State: t.State}.Ended()
}

// Retry sends an attended request round the other sites again, since they do not tell it of their new offers.
func (b *Board) Retry(v Viewer, id string) {
	if t, err := b.find(v, id); err == nil && t.Attended {
		b.roam(t)
	}
}

func (b *Board) show(v Viewer, t *Task) client.MarketTask {
	own := v.owns(t.Owner)
	shown := client.MarketTask{
		ID: t.ID, Side: t.side(), Owner: t.shown(), State: t.State, Step: int(t.Step) + 1, Steps: 1, Price: t.price,
		Posted: timeOf(t.Stamp), Deadline: timeOf(t.Expires), DeadlineGiven: t.Terms.Deadline != 0,
		Backlog: int(t.backlog), Searching: t.roaming,
	}
	steps := t.queries()
	shown.Steps = max(1, len(steps))
	if own {
		shown.Owner, shown.Name, shown.Reason = t.Owner, t.Name, t.Reason
	}
	switch {
	case b.hides(v) && !v.isParty(t):
		shown.Owner = ""
		if s, err := b.shapeOf(t); err == nil && !t.discreet() {
			shown.Items = s.items()
		}
	case !own && t.discreet():
	case t.standing():
		shown.MQL = summary(t, own)
	default:
		shown.MQL = b.current(steps, own)
	}
	return shown
}

// public hides how far a party would go.
func public(terms mql.Terms, own bool) mql.Terms {
	if !own {
		terms.Limit, terms.Limited, terms.Decay, terms.Evaluate = 0, false, 0, ""
	}
	return terms
}

func summary(o *Task, own bool) string {
	names := make([]string, len(o.Views))
	for i, v := range o.Views {
		names[i] = v.Name + ".*"
	}
	return strings.TrimSpace("Provide " + strings.Join(names, ", ") + " " + public(o.Terms, own).String())
}

// current writes a task with the names that its items have now.
func (b *Board) current(steps []mql.Query, own bool) string {
	for i, step := range steps {
		steps[i].Terms = public(step.Terms, own)
		steps[i].Select = mql.Rename(step.Select, func(name mql.Name) mql.Name {
			return mql.Name{Scope: name.Scope, Item: b.catalogue.Current(name.Item)}
		})
		mql.EachTest(steps[i].Where, func(c *mql.Condition[mql.Name]) { c.Previous = b.catalogue.Current(c.Previous) })
	}
	return mql.Format(steps)
}

// Tasks lists tasks, newest first. An alias is never matched to its owner.
func (b *Board) Tasks(v Viewer, list client.MarketList) []client.MarketTask {
	b.Tick()
	found := node.NewPage[client.MarketTask](limitOf(list.Limit), node.ReplyBytes)
	b.byAge.Descend(func(t *Task) bool {
		own := v.owns(t.Owner)
		if t.Site != "" || v.Bounded && !own || list.Side != "" && list.Side != t.side() || list.State != "" && list.State != t.State ||
			list.Owner != "" && list.Owner != t.shown() && (!own || list.Owner != t.Owner) {
			return true
		}
		if list.Owner != "" && b.hides(v) && !v.isParty(t) {
			return true
		}
		return found.Add(b.show(v, t))
	})
	return found.Items
}

// Deals lists the deals that the viewer is a party to, newest first.
func (b *Board) Deals(v Viewer, list client.MarketList) []client.MarketDeal {
	b.Tick()
	found := node.NewPage[client.MarketDeal](limitOf(list.Limit), node.ReplyBytes)
	b.dealLog.Descend(func(d *Deal) bool {
		if !v.Admin && !d.involves(v.Name) || list.State != "" && list.State != d.State || list.Owner != "" && v.Admin && !d.involves(list.Owner) {
			return true
		}
		return found.Add(d.show(v))
	})
	return found.Items
}

func (d *Deal) involves(name string) bool {
	return d.task.Site == "" && d.task.Owner == name ||
		slices.ContainsFunc(d.Sales, func(s Sale) bool { return s.Site == "" && s.Seller == name })
}

// show gives a seller only its own share, and the buyer's alias if it has one.
func (d *Deal) show(v Viewer) client.MarketDeal {
	buyer := v.Admin || d.task.Site == "" && v.Name == d.task.Owner
	shown := client.MarketDeal{
		ID: d.ID, Task: d.task.ID, Buyer: d.task.shown(), Time: timeOf(d.Stamp), State: d.State, MarketPlan: d.plan(),
		Reason: d.Reason, SellerLeft: d.SellerLeft, Rows: d.Result.Rows, Pages: d.Result.Pages,
	}
	if buyer {
		shown.Buyer, shown.Loan = d.task.who(), d.Loan
		return shown
	}
	all := shown.Sales
	shown.MarketPlan = client.MarketPlan{How: d.How}
	for i, sale := range d.Sales {
		if sale.Site == "" && sale.Seller == v.Name {
			shown.Sales, shown.Price = append(shown.Sales, all[i]), shown.Price+sale.Price
		}
	}
	return shown
}

func (d *Deal) plan() client.MarketPlan {
	plan := client.MarketPlan{Price: d.price(), How: d.How, Columns: d.Columns, Missing: d.Missing, Joins: d.Joins, Note: d.Note}
	for _, sale := range d.Sales {
		plan.Sales = append(plan.Sales, client.MarketSale{
			Offer: sale.Offer, Seller: cmp.Or(sale.Alias, sale.Seller), Site: sale.Site, Price: sale.Price, Part: sale.Part, Rows: sale.Rows,
		})
	}
	for _, part := range d.Parts {
		plan.Sales[part.Sale].Queries = append(plan.Sales[part.Sale].Queries, part.Job.Query)
	}
	return plan
}
