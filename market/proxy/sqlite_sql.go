package proxy

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"modernc.org/sqlite"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// SQLite lets any column hold anything, and knows neither times nor exact decimals. So it only joins, and narrows by
// what an index can find. It runs in this process, so nothing is lost by doing the rest here.
type sqliteDialect struct{}

// registerKey gives SQLite the function coppice_key(kind, value).
var registerKey = sync.OnceValue(func() error {
	return sqlite.RegisterDeterministicScalarFunction("coppice_key", 2, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		if args[1] == nil {
			return nil, nil
		}
		kind := value.Of(fmt.Sprint(args[0]), "", nil)
		key, err := kind.Key(cellOf(args[1], kind))
		return []byte(key), err
	})
})

func (sqliteDialect) prepare(context.Context, *sql.Tx, time.Duration) error { return nil }

// output makes an expression of the column, which the driver does not parse as a time.
func (sqliteDialect) output(f field) string { return "+" + f.sql() }

func (sqliteDialect) reduce(*statement, *query, string) bool { return false }

func (sqliteDialect) from(q *query) (tables, joins []string) {
	keys := make([]string, len(q.tables))
	for i, pair := range q.joins {
		if !pair[0].hasSpellings() && !pair[1].hasSpellings() {
			joins = append(joins, pair[1].sql()+" = "+pair[0].sql()) // The left side's collation counts.
			continue
		}
		name := quote("coppice key " + strconv.Itoa(i))
		for _, f := range pair {
			keys[f.table] += ", coppice_key('" + value.Joining(pair[0].kind, pair[1].kind).Kind + "', " + quote(f.name) + ") as " + name
		}
		joins = append(joins, alias(pair[0].table)+"."+name+" = "+alias(pair[1].table)+"."+name)
	}
	for i, t := range q.tables {
		source := t.sql
		if keys[i] != "" {
			source = "(select *" + keys[i] + " from " + t.sql + " limit -1)" // With a limit it is stored, and so can be indexed.
		}
		tables = append(tables, source+" "+alias(i))
	}
	return tables, joins
}

// hasSpellings reports whether SQLite may hold one value of the column in several ways that it cannot equate.
func (c *column) hasSpellings() bool {
	return c.digits || slices.Contains([]string{wire.ColumnTime, wire.ColumnClock, wire.ColumnBoolean}, c.kind.Kind)
}

// test lets text through, which sorts after every number, so that it is refused and not skipped.
func (sqliteDialect) test(_ *statement, q *query, c mql.Condition[int]) (test string, exact bool) {
	if c.Joins() || len(c.Values) == 0 || slices.ContainsFunc(c.Values, notSmallInteger) {
		return "", false
	}
	switch f := q.fields[c.Column]; {
	case f.kind != value.Number || f.digits:
	case c.Op == "=":
		return "(" + f.sql() + " in (" + strings.Join(c.Values, ", ") + ") or " + f.sql() + " >= '')", false
	case value.Orders(c.Op) && len(c.Values) == 1:
		return "(" + f.sql() + " " + c.Op + " " + c.Values[0] + " or " + f.sql() + " >= '')", false
	}
	return "", false
}

// notSmallInteger is false only of digits, perhaps with a sign, that a float holds exactly.
func notSmallInteger(literal string) bool {
	_, err := strconv.ParseInt(literal, 10, 53)
	return err != nil
}
