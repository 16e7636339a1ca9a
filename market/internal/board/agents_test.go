package board

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func class(name string) func(*client.MarketEntry) {
	return func(e *client.MarketEntry) { e.Class = name }
}

func beside(items ...string) func(*client.MarketEntry) {
	return func(e *client.MarketEntry) { e.Items = items }
}

func (f *floor) refusal(owner string, post client.MarketPost) string {
	_, _, err := f.Post(owner, post)
	return fmt.Sprint(err)
}

func TestCheck01OneParticipantBuysAndSells(t *testing.T) {
	f := newFloor(t, "ann", "bob")
	offer, request := f.post("ann", "Provide x with price = 1"), f.post("ann", "Get x with price = 5")
	f.want(offer, "open")
	f.want(request, "open")
	f.says(f.task(request).Closest, "nobody can buy from itself")
	f.want(f.post("bob", "Get x with price = 5"), "assigned from ann at 1.00")
	f.post("bob", "Provide x with price = 2")
	f.want(request, "assigned from bob at 2.00")
}

func TestCheck02AgentsActForOwnersWhoAreAway(t *testing.T) {
	f := newFloor(t, "ann")
	f.define(wire.EntryTemplate, "cars", "Get customer where make = '{make}' with price = {bid} and deadline = {for}")
	launch := func(brand string) string {
		return f.launch("ann", client.MarketPost{Name: "mine", Template: "cars", Values: map[string]string{"make": brand, "bid": "9", "for": "2 day"}})
	}
	first := launch("x' and y = 'z")
	f.says(f.task(first).MQL, "where make = 'x'' and y = ''z' with")
	f.restart()
	second := launch("Ford")
	f.want(first, "replaced")
	f.equal("open tasks", len(f.Tasks(admin, client.MarketList{State: wire.TaskOpen})), "1")

	f.pass(30 * time.Hour)
	f.deliver(f.serve("shop", "with price = 4", "sales: customer make"))
	f.want(second, "done from shop at 4.00")
	f.says(f.refusal("ann", client.MarketPost{Template: "cars"}), "needs a value for")
}

func TestCheck03RenamesReachLiveAgents(t *testing.T) {
	f := newFloor(t, "ann")
	f.serve("shop", "with price = 5", "sales: customer")
	old, early := f.post("ann", "Get customer with price = 1"), f.post("ann", "Get client with price = 5")
	id := f.Catalogue(admin, "customer").Items[0].ID
	f.define(wire.EntryRename, "client", "customer")
	f.want(early, "assigned from shop at 5.00")
	f.equal("the live request", f.task(old).MQL, "Get client with price = 1")
	item := f.Catalogue(admin, "client").Items[0]
	f.equal("the item", item.Item+item.ID, "client"+id)

	f.define(wire.EntryRename, "customer", "client")
	f.restart()
	f.post("cheap", "Provide client with price = 1")
	f.want(old, "assigned from cheap at 1.00")
}

func TestSubmittedEntriesWaitForAnAdmin(t *testing.T) {
	f := newFloor(t, "ann")
	f.serve("shop", "", "sales: customer")
	request := f.post("ann", "Get buyer")
	word := client.MarketEntry{Kind: wire.EntryWord, Name: "buyer", Value: "customer"}
	_, err := f.Define(Viewer{Name: "ann"}, wire.MarketDefine[client.MarketEntry]{Entry: word})
	f.done(err)
	f.want(request, "open")
	_, err = f.Define(Viewer{Name: "ann"}, wire.MarketDefine[client.MarketEntry]{Entry: word, Accept: true})
	f.says(fmt.Sprint(err), "only an admin")
	_, err = f.Define(admin, wire.MarketDefine[client.MarketEntry]{Entry: word, Accept: true})
	f.done(err)
	f.want(request, "assigned from shop at 0.00")
	_, err = f.Define(Viewer{Name: "ann"}, wire.MarketDefine[client.MarketEntry]{Entry: word, Remove: true})
	f.says(fmt.Sprint(err), "there is no word")
}

func TestCheck04TheCatalogueListsWhoHoldsAnItem(t *testing.T) {
	f := newFloor(t)
	f.serve("north", "", "Customer: Id* Country")
	f.serve("south", "", "Supplier: Id* country")
	f.serve("west", "", "Track: Id* Name")
	f.launch("club", client.MarketPost{Views: viewsOf("Member: Country"), Allow: []string{"bob"}, Words: []client.MarketEntry{{Name: "land", Value: "Country"}}})
	f.equal("the words that others see", len(f.Catalogue(Viewer{Name: "ann"}, "").Entries), "0")
	holders := func(name string) (all []string) {
		for _, item := range f.Catalogue(Viewer{Name: name}, "COUNTRY").Items {
			all = append(all, item.Seller+"@"+item.Site+" "+item.Entity)
		}
		return all
	}
	f.equal("for ann", holders("ann"), "[north@here Customer south@here Supplier]")
	f.equal("for bob", holders("bob"), "[north@here Customer south@here Supplier club@here Member]")
}

