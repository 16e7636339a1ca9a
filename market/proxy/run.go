package proxy

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/rowset"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// A statement is as much of a query as its database can do by the market's rules, and the rest.
type statement struct {
	text       string
	parameters []any
	// returns has the type of each column that the database returns.
	returns []*value.Type
	// rest, if set, is run over the rows that it returns.
	rest *rowset.Query
}

func (q *query) statement(d dialect, mostRows int) (*statement, error) {
	s := &statement{}
	from, where := d.from(q)
	rest := q.Select
	rest.Where = nil
	for _, c := range q.Where {
		test, exact := d.test(s, q, c)
		if test != "" {
			where = append(where, test)
		}
		if !exact {
			rest.Where = append(rest.Where, c)
		}
	}
	source := " from " + strings.Join(from, ", ")
	if len(where) > 0 {
		source += " where " + strings.Join(where, " and ")
	}
	// One row too many shows that the seller's limit was passed.
	limit := min(mostRows, math.MaxInt-1) + 1
	if q.First > 0 {
		limit = min(limit, q.First)
	}
	if len(rest.Where) == 0 && d.reduce(s, q, source) {
		s.text += " limit " + strconv.Itoa(limit)
		return s, nil
	}
	needed, outputs := rest.Columns(), make([]string, len(q.fields))
	for i, f := range q.fields {
		outputs[i], s.returns = "null", append(s.returns, f.kind)
		if slices.Contains(needed, i) {
			outputs[i] = d.output(f)
		}
	}
	var err error
	s.text = "select " + strings.Join(outputs, ", ") + source
	if len(rest.Where) == 0 && !rest.Distinct && len(rest.Order) == 0 && !rest.Aggregates() {
		s.text += " limit " + strconv.Itoa(limit)
	}
	s.rest, err = rowset.Prepare(rest, q.columns())
	return s, err
}

var errTimeout = errors.New("the time limit passed")

// run yields a query's answer. One that passes a limit ends in an error, never short.
func (p *publication) run(ctx context.Context, q *query, limit time.Duration, mostRows int) rowset.Rows {
	return func(yield func(rowset.Row, error) bool) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		s, err := q.statement(p.source.dialect, mostRows)
		if err != nil {
			yield(nil, err)
			return
		}
		answer := func(ctx context.Context, db *sql.DB, s *statement) rowset.Rows { return p.answer(ctx, db, q, s, limit) }
		count := 0
		for row, err := range p.source.read(ctx, s, answer) {
			count++
			if deadline, _ := ctx.Deadline(); err != nil && !time.Now().Before(deadline) {
				err = errors.Join(refusef("the query took longer than the seller's limit of %v; add conditions", limit), errTimeout)
			}
			if err == nil && count > mostRows {
				err = refusef("the answer has more than the seller's limit of %d rows; add conditions", mostRows)
			}
			if !yield(row, err) || err != nil {
				return
			}
		}
	}
}

func (p *publication) answer(ctx context.Context, db *sql.DB, q *query, s *statement, limit time.Duration) rowset.Rows {
	rows := func(yield func(rowset.Row, error) bool) {
		if err := p.scan(ctx, db, q, s, limit, yield); err != nil {
			yield(nil, err)
		}
	}
	if s.rest != nil {
		return s.rest.Run(rows)
	}
	return rows
}

func (p *publication) scan(ctx context.Context, db *sql.DB, q *query, s *statement, limit time.Duration, yield func(rowset.Row, error) bool) error {
	d := p.source.dialect
	tx, err := db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // Nothing was written.
	if err := d.prepare(ctx, tx, limit); err != nil {
		return err
	}
	for _, t := range q.tables {
		if err := p.confirm(ctx, tx, t); err != nil {
			return err
		}
	}
	// Closing rows reads them to their end, so a query of which enough has been read is cancelled first.
	reading, stop := context.WithCancel(ctx)
	defer stop()
	rows, err := tx.QueryContext(reading, s.text, s.parameters...)
	if err != nil {
		return err
	}
	defer rows.Close()
	targets := make([]any, len(s.returns))
	for rows.Next() {
		row := make(rowset.Row, len(s.returns))
		for i := range row {
			targets[i] = &row[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, kind := range s.returns {
			row[i] = cellOf(row[i], kind)
		}
		if !yield(row, nil) {
			stop()
			return nil
		}
	}
	return rows.Err()
}

// countRows returns the query that counts the rows of a table that are on offer.
func countRows(t *shownTable) *query {
	q := &query{}
	q.addTable(t)
	q.Outputs = []mql.Output[int]{{Func: mql.CountRows, Column: q.place(field{t.offered[0].column, 0, t.offered[0].common})}}
	return q
}
