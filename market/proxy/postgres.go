package proxy

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/coppice-mq/coppice/internal/wire"
)

const connectTimeout = 30 * time.Second

func openPostgres(ctx context.Context, url string) (*source, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// The parser's own message may quote the password.
		return nil, errors.New("the PostgreSQL URL cannot be read; write postgres://USER@HOST:PORT/DATABASE, with the password in PGPASSWORD")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	s := &source{
		name: config.Database, address: fmt.Sprintf("%s:%d/%s", config.Host, config.Port, config.Database),
		db: stdlib.OpenDB(*config), dialect: postgres{},
	}
	if s.name == "" {
		s.name = config.User
	}
	if err := s.readPostgres(ctx); err != nil {
		s.close()
		return nil, fmt.Errorf("read the schema of %s: %w", s.address, err)
	}
	return s, nil
}

// A table off the search path is named with its schema.
const (
	postgresColumns = `
		select c.oid::bigint, n.nspname, c.relname, pg_table_is_visible(c.oid), a.attname, coalesce(b.typname, t.typname)
		from pg_class c
		join pg_namespace n on n.oid = c.relnamespace
		join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
		join pg_type t on t.oid = a.atttypid
		left join pg_type b on b.oid = t.typbasetype
		where c.relkind in ('r', 'p', 'v', 'm', 'f') and n.nspname !~ '^(pg_|information_schema$)'
			and has_column_privilege(c.oid, a.attnum, 'select')
		order by n.nspname, c.relname, a.attnum`
	postgresKeys = `
		select k.conrelid::bigint, a.attname, k.confrelid::bigint, coalesce(f.attname, '')
		from pg_constraint k
		cross join unnest(k.conkey, k.confkey) with ordinality as u(own, other, place)
		join pg_attribute a on a.attrelid = k.conrelid and a.attnum = u.own
		left join pg_attribute f on f.attrelid = k.confrelid and f.attnum = u.other
		where k.contype in ('p', 'f')
		order by k.oid, u.place`
)

func (s *source) readPostgres(ctx context.Context) error {
	var (
		id, targetID                        int64
		schema, name, own, native, targeted string
		visible                             bool
	)
	tables := map[int64]*table{}
	err := eachRow(ctx, s.db, postgresColumns, nil, func() {
		if tables[id] == nil {
			if tables[id] = (&table{name: name, sql: quote(schema) + "." + quote(name)}); !visible {
				tables[id].name = schema + "." + name
			}
			s.tables = append(s.tables, tables[id])
		}
		tables[id].columns = append(tables[id].columns, &column{name: own, native: native, kind: postgresKind(native)})
	}, &id, &schema, &name, &visible, &own, &native)
	if err != nil {
		return err
	}
	return eachRow(ctx, s.db, postgresKeys, nil, func() {
		t, target := tables[id], tables[targetID]
		if t != nil && targetID == 0 {
			t.key = append(t.key, own)
		} else if t != nil && target != nil {
			if c, err := t.column(own); err == nil {
				c.target = [2]string{target.name, targeted}
			}
		}
	}, &id, &own, &targetID, &targeted)
}

func postgresKind(native string) string {
	switch native {
	case "int2", "int4", "int8", "numeric", "float4", "float8":
		return wire.ColumnNumber
	case "date", "timestamp", "timestamptz":
		return wire.ColumnTime
	}
	return wire.ColumnText
}

type postgres struct{}

// prepare has the server enforce the time limit too, in case the proxy dies, and fixes how times are written.
func (postgres) prepare(ctx context.Context, tx *sql.Tx, limit time.Duration) error {
	_, err := tx.ExecContext(ctx, `select set_config('statement_timeout', $1, true),
		set_config('TimeZone', 'UTC', true), set_config('DateStyle', 'ISO', true)`, strconv.FormatInt(limit.Milliseconds()+1, 10))
	return err
}

func (postgres) output(field string) string { return field + "::text" }

func (postgres) compared(field string, c *column, values []string) (left, right string, parameters []any) {
	for _, value := range values {
		parameters = append(parameters, value)
	}
	notInteger := func(value string) bool {
		_, err := strconv.ParseInt(value, 10, 64)
		return err != nil
	}
	switch {
	case c.kind == wire.ColumnText:
		return "lower(" + field + `::text) collate "C"`, "lower($%d::text)", parameters
	case c.kind == wire.ColumnTime:
		return field, "$%d::text::timestamptz", parameters
	case c.native == "float4" || c.native == "float8":
		return field, "$%d::text::" + c.native, parameters
	case slices.ContainsFunc(values, notInteger):
		return field, "$%d::text::numeric", parameters
	}
	return field, "$%d::text::int8", parameters // This leaves an integer column's index usable.
}