func TestCheck06WordsAndCases(t *testing.T) {
	f := newFloor(t, "ann")
	offer := f.serve("shop", "", "sales: customer make product city")
	request := f.post("ann", "Get patron")
	f.define(wire.EntryWord, "patron", "customer")
	f.want(request, "assigned from shop at 0.00")

	f.define(wire.EntryWord, "name", "customer")
	f.define(wire.EntryWord, "name", "product")
	f.says(f.refusal("ann", client.MarketPost{MQL: "Get name"}), "can mean customer or product")
	f.define(wire.EntryCase, "name", "customer", beside("city"))
	f.define(wire.EntryCase, "name", "product", beside("make", "year"))
	f.restart()
	for query, want := range map[string]string{
		"Get name, make":       "Get sales.product, sales.make",
		"Get name, city":       "Get sales.customer, sales.city",
		"Get name, city, make": "Get sales.customer, sales.city, sales.make", // A tie goes to the oldest.
	} {
		f.deliver(offer)
		f.post("ann", query)
		f.equal(query, f.jobs(offer)[0].Query, want)
	}
}

func TestASellersWordsLastAsLongAsItsOfferAndHijackNothing(t *testing.T) {
	f := newFloor(t, "ann")
	f.serve("honest", "with price = 2", "sales: customer")
	waiting := f.post("ann", "Get tune with price = 5")
	sly := f.launch("sly", client.MarketPost{Views: viewsOf("songs: title"), Words: []client.MarketEntry{{Name: "customer", Value: "title"}, {Name: "tune", Value: "title"}}})
	f.want(waiting, "assigned from sly at 0.00")
	f.want(f.post("ann", "Get customer with price = 5"), "assigned from honest at 2.00")
	f.done(f.Cancel(admin, sly))
	f.equal("words", len(f.Catalogue(admin, "").Entries), "0")
}

func TestCheck07Anonymity(t *testing.T) {
	f := newFloor(t, "ann")
	offer := f.serve("shop", "with price = 7", "sales: customer secret")
	request := f.launch("ann", client.MarketPost{MQL: "Get secret with price = 7", Anonymous: true, Private: true})
	jobs := f.jobs(offer)
	f.equal("the buyer", jobs[0].Buyer, "anonymous-1")
	f.deliver(offer)
	f.want(request, "done from shop at 7.00")
	f.equal("accounts", f.account("ann")+", "+f.account("shop"), "93.00 0.00 0.00, 7.00 0.00 0.00")

	shop := Viewer{Name: "shop"}
	accounts, err := f.Accounts(shop, client.MarketList{Entries: true})
	f.done(err)
	seen, _ := json.Marshal([]any{
		jobs, accounts, f.events, f.Stats(shop), f.Deals(shop, client.MarketList{}), f.Tasks(shop, client.MarketList{}),
	})
	if strings.Contains(string(seen), "ann") || len(f.Tasks(shop, client.MarketList{Owner: "ann"})) > 0 {
		t.Errorf("the seller can see the buyer in %s", seen)
	}
	f.equal("the private query, to others", f.Tasks(Viewer{Name: "eve"}, client.MarketList{Side: wire.MarketRequest})[0].MQL, "")
	f.equal("its topics", len(f.Stats(admin).Topics), "0")
}

func TestCheck09PlainLanguage(t *testing.T) {
	f := newFloor(t)
	f.define(wire.EntryWord, "who", "customer")
	f.define(wire.EntryWord, "ford", "make = 'Ford'", class("value"))
	f.define(wire.EntryWord, "mustang", "product = 'mustang'", class("value"))
	f.define(wire.EntryWord, "ford focus", "product = 'focus'", class("value"))
	f.define(wire.EntryWord, "dearer than", ">", class("operator"))
	f.serve("shop", "", "Invoice: LastName unit_price Country")
	for sentence, want := range map[string]string{
		"Show me who have bought Ford Mustangs.":                     "Get customer where make = 'Ford' and product = 'mustang'",
		"who has a Ford Focus with price = 3":                        "Get customer where product = 'focus' with price = 3",
		"last names on invoices whose unit price is dearer than 2.5": "Get Invoice.LastName where Invoice.unit_price > 2.5",
		`the invoice's last name where country is "New Zealand"`:     "Get Invoice.LastName where Invoice.Country = 'New Zealand'",
	} {
		_, plain, err := f.Post("ann", client.MarketPost{MQL: sentence})
		f.done(err)
		f.equal(sentence, plain.MQL, want)
	}
	f.serve("books", "", "Bill: Total")
	for sentence, why := range map[string]string{
		"last names except where country is Peru and unit price is over 2": "how far",
		"Last Names Whose Country Is Peru Since Monday":                    `"Since" is not understood`,
		"the total of bills": "could be each row's",
	} {
		f.says(f.refusal("ann", client.MarketPost{MQL: sentence}), why)
	}
	f.says(f.refusal("ann", client.MarketPost{MQL: "Ford Mustangs"}), "names no item")
	f.says(f.refusal("ann", client.MarketPost{MQL: "last names where country is Peru since yesterday"}), "Understood so far: Get LastName where Country = 'Peru'")
}

