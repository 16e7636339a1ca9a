package proxy

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestCheck23OnlyWhatIsPublishedCanBeRead(t *testing.T) {
	t.Parallel()
	for engine, create := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			d := create(t).load(t, "chinook", "Employee", "Customer")
			config := Config{Source: d.source, Tables: []string{"Customer:LastName,Country"}, Rows: []string{"Customer:Country != 'USA' and SupportRepId = 3"}}
			v := newVenue(t)
			v.serve("shop", 1, config)
			v.refuse("Get LastName where Country = 'Brazil' with price = 1", "only some that it does not declare")
			v.expect("Get LastName using all sellers with price = 1", "shop", d.rows(t, `select "LastName", 'shop' from "Customer" where "Country" != 'USA' and "SupportRepId" = 3`))
			v.expect("Get Country where LastName = 'Martins' using all sellers with price = 1", "shop", nil)
			for text, reason := range map[string]string{
				"Get Email":                      "nobody offers Email",
				"Get BirthDate":                  "nobody offers BirthDate",
				"Get LastName where Email > 'm'": "it lacks Email",
				"Get LastName where Country = 'usa' using all sellers": "no seller has rows",
			} {
				v.refuse(text+" with price = 1", reason)
			}

			// The proxy does not rely on the broker for any of that.
			p, err := Open(v.ctx, config)
			testkit.Must(t, err)
			defer p.Close()
			if published, _ := json.Marshal(p.Views()); strings.Contains(string(published), "Id") {
				t.Errorf("the views give away a hidden column: %s", published)
			}
			const customer, name = `[{"view":"Customer"}]`, `"outputs":[{"column":{"column":"LastName"}}]`
			for _, job := range [][2]string{
				{customer, `"outputs":[{"column":{"column":"Email"}}]`},
				{customer, `"outputs":[{"column":{"table":1,"column":"LastName"}}]`},
				{`[{"view":"Employee"}]`, name},
				{customer, name + `,"where":[{"column":{"column":"Email"},"op":">","values":["m"]}]`},
				{customer, name + `,"where":[{"column":{"column":"Country"},"op":"=","other":{"column":"Email"}}]`},
				{customer, name + `,"where":[{"column":{"column":"Country"},"op":"is not null or 1 =","values":["1"]}]`},
				{customer, name + `,"group":[{"column":"Email"}]`},
				{customer, name + `,"order":[{"column":{"column":"Email"}}]`},
				{customer, name + `,"having":[]`},
				{`[{"view":"Customer","where":[{"column":"Country","op":"=","values":["Peru"]}]}]`, name},
				{`[{"view":"Customer"},{"view":"Customer"}]`, name},
				{`[{"view":"Customer"},{"view":"Customer","join":[{"column":"Email","equals":{"column":"LastName"}}]}]`, name},
			} {
				var forged client.MarketJob
				testkit.Must(t, json.Unmarshal(fmt.Appendf(nil, `{"tables":%s,"columns":[{}],"select":{%s}}`, job[0], job[1]), &forged))
				if q, err := p.published.translate(forged); err == nil {
					t.Errorf("%s became %v", job, q.Select)
				}
			}
		})
	}
}

func TestAQueryThatPassesALimitCostsNothing(t *testing.T) {
	t.Parallel()
	for engine, create := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			d, v := create(t).load(t, "chinook", "Genre"), newVenue(t)
			d.exec(t, `create view endless as with recursive c(n) as (select 1 union all select n + 1 from c) select max(n) as most from c`)
			v.serve("shop", 5, Config{Source: d.source, Tables: []string{"Genre"}, MaxRows: 24})
			v.serve("slow", 5, Config{Source: d.source, Tables: []string{"endless"}, Timeout: 50 * time.Millisecond})
			v.refuse("Get Name with price = 5", "more than the seller's limit of 24 rows")
			v.refuse("Get most with price = 5", "longer than the seller's limit of 50ms")
			v.expect("Get Name where GenreId > 1 with price = 5", "shop", d.rows(t, `select "Name" from "Genre" where "GenreId" > 1`))
			d.exec(t, `alter table "Genre" rename to hidden`)
			v.refuse("Get Genre.GenreId with price = 5", "its database failed; the proxy's log has the details")
			if got := v.balance("buyer"); got != "999995.00" {
				t.Errorf("the buyer has %s", got)
			}
		})
	}
}

