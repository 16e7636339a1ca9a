package proxy

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/rowset"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// refusef makes an error that the buyer may read. Any other could give away what is not published.
func refusef(format string, args ...any) error {
	return wire.Errorf(wire.CodeBadRequest, format, args...)
}

// A query is a job that has been checked against what is published. It names columns by their places in fields.
type query struct {
	mql.Select[int]
	tables []*shownTable
	// joins pairs each foreign key's column with the one that it refers to.
	joins  [][2]field
	fields []field
}

// A field is a column of one of a query's tables. shown is what the buyer may be told of it.
type field struct {
	*column
	table int
	shown string
}

// sql holds only names that came from the source's own schema.
func (f field) sql() string { return alias(f.table) + "." + quote(f.name) }

func alias(table int) string { return "t" + strconv.Itoa(table) }

// translate refuses a job of which any part is unknown to it, since to leave that out would answer another question.
func (p *publication) translate(job client.MarketJob) (*query, error) {
	var asked mql.Select[client.MarketField]
	decoder := json.NewDecoder(bytes.NewReader(job.Select))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&asked); err != nil || len(asked.Outputs) == 0 || len(asked.Outputs) != len(job.Columns) || asked.First < 0 {
		return nil, refusef("its proxy does not understand the job; the proxy and the broker must be of one release")
	}
	q := &query{}
	for _, t := range job.Tables {
		at := slices.IndexFunc(p.shown, func(shown *shownTable) bool { return shown.common == t.View })
		if at < 0 {
			return nil, refusef("it offers no table %q", t.View)
		}
		q.addTable(p.shown[at])
		if err := q.addJoins(t); err != nil {
			return nil, err
		}
	}
	var failure error
	own := mql.Rename(asked, func(name client.MarketField) int {
		f, err := q.offered(name)
		failure = errors.Join(failure, err)
		return q.place(f)
	})
	if failure != nil {
		return nil, failure
	}
	// The seller's own conditions come first, so that no error can tell of a row that they leave out.
	own.Where = append(q.Where, own.Where...)
	q.Select = own
	return q, q.check()
}

func (q *query) addTable(t *shownTable) {
	q.Where = append(q.Where, mql.RenameWhere(t.where, func(c *column) int {
		return q.place(field{c, len(q.tables), t.shownName(c)})
	})...)
	q.tables = append(q.tables, t)
}

func (q *query) addJoins(t client.MarketTable) error {
	index := len(q.tables) - 1
	if index > 0 && len(t.Join) == 0 || len(t.Where) > 0 {
		return refusef("table %q is joined to nothing, or has conditions outside the job's select", t.View)
	}
	for _, join := range t.Join {
		own, errOwn := q.offered(client.MarketField{Table: index, Column: join.Column})
		other, errOther := q.offered(join.Equals)
		if err := errors.Join(errOwn, errOther); err != nil {
			return err
		}
		if !join.Refers {
			own, other = other, own
		}
		if value.Joining(own.kind, other.kind).IsMixed() {
			return refusef("%s and %s cannot be joined, as they have different types", own.shown, other.shown)
		}
		q.joins = append(q.joins, [2]field{own, other})
	}
	return nil
}

func (q *query) offered(name client.MarketField) (field, error) {
	if name.Table >= 0 && name.Table < len(q.tables) {
		for _, c := range q.tables[name.Table].offered {
			if c.common == name.Column {
				return field{c.column, name.Table, c.common}, nil
			}
		}
	}
	return field{}, refusef("it offers no column %q", name.Column)
}

func (q *query) place(f field) int {
	if !slices.Contains(q.fields, f) {
		q.fields = append(q.fields, f)
	}
	return slices.Index(q.fields, f)
}

func (q *query) columns() []rowset.Column {
	columns := make([]rowset.Column, len(q.fields))
	for i, f := range q.fields {
		columns[i] = rowset.Column{Name: f.shown, Type: f.kind}
	}
	return columns
}

// check refuses conditions that do not suit their columns, in the same words whichever database is to test them.
func (q *query) check() error {
	_, err := rowset.NewFilter(q.Where, q.columns())
	mql.EachTest(q.Where, func(c *mql.Condition[int]) {
		f := q.fields[c.Column]
		if f.notTimes && value.Orders(c.Op) && slices.ContainsFunc(c.Values, func(literal string) bool { return value.Guess(literal) == value.Time }) {
			err = refusef("%s cannot be compared with a date, as some of it is not one that starts with the year", f.shown)
		}
	})
	return err
}
