package proxy

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func (v *venue) expectInOrder(text, want string) client.MarketDeal {
	v.t.Helper()
	rows, deal, refusal := v.buy(text)
	if got := fmt.Sprint(rows); got != want || refusal != "" {
		v.t.Errorf("%s\ngot  %s %s\nwant %s", text, got, refusal, want)
	}
	return deal
}

func (v *venue) cannotOpen(config Config, reason string) {
	v.t.Helper()
	if _, err := Open(v.ctx, config); !strings.Contains(fmt.Sprint(err), reason) {
		v.t.Errorf("opening with %v gave %v, want %q", config.Rows, err, reason)
	}
}

func TestAPartIsNeverSoldAsTheWhole(t *testing.T) {
	t.Parallel()
	d, v := newSQLite(t).load(t, "chinook", "Invoice"), newVenue(t)
	part := func(rows string) Config {
		return Config{Source: d.source, Tables: []string{"Invoice"}, Rows: []string{"Invoice:" + rows}}
	}
	const recent, sql = "Get InvoiceId where InvoiceDate >= '2023-12-25'", "select InvoiceId from Invoice where InvoiceDate >= '2023-12-25'"
	empty := newSQLite(t)
	empty.exec(t, "create table Invoice (InvoiceId integer primary key, InvoiceDate datetime, Total numeric)")
	v.serve("empty", 0, Config{Source: empty.source, Tables: []string{"Invoice"}})
	v.serve("ancient", 0, part("InvoiceDate < '1990-01-01'"))
	v.serve("old", 1, part("InvoiceDate < '2024-01-01'"))
	v.refuse(recent+" with price = 9", "using all sellers")
	v.expect("Get InvoiceId where InvoiceDate between '2021-01-01' and '2021-01-03' with price = 9", "old", []string{"1", "2", "3"})

	v.serve("new", 2, part("InvoiceDate >= '2023-06-01'"))
	v.refuse(recent+" and InvoiceDate < '2030-01-01' or Total > 20 with price = 2", "using all sellers")
	v.expect(recent+" with price = 2", "new", d.rows(t, sql))
	v.expect("Get InvoiceId where InvoiceDate > '2023-01-01' with price = 3", "new old", d.rows(t, "select InvoiceId from Invoice where InvoiceDate >= '2023-01-02'"))
	v.expectInOrder("Get count(*), sum(Total), avg(Total) where InvoiceDate is not null with price = 3", "[[412 2328.60 5.6519417475728155]]")
	v.expectInOrder("Get seller, count(*) where Total > 0 group by seller order by seller using all sellers with price = 9", "[[new 211] [old 249]]")
	if deal := v.expectInOrder("Get Total where InvoiceId = 1 using all sellers with price = 2", "[[1.98 old]]"); !strings.HasPrefix(deal.Note, "1 more would sell") {
		t.Errorf("the seller that was left out is noted as %q", deal.Note)
	}

	quote, err := v.buyer.Quote(v.ctx, client.MarketPost{MQL: recent + " with price = 9"})
	testkit.Must(t, err)
	found, err := v.buyer.Catalogue(v.ctx, "Total")
	testkit.Must(t, err)
	if sale, item := quote.Plan.Sales[0], found.Items[3]; !sale.Part || !item.Part || sale.Rows != "InvoiceDate >= '2023-06-01'" || item.Rows != sale.Rows {
		t.Errorf("the part is quoted as %+v, and listed as %+v", sale, item)
	}
	empty.exec(t, "pragma busy_timeout = 60000; insert into Invoice values (9999, '2030-01-01', 1)") // its proxy may be counting the rows
	v.expect("Get InvoiceId where InvoiceDate > '2029-01-01' with deadline = '1 day'", "empty", []string{"9999"})
}

