package proxy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/value"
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
	config.RuntimeParams["client_encoding"] = "UTF8"
	s := &source{
		name: config.Database, address: fmt.Sprintf("%s:%d/%s", config.Host, config.Port, config.Database),
		db: stdlib.OpenDB(*config),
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

const (
	// postgresColumns gives each column its type beneath any domains, and its collation's locale if that is libc's.
	postgresColumns = `
		with recursive base(type, root) as (
			select oid, oid from pg_type where typtype != 'd'
			union all
			select d.oid, base.root from pg_type d join base on d.typbasetype = base.type where d.typtype = 'd')
		select c.oid::bigint, n.nspname, c.relname, pg_table_is_visible(c.oid), a.attname, a.attnotnull, t.oid != a.atttypid, tn.nspname, t.typname,
			case when t.typtype = 'e' then coalesce((select json_agg(enumlabel order by enumsortorder)::text from pg_enum where enumtypid = t.oid), '[]') else '' end,
			coalesce(case o.collprovider when 'c' then o.collcollate::text when 'd' then (select datcollate::text from pg_database d
				where datname = current_database() and coalesce(to_jsonb(d) ->> 'datlocprovider', 'c') = 'c') end, ''),
			coalesce(o.collisdeterministic, true)
		from pg_class c
		join pg_namespace n on n.oid = c.relnamespace
		join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
		join base on base.type = a.atttypid
		join pg_type t on t.oid = base.root
		join pg_namespace tn on tn.oid = t.typnamespace
		left join pg_collation o on o.oid = a.attcollation
		where c.relkind in ('r', 'p', 'v', 'm', 'f') and n.nspname !~ '^(pg_|information_schema$)'
			and has_column_privilege(c.oid, a.attnum, 'select')
		order by n.nspname, c.relname, a.attnum`
	// postgresKeys leaves out the copies of a foreign key that point at each partition of its target.
	postgresKeys = `
		select k.conrelid::bigint, a.attname, k.confrelid::bigint, coalesce(f.attname, ''), u.place
		from pg_constraint k
		cross join unnest(k.conkey, k.confkey) with ordinality as u(own, other, place)
		join pg_attribute a on a.attrelid = k.conrelid and a.attnum = u.own
		left join pg_attribute f on f.attrelid = k.confrelid and f.attnum = u.other
		where k.contype in ('p', 'f') and not exists (select from pg_constraint p where p.oid = k.conparentid and p.conrelid = k.conrelid)
		order by k.oid, u.place`
)

// A postgresColumn is a row of postgresColumns.
type postgresColumn struct {
	name, typeSchema, typeName, labels, locale string
	notNull, domain, deterministic             bool
}

func (s *source) readPostgres(ctx context.Context) error {
	var encoding string
	if err := s.db.QueryRowContext(ctx, "select current_setting('server_encoding')").Scan(&encoding); err != nil {
		return err
	}
	s.dialect = postgres{unicode: encoding == "UTF8"}
	var (
		id           int64
		schema, name string
		visible      bool
		c            postgresColumn
	)
	tables := map[int64]*table{}
	err := eachRow(ctx, s.db, postgresColumns, nil, func() {
		if tables[id] == nil {
			tables[id] = &table{name: name, sql: quote(schema) + "." + quote(name)}
			if !visible { // A table off the search path is named with its schema.
				tables[id].name = schema + "." + name
			}
			s.tables = append(s.tables, tables[id])
		}
		tables[id].columns = append(tables[id].columns, c.column(encoding))
	}, &id, &schema, &name, &visible, &c.name, &c.notNull, &c.domain, &c.typeSchema, &c.typeName, &c.labels, &c.locale, &c.deterministic)
	if err != nil {
		return err
	}
	var targetID, place int64
	var own, targeted string
	return eachRow(ctx, s.db, postgresKeys, nil, func() {
		switch t, target := tables[id], tables[targetID]; {
		case t != nil && targetID == 0:
			t.key = append(t.key, own)
		case t != nil && target != nil:
			t.refer(place == 1, own, target.name, targeted)
		}
	}, &id, &own, &targetID, &targeted, &place)
}

var postgresKinds = map[string]string{
	"int2": wire.ColumnNumber, "int4": wire.ColumnNumber, "int8": wire.ColumnNumber, "numeric": wire.ColumnNumber,
	"float4": wire.ColumnNumber, "float8": wire.ColumnNumber, "money": wire.ColumnNumber,
	"date": wire.ColumnTime, "timestamp": wire.ColumnTime, "timestamptz": wire.ColumnTime,
	"text": wire.ColumnText, "varchar": wire.ColumnText, "bpchar": wire.ColumnText, "name": wire.ColumnText, "citext": wire.ColumnText,
	"bool": wire.ColumnBoolean, "time": wire.ColumnClock, "interval": wire.ColumnInterval, "uuid": wire.ColumnUUID,
}

func (p postgresColumn) column(encoding string) *column {
	c := &column{name: p.name, notNull: p.notNull, domain: p.domain, cast: quote(p.typeSchema) + "." + quote(p.typeName)}
	if p.typeSchema == "pg_catalog" || p.typeName == "citext" {
		c.native = p.typeName
	}
	c.whole = slices.Contains([]string{"int2", "int4", "int8", "date"}, c.native)
	var labels []string
	switch kind := postgresKinds[c.native]; {
	case json.Unmarshal([]byte(p.labels), &labels) == nil:
		c.kind = value.Of(wire.ColumnEnum, "", labels)
	case kind == wire.ColumnText:
		c.kind = value.Of(kind, p.collation(encoding), nil)
	default:
		c.kind = value.Of(cmp.Or(kind, wire.ColumnOther), "", nil)
	}
	return c
}

func (p postgresColumn) collation(encoding string) string {
	switch {
	case !p.deterministic:
		return wire.CollationOther
	case p.typeName == "citext":
		return wire.CollationCaseless
	case slices.Contains([]string{"C", "POSIX", "C.UTF-8", "C.utf8"}, p.locale) && slices.Contains([]string{"UTF8", "LATIN1", "SQL_ASCII"}, encoding):
		return "" // The order of the bytes is that of the code points.
	}
	return wire.CollationLocale
}
