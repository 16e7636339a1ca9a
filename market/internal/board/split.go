package board

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/rowset"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// direct reports whether one job gives the answer as it stands.
func (p *plan) direct() bool {
	if len(p.blocks) > 1 || len(p.blocks[0]) > 1 || p.request.allSellers {
		return false
	}
	q := p.request.query
	return p.blocks[0][0].selects() || q.Plain() && !slices.ContainsFunc(q.Where, func(c mql.Condition[mql.Name]) bool { return !isSimple(c) })
}

// isSimple reports whether a condition fits a job's tables, and so any seller can test it.
func isSimple[C comparable](c mql.Condition[C]) bool {
	return c.Other == nil && mql.Operator(c.Op) != ""
}

func canTest[C comparable](block []*share, c mql.Condition[C]) bool {
	return isSimple(c) || allSelect(block)
}

func allSelect(block []*share) bool {
	return !slices.ContainsFunc(block, func(s *share) bool { return !s.selects() })
}

// split turns a plan into a deal: a sale for each offer, a job for each share, and what is left for the broker to do.
func (p *plan) split() *Deal {
	d, first := &Deal{}, p.blocks[0][0]
	switch {
	case p.direct():
		d.addPart(first, mql.Rename(*p.request.query, first.reading.home))
		for i := range p.request.query.Outputs {
			d.Outputs = append(d.Outputs, Cell{Column: i})
		}
	case len(p.blocks) == 1:
		d.unite(p.request, p.blocks[0])
	default:
		d.joinBlocks(p.request, p.blocks)
	}
	for _, s := range p.blocks[0] {
		for _, joined := range s.reading.spellJoins() {
			if !slices.Contains(d.Joins, joined) {
				d.Joins = append(d.Joins, joined)
			}
		}
	}
	return d
}

// unite gives every seller the same question, and as much of the work as adds up rightly.
func (d *Deal) unite(request *shape, block []*share) {
	u := &union{request: request}
	finish := u.divide(*request.query, block)
	var columns []rowset.Column
	for _, o := range u.job.Outputs {
		kind := value.Number
		if o.Func == "" || o.Func == mql.Min || o.Func == mql.Max {
			kind = value.Unknown
			for _, s := range block {
				kind = value.Common(kind, s.trusted(s.reading.home(o.Column)))
			}
		}
		columns = append(columns, rowset.Column{Name: block[0].column(block[0].reading.home(o.Column)).name, Type: kind})
	}
	for i, s := range block {
		part := d.addPart(s, mql.Rename(u.job, s.reading.home))
		part.Unites = i > 0
		if request.allSellers {
			part.Label = s.task.shown()
		}
	}
	d.Parts[0].Columns = columns
	d.Finish = new(mql.Rename(finish, func(column int) Cell {
		if column == labelColumn {
			column = len(columns)
		}
		return Cell{Column: column}
	}))
}

// trusted is the type by which the broker may compare a column. Only a seller that selects says of which types the
// market knows nothing; any other may call them text.
func (s *share) trusted(at slot) *value.Type {
	kind := s.column(at).kind
	if kind.Kind == wire.ColumnText && !s.selects() {
		return value.Doubtful
	}
	return kind
}

// labelColumn stands for the column that the broker adds after a job's own, to say whose a row is.
const labelColumn = -1

// A union is the job that each of several sellers runs.
type union struct {
	request *shape
	job     mql.Select[mql.Name]
}

// fetch adds to what the job returns, and gives the column.
func (u *union) fetch(function string, name mql.Name) int {
	if u.request.isLabel(name) {
		return labelColumn
	}
	o := mql.Output[mql.Name]{Func: function, Column: name}
	if !slices.Contains(u.job.Outputs, o) {
		u.job.Outputs = append(u.job.Outputs, o)
	}
	return slices.Index(u.job.Outputs, o)
}

