package proxy

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/csv"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/market"
)

func TestMain(m *testing.M) { natstest.RunWithoutLeaks(m) }

// A database is a source, and a way to run plain SQL on it.
type database struct {
	*sql.DB
	source string
}

func newSQLite(t *testing.T) database {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a #1 50%.db")
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path}).String()+"?_pragma=synchronous(0)")
	testkit.Must(t, err)
	t.Cleanup(func() { db.Close() })
	return database{db, path}
}

// newPostgres makes a database of its own in the server that COPPICE_TEST_POSTGRES names.
func newPostgres(t *testing.T) database { return newPostgresWith(t, "") }

func newPostgresWith(t *testing.T, options string) database {
	t.Helper()
	server := os.Getenv("COPPICE_TEST_POSTGRES")
	if server == "" {
		testkit.Missing(t, "no PostgreSQL: set COPPICE_TEST_POSTGRES to the URL that `.ci/postgres start DIR` prints")
	}
	address, err := url.Parse(server)
	testkit.Must(t, err)
	admin, err := sql.Open("pgx", server)
	testkit.Must(t, err)
	name := "coppice_" + strings.ToLower(rand.Text()[:10])
	database{DB: admin}.exec(t, "create database "+name+" "+options)
	address.Path = name
	db, err := sql.Open("pgx", address.String())
	testkit.Must(t, err)
	t.Cleanup(func() {
		db.Close()
		database{DB: admin}.exec(t, "drop database "+name+" with (force)")
		admin.Close()
	})
	return database{db, address.String()}
}

var engines = map[string]func(*testing.T) database{"sqlite": newSQLite, "postgres": newPostgres}

func (d database) exec(t *testing.T, statement string, args ...any) {
	t.Helper()
	if _, err := d.Exec(statement, args...); err != nil {
		t.Fatalf("%.200s: %v", statement, err)
	}
}

func readCSV(t *testing.T, name string) [][]string {
	t.Helper()
	file, err := os.Open(testkit.Data(t, "databases/"+name+".csv"))
	testkit.Must(t, err)
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	testkit.Must(t, err)
	return rows
}

// load makes tables of a sample database, with the keys among them. Each must follow those that it refers to.
func (d database) load(t *testing.T, sample string, tables ...string) database {
	t.Helper()
	schema := readCSV(t, sample+"/columns")
	types := strings.NewReplacer("NVARCHAR", "VARCHAR", "DATETIME", "TIMESTAMP")
	for _, table := range tables {
		var definitions, key []string
		for _, c := range schema {
			if c[0] != table {
				continue
			}
			definition := quote(c[1]) + " " + types.Replace(c[2])
			if target, column, _ := strings.Cut(c[4], "."); slices.Contains(tables, target) {
				definition += " references " + quote(target) + "(" + quote(column) + ")"
			}
			if definitions = append(definitions, definition); c[3] != "" {
				key = append(key, quote(c[1]))
			}
		}
		d.exec(t, fmt.Sprintf("create table %s (%s, primary key (%s))", quote(table), strings.Join(definitions, ", "), strings.Join(key, ", ")))
		var values []string
		for _, row := range readCSV(t, sample+"/"+table)[1:] {
			for i, cell := range row {
				if row[i] = "'" + strings.ReplaceAll(cell, "'", "''") + "'"; cell == "" {
					row[i] = "null"
				}
			}
			values = append(values, "("+strings.Join(row, ",")+")")
		}
		d.exec(t, "insert into "+quote(table)+" values "+strings.Join(values, ","))
	}
	return d
}

// spell writes a row so that equal values are equal text, whichever driver read them.
func spell(row []any) string {
	cells := make([]string, len(row))
	for i, value := range row {
		if at, ok := value.(time.Time); ok {
			value = at.Format(time.DateTime)
		}
		cells[i] = fmt.Sprint(value)
		if number, err := strconv.ParseFloat(cells[i], 64); err == nil && strings.Contains(cells[i], ".") {
			cells[i] = fmt.Sprint(number)
		}
	}
	return strings.Join(cells, "|")
}

func (d database) cells(t *testing.T, query string) (all [][]any) {
	t.Helper()
	rows, err := d.Query(query)
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	defer rows.Close()
	for names, _ := rows.Columns(); rows.Next(); {
		row, targets := make([]any, len(names)), make([]any, len(names))
		for i := range row {
			targets[i] = &row[i]
		}
		testkit.Must(t, rows.Scan(targets...))
		all = append(all, row)
	}
	testkit.Must(t, rows.Err())
	return all
}

