package board

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/catalogue"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// Steps is the last step of negotiation, at which every price has reached its limit.
const Steps = 5

// A Task is an agent: a request or an offer. Its exported fields are its stored form.
type Task struct {
	ID    string `json:"id"`
	Owner string `json:"owner"`
	// Text is the MQL as posted, and Terms those of the present step, as revised.
	Text  string    `json:"mql,omitempty"`
	Terms mql.Terms `json:"terms"`
	State string    `json:"state"`
	// Stamp orders tasks. Since is when the present terms began, or when the task ended. Expires is 0 for never.
	Stamp   int64 `json:"stamp"`
	Since   int64 `json:"since"`
	Expires int64 `json:"expires,omitempty"`
	Step    uint8 `json:"step,omitempty"`

	Offer    bool `json:"offer,omitempty"`
	Private  bool `json:"private,omitempty"`
	MayLoan  bool `json:"loan,omitempty"`
	Circle   bool `json:"circle,omitempty"`
	Local    bool `json:"local,omitempty"`
	Attended bool `json:"attended,omitempty"`
	// lastCall is true once a request that may borrow is near its deadline.
	lastCall bool

	// Rare is shared by all tasks that have none of it, so change it only through edit.
	*Rare

	group *group
	// price is the bid or ask now, after decay.
	price client.Credits
	// alarm is when the clock next matters to the task.
	alarm            int64
	alarmAt, backlog int32
}

// Rare is what most standing tasks lack. Keeping it apart saves half their memory.
type Rare struct {
	Name  string `json:"name,omitempty"`
	Alias string `json:"alias,omitempty"`
	// Site is set for a task whose home is another site.
	Site  string               `json:"site,omitempty"`
	Allow []string             `json:"allow,omitempty"`
	Views []client.MarketView  `json:"views,omitempty"`
	Words []client.MarketEntry `json:"words,omitempty"`
	// Carried holds the previous step's columns, by folded name.
	Carried map[string][]string `json:"carried,omitempty"`
	Deals   []*Deal             `json:"deals,omitempty"`
	Reason  string              `json:"reason,omitempty"`

	lent []*catalogue.Entry
	// loan is what is being tried on top of the price, and seen the last call from the owner of an attended task.
	loan client.Credits
	seen int64
	// passing is the shape of a task that is being matched without being indexed.
	passing *shape
	// roaming is true while other sites are being asked, and far is what came closest there. among is why the bids
	// so far will not do.
	roaming bool
	// stale is true if there has been news of the other sites since it left.
	stale      bool
	far, among string
}

var nothingRare = &Rare{}

func (t *Task) edit() *Rare {
	if t.Rare == nothingRare {
		t.Rare = &Rare{}
	}
	return t.Rare
}

// visit renews the lease of an attended task.
func (t *Task) visit(now int64) {
	if t.Attended {
		t.edit().seen = now
	}
}

func (t *Task) side() string {
	if t.Offer {
		return wire.MarketOffer
	}
	return wire.MarketRequest
}

func (t *Task) isLive() bool { return t.State == wire.TaskOpen || t.State == wire.TaskAssigned }

// standing is true for an offer that a deal does not use up.
func (t *Task) standing() bool { return len(t.Views) > 0 }

// discreet is true for a task whose items are not for everyone to see.
func (t *Task) discreet() bool { return t.Private || len(t.Allow) > 0 }

// who is the owner as an allow list or a policy names it.
func (t *Task) who() string { return atSite(t.Owner, t.Site) }

// shown is the owner as others see it.
func (t *Task) shown() string { return atSite(cmp.Or(t.Alias, t.Owner), t.Site) }

func atSite(name, site string) string {
	if site == "" {
		return name
	}
	return name + "@" + site
}

func (t *Task) admits(other *Task) bool {
	if other.Site != "" && t.Local {
		return false
	}
	return len(t.Allow) == 0 || slices.Contains(t.Allow, other.who()) || slices.Contains(t.Allow, atSite("*", other.Site))
}

// A price that perishes uses its limit as the end of its decay, so it does not bargain as well.
func (t *Task) negotiable() bool {
	return t.Terms.Limited && t.Terms.Decay == 0 && t.Terms.Limit != t.Terms.Price
}

// priceAt is the bid or ask at a step of negotiation.
func (t *Task) priceAt(step int) client.Credits {
	if !t.negotiable() {
		return t.price + t.loan
	}
	return t.price + (t.Terms.Limit-t.price)*client.Credits(step)/Steps + t.loan
}

func (t *Task) ceilingAt(step int) client.Credits { return t.Terms.Ceiling(t.priceAt(step)) }

// decayed returns the price at a time, and when it next moves, or 0.
func (t *Task) decayed(now int64) (price client.Credits, next int64) {
	terms := t.Terms
	if terms.Decay == 0 {
		return terms.Price, 0
	}
	minutes := max(now-t.Since, 0) / int64(time.Minute)
	if way := max(terms.Limit-terms.Price, terms.Price-terms.Limit); minutes >= int64((way+terms.Decay-1)/terms.Decay) {
		return terms.Limit, 0
	}
	moved := terms.Decay * client.Credits(minutes)
	if t.Offer {
		moved = -moved
	}
	return terms.Price + moved, t.Since + (minutes+1)*int64(time.Minute)
}

// loanFrom is when the last tenth of the task's life begins.
func (t *Task) loanFrom() int64 { return t.Expires - (t.Expires-t.Since)/10 }

// queries returns the steps of a task that has no views, with the present terms in the present one.
func (t *Task) queries() []mql.Query {
	steps, err := mql.Parse(t.Text)
	if err != nil {
		return nil // Only a standing offer or a guest has no MQL.
	}
	steps[t.Step].Terms = t.Terms
	return steps
}

// isLastStep spares most tasks the parsing of their MQL.
func (t *Task) isLastStep() bool {
	return !strings.Contains(mql.Fold(t.Text), "then") || int(t.Step)+1 >= len(t.queries())
}

// views returns what an offer publishes.
func (t *Task) views() []client.MarketView {
	if t.standing() {
		return t.Views
	}
	return []client.MarketView{viewOf(t.queries()[0])}
}

// viewOf is the table that a Provide describes: its outputs, and the items that it filters on.
func viewOf(query mql.Query) client.MarketView {
	view := client.MarketView{Where: mql.FormatWhere(query.Where)}
	for _, name := range query.Columns() {
		view.Name = cmp.Or(view.Name, name.Scope)
		if !slices.ContainsFunc(view.Columns, func(c client.MarketColumn) bool { return mql.Fold(c.Name) == mql.Fold(name.Item) }) {
			view.Columns = append(view.Columns, client.MarketColumn{Name: name.Item})
		}
	}
	return view
}

// items returns the distinct items that an open task names: all of a request's, and the first of a wide offer's.
func (t *Task) items() []string { return t.shape().items() }

func (s *shape) items() []string {
	const mostOffered = 64
	if s == nil {
		return nil
	}
	var items []string
	add := func(item string) {
		if item != mql.Star && (!s.isOffer() || len(items) < mostOffered) && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	for _, name := range s.needs {
		add(name.Item)
	}
	for _, v := range s.views {
		for _, c := range v.columns {
			add(c.item)
		}
	}
	return items
}

// shape is nil for a task that is not open.
func (t *Task) shape() *shape {
	if t.group != nil {
		return t.group.shape
	}
	return t.passing
}
