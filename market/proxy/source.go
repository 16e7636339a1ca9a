package proxy

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// A source is a database and its schema.
type source struct {
	// address identifies it, and holds no password.
	name, address string
	db            *sql.DB
	dialect       dialect
	tables        []*table
	// version is set for a folder, and changes when its files do.
	version string
	// keeper holds a database that lives in memory open.
	keeper *sql.Conn
}

type table struct {
	// name is what --table calls it, and sql what a query does.
	name, sql   string
	columns     []*column
	key         []string
	foreignKeys []foreignKey
}

// A foreignKey names columns as the source does.
type foreignKey struct {
	columns []string
	table   string
	to      []string
}

type column struct {
	name string
	kind *value.Type
	// target is the table and column that it refers to by itself, if any.
	target [2]string
	// whole says that it holds only integers or days. Where nothing enforces that, fractional finds a row that does not.
	notNull, whole bool
	fractional     string
	// native is the name of PostgreSQL's built-in type, if it is one, and cast the SQL for its type beneath any domains.
	native, cast string
	domain       bool
	// In a folder, digits is true of numbers that are stored as text, and notTimes of text that does not sort as dates do.
	digits, notTimes bool
}

// A dialect writes the SQL of one kind of database.
type dialect interface {
	// prepare readies a new transaction.
	prepare(ctx context.Context, tx *sql.Tx, limit time.Duration) error
	// from returns a query's tables, and the conditions that join them.
	from(q *query) (tables, joins []string)
	// test returns SQL, or "", that is true of every row that meets a condition. It is exact if it is true of no other.
	test(s *statement, q *query, c mql.Condition[int]) (test string, exact bool)
	// reduce writes the statement that gives the query's outputs, groups and order from its source, or is false if it cannot.
	reduce(s *statement, q *query, source string) bool
	// output reads a column without letting the driver reinterpret it.
	output(f field) string
}

func openSource(ctx context.Context, config Config) (*source, error) {
	address := config.Source
	if strings.HasPrefix(address, "postgres://") || strings.HasPrefix(address, "postgresql://") {
		return openPostgres(ctx, address)
	}
	info, err := os.Stat(address)
	switch {
	case strings.Contains(address, "://") || err != nil && strings.Contains(address, "password"):
		return nil, errors.New("the source must be a postgres:// URL, a SQLite file or a folder of CSV files")
	case err != nil:
		return nil, fmt.Errorf("open the source: %w; name a postgres:// URL, a SQLite file or a folder of CSV files", err)
	case info.IsDir():
		return openFolder(ctx, config)
	}
	return openSQLite(ctx, address)
}

func (s *source) close() {
	if s.keeper != nil {
		_ = s.keeper.Close() // Nothing was written that could be lost.
	}
	_ = s.db.Close()
}

// eachRow runs a query, and calls visit after scanning each row into the targets.
func eachRow(ctx context.Context, db *sql.DB, query string, args []any, visit func(), targets ...any) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		visit()
	}
	return rows.Err()
}

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// named finds something by its exact name, or else by the only name that differs just in case.
func named[T any](all []T, name string, nameOf func(T) string) (found T, ok bool) {
	if i := slices.IndexFunc(all, func(x T) bool { return nameOf(x) == name }); i >= 0 {
		return all[i], true
	}
	alike := slices.DeleteFunc(slices.Clone(all), func(x T) bool { return !strings.EqualFold(nameOf(x), name) })
	if len(alike) != 1 {
		return found, false
	}
	return alike[0], true
}

func listNames[T any](all []T, nameOf func(T) string) string {
	const most = 40
	var names []string
	for _, x := range all[:min(len(all), most)] {
		names = append(names, nameOf(x))
	}
	if len(all) > most {
		names = append(names, "...")
	}
	return strings.Join(names, ", ")
}

func tableName(t *table) string   { return t.name }
func columnName(c *column) string { return c.name }

func (s *source) table(name string) (*table, error) {
	if t, ok := named(s.tables, name, tableName); ok {
		return t, nil
	}
	if t, ok := named(s.tables, name, func(t *table) string { return strings.ReplaceAll(t.sql, `"`, "") }); ok {
		return t, nil
	}
	return nil, fmt.Errorf("%s has no table %q; it has: %s", s.name, name, listNames(s.tables, tableName))
}

func (t *table) column(name string) (*column, error) {
	if c, ok := named(t.columns, name, columnName); ok {
		return c, nil
	}
	return nil, fmt.Errorf("table %s has no column %q; it has: %s", t.name, name, listNames(t.columns, columnName))
}

// refer adds a column to a new foreign key, or to the last.
func (t *table) refer(first bool, column, table, to string) {
	if first {
		t.foreignKeys = append(t.foreignKeys, foreignKey{table: table})
	}
	key := &t.foreignKeys[len(t.foreignKeys)-1]
	key.columns, key.to = append(key.columns, column), append(key.to, to)
}
