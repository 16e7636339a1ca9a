package board

import (
	"fmt"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

const example = "Get customer where make = 'Ford' and product = 'mustang'"

func TestCheck11SemanticMatch(t *testing.T) {
	f := newFloor(t, "ann")
	f.post("toyota", "Provide customer, product where make = 'Toyota'")
	request := f.post("ann", example)
	f.want(request, "open")
	f.says(f.task(request).Closest, "from toyota at 0.00, but it has only rows where make = 'Toyota'")
	f.want(f.post("ann", example+" using semantic partial"), "open")

	f = newFloor(t, "ann")
	f.post("ford", "Provide customer, product where make = 'FORD'")
	exact := f.post("ann", "Get customer, phone where make = 'Ford'")
	f.want(exact, "open")
	f.says(f.task(exact).Closest, `it lacks phone; add "using semantic partial"`)
	f.want(f.post("ann", "Get customer where year = 1967 using semantic partial"), "open")
	partial := f.post("ann", "Get customer, phone where make = 'Ford' using semantic partial")
	f.want(partial, "assigned from ford at 0.00")
	f.equal("missing", f.task(partial).Deals[0].Missing, "[phone]")
}

func TestCheck12Ceiling(t *testing.T) {
	f := newFloor(t, "ann")
	f.post("dear", "Provide x with price = 30.61")
	request := f.post("ann", "Get x using match 2 with price = 30")
	f.want(request, "open")
	f.says(f.task(request).Closest, "it asks 30.61, and the request bids 30.60")
	f.post("fair", "Provide x with price = 30.60")
	f.want(request, "assigned from fair at 30.60")
}

func TestCheck13FourOutcomes(t *testing.T) {
	f := newFloor(t, "ann")
	f.post("s1", "Provide one, several with price = 1")
	f.equal("one match", f.path(f.post("ann", "Get one with price = 5")), "[request deal]")
	f.post("s1", "Provide several with price = 1")
	f.post("s2", "Provide several with price = 2")
	f.equal("several", f.path(f.post("ann", "Get several with price = 5")), "[request auction deal]")
	f.post("s1", "Provide dear with price = 9 and limit = 1")
	f.equal("only a partial one", f.path(f.post("ann", "Get dear with price = 5")), "[request negotiated deal]")

	asleep, brief := f.post("ann", "Get later with price = 5"), f.post("ann", "Get never with price = 5 and deadline = '10 s'")
	f.equal("none", f.path(asleep), "[request asleep]")
	f.restart()
	f.clock = f.clock.Add(10 * time.Second)
	f.serve("s3", "", "t: later never")
	f.want(asleep, "assigned from s3 at 0.00")
	f.want(brief, "expired")
	f.done(f.Revise(admin, brief, "with price = 1"))
	f.want(brief, "assigned from s3 at 0.00")
}

func TestCheck14Auctions(t *testing.T) {
	for regime, prices := range map[int][2]string{1: {"20.50", "28.50"}, 2: {"24.00", "24.00"}, 3: {"23.00", "25.00"}, 4: {"21.00", "28.00"}} {
		f := newFloor(t, "ann", "bob", "cy")
		f.post("dear", "Provide x with price = 28")
		f.post("cheap", "Provide x with price = 20.50")
		f.post("middle", "Provide x with price = 24")
		f.want(f.post("ann", fmt.Sprintf("Get x using auction %d with price = 30", regime)), "assigned from cheap at "+prices[0])

		f.post("broke", "Get y with price = 90")
		f.post("ann", "Get y with price = 22")
		highest := f.post("bob", "Get y with price = 28.50")
		loser := f.post("cy", "Get y with price = 24")
		f.post("shop", fmt.Sprintf("Provide y using auction %d with price = 20", regime))
		f.want(highest, "assigned from shop at "+prices[1])
		f.want(loser, "open")
	}
}

func TestCheck15Negotiation(t *testing.T) {
	const request, offer = "Get x with price = 20 and limit = 30", "Provide x with price = 32 and limit = 22"
	f := newFloor(t, "ann", "bob")
	f.post("shop", offer)
	second := f.post("ann", request)
	first := f.post("ann", request)
	f.post("shop", offer)
	for _, id := range []string{first, second} {
		f.want(id, "assigned from shop at 26.00")
		f.equal("how", f.task(id).Deals[0].How, "negotiated to step 3, at the ask")
	}

	f.post("shop", "Provide x with price = 32")
	firm := f.post("ann", "Get x with price = 20")
	f.equal("with no limit", f.path(firm), "[request apart]")
	f.says(f.task(firm).Closest, "the price is too high")
	f.done(f.Revise(Viewer{Name: "ann"}, firm, "with price = 32"))
	f.want(firm, "assigned from shop at 32.00")

	f.post("s1", offer)
	f.post("s2", offer)
	f.equal("a tie", f.path(f.post("bob", "Get x with price = 22")), "[request negotiated auction deal]")
	f.equal("others see no limit", f.Tasks(Viewer{Name: "ann"}, client.MarketList{Owner: "s2"})[0].MQL, "Provide x with price = 32")
}

func TestCheck16TieBreaksAndPolicy(t *testing.T) {
	for range 10 {
		f := newFloor(t, "ann")
		f.serve("dear", "with price = 2", "a: x")
		f.serve("early", "with price = 1", "b: x")
		f.serve("late", "with price = 1", "c: x")
		for _, seller := range []string{"early", "late", "early", "late"} {
			f.want(f.post("ann", "Get x with price = 5"), "assigned from "+seller+" at 1.00")
			f.restart()
		}
	}

	f := newFloor(t, "ann", "bob")
	f.define(wire.EntryPolicy, "rivals", `buyer == "ann" && seller == "shop" && "x" in items`)
	f.serve("shop", "", "t: x y")
	barred := f.launch("ann", client.MarketPost{MQL: "Get x", Anonymous: true})
	f.want(barred, "open")
	f.says(f.task(barred).Closest, `policy "rivals" bars the pair`)
	f.want(f.post("bob", "Get x"), "assigned from shop at 0.00")
	f.want(f.post("ann", "Get y"), "assigned from shop at 0.00")
	f.restart()
	_, err := f.Define(admin, wire.MarketDefine[client.MarketEntry]{Entry: client.MarketEntry{Kind: wire.EntryPolicy, Name: "rivals"}, Remove: true})
	f.done(err)
	f.want(barred, "assigned from shop at 0.00")
}

func TestCheck17Loans(t *testing.T) {
	f := newFloor(t, "bob", "cy")
	_, err := f.Fund("k", "ann", 30_00)
	f.done(err)
	offer := f.serve("shop", "with price = 36", "t: x")
	f.serve("dear", "with price = 46", "u: y")
	borrow := func(owner, item string) string {
		return f.launch(owner, client.MarketPost{MQL: "Get " + item + " with price = 30 and deadline = '100 s'", Loan: true})
	}
	lent, tooFar, unwilling := borrow("ann", "x"), borrow("bob", "y"), f.post("cy", "Get x with price = 30 and deadline = '100 s'")
	f.pass(89 * time.Second)
	f.want(lent, "open")
	f.pass(time.Second)
	f.want(lent, "assigned from shop at 36.00")
	f.equal("the borrower", f.account("ann"), "0.00 36.00 6.00")
	f.deliver(offer)
	f.pass(10 * time.Second)
	f.want(tooFar, "expired")
	f.want(unwilling, "expired")

	own := f.post("ann", "Provide z with price = 10")
	f.post("bob", "Get z with price = 10")
	f.deliver(own)
	f.equal("after income", f.account("ann"), "4.00 0.00 0.00")

	borrow("bob", "x")
	f.pass(95 * time.Second)
	f.done(f.Cancel(admin, offer))
	f.equal("after a release", f.account("bob"), "90.00 0.00 0.00")
}

func TestCheck19StatisticsEqualARecount(t *testing.T) {
	f := newFloor(t, "ann")
	offer := f.serve("shop", "with price = 0.05", "t: hot cold")
	for i := range 700 {
		f.post("ann", []string{"Get hot with price = 1", "Get hot, cold with price = 1", "Get none"}[i%3])
		if f.deliver(offer); i%350 == 349 {
			f.restart()
		}
	}
	events, volume := map[string]int64{}, client.Credits(0)
	for after := uint64(0); ; {
		page := f.Log(admin, client.MarketLog{After: &after})
		if len(page) == 0 {
			break
		}
		for _, event := range page {
			if events[event.Event]++; event.Event == wire.DealPaid {
				volume += event.Price
			}
			after = event.Number
		}
	}
	stats := f.Stats(admin)
	f.equal("the recount", events, "map[asleep:234 deal:467 done:467 offer:1 paid:467 request:700]")
	f.equal("events", stats.Events, fmt.Sprint(events))
	f.equal("volume", stats.Volume, volume.String())
	f.equal("topics", stats.Topics, "[{hot 467} {cold 233} {none 233}]")
	f.equal("open", []int{stats.Requests, stats.Offers, stats.Proxies, stats.Jobs}, "[233 1 1 0]")
	f.equal("traders", stats.Traders, "[{ann 23.35 0.00 0.00 467 0} {shop 0.00 23.35 0.00 467 0}]")
}

func TestCheck20FunctionsAreSwappedWhileRunning(t *testing.T) {
	f := newFloor(t, "ann")
	own := func(owner, name, source string) error {
		_, err := f.Define(Viewer{Name: owner}, wire.MarketDefine[client.MarketEntry]{Entry: client.MarketEntry{Kind: wire.EntryFunction, Name: name, Value: source}})
		return err
	}
	f.done(own("ann", "mine", "ask <= bid"))
	f.serve("shop", "with price = 40", "t: x")
	request := f.post("ann", "Get x using evaluate mine with price = 30")
	f.done(own("eve", "mine", "true"))
	f.want(request, "open")
	f.done(own("ann", "mine", "ask <= bid * 1.5"))
	f.want(request, "assigned from shop at 40.00")

	f.done(own("soft", "idle", "backlog == 0 && bid >= ask / 2"))
	soft := f.serve("soft", "using evaluate idle with price = 10", "t: y")
	f.want(f.post("ann", "Get y with price = 6"), "assigned from soft at 6.00")
	queued := f.post("ann", "Get y with price = 10")
	f.want(queued, "open")
	f.deliver(soft)
	f.want(queued, "assigned from soft at 10.00")

	f.done(own("ann", "loyal", `seller == "old" ? 2 : 1`))
	f.serve("new", "with price = 1", "t: z")
	f.serve("old", "with price = 2", "t: z")
	f.want(f.post("ann", "Get z using evaluate loyal with price = 5"), "assigned from old at 2.00")

	for _, source := range []string{"all(1..99999999, true)", `let a = buyer + buyer; a == ""`, `repeat("a", 9)`, "buyer", "colour > 1"} {
		if own("ann", "bad", source) == nil {
			t.Errorf("%s was accepted", source)
		}
	}
}

func TestCheck21PerishablePrices(t *testing.T) {
	f := newFloor(t, "ann")
	f.serve("shop", "with price = 40 and decay = 1 and limit = 25 and deadline = '2 hr'", "t: x")
	f.post("firm", "Provide y with price = 8")
	fair, mean := f.post("ann", "Get x with price = 30"), f.post("ann", "Get x with price = 24")
	rising := f.post("ann", "Get y with price = 5 and decay = 2 and limit = 8")
	f.pass(time.Minute)
	f.want(rising, "open")
	f.pass(9*time.Minute - time.Second)
	f.want(rising, "assigned from firm at 8.00")
	f.want(fair, "open")
	f.pass(time.Second)
	f.want(fair, "assigned from shop at 30.00")
	f.pass(49 * time.Minute)
	f.want(mean, "open")
	f.says(f.task(mean).Closest, "at 25.00")
}

func TestCheck22Funds(t *testing.T) {
	f := newFloor(t, "ann")
	f.serve("shop", "with price = 60", "t: x")
	first, second := f.post("ann", "Get x with price = 60"), f.post("ann", "Get x with price = 60")
	f.equal("on assignment", f.account("ann"), "40.00 60.00 0.00")
	f.want(second, "refused")
	f.says(f.task(second).Reason, "it costs 60.00 and ann has 40.00")
	_, err := f.Fund("take", "ann", -50_00)
	f.says(fmt.Sprint(err), "ann has only 40.00")

	f.pass(time.Hour)
	f.want(first, "failed from shop at 60.00")
	f.equal("on failure", f.account("ann"), "100.00 0.00 0.00")

	offer := f.serve("shop", "with price = 60", "t: x")
	f.post("ann", "Get x with price = 60")
	job := f.jobs(offer)[0].ID
	for range 2 {
		f.done(f.Deliver(Viewer{Name: "shop"}, job, Result{Pages: 1}, ""))
	}
	f.done(f.Deliver(Viewer{Name: "shop"}, job, Result{}, "too late to fail"))
	f.equal("on delivery", f.account("ann")+", "+f.account("shop"), "40.00 0.00 0.00, 60.00 0.00 0.00")
	f.says(fmt.Sprint(f.Deliver(Viewer{Name: "eve"}, job, Result{Pages: 1}, "")), "you have no job")

	gift := f.serve("library", "", "t: y")
	free := f.post("nobody", "Get y")
	f.deliver(gift)
	f.want(free, "done from library at 0.00")
}

func TestCheck24JobsQueueByPrice(t *testing.T) {
	f := newFloor(t, "ann")
	f.define(wire.EntryFunction, "any", "true")
	offer := f.serve("shop", "using evaluate any with price = 50", "t: x y")
	for _, text := range []string{"Get x with price = 5", "Get x with price = 20", "Get x with price = 10", "Get y with price = 10"} {
		f.post("ann", text)
	}
	f.restart()
	f.equal("the backlog", f.task(offer).Backlog, "4")
	var order, running []string
	for range 4 {
		next, err := f.Jobs(admin, client.MarketPoll{Offer: offer, Running: running, Free: 1})
		f.done(err)
		order, running = append(order, fmt.Sprint(next.Jobs[0].Price, " ", next.Jobs[0].Query)), append(running, next.Jobs[0].ID)
	}
	f.equal("the order", order, "[20.00 Get t.x 10.00 Get t.x 10.00 Get t.y 5.00 Get t.x]")
}

func TestSplittingAQuery(t *testing.T) {
	f := newFloor(t, "ann")
	people := f.serve("people", "with price = 3", "Customer: CustomerId* Name Country", "Staff: StaffId* Name Country")
	sales := f.serve("sales", "with price = 4", "Invoice: InvoiceId* Buyer>Customer.CustomerId Total", "Line: LineId* InvoiceId>Invoice.InvoiceId Track")
	dear := f.serve("dear", "with price = 5", "Invoice: InvoiceId* Buyer>Customer.CustomerId Total")
	const query = "Get Name, Track where Country = 'Peru' and Total > 9 and CustomerId = 4"

	f.says(f.task(f.post("ann", query+" with price = 9")).Closest, "to buy from several sellers, for 7.00 in all")
	f.says(f.task(f.post("ann", query+" using semantic partial with price = 6")).Closest, "together ask 7.00")
	f.want(f.post("ann", query+" using semantic partial with price = 9"), "assigned from sales and people at 7.00")
	f.equal("the first part", f.jobs(people)[0].Query,
		"Get Customer.CustomerId, Customer.Name where Customer.Country = 'Peru' and Customer.CustomerId = 4")
	f.equal("the second", f.jobs(sales)[0].Query,
		"Get Invoice.Buyer, Line.Track where Invoice.Total > 9 and Invoice.Buyer = 4 and Line.InvoiceId = Invoice.InvoiceId")
	f.equal("the loser's jobs", len(f.jobs(dear)), "0")

	f.serve("app", "", "Cats: id* cat", "Dogs: id* dog")
	f.says(f.task(f.post("ann", "Get cat, dog")).Closest, "no declared key joins")
}

func TestAQuoteBuysNothing(t *testing.T) {
	f := newFloor(t, "ann")
	f.serve("shop", "with price = 20", "t: x")
	for text, closest := range map[string]bool{"Get x with price = 30": false, "Get x": true} {
		quote, err := f.Quote(Viewer{Name: "ann"}, client.MarketPost{MQL: text}, [Steps + 1][]Bid{})
		f.done(err)
		f.equal(text, []any{quote.Plan.Price, quote.Plan.Sales[0].Queries, quote.Closest != ""}, fmt.Sprintf("[20.00 [Get t.x] %v]", closest))
	}
	f.equal("afterwards", []any{len(f.tasks), f.account("ann")}, "[1 100.00 0.00 0.00]")
}
