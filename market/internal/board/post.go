package board

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"unique"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/catalogue"
	"github.com/coppice-mq/coppice/market/internal/cover"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

const (
	maxAllow = 1000
	maxWords = 1000
	maxName  = 256
	// maxOfferBytes lets the views of several offers travel in one message.
	maxOfferBytes = 512 << 10
)

var idPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// ValidID reports whether a client may use id as the ID of a task or an attempt.
func ValidID(id string) bool { return idPattern.MatchString(id) }

// Post launches a task for an owner, and returns its ID, and how it was read if it is in plain language.
// Posting an ID again changes nothing.
func (b *Board) Post(owner string, post client.MarketPost) (string, *client.MarketPlain, error) {
	b.Tick()
	if old := b.tasks[post.ID]; old != nil {
		if old.Owner != owner || old.Site != "" {
			return "", nil, wire.Errorf(wire.CodeConflict, "the ID %q is taken; choose another", post.ID)
		}
		return old.ID, nil, nil
	}
	t, s, plain, err := b.build(owner, post)
	if err != nil {
		return "", nil, err
	}
	old := b.named[[2]string{owner, t.Name}]
	if old == nil {
		if err := b.checkRoom(owner); err != nil {
			return "", nil, err
		}
	}
	t.Stamp = b.nextStamp()
	for t.ID == "" || b.tasks[t.ID] != nil {
		t.ID = "t" + strconv.FormatInt(b.nextStamp(), 36)
	}
	b.remember(t)
	if old != nil {
		b.replace(old, t)
	}
	b.open(t, s, t.side())
	return t.ID, plain, nil
}

func (b *Board) checkRoom(owner string) error {
	if b.counts.live >= b.config.MaxTasks || b.live[owner] >= b.config.MaxTasksEach {
		return wire.Errorf(wire.CodeLimit, "the market holds at most %d tasks, and %d for one owner; "+
			"cancel some, or raise market.max_tasks or market.max_tasks_each", b.config.MaxTasks, b.config.MaxTasksEach)
	}
	return nil
}

// build checks a post and makes its task, without changing the board.
func (b *Board) build(owner string, post client.MarketPost) (*Task, *shape, *client.MarketPlain, error) {
	if err := checkPost(post); err != nil {
		return nil, nil, nil, err
	}
	t := &Task{
		ID: post.ID, Owner: unique.Make(owner).Value(), Rare: nothingRare, alarmAt: -1, Offer: len(post.Views) > 0,
		Private: post.Private, MayLoan: post.Loan, Circle: post.Circle, Local: post.Local, Attended: post.Attended,
	}
	if post.Name != "" || post.Anonymous || len(post.Allow)+len(post.Views)+len(post.Words) > 0 {
		t.Rare = &Rare{Name: post.Name, Allow: post.Allow, Views: post.Views, Words: post.Words}
	}
	if post.Anonymous {
		t.Alias = b.config.Alias()
	}
	if t.standing() {
		var err error
		if t.Terms, err = mql.ParseTerms(post.MQL, mql.Terms{}, true); err != nil {
			return nil, nil, nil, err
		}
		s, err := b.offerShape(t.Views)
		return t, s, nil, cmp.Or(err, b.checkFunction(owner, t.Terms))
	}
	steps, plain, err := b.read(t, post)
	if err != nil {
		return nil, nil, nil, err
	}
	s, err := b.firstShape(t, steps)
	return t, s, plain, err
}

func checkPost(post client.MarketPost) error {
	switch {
	case post.ID != "" && !ValidID(post.ID):
		return invalid("an ID has 1 to 64 letters, digits, - and _, unlike %.80q", post.ID)
	case len(post.Name) > maxName || len(post.Allow) > maxAllow || len(post.Words) > maxWords:
		return invalid("a task has a name of at most %d bytes, %d allowed names and %d words", maxName, maxAllow, maxWords)
	case post.Circle && post.Local:
		return invalid("a task cannot both go round the circle and stay local; choose one")
	case len(post.Words) > 0 && len(post.Views) == 0:
		return invalid("only an offer of views brings words; use `coppice market define word` for others")
	case post.Template != "" && post.MQL != "", post.Template == "" && len(post.Values) > 0:
		return invalid("give either MQL, or a template and its values")
	}
	if len(post.Views)+len(post.Allow) > 0 {
		if encoded, _ := json.Marshal(post); len(encoded) > maxOfferBytes { // A post came as JSON.
			return invalid("the task takes %d bytes to describe, and the most is %d; split it", len(encoded), maxOfferBytes)
		}
	}
	for _, word := range post.Words {
		if _, err := catalogue.Check(asWord(word)); err != nil {
			return err
		}
	}
	return nil
}

