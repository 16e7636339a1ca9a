package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market"
)

// marketLongLease keeps a busy machine from lapsing anyone.
var marketLongLease = market.Config{Lease: time.Hour, Grace: time.Hour}

// A marketTrader is one participant in a test.
type marketTrader struct {
	*client.Market
	t   *testing.T
	ctx context.Context
}

func marketAs(t *testing.T, c *client.Client, name string) marketTrader {
	return marketTrader{c.Market(name), t, testkit.Context(t)}
}

func (m marketTrader) fund(name string, credits client.Credits) {
	m.t.Helper()
	_, err := m.Fund(m.ctx, name, credits*100)
	testkit.Must(m.t, err)
}

func (m marketTrader) post(post client.MarketPost) client.MarketTask {
	m.t.Helper()
	task, err := m.Post(m.ctx, post)
	testkit.Must(m.t, err)
	return task
}

// offer posts a standing offer of one table, whose first column is its key.
func (m marketTrader) offer(terms string, columns ...string) string {
	m.t.Helper()
	view := client.MarketView{Name: "t", Key: columns[:1]}
	for _, name := range columns {
		view.Columns = append(view.Columns, client.MarketColumn{Name: name})
	}
	return m.post(client.MarketPost{MQL: terms, Views: []client.MarketView{view}}).ID
}

func (m marketTrader) nextJob(offer string) client.MarketJob {
	m.t.Helper()
	for {
		jobs, err := m.Jobs(m.ctx, client.MarketPoll{Offer: offer, Free: 1, Wait: true})
		if testkit.Must(m.t, err); len(jobs.Jobs) > 0 {
			return jobs.Jobs[0]
		}
	}
}

func marketRows(rows ...[]any) iter.Seq2[[]any, error] {
	return func(yield func([]any, error) bool) {
		for _, row := range rows {
			if !yield(row, nil) {
				return
			}
		}
	}
}

// answer delivers to the next job the rows 1 to count, in which each value is the row's number.
func (m marketTrader) answer(offer string, count int) client.MarketJob {
	m.t.Helper()
	job, rows := m.nextJob(offer), make([][]any, count)
	for i := range rows {
		for range job.Columns {
			rows[i] = append(rows[i], i+1)
		}
	}
	testkit.Must(m.t, m.Deliver(m.ctx, job.ID, marketRows(rows...)))
	return job
}

func (m marketTrader) collect(id string) string {
	m.t.Helper()
	task, err := m.Wait(m.ctx, id)
	testkit.Must(m.t, err)
	var rows [][]any
	for row, err := range m.Rows(m.ctx, task.Deals[len(task.Deals)-1]) {
		testkit.Must(m.t, err)
		rows = append(rows, row)
	}
	return fmt.Sprint(rows)
}

// books lists the accounts that are not empty.
func (m marketTrader) books() string {
	m.t.Helper()
	accounts, err := m.Accounts(m.ctx, client.MarketList{})
	testkit.Must(m.t, err)
	var lines []string
	for _, a := range accounts {
		if a.Held != 0 {
			lines = append(lines, fmt.Sprint(a.Name, " ", a.Balance, "+", a.Held))
		} else if a.Balance != 0 {
			lines = append(lines, fmt.Sprint(a.Name, " ", a.Balance))
		}
	}
	return strings.Join(lines, ", ")
}

func marketWant(t *testing.T, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); !strings.Contains(text, want) {
		t.Fatalf("got %s, want %s", text, want)
	}
}

func TestMarketCheck18NothingIsAssignedTwiceAndDealsSurvive(t *testing.T) {
	t.Parallel()
	const pairs = 100
	config := Config{Data: t.TempDir(), Market: marketLongLease}
	b := startBroker(t, config)
	c := connectClient(t, b)
	admin := marketAs(t, c, "")
	if names := b.node.Store.JS.StreamNames(admin.ctx); strings.Contains(<-names.Name(), "LEDGER") {
		t.Fatal("an unused market made a stream")
	}
	admin.fund("buyer", 2*pairs)

	// Every request is posted twice, as after a lost reply, and races the offers.
	var agents sync.WaitGroup
	for i := range 3 * pairs {
		post := client.MarketPost{As: "buyer", ID: fmt.Sprint("r", i%pairs), MQL: "Get x with price = 2"}
		if i%3 == 0 {
			post = client.MarketPost{As: "seller", ID: fmt.Sprint("o", i/3), MQL: "Provide x with price = 2"}
		}
		agents.Go(func() {
			if _, err := admin.Post(admin.ctx, post); err != nil {
				t.Error(err)
			}
		})
	}
	agents.Wait()
	b.Close()

	c = connectClient(t, startBroker(t, config))
	admin, seller := marketAs(t, c, ""), marketAs(t, c, "seller")
	deals, err := admin.Deals(admin.ctx, client.MarketList{Limit: 1000})
	testkit.Must(t, err)
	parties := map[string]bool{}
	for _, deal := range deals {
		parties[deal.Task], parties[deal.Sales[0].Offer] = true, true
	}
	if len(deals) != pairs || len(parties) != 2*pairs {
		t.Fatalf("%d deals among %d tasks, want %d among %d", len(deals), len(parties), pairs, 2*pairs)
	}
	marketWant(t, admin.books(), "buyer 0.00+200.00")
	seller.answer(deals[0].Sales[0].Offer, 2)
	marketWant(t, marketAs(t, c, "buyer").collect(deals[0].Task), "[[1] [2]]")
	marketWant(t, admin.books(), "buyer 0.00+198.00, seller 2.00")
}

