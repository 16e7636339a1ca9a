package proxy

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// refusef makes an error that the buyer may read. Any other could give away what is not published.
func refusef(format string, args ...any) error {
	return wire.Errorf(wire.CodeBadRequest, format, args...)
}

// A query is a job as SQL. Its text holds only names that came from the source's own schema.
type query struct {
	dialect    dialect
	tables     []*shownTable
	outputs    []*column
	fields     []string
	from       []string
	where      []string
	parameters []any
	distinct   bool
}

func (p *publication) translate(job client.MarketJob) (*query, error) {
	q := &query{dialect: p.source.dialect}
	for _, t := range job.Tables {
		at := slices.IndexFunc(p.shown, func(shown *shownTable) bool { return shown.common == t.View })
		if at < 0 {
			return nil, refusef("it offers no table %q", t.View)
		}
		if err := q.addTable(p.shown[at], t); err != nil {
			return nil, err
		}
	}
	for _, output := range job.Columns {
		field, c, err := q.field(output)
		if err != nil {
			return nil, err
		}
		q.fields, q.outputs = append(q.fields, q.dialect.output(field)), append(q.outputs, c)
	}
	return q, nil
}

func fieldOf(table int, c *column) string { return "t" + strconv.Itoa(table) + "." + quote(c.name) }

func (q *query) field(f client.MarketField) (string, *column, error) {
	if f.Table >= 0 && f.Table < len(q.tables) {
		for _, c := range q.tables[f.Table].offered {
			if c.common == f.Column {
				return fieldOf(f.Table, c.column), c.column, nil
			}
		}
	}
	return "", nil, refusef("it offers no column %q", f.Column)
}

func (q *query) addTable(shown *shownTable, t client.MarketTable) error {
	index := len(q.tables)
	q.tables, q.from = append(q.tables, shown), append(q.from, shown.sql+" t"+strconv.Itoa(index))
	for _, r := range shown.where {
		q.compare(fieldOf(index, r.column), r.column, r.Op, []string{r.Value})
	}
	if index > 0 && len(t.Join) == 0 {
		return refusef("table %q is joined to nothing", t.View)
	}
	for _, join := range t.Join {
		left, own, errLeft := q.field(client.MarketField{Table: index, Column: join.Column})
		right, other, errRight := q.field(join.Equals)
		if err := errors.Join(errLeft, errRight); err != nil {
			return err
		}
		if own.kind != other.kind || own.kind == wire.ColumnText && own.native != other.native {
			left, right = "cast("+left+" as text)", "cast("+right+" as text)"
		}
		q.where = append(q.where, left+" = "+right)
	}
	for _, condition := range t.Where {
		field, c, err := q.field(client.MarketField{Table: index, Column: condition.Column})
		if err != nil {
			return err
		}
		if condition.Op == "" || mql.Operator(condition.Op) != condition.Op {
			return refusef("%q is no comparison", condition.Op)
		}
		if err := checkValues(c, condition.Column, condition.Values); err != nil {
			return err
		}
		q.compare(field, c, condition.Op, condition.Values)
	}
	return nil
}

var timeLayouts = []string{time.DateOnly, "2006-01-02 15:04", time.DateTime, "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z07"}

func parseTime(value string) (time.Time, bool) {
	for _, layout := range timeLayouts {
		if parsed, err := time.Parse(layout, strings.Replace(value, "T", " ", 1)); err == nil {
			return parsed.UTC(), true
		}
	}
	return time.Time{}, false
}

func checkValues(c *column, name string, values []string) error {
	for _, value := range values {
		if c.kind == wire.ColumnNumber && !mql.IsNumber(value) {
			return refusef("%s holds numbers, and %.40q is not one", name, value)
		}
		if _, ok := parseTime(value); c.kind == wire.ColumnTime && !ok {
			return refusef("%s holds times; write one like '2024-03-31' or '2024-03-31 14:00:00', not %.40q", name, value)
		}
	}
	return nil
}