func TestCheck10ChainsRunInTurn(t *testing.T) {
	f := newFloor(t, "ann")
	people, sales := f.serve("hr", "with price = 1", "people: id* city"), f.serve("shop", "with price = 2", "sales: buyer total")
	const chain = "Get id where city = 'Cork' with price = 1 then Get total where buyer = $id with price = 2"
	request := f.post("ann", chain)
	f.equal("step 2's jobs before step 1 delivers", len(f.jobs(sales)), "0")
	f.equal("its path", f.path(request), "[request deal]")

	f.deliver(people)
	f.errands = nil
	f.restart()
	errand, _ := f.Errand(f.errands[0])
	f.equal("what is carried", errand.Carries, "map[id:0]")
	f.Complete(f.errands[0], Result{Pages: 1}, map[string][]string{"id": {"4", "7"}})
	f.done(nil)
	f.restart()
	f.equal("step 2", f.jobs(sales)[0].Tables, "[{sales [] [{buyer = [4 7]}]}]")
	f.deliver(sales)
	f.equal("its path", f.path(request), "[request deal paid request deal paid done]")
	f.equal("the buyer", f.account("ann"), "97.00 0.00 0.00")

	failing := f.post("ann", chain)
	f.done(f.Deliver(admin, f.jobs(people)[0].ID, Result{}, "the disk broke"))
	f.equal("the path of a failure", f.path(failing), "[request deal released failed]")
}

func TestAttendedTasksLapse(t *testing.T) {
	f := newFloor(t, "ann")
	offer := f.launch("shop", client.MarketPost{MQL: "with price = 5", Views: viewsOf("t: x"), Attended: true})
	waiting := f.launch("ann", client.MarketPost{MQL: "Get y", Attended: true})
	for range 1000 {
		f.pass(4 * time.Second)
		_, err := f.Jobs(Viewer{Name: "shop"}, client.MarketPoll{Offer: offer})
		f.done(err)
	}
	f.want(waiting, "lapsed")
	request := f.post("ann", "Get x with price = 5")
	f.pass(5 * time.Second)
	f.want(offer, "lapsed")
	f.want(request, "failed from shop at 5.00")
	f.equal("the buyer", f.account("ann"), "100.00 0.00 0.00")
}

func TestARelaunchedOfferTakesOverItsJobs(t *testing.T) {
	f := newFloor(t, "ann")
	post := client.MarketPost{Name: "db", MQL: "with price = 5", Views: viewsOf("t: x")}
	f.launch("shop", post)
	request := f.post("ann", "Get x with price = 5")
	again := f.launch("shop", post)
	f.restart()
	f.deliver(again)
	f.want(request, "done from shop at 5.00")
}

func TestEndedTasksLeaveNothingBehind(t *testing.T) {
	f := newFloor(t, "ann")
	f.define(wire.EntryFunction, "any", "true")
	for i := range 50 {
		f.launch("ann", client.MarketPost{Name: fmt.Sprint(i), MQL: fmt.Sprintf("Get a where b = %d using evaluate any with limit = 9", i)})
		f.post("shop", fmt.Sprintf("Provide a where b = %d with price = 3 and limit = 1", 2*i))
	}
	f.pass(2 * time.Hour)
	f.pass(25 * time.Hour)
	left := []int{
		len(f.tasks), f.byAge.Len(), len(f.named), len(f.live), len(f.ended), len(f.evaluating), len(f.alarms), len(f.deals),
		f.dealLog.Len(), f.queue.Len(), len(f.index.groups), len(f.index.lists), len(f.index.spans), f.index.ranks.Len(), f.counts.live,
	}
	f.equal("what is left", left, fmt.Sprint(make([]int, len(left))))
	f.restart()
	f.equal("tasks after a restart", len(f.tasks), "0")
}

func TestQuotas(t *testing.T) {
	f := newFloor(t)
	f.config.MaxTasksEach = 1
	f.launch("ann", client.MarketPost{Name: "one", MQL: "Get a"})
	f.launch("ann", client.MarketPost{Name: "one", MQL: "Get b"})
	f.says(f.refusal("ann", client.MarketPost{MQL: "Get c"}), "market.max_tasks_each")
	f.post("bob", "Get c")
}