func TestMarketTickerStatusAndMetrics(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Market: marketLongLease})
	c := connectClient(t, b)
	ticker := subscribe(t, c, `price > 5 && ("x" in items || event == "paid")`, client.InSpace("bids"))
	buyer, seller := marketAs(t, c, "buyer"), marketAs(t, c, "seller")
	marketAs(t, c, "").fund("buyer", 10)
	buyer.post(client.MarketPost{MQL: "Get x with price = 5"})
	buyer.post(client.MarketPost{MQL: "Get y with price = 9"})
	buyer.post(client.MarketPost{MQL: "Get x with price = 9"})
	seller.answer(seller.offer("with price = 7.50", "x"), 1)

	var seen []string
	for _, payload := range receive(t, ticker, 4) {
		var event client.MarketEvent
		testkit.Must(t, json.Unmarshal([]byte(payload), &event))
		seen = append(seen, fmt.Sprint(event.Event, " ", event.Owner, " ", event.Price))
	}
	marketWant(t, seen, "[request buyer 9.00 offer seller 7.50 deal buyer 7.50 paid buyer 7.50]")
	var status client.Status
	testkit.Must(t, wire.Call(buyer.ctx, connectStock(t, b), wire.StatusSubject, wire.Empty{}, &status))
	marketWant(t, string(status.Sections["market"]), `"requests":2,"offers":1`)
	families, err := b.registry.Gather()
	testkit.Must(t, err)
	for _, family := range families {
		if family.GetName() == "coppice_market_paid_credits_total" {
			marketWant(t, family.GetMetric()[0].GetCounter().GetValue(), "7.5")
			return
		}
	}
	t.Error("payments have no metric")
}

func TestMarketWithLogins(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.Market = marketLongLease
	config.Market.BoundedTraders = []string{"bounded"}
	b := startBroker(t, config)
	login := func(user, as string) marketTrader {
		return marketAs(t, connectClient(t, b, passwordOf(user)...), as)
	}
	admin, buyer, seller, other := login("admin", ""), login("subscriber", ""), login("publisher", ""), login("bounded", "")
	ctx := admin.ctx

	admin.fund("subscriber", 10)
	offer := seller.post(client.MarketPost{MQL: "Provide x with price = 4", Allow: []string{"subscriber"}}).ID
	marketWant(t, other.post(client.MarketPost{MQL: "Get x with price = 9"}).Closest, "does not allow bounded")
	request := buyer.post(client.MarketPost{MQL: "Get x with price = 9"})
	job := seller.nextJob(offer)
	failure := func(_ any, err error) error { return err }
	for what, c := range map[string]struct {
		err  error
		code int
	}{
		"fund oneself":           {failure(buyer.Fund(ctx, "subscriber", 1)), wire.CodeForbidden},
		"name another payer":     {failure(login("bounded", "subscriber").Post(ctx, client.MarketPost{MQL: "Get x"})), wire.CodeForbidden},
		"name a payer, as admin": {login("admin", "subscriber").Load(ctx, []client.MarketPost{{MQL: "Get x"}}), wire.CodeForbidden},
		"see another's account":  {failure(seller.Accounts(ctx, client.MarketList{Owner: "subscriber"})), wire.CodeForbidden},
		"trade as a peer":        {failure(login("peer", "").Stats(ctx)), wire.CodeForbidden},
		"cancel another's task":  {failure(other.Cancel(ctx, offer)), wire.CodeNotFound},
		"revise another's task":  {failure(other.Revise(ctx, request.ID, "with price = 99")), wire.CodeNotFound},
		"take another's jobs":    {failure(other.Jobs(ctx, client.MarketPoll{Offer: offer, Free: 1})), wire.CodeNotFound},
		"decline one's purchase": {buyer.Decline(ctx, job.ID, "no"), wire.CodeNotFound},
		"reuse another's ID":     {failure(other.Post(ctx, client.MarketPost{ID: request.ID, MQL: "Get x"})), wire.CodeConflict},
		"deliver the wrong rows": {seller.Deliver(ctx, job.ID, marketRows([]any{1, 2})), wire.CodeBadRequest},
		"deliver a nested value": {seller.Deliver(ctx, job.ID, marketRows([]any{[]int{1}})), wire.CodeBadRequest},
	} {
		if refusal, ok := errors.AsType[*client.Error](c.err); !ok || refusal.Code != c.code {
			t.Errorf("trying to %s gave %v, want code %d", what, c.err, c.code)
		}
	}
	seller.answer(offer, 1)
	marketWant(t, buyer.collect(request.ID), "[[1]]")
	marketWant(t, admin.books(), "publisher 4.00, subscriber 6.00")
	for _, err := range other.Rows(ctx, request.Deals[0]) {
		marketWant(t, err, "you bought no deal")
	}
	tasks, err := other.Tasks(ctx, client.MarketList{})
	if stats, _ := seller.Stats(ctx); err != nil || len(tasks) != 1 || stats.Books != nil {
		t.Errorf("a bounded user sees %d tasks, %v; a seller sees the books as %v", len(tasks), err, stats.Books)
	}
}

