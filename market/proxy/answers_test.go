package proxy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestCheck05DatabasesJoinUnderLoadAndCommonNames(t *testing.T) {
	t.Parallel()
	chinook := newPostgres(t).load(t, "chinook", "Customer", "Invoice")
	northwind := newSQLite(t).load(t, "northwind", "Customers", "Orders")
	v := newVenue(t)
	v.serve("chinook", 20, Config{Source: chinook.source, Tables: []string{"customer", "Invoice"}, Mapping: mappingOf(t, "chinook")})
	const contacts = "Get Contact where Country = 'brazil' with price = 30"
	fromChinook := chinook.rows(t, `select "LastName" from "Customer" where "Country" = 'Brazil'`)
	v.expect("Who is a client in Brazil? with price = 30", "chinook", fromChinook)
	v.expect("Get Contact, SaleDate where Total > 20 and SaleDate >= '2022-01-01' with price = 30", "chinook", chinook.rows(t,
		`select "LastName", "InvoiceDate" from "Customer" join "Invoice" using ("CustomerId") where "Total" > 20 and "InvoiceDate" >= '2022-01-01'`))

	ctx, stopLoad := context.WithCancel(v.ctx)
	var load sync.WaitGroup
	var answered atomic.Int64
	for range 3 {
		load.Go(func() {
			for ; ctx.Err() == nil; answered.Add(1) {
				if _, _, err := v.ask(contacts); err != nil {
					t.Errorf("a running task failed: %v", err)
				}
			}
		})
	}
	testkit.Eventually(t, "the load to start", func() bool { return answered.Load() > 3 })
	leave := v.serve("northwind", 10, Config{Source: northwind.source, Tables: []string{"Customers", "Orders"}, Mapping: mappingOf(t, "northwind")})
	v.expect(contacts, "northwind", northwind.rows(t, `select ContactName from Customers where Country = 'Brazil'`))
	v.expect("Get Contact, SaleId where SaleDate >= '2018-05-05' with price = 30", "northwind", northwind.rows(t,
		`select ContactName, OrderID from Customers join Orders using (CustomerID) where OrderDate >= '2018-05-05'`))
	stopLoad()
	load.Wait()

	// Their customer keys have one name and nothing in common.
	v.refuse("Get Freight, Total using semantic partial with price = 99", "no declared key joins")
	leave()
	v.expect(contacts, "chinook", fromChinook)
}

func TestCheck27ASplitDatabaseAnswersAsTheWhole(t *testing.T) {
	t.Parallel()
	tables := []string{"Customer", "Invoice", "Artist", "Album"}
	for engine, create := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			whole := create(t).load(t, "chinook", tables...)
			v := newVenue(t)
			v.serve("people", 3, Config{Source: whole.source, Tables: []string{"Customer:CustomerId,LastName,Country", "Artist"}})
			v.serve("sales", 4, Config{Source: testkit.Data(t, "databases/chinook"), Tables: []string{"Customer:CustomerId,Company,Email", "Invoice", "Album"}})
			v.serve("loser", 5, Config{Source: whole.source, Tables: []string{"Invoice", "Album"}})
			const join = ` from "Customer" join "Invoice" using ("CustomerId")`
			for text, sql := range map[string]string{
				"Get LastName, Total":   `select "LastName", "Total"` + join,
				"Get LastName, Company": `select "LastName", "Company" from "Customer"`,
				"Get Total, InvoiceDate where Country = 'Brazil' and Total >= 5.94 and InvoiceDate < '2024-01-01'": `select "Total", "InvoiceDate"` +
					join + ` where "Country" = 'Brazil' and "Total" >= 5.94 and "InvoiceDate" < '2024-01-01'`,
				"Get Email, LastName, BillingCity where CustomerId = 1": `select "Email", "LastName", "BillingCity"` + join + ` where "CustomerId" = 1`,
				"Get LastName, Total where Country = 'Atlantis'":        `select 1 where false`,
				"Get Name, Title where Name != 'Iron Maiden'":           `select "Name", "Title" from "Artist" join "Album" using ("ArtistId") where "Name" != 'Iron Maiden'`,
			} {
				v.expect(text+" using semantic partial with price = 7", "people sales", whole.rows(t, sql))
			}
			for _, op := range []string{"=", "!=", "<", ">="} {
				among := map[string]string{"=": "in (%s)", "!=": "not in (%s)", "<": "< (select max(i) from (%s) s)", ">=": ">= (select min(i) from (%s) s)"}[op]
				v.expect("Get CustomerId where Country = 'Brazil' with price = 3 then Get InvoiceId where CustomerId "+op+" $CustomerId with price = 9", "sales",
					whole.rows(t, `select "InvoiceId" from "Invoice" where "CustomerId" `+fmt.Sprintf(among, `select "CustomerId" i from "Customer" where "Country" = 'Brazil'`)))
			}
			_, _, err := v.ask("Get CustomerId where Country = 'Atlantis' with price = 3 then Get Total where CustomerId = $CustomerId with price = 9")
			if !strings.Contains(fmt.Sprint(err), "step 1 gave no values") {
				t.Errorf("a chain with nothing to carry gave %v", err)
			}
			if deals, err := v.client.Market("loser").Deals(v.ctx, client.MarketList{}); err != nil || len(deals) > 0 {
				t.Errorf("the losing seller got %d deals, %v", len(deals), err)
			}
			if got := v.balance("people") + " " + v.balance("sales"); got != "33.00 40.00" {
				t.Errorf("the sellers earned %s", got)
			}
		})
	}
}

