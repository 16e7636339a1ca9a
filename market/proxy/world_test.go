package proxy

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// A sort is a type of column, the values that it is filled from, and what can be asked of it.
type sort struct {
	postgres, sqlite string
	values           []string
	// family is shared by the sorts that can be compared with each other.
	family string
}

var (
	integers = sort{"integer", "integer", strings.Fields("-101 -3 0 1 2 3 5 10 11 100"), "number"}
	words    = sort{"text", "text", []string{"ash", "Ash", "ASH", "oak", "Köln", "KÖLN", "o'clock", "two words", "50%", "Zoë", "=1+1"}, "text"}
	instants = sort{"timestamp", "datetime", []string{"2023-12-31 23:59:59", "2024-01-01 00:00:00", "2024-01-01 12:00:00", "2024-02-29 06:30:00", "1999-01-01 00:00:01"}, "time"}

	portableSorts = []sort{
		integers, words, instants,
		{"bigint", "bigint", strings.Fields("9007199254740992 9007199254740993 -9007199254740993 7 0"), "big"},
		{"numeric(10,2)", "numeric(10,2)", strings.Fields("-0.50 0.00 0.10 0.20 1.00 9.99 10.50 1234.56"), "number"},
		{"float8", "real", strings.Fields("-2.5 0.00001 0.1 1 2.75 10 1000000"), "number"},
		{"date", "date", strings.Fields("2023-12-31 2024-01-01 2024-01-02 2024-02-29 1970-01-01"), "date"},
		{"boolean", "boolean", strings.Fields("true false"), "boolean"},
		{"time", "time", strings.Fields("00:00:00 09:30:00 10:00:00 23:59:59"), "clock"},
	}
	postgresSorts = append([]sort{
		{"money", "", strings.Fields("-1.00 9.00 50000.00 2000000.00 0.25"), "money"},
		{"size", "", strings.Fields("small medium large huge"), "enum"},
		{"interval", "", []string{"1 day", "24:00:00", "00:30:00", "10 days", "1 mon", "-02:00:00", "2 days 03:00:00"}, "interval"},
		{"timestamptz", "", []string{"2024-01-01 00:00:00+00", "2024-01-01 01:00:00+01", "2023-12-31 23:30:00-05", "2024-06-01 12:00:00.5+00"}, "time"},
		{"uuid", "", strings.Fields("00000000-0000-0000-0000-000000000001 a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11 F0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"), "uuid"},
		{"score", "", strings.Fields("1 9 10 20 100"), "number"},
		{"varchar(20)", "", words.values, "text"},
	}, portableSorts...)
)

const postgresTypes = `drop schema public cascade; create schema public; create type size as enum ('small', 'medium', 'large', 'huge');
	create domain positive as integer check (value > 0); create domain score as positive`

type worldColumn struct {
	sort
	table, name string
	notNull     bool
}

func (c worldColumn) String() string { return c.table + "." + c.name }

type worldTable struct {
	name string
	// columns are the key, then the data, then the foreign keys.
	columns   []worldColumn
	key, data []worldColumn
	parent    *worldTable
	// refers has one foreign key to the parent, or two.
	refers [][]worldColumn
	rows   [][]string
}

// A world is random tables, in PostgreSQL and unless they need its types also in SQLite and a folder.
type world struct {
	*rand.Rand
	tables  []*worldTable
	oracles map[string]database
	sources []Config
	// holed is the table, if any, of which some rows are on sale nowhere.
	holed *worldTable
}

func pick[T any](w *world, all []T) T { return all[w.IntN(len(all))] }

func names(columns []worldColumn) (all []string) {
	for _, c := range columns {
		all = append(all, c.name)
	}
	return all
}

func newWorld(t *testing.T, seed uint64, postgres database) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 20)), oracles: map[string]database{"postgres": postgres}}
	sorts := postgresSorts
	if seed%3 != 0 {
		sorts, w.oracles["sqlite"] = portableSorts, newSQLite(t)
	}
	postgres.exec(t, postgresTypes)
	for i := range 2 + w.IntN(3) {
		w.addTable(fmt.Sprint("t", i), sorts)
	}
	for _, engine := range []string{"postgres", "sqlite"} {
		if d, used := w.oracles[engine]; used {
			for _, table := range w.tables {
				d.exec(t, table.script(engine))
			}
			w.sources = append(w.sources, Config{Source: d.source})
		}
	}
	if len(w.sources) > 1 {
		w.sources = append(w.sources, w.folder(t))
	}
	return w
}

func (w *world) addTable(name string, sorts []sort) {
	table := &worldTable{name: name}
	for i, s := range pick(w, [][]sort{{integers}, {words}, {instants}, {integers, words}, {integers, integers}}) {
		table.key = append(table.key, worldColumn{s, name, []string{"id", "sub"}[i], true})
	}
	for i := range 3 + w.IntN(3) {
		table.data = append(table.data, worldColumn{pick(w, sorts), name, fmt.Sprint("c", i), w.IntN(4) == 0})
	}
	table.columns = slices.Concat(table.key, table.data)
	if len(w.tables) > 0 {
		table.parent = pick(w, w.tables)
		for i := range 1 + w.IntN(3)/2 {
			var key []worldColumn
			for _, c := range table.parent.key {
				key = append(key, worldColumn{c.sort, name, fmt.Sprint("r", i, c.name), false})
			}
			table.refers, table.columns = append(table.refers, key), append(table.columns, key...)
		}
	}
	taken := map[string]bool{}
	for range 30 {
		row := w.row(table)
		if key := fmt.Sprint(row[:len(table.key)]); !taken[key] {
			taken[key], table.rows = true, append(table.rows, row)
		}
	}
	w.tables = append(w.tables, table)
}