func TestMarketAsksAgainWhenItsSellerGoes(t *testing.T) {
	t.Parallel()
	c := connectClient(t, startBroker(t, Config{Market: marketLongLease}))
	buyer, cheap, dear := marketAs(t, c, "buyer"), marketAs(t, c, "cheap"), marketAs(t, c, "dear")
	marketAs(t, c, "").fund("buyer", 10)
	first, second := cheap.offer("with price = 1", "x"), dear.offer("with price = 2", "x")
	asked := make(chan error, 1)
	go func() {
		_, err := buyer.Ask(buyer.ctx, client.MarketPost{MQL: "Get x with price = 5"}, nil)
		asked <- err
	}()
	cheap.nextJob(first)
	_, err := cheap.Cancel(cheap.ctx, first)
	testkit.Must(t, err)
	dear.answer(second, 1)
	testkit.Must(t, <-asked)
	marketWant(t, marketAs(t, c, "").books(), "buyer 8.00, dear 2.00, @bank")
}

func TestMarketRowsThatWereReadMakeRoom(t *testing.T) {
	t.Parallel()
	config := Config{Market: marketLongLease}
	config.Market.Rows = 100 << 10
	c := connectClient(t, startBroker(t, config))
	buyer, seller := marketAs(t, c, "buyer"), marketAs(t, c, "seller")
	offer, big := seller.offer("", "x"), marketRows([]any{strings.Repeat("x", 60<<10)})
	first := buyer.post(client.MarketPost{MQL: "Get x"})
	testkit.Must(t, seller.Deliver(seller.ctx, seller.nextJob(offer).ID, big))
	second := buyer.post(client.MarketPost{MQL: "Get x"})
	marketWant(t, seller.Deliver(seller.ctx, seller.nextJob(offer).ID, big), "raise market.rows")
	marketWant(t, buyer.collect(first.ID), "xxx")
	testkit.Must(t, seller.Deliver(seller.ctx, seller.nextJob(offer).ID, big))
	marketWant(t, buyer.collect(second.ID), "xxx")
}

func TestMarketKeepsItsSecretsFromOtherLogins(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.Market = marketLongLease
	b := startBroker(t, config)
	login := func(user string) *client.Client { return connectClient(t, b, passwordOf(user)...) }
	ticker := subscribe(t, login("subscriber"), `event == "request"`, client.InSpace("bids"))
	marketAs(t, login("publisher"), "").post(client.MarketPost{MQL: "Get name where illness = 'measles' with price = 3"})
	marketWant(t, receive(t, ticker, 1), `"side":"request","owner":"","price":3.00,"items":["name","illness"]`)

	c := login("bounded")
	bounded, post := marketAs(t, c, ""), client.MarketPost{MQL: "Get name"}
	_, errPost := bounded.Post(bounded.ctx, post)
	_, errQuote := bounded.Quote(bounded.ctx, post)
	for _, err := range []error{errPost, errQuote, bounded.Load(bounded.ctx, []client.MarketPost{post})} {
		marketWant(t, err, "market.bounded_traders")
	}
	stats, err := bounded.Stats(bounded.ctx)
	testkit.Must(t, err)
	status, err := c.Status(bounded.ctx, 0, 0)
	testkit.Must(t, err)
	if stats.Requests != 0 || len(stats.Events) != 0 || status.Sections["market"] != nil {
		t.Errorf("a bounded login sees %+v and %s", stats, status.Sections["market"])
	}
}