func TestPartsAddUpOnlyWhileNoRowFallsBetweenThem(t *testing.T) {
	t.Parallel()
	for engine, create := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			d, v := create(t), newVenue(t)
			d.exec(t, "create table t (id integer primary key, n integer); insert into t values (1, 10), (2, 11)")
			v.serve("low", 1, Config{Source: d.source, Tables: []string{"t"}, Rows: []string{"t:n <= 10"}})
			v.serve("high", 1, Config{Source: d.source, Tables: []string{"t"}, Rows: []string{"t:n >= 11"}})
			v.expectInOrder("Get count(*) with price = 2", "[[2]]")
			d.exec(t, "insert into t values (3, null)")
			v.refuse("Get count(*) with price = 2", "")
			testkit.Eventually(t, "the offers to be renewed", func() bool {
				_, _, refusal := v.buy("Get count(*) with price = 2")
				return strings.Contains(refusal, "nulls included")
			})
		})
	}
}

func TestJoinsFollowOnlyDeclaredKeys(t *testing.T) {
	t.Parallel()
	d, v := newPostgres(t), newVenue(t)
	d.exec(t, `create extension citext;
		create table people (id int primary key, person text); insert into people values (1, 'Ann');
		create table payments (id int primary key, amount int); insert into payments values (1, 5);
		create table airport (code citext primary key, city text) partition by hash (code);
		create table airport0 partition of airport for values with (modulus 2, remainder 0);
		create table airport1 partition of airport for values with (modulus 2, remainder 1);
		insert into airport values ('ORK', 'Cork'), ('DUB', 'Dublin');
		create table slot (code citext, at timestamptz, gate text, primary key (code, at));
		insert into slot values ('dub', '2026-01-01 10:00+01', 'A'), ('dub', '2026-01-01 10:00Z', 'B'), ('ork', '2026-01-01 09:00Z', 'C');
		create table flight (number int primary key, origin citext references airport, dest citext references airport, lands timestamptz,
			foreign key (dest, lands) references slot);
		insert into flight values (7, 'ork', 'Dub', '2026-01-01 09:00Z')`)
	for _, table := range []string{"people", "payments", "airport", "slot", "flight"} {
		v.serve(table, 1, Config{Source: d.source, Tables: []string{table}})
	}
	const terms = " using semantic partial with price = 9"
	v.refuse("Get person, amount"+terms, "no declared key joins")
	v.refuse("Get number, city"+terms, "either flight.origin = airport.code, or flight.dest = airport.code")
	v.expectInOrder("Get number, city where origin = airport.code"+terms, "[[7 Cork]]")
	deal := v.expectInOrder("Get number, city, gate where dest = airport.code"+terms, "[[7 Dublin A]]")
	if got := fmt.Sprint(deal.Joins); got != "[flight.dest = airport.code flight.dest = slot.code and flight.lands = slot.at]" {
		t.Errorf("the joins are shown as %s", got)
	}
	v.refuse("Get number, gate where dest > slot.code and person = 'Ann'"+terms, "no declared key joins")
	v.refuse("Get city, gate where airport.code = slot.code and person = 'Ann'"+terms, "no declared key joins")

	v.serve("crew", 1, Config{
		Source:  folderOf(t, map[string]string{"shift.csv": "worker,port,starts\nBob,DUB,2026/01/01 09:00\n"}),
		Mapping: Mapping{Tables: map[string]TableMapping{"shift": {References: map[string]string{"port": "slot.code", "starts": "slot.at"}}}},
	})
	v.expectInOrder("Get worker, gate"+terms, "[[Bob A]]")

	v.serve("northwind", 1, Config{Source: testkit.Data(t, "databases/northwind"), Tables: []string{"Orders"}})
	v.serve("chinook", 1, Config{Source: testkit.Data(t, "databases/chinook"), Tables: []string{"Employee", "Customer", "Invoice"}})
	v.refuse("Get Freight, HireDate"+terms, "no declared key joins")
	v.refuse("Get LastName where Country = 'Canada' with price = 1", "LastName could be Customer.LastName or Employee.LastName")
	v.expectInOrder("Get Customer.LastName, Total order by Total desc first 1 with price = 1", "[[Holý 25.86]]")
}

