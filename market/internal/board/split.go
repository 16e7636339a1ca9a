package board

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// split turns a plan into a deal: a sale for each offer, and a job for each group of tables that one seller can join
// by itself. names are the outputs as the buyer wrote them.
func split(request *shape, p *plan, names []mql.Name) *Deal {
	d := &Deal{}
	places := make([]place, len(p.tables))
	for i, t := range p.tables {
		places[i] = d.place(t, p, places)
	}
	for i, name := range request.outputs {
		if home := p.homes[i]; home >= 0 {
			d.Columns = append(d.Columns, heading(names, i))
			d.Outputs = append(d.Outputs, d.fetch(places[home], p.tables[home].view.column(name)))
		} else {
			d.Missing = append(d.Missing, heading(names, i))
		}
	}
	for i, c := range request.where {
		home := p.homes[len(request.outputs)+i]
		d.pushDown(p, places, home, p.tables[home].view.column(c.Name), c)
	}
	for i := range d.Parts {
		d.Parts[i].Job.Query = describe(d.Parts[i].Job)
	}
	return d
}

// A place is where a table of a plan lies among the jobs.
type place struct{ part, table int }

func heading(names []mql.Name, i int) string {
	if slices.ContainsFunc(names, func(n mql.Name) bool { return n.Item == names[i].Item && n.Scope != names[i].Scope }) && names[i].Scope != "" {
		return names[i].Scope + "." + names[i].Item
	}
	return names[i].Item
}

func (d *Deal) place(t table, p *plan, places []place) place {
	own := client.MarketTable{View: t.view.name}
	if t.parent >= 0 && p.tables[t.parent].task == t.task {
		parent := places[t.parent]
		for _, pair := range t.on {
			own.Join = append(own.Join, client.MarketJoin{Column: pair[0].name, Equals: client.MarketField{Table: parent.table, Column: pair[1].name}})
		}
		job := &d.Parts[parent.part].Job
		job.Tables = append(job.Tables, own)
		return place{parent.part, len(job.Tables) - 1}
	}
	sale := slices.IndexFunc(d.Sales, func(s Sale) bool { return s.Offer == t.task.ID && s.Site == t.task.Site })
	if sale < 0 {
		sale = len(d.Sales)
		d.Sales = append(d.Sales, Sale{Offer: t.task.ID, Seller: t.task.Owner, Alias: t.task.Alias, Site: t.task.Site, Price: t.price})
	}
	at := place{part: len(d.Parts)}
	d.Parts = append(d.Parts, Part{Sale: sale, Job: client.MarketJob{Tables: []client.MarketTable{own}}})
	for _, pair := range t.on {
		on := Equality{Column: d.fetch(at, pair[0]).Column, Equals: d.fetch(places[t.parent], pair[1])}
		d.Parts[at.part].On = append(d.Parts[at.part].On, on)
	}
	return at
}

// fetch adds a column to what a job returns.
func (d *Deal) fetch(at place, c *column) Cell {
	job := &d.Parts[at.part].Job
	job.Columns = append(job.Columns, client.MarketField{Table: at.table, Column: c.name})
	return Cell{at.part, len(job.Columns) - 1}
}

// pushDown gives a condition to the table that holds its item, and to those joined to it on that item.
func (d *Deal) pushDown(p *plan, places []place, home int, filtered *column, c condition) {
	apply := func(table int, to *column) {
		own := &d.Parts[places[table].part].Job.Tables[places[table].table]
		own.Where = append(own.Where, client.MarketCondition{Column: to.name, Op: c.op, Values: c.values})
	}
	apply(home, filtered)
	for i, t := range p.tables {
		for _, pair := range t.on {
			switch {
			case c.op != "=" || places[i].part == places[t.parent].part: // An order may differ with the column's type.
			case i == home && pair[0] == filtered:
				apply(t.parent, pair[1])
			case t.parent == home && pair[1] == filtered:
				apply(i, pair[0])
			}
		}
	}
}

// describe writes a job much like MQL.
func describe(job client.MarketJob) string {
	name := func(table int, column string) string {
		return mql.Name{Scope: job.Tables[table].View, Item: column}.String()
	}
	var columns, where []string
	for _, c := range job.Columns {
		columns = append(columns, name(c.Table, c.Column))
	}
	for i, t := range job.Tables {
		for _, join := range t.Join {
			where = append(where, name(i, join.Column)+" = "+name(join.Equals.Table, join.Equals.Column))
		}
		for _, c := range t.Where {
			value := fmt.Sprintf("one of %d values", len(c.Values))
			if len(c.Values) == 1 {
				value = mql.Literal(c.Values[0])
			}
			where = append(where, name(i, c.Column)+" "+c.Op+" "+value)
		}
	}
	text := "Get " + strings.Join(columns, ", ")
	if len(where) > 0 {
		text += " where " + strings.Join(where, " and ")
	}
	return text
}

// alternatives warns of the seller's other tables that have every item too.
func alternatives(request *shape, p *plan, offer *shape, names []mql.Name) string {
	if len(p.tables) > 1 {
		return ""
	}
	chosen := p.tables[0].view
	for _, v := range offer.views {
		if v != chosen && !slices.ContainsFunc(request.needs(), func(n mql.Name) bool { return v.column(n) == nil }) {
			return fmt.Sprintf("%s answers, though %s has these items too; to choose, write %s",
				chosen.name, v.name, mql.Name{Scope: v.name, Item: names[0].Item})
		}
	}
	return ""
}