// divide fills in the job, and returns what must be done with the rows of all.
func (u *union) divide(q mql.Select[mql.Name], block []*share) mql.Select[int] {
	where := q.Where
	q.Where = nil
	for _, c := range where {
		if canTest(block, c) {
			u.job.Where = append(u.job.Where, c)
		} else {
			q.Where = append(q.Where, c)
		}
	}
	if allSelect(block) && q.Aggregates() {
		return u.divideAggregates(q)
	}
	if allSelect(block) {
		u.job.Distinct, u.job.First = q.Distinct, q.First
		if q.First > 0 {
			u.job.Order = slices.DeleteFunc(slices.Clone(q.Order), func(key mql.Order[mql.Name]) bool { return u.request.isLabel(key.Column) })
		}
	}
	finish := mql.Rename(q, func(name mql.Name) int {
		if name.Item == mql.Star {
			return 0
		}
		return u.fetch("", name)
	})
	if len(u.job.Outputs) == 0 {
		u.fetch("", u.request.needs[0])
	}
	return finish
}

// divideAggregates has each seller aggregate its own rows. An average travels as a sum and a count.
func (u *union) divideAggregates(q mql.Select[mql.Name]) mql.Select[int] {
	merged := func(o mql.Output[mql.Name]) mql.Output[int] {
		switch o.Func {
		case mql.Count, mql.CountRows:
			count := u.fetch(o.Func, o.Column)
			return mql.Output[int]{Func: mql.Count, Column: count, Weight: &count}
		case mql.Avg:
			return mql.Output[int]{Func: mql.Avg, Column: u.fetch(mql.Sum, o.Column), Weight: new(u.fetch(mql.Count, o.Column))}
		}
		return mql.Output[int]{Func: o.Func, Column: u.fetch(o.Func, o.Column)}
	}
	finish := mql.Select[int]{Distinct: q.Distinct, First: q.First}
	for _, name := range q.Group {
		finish.Group = append(finish.Group, u.fetch("", name))
		if !u.request.isLabel(name) {
			u.job.Group = append(u.job.Group, name)
		}
	}
	for _, o := range q.Outputs {
		finish.Outputs = append(finish.Outputs, merged(o))
	}
	for _, key := range q.Order {
		finish.Order = append(finish.Order, mql.Order[int]{Output: merged(key.Output), Desc: key.Desc})
	}
	if len(q.Group) > 0 && len(u.job.Group) == 0 {
		// A seller with no rows still returns its count, and is no group.
		finish.Where = []mql.Condition[int]{{Op: ">", Column: u.fetch(mql.CountRows, mql.Name{Item: mql.Star}), Values: []string{"0"}}}
	}
	return finish
}

// joinBlocks has each block return the items that are needed of it, and leaves the rest to the broker.
func (d *Deal) joinBlocks(request *shape, blocks [][]*share) {
	rd := blocks[0][0].reading
	q := mql.Rename(*request.query, rd.home)
	jobs := make([]mql.Select[slot], len(blocks))
	q.Where = slices.DeleteFunc(rd.withoutJoins(q.Where), func(c mql.Condition[slot]) (tested bool) {
		for i, block := range blocks {
			if own, ok := localize(c, block); ok {
				jobs[i].Where, tested = append(jobs[i].Where, own), true
			}
		}
		return tested
	})
	blockOf := func(table int) int {
		return slices.IndexFunc(blocks, func(block []*share) bool { return block[0].views[table] != nil })
	}
	fetch := func(at slot) Cell {
		if at.item == mql.Star {
			return Cell{}
		}
		block, o := blockOf(at.table), mql.Output[slot]{Column: at}
		if !slices.Contains(jobs[block].Outputs, o) {
			jobs[block].Outputs = append(jobs[block].Outputs, o)
		}
		return Cell{len(slices.Concat(blocks[:block]...)), slices.Index(jobs[block].Outputs, o)}
	}
	on := make([][]Equality, len(blocks))
	for _, j := range rd.joins {
		from, to := blockOf(j.from), blockOf(j.to)
		for _, pair := range j.slots() {
			kind := value.Joining(commonType(blocks[from], pair[0]), commonType(blocks[to], pair[1]))
			if from > to {
				on[from] = append(on[from], Equality{Column: fetch(pair[0]).Column, Equals: fetch(pair[1]), Type: kind})
			} else if to > from {
				on[to] = append(on[to], Equality{Column: fetch(pair[1]).Column, Equals: fetch(pair[0]), Type: kind})
			}
		}
	}
	d.Finish = new(mql.Rename(q, fetch))
	for i, block := range blocks {
		first := len(d.Parts)
		for n, s := range block {
			d.addPart(s, jobs[i]).Unites = n > 0
		}
		d.Parts[first].On = on[i]
		for _, o := range jobs[i].Outputs {
			column := rowset.Column{Name: block[0].column(o.Column).name, Type: value.Unknown}
			for _, s := range block {
				column.Type = value.Common(column.Type, s.trusted(o.Column))
			}
			d.Parts[first].Columns = append(d.Parts[first].Columns, column)
		}
	}
}