func TestAComparisonHasTheSourcesOwnType(t *testing.T) {
	t.Parallel()
	d, v := newPostgres(t), newVenue(t)
	d.exec(t, `create type grade as enum ('junior', 'senior', 'chief'); create domain whole as int; create domain age as whole;
		create table staff (name text, salary money, secret boolean, starts time, notice interval, rank grade, years age, risk float8, notes jsonb);
		insert into staff values ('low', 9000, false, '9:00', '10 days', 'senior', 9, 0.00001, '{}'), ('top', 2000000, true, '10:00', '2 mons', 'chief', 10, 1, null)`)
	for _, rows := range []string{
		"salary < 50000", "secret != 't'", "secret = false", "starts < '9:30'", "notice < '1 month'", "rank < 'Chief'", "years < 10", "risk = 1e-05",
		"notes is not null",
	} {
		stop := v.serve("hr", 0, Config{Source: d.source, Tables: []string{"staff"}, Rows: []string{"staff:" + rows}})
		v.expectInOrder("Get name using all sellers", "[[low hr]]")
		stop()
	}
	for rows, reason := range map[string]string{
		"notes != '{}'": "notes has a type that the market cannot compare", "secret != 'maybe'": "holds booleans", "rank > 'boss'": "one of junior, senior, chief",
		"name > 5": "put 5 in quotes", "salary < name": "another type",
	} {
		v.cannotOpen(Config{Source: d.source, Tables: []string{"staff:years"}, Rows: []string{"staff:" + rows}}, reason)
	}
	v.serve("hr", 1, Config{Source: d.source, Tables: []string{"staff"}})
	v.refuse("Get name where notes = '{}' with price = 1", "cannot compare")
	v.refuse("Get sum(notice) with price = 1", "no sum or average")
	v.expectInOrder("Get sum(salary), max(rank), max(secret) with price = 1", "[[2009000.00 chief true]]")
	v.expectInOrder("Get risk where name = 'low' with price = 1 then Get name where risk = $risk with price = 1", "[[low]]")
}

func TestTextInAnyEncodingAndCollation(t *testing.T) {
	t.Parallel()
	for _, options := range []string{"encoding 'LATIN1' locale 'C'", "encoding 'UTF8' locale 'C'"} {
		d, v := newPostgresWith(t, "template template0 "+options), newVenue(t)
		d.exec(t, `create table t (city text); insert into t values (U&'K\00F6ln'), (U&'K\00D6LN'), (U&'M\00FCnchen')`)
		v.serve("shop", 0, Config{Source: d.source, Tables: []string{"t"}, Rows: []string{"t:city != 'Köln'"}})
		v.expectInOrder("Get city where city != 'köln' and city not contains 'Ж'", "[[München]]")
	}

	d, v := newPostgres(t), newVenue(t)
	d.exec(t, `create table t (id int primary key, name text collate "en-x-icu"); insert into t values (1, 'b'), (2, 'C'), (3, 'a')`)
	v.serve("one", 0, Config{Source: d.source, Tables: []string{"t"}, Rows: []string{"t:id < 3"}})
	v.serve("two", 0, Config{Source: d.source, Tables: []string{"t"}, Rows: []string{"t:id >= 3"}})
	v.expectInOrder("Get name where id < 3 order by name", "[[b] [C]]")
	v.expectInOrder("Get name, count(*) group by name order by max(id)", "[[b 1] [C 1] [a 1]]")
	v.refuse("Get name order by name first 2", "sorted by a collation that only its own database knows")
}