func asWord(e client.MarketEntry) client.MarketEntry {
	return client.MarketEntry{Kind: wire.EntryWord, Name: e.Name, Class: e.Class, Value: e.Value}
}

// read sets a task's MQL from a template, plain language or MQL itself.
func (b *Board) read(t *Task, post client.MarketPost) (steps []mql.Query, plain *client.MarketPlain, err error) {
	t.Text = post.MQL
	if post.Template != "" {
		if t.Text, err = b.catalogue.Build(t.Owner, post.Template, post.Values); err != nil {
			return nil, nil, err
		}
	}
	if steps, plain, err = b.catalogue.Read(t.Text); err != nil {
		return nil, nil, err
	}
	counted, err := b.nameCounted(steps)
	if err != nil {
		return nil, nil, err
	}
	if plain != nil || counted {
		t.Text = mql.Format(steps)
	}
	t.Offer, t.Terms = steps[0].Offer, steps[0].Terms
	if t.Offer && (t.Circle || t.MayLoan) {
		return nil, nil, invalid("only a request can borrow or go round the circle; every offer is open to circles unless it is local")
	}
	return steps, plain, nil
}

// nameCounted gives a table to a count(*) that stands alone, if only one can be meant.
func (b *Board) nameCounted(steps []mql.Query) (changed bool, err error) {
	for _, step := range steps {
		unnamed := func(name mql.Name) bool {
			return name == mql.Name{Item: mql.Star} || step.Terms.AllSellers && name.IsSeller()
		}
		if slices.ContainsFunc(step.Columns(), func(name mql.Name) bool { return !unnamed(name) }) {
			continue
		}
		entity, only := b.index.onlyEntity()
		at := slices.IndexFunc(step.Outputs, func(o mql.Output[mql.Name]) bool { return o.Func == mql.CountRows })
		if !only || at < 0 {
			return false, invalid("the question names no table; to count the rows of one, write count(TABLE.*)")
		}
		step.Outputs[at].Column.Scope, changed = entity, true
	}
	return changed, nil
}

// contradicts reports whether no row can meet the conditions, whatever their columns hold.
func contradicts(where []mql.Condition[mql.Name]) bool {
	chained := false
	mql.EachTest(where, func(c *mql.Condition[mql.Name]) {
		chained = chained || len(c.Values) == 0 && c.Other == nil && mql.Operator(c.Op) != ""
	})
	if chained || len(where) == 0 || len(where) == 1 && !where[0].Joins() {
		return false
	}
	return !cover.Possible(where, func(mql.Name) cover.Column { return cover.Column{Type: value.Unknown} })
}

// firstShape also checks the later steps, so that a chain does not pay for a start that it cannot finish.
func (b *Board) firstShape(t *Task, steps []mql.Query) (first *shape, err error) {
	if t.Offer {
		first, err = b.offerShape([]client.MarketView{viewOf(steps[0])})
		return first, cmp.Or(err, b.checkFunction(t.Owner, t.Terms))
	}
	for _, step := range steps {
		s, err := b.requestShape(step, nil)
		if err = cmp.Or(err, b.checkFunction(t.Owner, step.Terms)); err != nil {
			return nil, err
		}
		if contradicts(s.query.Where) {
			return nil, invalid("no row can meet %.400s; to get the rows that meet either of two conditions, join them with \"or\"", mql.FormatWhere(step.Where))
		}
		first = cmp.Or(first, s)
	}
	return first, nil
}

func (b *Board) checkFunction(owner string, terms mql.Terms) error {
	if terms.Evaluate != "" && b.catalogue.Function(owner, terms.Evaluate) == nil {
		return invalid("there is no function %q to evaluate with; `coppice market define function` makes one", terms.Evaluate)
	}
	return nil
}

