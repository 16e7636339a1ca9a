package board

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/wire"
)

var admin = Viewer{Name: "admin", Admin: true}

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A floor is a board with a clock that the test moves. It stores each change as a broker would, and checks the books.
type floor struct {
	*Board
	t       failer
	clock   time.Time
	book    *ledger.Book
	stored  map[string][]byte
	events  []client.MarketEvent
	errands []string
	serial  int
	bounded string
	logins  bool
}

func newFloor(t failer, funded ...string) *floor {
	f := &floor{t: t, clock: time.Unix(1_700_000_000, 0), book: ledger.NewBook(), stored: map[string][]byte{}}
	f.restart()
	for _, name := range funded {
		_, err := f.Fund(name, name, 100_00)
		f.done(err)
	}
	return f
}

func (f *floor) restart() {
	f.t.Helper()
	var err error
	f.Board, err = New(Config{
		Site: "here", Now: func() time.Time { return f.clock }, Book: f.book,
		Alias:  func() string { f.serial++; return fmt.Sprint("anonymous-", f.serial) },
		Linked: func() bool { return false }, Logins: func() bool { return f.logins },
		MayTrade: func(owner string) bool { return owner != f.bounded },
		Lease:    5 * time.Second, Grace: time.Minute, Keep: 24 * time.Hour, MaxTasks: 1 << 30, MaxTasksEach: 1 << 30,
	}, maps.Clone(f.stored))
	f.done(err)
}

func (f *floor) done(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("%v", err)
	}
	changes := f.Drain()
	for _, record := range changes.Records {
		if delete(f.stored, record.Key); record.Value != nil {
			if f.stored[record.Key], err = json.Marshal(record.Value); err != nil {
				f.t.Fatalf("%v", err)
			}
		}
	}
	f.events, f.errands = append(f.events, changes.Events...), append(f.errands, changes.Errands...)
	var held client.Credits
	for _, d := range f.deals {
		if d.State == wire.DealHeld {
			held += d.price()
		}
	}
	if b := f.books(); b.Balances+b.Held != b.Deposits+b.Loans || b.Held != held {
		f.t.Fatalf("the books are %+v, and open deals hold %s", b, held)
	}
}

func (f *floor) launch(owner string, post client.MarketPost) string {
	f.t.Helper()
	id, _, err := f.Post(owner, post)
	f.done(err)
	return id
}

func (f *floor) post(owner, text string) string {
	f.t.Helper()
	return f.launch(owner, client.MarketPost{MQL: text})
}

// serve posts a standing offer of tables, each written as "Name: key* column column>Table.column where CONDITIONS".
func (f *floor) serve(owner, terms string, tables ...string) string {
	f.t.Helper()
	return f.launch(owner, client.MarketPost{MQL: terms, Views: viewsOf(tables...)})
}

func viewsOf(tables ...string) (views []client.MarketView) {
	for _, text := range tables {
		name, columns, _ := strings.Cut(text, ":")
		columns, where, _ := strings.Cut(columns, " where ")
		view := client.MarketView{Name: name, Where: where}
		for _, word := range strings.Fields(columns) {
			word, target, refers := strings.Cut(word, ">")
			word, key := strings.CutSuffix(word, "*")
			c := client.MarketColumn{Name: word}
			if table, column, _ := strings.Cut(target, "."); refers {
				c.References = &client.MarketReference{View: table, Column: column}
			}
			if view.Columns = append(view.Columns, c); key {
				view.Key = append(view.Key, word)
			}
		}
		views = append(views, view)
	}
	return views
}

func (f *floor) define(kind, name, value string, change ...func(*client.MarketEntry)) {
	f.t.Helper()
	entry := client.MarketEntry{Kind: kind, Name: name, Value: value}
	for _, apply := range change {
		apply(&entry)
	}
	_, err := f.Define(admin, wire.MarketDefine[client.MarketEntry]{Entry: entry})
	f.done(err)
}

func (f *floor) pass(length time.Duration) {
	f.t.Helper()
	f.clock = f.clock.Add(length)
	f.Tick()
	f.done(nil)
}

func (f *floor) task(id string) client.MarketTask {
	f.t.Helper()
	task, err := f.Task(admin, id)
	f.done(err)
	return task
}

func (f *floor) jobs(offer string) []client.MarketJob {
	f.t.Helper()
	jobs, err := f.Jobs(admin, client.MarketPoll{Offer: offer, Free: 100})
	f.done(err)
	return jobs.Jobs
}

func (f *floor) deliver(offer string) {
	f.t.Helper()
	for _, job := range f.jobs(offer) {
		f.done(f.Deliver(admin, job.ID, Result{Key: job.ID, Pages: 1}, ""))
	}
}

// outcome is a task's state and, if it has a deal, "from SELLERS at PRICE".
func (f *floor) outcome(id string) string {
	f.t.Helper()
	task := f.task(id)
	if len(task.Deals) == 0 {
		return task.State
	}
	deal := task.Deals[len(task.Deals)-1]
	var sellers []string
	for _, sale := range deal.Sales {
		sellers = append(sellers, sale.Seller)
	}
	return fmt.Sprintf("%s from %s at %s", task.State, strings.Join(sellers, " and "), deal.Price)
}

func (f *floor) want(id, outcome string) {
	f.t.Helper()
	if got := f.outcome(id); got != outcome {
		f.t.Fatalf("%s is %s, want %s; closest: %s", f.task(id).MQL, got, outcome, f.task(id).Closest)
	}
}

func (f *floor) equal(what string, got any, want string) {
	f.t.Helper()
	if text := fmt.Sprint(got); text != want {
		f.t.Fatalf("%s: got %s, want %s", what, text, want)
	}
}

func (f *floor) says(text, part string) {
	f.t.Helper()
	if !strings.Contains(text, part) {
		f.t.Fatalf("%q does not say %q", text, part)
	}
}

// account is the balance, what is held and what is owed.
func (f *floor) account(name string) string {
	a := accountOf(f.book.Account(name))
	return fmt.Sprint(a.Balance, a.Held, a.Owed)
}

func (f *floor) path(id string) (kinds []string) {
	for _, event := range f.events {
		if event.Task == id {
			kinds = append(kinds, event.Event)
		}
	}
	return kinds
}