func (q *query) compare(field string, c *column, op string, values []string) {
	if c.kind == wire.ColumnTime {
		values = slices.Clone(values)
		for i, value := range values {
			at, _ := parseTime(value) // checkValues parsed it.
			values[i] = at.Format("2006-01-02 15:04:05.999999")
		}
	}
	left, right, parameters := q.dialect.compared(field, c, values)
	rights := make([]string, len(parameters))
	for i := range rights {
		rights[i] = fmt.Sprintf(right, len(q.parameters)+i+1)
	}
	q.parameters = append(q.parameters, parameters...)
	var test string
	switch list := strings.Join(rights, ", "); {
	case len(values) == 0:
		test = strconv.FormatBool(op == "!=")
	case len(values) == 1:
		test = left + " " + op + " " + list
	case op == "=":
		test = left + " in (" + list + ")"
	case op == "!=":
		test = left + " not in (" + list + ")"
	default: // It holds for any of the values if it holds for the most lenient.
		extreme := map[byte]string{'<': "max", '>': "min"}[op[0]]
		test = left + " " + op + " (select " + extreme + "(column1) from (values (" + strings.Join(rights, "), (") + ")) as v)"
	}
	q.where = append(q.where, "("+test+")")
}

// text asks for one row too many, which shows that the limit was passed.
func (q *query) text(mostRows int) string {
	text := "select "
	if q.distinct {
		text += "distinct "
	}
	text += strings.Join(q.fields, ", ") + " from " + strings.Join(q.from, ", ")
	if len(q.where) > 0 {
		text += " where " + strings.Join(q.where, " and ")
	}
	return text + " limit " + strconv.Itoa(min(mostRows, math.MaxInt-1)+1)
}

// run yields the rows as the database finds them. An answer that passes a limit ends in an error, never short.
func (p *publication) run(ctx context.Context, q *query, limit time.Duration, mostRows int) iter.Seq2[[]any, error] {
	return func(yield func([]any, error) bool) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		err := p.read(ctx, q, limit, mostRows, yield)
		if deadline, _ := ctx.Deadline(); err != nil && !time.Now().Before(deadline) {
			err = refusef("the query took longer than the seller's limit of %v; add conditions", limit)
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

func (p *publication) read(ctx context.Context, q *query, limit time.Duration, mostRows int, yield func([]any, error) bool) error {
	tx, err := p.source.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // Nothing was written.
	if err := q.dialect.prepare(ctx, tx, limit); err != nil {
		return err
	}
	rows, err := tx.QueryContext(ctx, q.text(mostRows), q.parameters...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for count := 1; rows.Next(); count++ {
		if count > mostRows {
			return refusef("the answer has more than the seller's limit of %d rows; add conditions", mostRows)
		}
		row, err := scanRow(rows, q.outputs)
		if err != nil || !yield(row, nil) {
			return err
		}
	}
	return rows.Err()
}

func scanRow(rows *sql.Rows, columns []*column) ([]any, error) {
	row, targets := make([]any, len(columns)), make([]any, len(columns))
	for i := range row {
		targets[i] = &row[i]
	}
	err := rows.Scan(targets...)
	for i, value := range row {
		row[i] = cellOf(value, columns[i])
	}
	return row, err
}

// cellOf keeps a number's digits as they are, and spells bytes that are not text as PostgreSQL does.
func cellOf(value any, c *column) any {
	switch value := value.(type) {
	case float64:
		if math.IsInf(value, 0) {
			return strconv.FormatFloat(value, 'f', -1, 64)
		}
		return json.Number(strconv.FormatFloat(value, 'f', -1, 64))
	case []byte:
		return fmt.Sprintf(`\x%x`, value)
	case string:
		if !utf8.ValidString(value) {
			return fmt.Sprintf(`\x%x`, value)
		}
		if c.kind == wire.ColumnNumber && value != "" && mql.IsNumber(strings.Split(value, "e")[0]) && json.Valid([]byte(value)) {
			return json.Number(value)
		}
	}
	return value
}