func TestSQLiteHoldsAnythingInAnyColumn(t *testing.T) {
	t.Parallel()
	d, v := newSQLite(t), newVenue(t)
	times, err := os.ReadFile("testdata/times.sql")
	testkit.Must(t, err)
	d.exec(t, string(times))
	d.exec(t, `create table shop (zip text, hidden boolean, stock integer, tag text collate nocase);
		insert into shop values (' 94110', 0, 9, 'a'), ('10001', 1, 'lots', 'A'), ('10002', 'true', 100, 'b');
		create view zips as select trim(zip) as code from shop`)
	v.serve("seller", 0, Config{Source: d.source, Tables: []string{"Post", "zips", "shop:stock,tag"}})
	v.expectInOrder("Get count(*) where Made > '2026-03-02 12:00'", "[[5]]")
	v.expectInOrder("Get Made, count(*) group by Made order by Made", "[[2026-03-02 17:00:00 3] [2026-03-02 17:00:00.5 +0000 UTC 2]]")
	v.expectInOrder("Get code where code = '94110'", "[[94110]]")
	v.expectInOrder("Get tag, count(*) group by tag order by tag", "[[a 2] [b 1]]")
	v.refuse("Get code where code > 20000", "holds text")
	v.refuse("Get stock where stock < 20", "stock holds numbers, and a row has something else")
	v.refuse("Get sum(stock)", "cannot be added up")
	v.cannotOpen(Config{Source: d.source, Tables: []string{"shop:zip"}, Rows: []string{"shop:stock < 20"}}, "cannot be chosen exactly: stock holds numbers")
	v.serve("open", 0, Config{Source: d.source, Tables: []string{"shop:zip"}, Rows: []string{"shop:hidden != 'true'"}})
	v.expectInOrder("Get zip using all sellers", "[[ 94110 open]]")
}

func TestAFolderIsReadAsItsAuthorMeant(t *testing.T) {
	t.Parallel()
	v := newVenue(t)
	v.serve("seller", 0, Config{Source: folderOf(t, map[string]string{"t.csv": `Temp,Day,Debt,Weight,Due,Phone,At,Seen
9,2026/01/08,12345678901234567.89,9,01/08/2026,'+55 12,9:30,2026-01-01 00:00:00+00
NA,2026/02/01,0.11,12 kg,02/01/2026,''=x,10:00,2026-01-01 00:30:00+01
100,2026/2/9,1.0,100,02/09/2026,'tis,11:00,
25,2026/11/01,1,25,11/01/2026,,12:00,
`})})
	for text, want := range map[string]string{
		"Get Temp where Temp > 20":                "[[100] [25]]",
		"Get Day where Day >= '2026-02-01'":       "[[2026/02/01] [2026/2/9] [2026/11/01]]",
		"Get max(Debt), sum(Debt)":                "[[12345678901234567.89 12345678901234570.00]]",
		"Get Temp where Debt = 1":                 "[[100] [25]]",
		"Get Phone":                               "[[+55 12] ['=x] ['tis] [<nil>]]",
		"Get At where At < '10:00'":               "[[9:30]]",
		"Get Day where Seen < '2026-01-01 00:00'": "[[2026/02/01]]",
	} {
		v.expectInOrder(text, want)
	}
	v.refuse("Get Weight where Weight > 20", "holds text")
	v.refuse("Get Due where Due >= '2026-02-01'", "cannot be compared with a date")
	v.refuse("Get Temp where Phone = 'a' and Phone = 'b'", "no row can meet")
}

func TestASaleDoesNotLockASQLiteOwnerOut(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	d.exec(t, fmt.Sprintf(`create table t (n integer); insert into t values (1), (2), (3);
		create view slow as with recursive c(i) as (select 1 union all select i + 1 from c where i < %d) select n, (select max(i) from c) as i from t`,
		testkit.Load(1_500_000)))
	for _, table := range []string{"t", "slow"} {
		p, err := Open(testkit.Context(t), Config{Source: d.source, Tables: []string{table}})
		testkit.Must(t, err)
		defer p.Close()
		q := countRows(p.published.shown[0])
		q.Outputs[0].Func = ""
		if table == "slow" {
			q.Outputs[0].Column = q.place(field{column: q.tables[0].columns[1]})
		}
		before, sold := len(d.rows(t, "select n from t")), 0
		for _, err := range p.published.run(testkit.Context(t), q, testkit.Patience, 100) {
			testkit.Must(t, err)
			d.exec(t, "insert into t values (0)") // With no busy timeout, this fails if the sale holds a lock.
			sold++
		}
		if sold != before {
			t.Errorf("%s: %d rows were sold of the %d that there were", table, sold, before)
		}
	}
}
