package proxy

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"modernc.org/sqlite"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// SQLite's own lower() knows only ASCII.
var registerFold = sync.OnceValue(func() error {
	return sqlite.RegisterDeterministicScalarFunction("coppice_fold", 1, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		if text, ok := args[0].(string); ok {
			return mql.Fold(text), nil
		}
		return nil, nil
	})
})

func connectSQLite(name string) (*sql.DB, error) {
	if err := registerFold(); err != nil {
		return nil, err
	}
	return sql.Open("sqlite", name)
}

func openSQLite(ctx context.Context, path string) (*source, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	file := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}
	db, err := connectSQLite(file.String() + "?mode=ro&_pragma=query_only(1)&_pragma=busy_timeout(10000)")
	if err != nil {
		return nil, err
	}
	s := &source{name: strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), address: path, db: db, dialect: sqliteDialect{}}
	if err := s.readSQLite(ctx); err != nil {
		s.close()
		return nil, fmt.Errorf("read %s as a SQLite database: %w; to offer a CSV file, name its folder", path, err)
	}
	return s, nil
}

func (s *source) readSQLite(ctx context.Context) error {
	var name string
	err := eachRow(ctx, s.db, `select name from sqlite_schema where type in ('table', 'view') and name not glob 'sqlite_*' order by name`, nil,
		func() { s.tables = append(s.tables, &table{name: name, sql: quote(name)}) }, &name)
	if err != nil {
		return err
	}
	// A view of a table that is gone, or a table of an unknown extension, must not keep the others from being offered.
	s.tables = slices.DeleteFunc(s.tables, func(t *table) bool { return s.readSQLiteColumns(ctx, t) != nil })
	for _, t := range s.tables {
		if err := s.readSQLiteReferences(ctx, t); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *source) readSQLiteColumns(ctx context.Context, t *table) error {
	var name, native string
	err := eachRow(ctx, s.db, `select name, type from pragma_table_xinfo(?) where hidden != 1 order by cid`, []any{t.name},
		func() { t.columns = append(t.columns, &column{name: name, kind: sqliteKind(native)}) }, &name, &native)
	if err != nil {
		return err
	}
	return eachRow(ctx, s.db, `select name from pragma_table_info(?) where pk > 0 order by pk`, []any{t.name},
		func() { t.key = append(t.key, name) }, &name)
}

func (s *source) readSQLiteReferences(ctx context.Context, t *table) error {
	var own, target, targeted string
	var place int
	return eachRow(ctx, s.db, `select "from", "table", coalesce("to", ''), seq from pragma_foreign_key_list(?)`, []any{t.name}, func() {
		// A reference that names no column is to the key.
		if other, err := s.table(target); err == nil && targeted == "" && place < len(other.key) {
			targeted = other.key[place]
		}
		if c, err := t.column(own); err == nil && targeted != "" {
			c.target = [2]string{target, targeted}
		}
	}, &own, &target, &targeted, &place)
}

func sqliteKind(native string) string {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(strings.ToUpper(native), part) })
	}
	switch {
	case has("CHAR", "CLOB", "TEXT"):
		return wire.ColumnText
	case has("DATE", "TIMESTAMP"):
		return wire.ColumnTime
	case has("INT", "REAL", "FLOAT", "DOUBLE", "NUM", "DEC"):
		return wire.ColumnNumber
	}
	return ""
}

type sqliteDialect struct{}

func (sqliteDialect) prepare(context.Context, *sql.Tx, time.Duration) error { return nil }

// output makes an expression of the column, which the driver does not parse as a time.
func (sqliteDialect) output(field string) string { return "+" + field }

func (sqliteDialect) compared(field string, c *column, values []string) (left, right string, parameters []any) {
	numeric := c.kind == wire.ColumnNumber || c.kind == "" && !slices.ContainsFunc(values, func(v string) bool { return !mql.IsNumber(v) })
	for _, value := range values {
		if whole, err := strconv.ParseInt(value, 10, 64); numeric && err == nil {
			parameters = append(parameters, whole)
		} else if fraction, err := strconv.ParseFloat(value, 64); numeric && err == nil {
			parameters = append(parameters, fraction)
		} else {
			parameters = append(parameters, value)
		}
	}
	switch {
	case numeric:
		// Any column can hold text, which SQLite would rank above every number.
		return "typeof(" + field + ") in ('integer', 'real') and " + field, "?%d", parameters
	case c.kind == wire.ColumnTime:
		return "julianday(" + field + ", 'auto')", "julianday(?%d)", parameters
	}
	return "coppice_fold(cast(" + field + " as text))", "coppice_fold(?%d)", parameters
}