// replace ends a task in favour of its relaunch, which takes over the jobs of an offer.
func (b *Board) replace(old, t *Task) {
	if old.standing() && t.standing() {
		b.handOver(old, t)
	}
	b.withdraw(old, wire.TaskReplaced, "it was launched again, as task "+t.ID)
}

// Cancel withdraws a task. A request that is assigned cannot be, as its sellers are at work.
func (b *Board) Cancel(v Viewer, id string) error {
	b.Tick()
	t, err := b.find(v, id)
	if err != nil {
		return err
	}
	if t.State == wire.TaskOpen || t.Offer {
		b.withdraw(t, wire.TaskWithdrawn, "its owner withdrew it")
	}
	return nil
}

// Revise changes the terms of a task that is open, or revives one that ended without paying for its present step.
func (b *Board) Revise(v Viewer, id, terms string) error {
	b.Tick()
	t, err := b.find(v, id)
	if err != nil {
		return err
	}
	if err := b.checkRevisable(t); err != nil {
		return err
	}
	revised := *t
	if revised.Terms, err = mql.ParseTerms(terms, t.Terms, t.Offer); err != nil {
		return err
	}
	if revised.Terms.AllSellers != t.Terms.AllSellers {
		return invalid("\"all sellers\" changes the question, and not just its terms; post a new one")
	}
	s, err := b.shapeOf(&revised)
	if err = cmp.Or(err, b.checkFunction(t.Owner, revised.Terms)); err != nil {
		return err
	}
	if !t.isLive() {
		t.Attended, t.edit().Reason = false, "" // Whoever waited for it has gone.
	}
	b.shut(t)
	t.Terms = revised.Terms
	b.open(t, s, wire.EventRevised)
	return nil
}

func (b *Board) checkRevisable(t *Task) error {
	switch {
	case t.State == wire.TaskOpen:
		return nil
	case t.State == wire.TaskAssigned || len(t.Deals) > int(t.Step) || t.Offer && (t.standing() || t.State == wire.TaskDone):
		return wire.Errorf(wire.CodeConflict, "task %s is %s and cannot be revised; post a new one", t.ID, t.State)
	case b.named[[2]string{t.Owner, t.Name}] != nil:
		return wire.Errorf(wire.CodeConflict, "another task is named %q now; revise that one", t.Name)
	}
	return b.checkRoom(t.Owner)
}

// Quote says what a request would buy now, from this site and from the bids that others made for it at each step.
// If its price is too low, the quote says so, and gives the plan that a higher one would buy here.
func (b *Board) Quote(v Viewer, post client.MarketPost, far [Steps + 1][]Bid) (client.MarketQuote, error) {
	t, s, plain, err := b.passer(v.Name, post)
	if err != nil {
		return client.MarketQuote{}, err
	}
	quote := client.MarketQuote{MQL: t.Text, Plain: plain}
	groups := b.suitable(s)
	var found *purchase
	if !t.Circle && (!s.allSellers || !b.mayRoam(t)) {
		found = b.bargain(t, s, groups)
	}
	for step := 0; step <= Steps && found == nil; step++ {
		found, _ = b.chooseAmong(t, step, far[step]) // Closest says why not.
	}
	if found == nil {
		quote.Closest = b.closest(t, s)
		t.price, t.Terms = client.MostCredits, mql.Terms{}
		found = b.bargain(t, s, groups)
	}
	if found != nil {
		quote.Plan = new(draft(t, found).plan())
		for i := range quote.Plan.Sales {
			if sale := &quote.Plan.Sales[i]; b.hides(v) { // Nobody is a party to a quote.
				sale.Seller, sale.Rows = hiddenSeller, ""
			}
		}
	}
	return quote, nil
}

// passer makes a request that is only passing through.
func (b *Board) passer(owner string, post client.MarketPost) (*Task, *shape, *client.MarketPlain, error) {
	b.Tick()
	t, s, plain, err := b.build(owner, post)
	if err != nil {
		return nil, nil, nil, err
	}
	if t.Offer {
		return nil, nil, nil, invalid("only a request has a quote; start it with Get")
	}
	t.State, t.Attended, t.price, t.edit().passing = wire.TaskOpen, false, t.Terms.Price, s
	return t, s, plain, nil
}