func TestPostgresTransactionsAreReadOnly(t *testing.T) {
	t.Parallel()
	d, v := newPostgres(t), newVenue(t)
	d.exec(t, `create schema other; create sequence counter; create view other.counting as select nextval('counter') as n`)
	v.serve("shop", 0, Config{Source: d.source, Tables: []string{"other.counting"}})
	v.refuse("Get n", "its database failed")
	if got := fmt.Sprint(d.rows(t, "select is_called from counter")); got != "[false]" {
		t.Errorf("the query wrote to the database: %s", got)
	}
}

func TestThePasswordCanComeFromTheEnvironment(t *testing.T) {
	d := newPostgres(t).load(t, "chinook", "Genre")
	address, err := url.Parse(d.source)
	testkit.Must(t, err)
	password, _ := address.User.Password()
	address.User = url.User(address.User.Username())
	t.Setenv("PGPASSWORD", password)
	p, err := Open(testkit.Context(t), Config{Source: address.String(), Tables: []string{"Genre"}})
	testkit.Must(t, err)
	defer p.Close()
	if views := p.Views(); len(views) != 1 || len(views[0].Columns) != 2 {
		t.Errorf("the views are %v", views)
	}
}

func TestOpenNamesTheCauseAndTheFix(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	d.exec(t, "create table t (a integer, b text)")
	tables := []string{"t"}
	mapped := func(m TableMapping) Mapping { return Mapping{Tables: map[string]TableMapping{"t": m}} }
	folder := folderOf(t, map[string]string{"t.csv": "a,b\n1,2\n3\n4,5\n", "typo.yaml": "tables: {t: {colums: {a: b}}}"})
	for want, config := range map[string]Config{
		"only the tables named with --table":    {Source: d.source},
		`has no table "u"; it has: t`:           {Source: d.source, Tables: []string{"u"}},
		`has no column "c"; it has: a, b`:       {Source: d.source, Tables: []string{"t:a,c"}},
		`has no column ""`:                      {Source: d.source, Tables: []string{"t:"}},
		"named twice":                           {Source: d.source, Tables: []string{"t:a", "t"}},
		"for a table that is offered":           {Source: d.source, Tables: tables, Rows: []string{"u:a = 1"}},
		"a holds numbers":                       {Source: d.source, Tables: tables, Rows: []string{"t:a = 'x'"}},
		"column 4":                              {Source: d.source, Tables: tables, Mapping: mapped(TableMapping{Where: "a ="})},
		`in the mapping: table t has no column`: {Source: d.source, Tables: tables, Mapping: mapped(TableMapping{Columns: map[string]string{"z": "y"}})},
		"cannot be above its price":             {Source: d.source, Tables: tables, Offer: client.MarketPost{MQL: "with limit = 3"}},
		"no such file":                          {Source: filepath.Join(folder, "missing.db")},
		"to offer a CSV file, name its folder":  {Source: filepath.Join(folder, "t.csv")},
		"a key of the mapping, under tables.t":  {Source: folder},
		"holds no .csv":                         {Source: t.TempDir()},
		"must be a postgres:// URL":             {Source: "mysql://u:hunter2@127.0.0.1/db"},
		"the PostgreSQL URL cannot be read":     {Source: "postgres://u:hunter2%zz@127.0.0.1/db"},
	} {
		if _, err := Open(testkit.Context(t), config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	p, err := Open(testkit.Context(t), Config{Source: folder, Mapping: mapped(TableMapping{CSV: CSVOptions{Ragged: true}})})
	testkit.Must(t, err)
	p.Close()
	if _, err := LoadMapping(filepath.Join(folder, "typo.yaml")); err == nil || !strings.Contains(err.Error(), "a mapping has no key colums") {
		t.Errorf("a misspelt key gave %v", err)
	}
}