func (d database) rows(t *testing.T, query string) (all []string) {
	t.Helper()
	for _, row := range d.cells(t, query) {
		all = append(all, spell(row))
	}
	slices.Sort(all)
	return all
}

// A venue is a broker, and a funded buyer.
type venue struct {
	t      *testing.T
	ctx    context.Context
	client *client.Client
	buyer  *client.Market
}

func newVenue(t *testing.T) *venue {
	t.Helper()
	v := &venue{t: t, ctx: testkit.Context(t)}
	b, err := broker.Start(v.ctx, broker.Config{Listen: "127.0.0.1:0", Log: testkit.Log(t), Market: market.Config{Lease: time.Hour}})
	testkit.Must(t, err)
	t.Cleanup(b.Close)
	v.client, err = client.Connect(b.URL())
	testkit.Must(t, err)
	t.Cleanup(v.client.Close)
	v.buyer = v.client.Market("buyer")
	_, err = v.client.Market("").Fund(v.ctx, "buyer", 1_000_000_00)
	testkit.Must(t, err)
	return v
}

// serve returns once the offer stands. stop withdraws it.
func (v *venue) serve(seller string, price int, config Config) (stop func()) {
	v.t.Helper()
	posted, ended := make(chan struct{}), make(chan struct{})
	once := sync.OnceFunc(func() { close(posted) })
	config.Offer.MQL, config.Log = fmt.Sprint("with price = ", price), testkit.Log(v.t)
	config.Posted = func(client.MarketTask) { once() }
	p, err := Open(v.ctx, config)
	testkit.Must(v.t, err)
	ctx, cancel := context.WithCancel(v.ctx)
	go func() {
		defer close(ended)
		defer p.Close()
		if err := p.Serve(ctx, v.client.Market(seller)); err != nil {
			v.t.Error(err)
		}
	}()
	stop = func() { cancel(); <-ended }
	v.t.Cleanup(stop)
	select {
	case <-posted:
	case <-ended:
		v.t.Fatal("the proxy did not start")
	}
	return stop
}

// ask returns the sorted rows of the last step, and who sold them.
func (v *venue) ask(text string) (rows []string, sellers string, err error) {
	task, err := v.buyer.Ask(v.ctx, client.MarketPost{MQL: text}, nil)
	if err != nil {
		return nil, "", err
	}
	deal := task.Deals[len(task.Deals)-1]
	for row, err := range v.buyer.Rows(v.ctx, deal) {
		if err != nil {
			return nil, "", err
		}
		rows = append(rows, spell(row))
	}
	if slices.Sort(rows); len(rows) != deal.Rows {
		return nil, "", fmt.Errorf("the deal counts %d rows, and has %d", deal.Rows, len(rows))
	}
	var names []string
	for _, sale := range deal.Sales {
		names = append(names, sale.Seller)
	}
	slices.Sort(names)
	return rows, strings.Join(names, " "), nil
}

func (v *venue) expect(text, sellers string, want []string) {
	v.t.Helper()
	got, sold, err := v.ask(text)
	if err != nil || sold != sellers || !slices.Equal(got, want) {
		v.t.Errorf("%s\ngot %d rows from %q, %v: %.300s\nwant %d from %q: %.300s", text, len(got), sold, err, fmt.Sprint(got), len(want), sellers, fmt.Sprint(want))
	}
}

// refuse checks that a question costs nothing, and that the buyer is told why.
func (v *venue) refuse(text, reason string) {
	v.t.Helper()
	if rows, _, refusal := v.buy(text); refusal == "" || !strings.Contains(refusal, reason) {
		v.t.Errorf("%s: got %d rows, and %q; want a refusal that says %q", text, len(rows), refusal, reason)
	}
}

func (v *venue) balance(name string) string {
	v.t.Helper()
	accounts, err := v.client.Market(name).Accounts(v.ctx, client.MarketList{})
	testkit.Must(v.t, err)
	return accounts[0].Balance.String()
}

func mappingOf(t *testing.T, name string) Mapping {
	t.Helper()
	mapping, err := LoadMapping(filepath.Join(testkit.Root(t), "configs", "mappings", name+".yaml"))
	testkit.Must(t, err)
	return mapping
}

func folderOf(t *testing.T, files map[string]string) string {
	t.Helper()
	folder := t.TempDir()
	for name, text := range files {
		testkit.Must(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	return folder
}
