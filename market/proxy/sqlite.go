package proxy

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/value"
)

const readOnly = "?mode=ro&_pragma=query_only(1)&_pragma=busy_timeout(10000)"

func sqliteURL(path string) string {
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}).String()
}

func connectSQLite(name string) (*sql.DB, error) {
	if err := registerKey(); err != nil {
		return nil, err
	}
	return sql.Open("sqlite", name)
}

func openSQLite(ctx context.Context, path string) (*source, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	db, err := connectSQLite(sqliteURL(path) + readOnly)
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
	var name, declared string
	var notNull bool
	err := eachRow(ctx, s.db, `select name, type, "notnull" from pragma_table_xinfo(?) where hidden != 1 order by cid`, []any{t.name},
		func() { t.columns = append(t.columns, sqliteColumn(name, strings.ToUpper(declared), notNull)) }, &name, &declared, &notNull)
	if err != nil {
		return err
	}
	for _, c := range t.columns {
		if c.kind == value.Text {
			c.kind = value.Of(wire.ColumnText, s.sqliteCollation(ctx, t, c), nil)
		}
	}
	return eachRow(ctx, s.db, `select name from pragma_table_info(?) where pk > 0 order by pk`, []any{t.name},
		func() { t.key = append(t.key, name) }, &name)
}

// sqliteCollation tries a column's collation out, which a union takes from its first part.
func (s *source) sqliteCollation(ctx context.Context, t *table, c *column) string {
	var ignoresCase, ignoresSpaces bool
	err := s.db.QueryRowContext(ctx, "select x = 'A', x = 'a ' from (select "+quote(c.name)+" as x from "+t.sql+" where false union all select 'a' limit 1)").
		Scan(&ignoresCase, &ignoresSpaces)
	switch {
	case err != nil || ignoresSpaces:
		return wire.CollationOther
	case ignoresCase:
		return wire.CollationNoCase
	}
	return ""
}

func (s *source) readSQLiteReferences(ctx context.Context, t *table) error {
	var own, target, targeted string
	var place int
	return eachRow(ctx, s.db, `select "from", "table", coalesce("to", ''), seq from pragma_foreign_key_list(?) order by id desc, seq`, []any{t.name}, func() {
		// A reference that names no column is to the key.
		if other, err := s.table(target); err == nil && targeted == "" && place < len(other.key) {
			targeted = other.key[place]
		}
		t.refer(place == 0, own, target, targeted)
	}, &own, &target, &targeted, &place)
}

func sqliteColumn(name, declared string, notNull bool) *column {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(declared, part) })
	}
	c := &column{name: name, notNull: notNull, kind: value.Unknown}
	switch {
	case has("CHAR", "CLOB", "TEXT"):
		c.kind = value.Text
	case declared == "DATE":
		c.kind, c.whole, c.fractional = value.Time, true, quote(name)+" not glob '????-??-??'"
	case has("DATE", "TIMESTAMP"):
		c.kind = value.Time
	case declared == "TIME":
		c.kind = clockType
	case has("BOOL"):
		c.kind = value.Of(wire.ColumnBoolean, "", nil)
	case has("INT"):
		c.kind, c.whole, c.fractional = value.Number, true, "typeof("+quote(name)+") not in ('integer', 'null')"
	case has("REAL", "FLOAT", "DOUBLE", "NUM", "DEC", "MONEY"):
		c.kind = value.Number
	case has("BLOB"):
		c.kind = value.Other
	}
	return c
}