// row has "" for null.
func (w *world) row(table *worldTable) (row []string) {
	for _, c := range slices.Concat(table.key, table.data) {
		row = append(row, pick(w, c.values))
		if !c.notNull && w.IntN(5) == 0 {
			row[len(row)-1] = ""
		}
	}
	for _, key := range table.refers {
		row = append(row, pick(w, table.parent.rows)[:len(key)]...)
		if w.IntN(6) == 0 {
			row[len(row)-1] = ""
		}
	}
	return row
}

// literal is MQL's spelling of a value, which SQL shares.
func (s sort) literal(value string) string {
	if slices.Contains([]string{"number", "big", "boolean"}, s.family) {
		return value
	}
	return "'" + strings.ReplaceAll(value, "'", "''") + "'"
}

func (table *worldTable) script(engine string) string {
	var parts, rows []string
	for _, c := range table.columns {
		parts = append(parts, c.name+" "+map[string]string{"postgres": c.postgres, "sqlite": c.sqlite}[engine]+map[bool]string{true: " not null"}[c.notNull])
	}
	parts = append(parts, "primary key ("+strings.Join(names(table.key), ", ")+")")
	for _, key := range table.refers {
		parts = append(parts, "foreign key ("+strings.Join(names(key), ", ")+") references "+table.parent.name)
	}
	for _, row := range table.rows {
		cells := slices.Repeat([]string{"null"}, len(row))
		for i, value := range row {
			if value != "" {
				cells[i] = table.columns[i].literal(value)
			}
		}
		rows = append(rows, "("+strings.Join(cells, ", ")+")")
	}
	return fmt.Sprintf("create table %s (%s); insert into %[1]s values %[3]s", table.name, strings.Join(parts, ", "), strings.Join(rows, ", "))
}

func (w *world) folder(t *testing.T) Config {
	files, mapping := map[string]string{}, Mapping{Tables: map[string]TableMapping{}}
	for _, table := range w.tables {
		var text strings.Builder
		testkit.Must(t, csv.NewWriter(&text).WriteAll(append([][]string{names(table.columns)}, table.rows...)))
		references := map[string]string{}
		for _, key := range table.refers {
			for i, c := range key {
				references[c.name] = table.parent.key[i].String()
			}
		}
		files[table.name+".csv"], mapping.Tables[table.name] = text.String(), TableMapping{Key: names(table.key), References: references}
	}
	return Config{Source: folderOf(t, files), Mapping: mapping}
}

// parts divides a table's rows by one of some columns. They may overlap.
func (w *world) parts(table *worldTable, columns []worldColumn) (parts []string) {
	c := pick(w, columns)
	x, y := c.literal(pick(w, c.values)), c.literal(pick(w, c.values))
	for _, part := range pick(w, [][]string{
		{"C < X", "C >= X or C is null"},
		{"C <= X", "C > X", "C is null"},
		{"C in (X, Y)", "C not in (X, Y) or C is null"},
		{"C <= X or C <= Y or C is null", "C >= X or C >= Y", "C = X"},
	}) {
		parts = append(parts, table.name+":"+strings.NewReplacer("C", c.name, "X", x, "Y", y).Replace(part))
	}
	if w.holed == nil && w.IntN(6) == 0 {
		w.holed = table
		return parts[1:]
	}
	return parts
}

// sell divides the world among sellers: not at all, by rows, or by tables and then by rows or columns.
func (w *world) sell(v *venue) {
	sellers := 0
	serve := func(tables []string, rows ...string) {
		config := pick(w, w.sources)
		config.Tables, config.Rows = tables, rows
		sellers++
		v.serve(fmt.Sprint("s", sellers), 1+w.IntN(3), config)
	}
	var all []string
	for _, table := range w.tables {
		all = append(all, table.name)
	}
	switch w.IntN(5) {
	case 0:
		serve(all)
	case 1, 2:
		table := pick(w, w.tables)
		for _, rows := range w.parts(table, table.columns) {
			serve(all, rows)
		}
	default:
		for _, table := range w.tables {
			switch cut := len(table.key) + 2; w.IntN(3) {
			case 0:
				serve([]string{table.name})
			case 1:
				for _, rows := range w.parts(table, table.columns) {
					serve([]string{table.name}, rows)
				}
			default:
				serve([]string{table.name + ":" + strings.Join(names(table.columns[:cut]), ",")})
				rest := slices.Concat(table.key, table.columns[cut:])
				for _, rows := range w.parts(table, rest) {
					serve([]string{table.name + ":" + strings.Join(names(rest), ",")}, rows)
				}
			}
		}
	}
}

// same spells a value so that equal ones are equal text, whichever database wrote them.
func (s sort) same(cell any) string {
	text := fmt.Sprint(cell)
	if cell == nil {
		return "null"
	}
	switch s.family {
	case "boolean":
		return strings.NewReplacer("1", "true", "0", "false").Replace(text)
	case "interval":
		return strings.Replace(text, "24:00:00", "1 day", 1)
	case "time":
		for _, layout := range []string{time.DateTime, time.DateTime + "Z07"} {
			if at, err := time.Parse(layout, text); err == nil {
				return at.UTC().String()
			}
		}
	case "number", "money":
		// SQL adds floats with rounding, and the market exactly.
		number, err := strconv.ParseFloat(strings.NewReplacer("$", "", ",", "").Replace(text), 64)
		if err == nil {
			return fmt.Sprintf("%.6f", number+1.234e-7)
		}
	}
	return text
}