// localize writes a condition in a block's own slots, if it has them all, or others that the joins make equal.
func localize(c mql.Condition[slot], block []*share) (own mql.Condition[slot], ok bool) {
	ok = canTest(block, c)
	own = mql.RenameWhere([]mql.Condition[slot]{c}, func(s slot) slot {
		for _, same := range block[0].reading.joined(s, true) {
			if block[0].views[same.table] != nil {
				return same
			}
		}
		ok = false
		return s
	})[0]
	return own, ok
}

// addPart gives a share a question as its job.
func (d *Deal) addPart(s *share, q mql.Select[slot]) *Part {
	t := s.task
	at := slices.IndexFunc(d.Sales, func(sale Sale) bool { return sale.Offer == t.ID && sale.Site == t.Site })
	if at < 0 {
		at, d.Sales = len(d.Sales), append(d.Sales, Sale{Offer: t.ID, Seller: t.Owner, Alias: t.Alias, Site: t.Site, Price: s.price})
	}
	if sale := &d.Sales[at]; s.isPart() {
		sale.Part = true
		if sale.Rows != "" {
			sale.Rows += "; "
		}
		sale.Rows += s.spellRows()
	}
	d.Parts = append(d.Parts, Part{Sale: at, Job: s.job(q)})
	return &d.Parts[len(d.Parts)-1]
}

func (s *share) job(q mql.Select[slot]) (job client.MarketJob) {
	steps := s.reading.walk(func(table int) bool { return s.views[table] != nil })
	field := func(at slot) client.MarketField {
		return client.MarketField{Table: slices.IndexFunc(steps, func(s step) bool { return s.table == at.table }), Column: s.column(at).name}
	}
	q.Where = s.reading.withoutJoins(slices.Clone(q.Where))
	described := q
	for _, step := range steps {
		table := client.MarketTable{View: s.views[step.table].name}
		for _, pair := range step.by.slots() {
			described.Where = append(slices.Clip(described.Where), mql.Condition[slot]{Op: "=", Column: pair[0], Other: &pair[1]})
			own := slices.Index([]int{pair[0].table, pair[1].table}, step.table)
			table.Join = append(table.Join, client.MarketJoin{Column: field(pair[own]).Column, Equals: field(pair[1-own]), Refers: own == 0 && s.selects()})
		}
		job.Tables = append(job.Tables, table)
	}
	job.Query = s.describe(described)
	for _, o := range q.Outputs {
		job.Columns = append(job.Columns, field(o.Column))
	}
	if s.selects() {
		q.Where = slices.Concat(q.Where, s.except)
		job.Select, _ = json.Marshal(mql.Rename(q, field)) // It holds only text and numbers.
		return job
	}
	for _, c := range q.Where {
		at := field(c.Column)
		job.Tables[at.Table].Where = append(job.Tables[at.Table].Where, client.MarketCondition{Column: at.Column, Op: c.Op, Values: c.Values})
	}
	return job
}

// describe writes a job much like MQL.
func (s *share) describe(q mql.Select[slot]) string {
	const mostSpelt = 20
	named := mql.Rename(q, func(at slot) mql.Name { return mql.Name{Scope: s.views[at.table].name, Item: s.column(at).name} })
	mql.EachTest(named.Where, func(c *mql.Condition[mql.Name]) {
		if len(c.Values) > mostSpelt && s.selects() {
			c.Values = append(slices.Clip(c.Values[:mostSpelt]), fmt.Sprintf("and %d more", len(c.Values)-mostSpelt))
		}
	})
	if len(s.except) > 0 {
		return "Get " + named.String() + ", but for the rows that others sell"
	}
	return "Get " + wire.Clip(named.String(), mql.MaxBytes)
}