func TestEverySourceComparesAlike(t *testing.T) {
	t.Parallel()
	sources := map[string]func(*testing.T) string{"csv": func(t *testing.T) string {
		return folderOf(t, map[string]string{"t.CSV": "\ufeffid;word;amount;at;zip code\r\n1;ÖL;9,5;2024-01-02 00:00:00;0171\r\n2;x' or '1'='1;10;2024-01-02 12:30:00;171\r\n9007199254740993;;;;\r\n"})
	}}
	for engine, create := range engines {
		sources[engine] = func(t *testing.T) string {
			d := create(t)
			d.exec(t, `create table t (id bigint primary key, word text, amount real, at timestamp, "zip code" text)`)
			d.exec(t, `insert into t values (1, 'ÖL', 9.5, '2024-01-02 00:00:00', '0171'), (2, 'x'' or ''1''=''1', 10, '2024-01-02 12:30:00', '171'),
				(9007199254740993, null, null, null, null)`)
			return d.source
		}
	}
	for name, source := range sources {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, v := Config{Source: source(t), Tables: []string{"t"}}, newVenue(t)
			v.serve("seller", 0, config)
			for where, ids := range map[string]string{
				"word = 'öl'": "1", "word != 'öl'": "2", `word = "x' or '1'='1"`: "2", "word = '%'": "", "word < 'Y'": "2",
				"amount > 9.75": "2", "amount = '9.50'": "1", "id = 9007199254740993": "9007199254740993", "id = 9007199254740992": "",
				"id < 1.5": "1", "id > 99999999999999999999": "", "at = '2024-01-02'": "1", "at > '2024-01-02T13:00:00+01:00'": "2",
				"`zip code` = 0171": "1", "`ZIP CODE` = 171": "2",
			} {
				v.expect("Get id where "+where, "seller", strings.Fields(ids))
			}
			v.expect("Get `zip code`, amount, at, word where id = 1", "seller", []string{"0171|9.5|2024-01-02 00:00:00|ÖL"})
			v.expect("Get word, amount where id > 2", "seller", []string{"<nil>|<nil>"})
			v.refuse("Get id where amount = 'ten'", `amount holds numbers, and "ten" is not one`)
			v.refuse("Get id where at > 'yesterday'", "at holds times")
		})
	}
}

func TestAnAnswerOfManyPages(t *testing.T) {
	t.Parallel()
	d, v := newSQLite(t), newVenue(t)
	d.exec(t, `create table n (k integer primary key, a text, b text)`)
	d.exec(t, `with recursive c(k) as (select 1 union all select k + 1 from c where k < 1500)
		insert into n select k, printf('%0200da', k), printf('%0200db', k) from c`)
	v.serve("left", 0, Config{Source: d.source, Tables: []string{"n:k,a"}})
	v.serve("right", 0, Config{Source: d.source, Tables: []string{"n:k,b"}})
	v.expect("Get a", "left", d.rows(t, "select a from n"))
	v.expect("Get a, b using semantic partial", "left right", d.rows(t, "select a, b from n"))
}

func TestANewFileInAFolderBecomesAView(t *testing.T) {
	t.Parallel()
	folder, v := folderOf(t, map[string]string{"old.csv": "a\n1\n", "notes.txt": "not a table"}), newVenue(t)
	v.serve("seller", 0, Config{Source: folder})
	testkit.Must(t, os.WriteFile(filepath.Join(folder, "bought.csv"), []byte("b\n2\n"), 0o600))
	v.expect("Get b with deadline = '1 day'", "seller", []string{"2"})
	v.expect("Get a", "seller", []string{"1"})
}
