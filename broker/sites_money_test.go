package broker

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/federation"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/negotiation"
)

const aCreditASecond = 3600

func (s testSite) cents(account string) int64 {
	s.t.Helper()
	held, err := s.node.Ledger.Account(testkit.Context(s.t), account)
	testkit.Must(s.t, err)
	return held.Available
}

// agreesWith waits until the site's books and those of its provider show the same debt, and returns that.
func (s testSite) agreesWith(provider testSite) (cents int64) {
	s.t.Helper()
	testkit.Eventually(s.t, "the books to agree", func() bool {
		cents = s.cents(ledger.Site(provider.node.Site))
		return cents > 0 && cents == -provider.cents(ledger.Site(s.node.Site))
	})
	return cents
}

func TestSitesChargeAFeedToItsSubscriber(t *testing.T) {
	t.Parallel()
	a := startSite(t, "a", sitesOffering(federation.Offer{Price: aCreditASecond}))
	config := withPasswords(map[string]User{"admin": {Roles: []string{"admin"}}, "ann": {Roles: []string{"subscriber"}}})
	config.Site, config.Peers, config.Sites.Feeds.Patience = "b", []string{a.URL()}, testkit.Patience
	b := testSite{Broker: startBroker(t, config), t: t}
	b.c = connectClient(t, b.Broker, passwordOf("admin")...)
	sitesLinked(a, b)
	ann := connectClient(t, b.Broker, passwordOf("ann")...)
	if _, err := ann.Subscribe(testkit.Context(t), "true", client.Price(aCreditASecond)); err == nil || !strings.Contains(err.Error(), "account ann has too few credits") {
		t.Fatalf("with no credits: %v", err)
	}
	a.gives()

	marketAs(t, b.c, "").fund("ann", 1)
	sub := subscribe(t, ann, "true", client.Price(aCreditASecond))
	sitesExpectGap(t, sub, "account ann has too few credits")
	a.gives()
	testkit.Eventually(t, "the account to be charged", func() bool { return b.cents("ann") == 0 })
	if owed := b.agreesWith(a); owed < 90 {
		t.Errorf("the site owes %d cents for a feed that took 100 of its subscriber", owed)
	}
	marketAs(t, b.c, "").fund("ann", 1000)
	a.gives("b: true")
}

func TestSitesHoldAPeerToItsCredit(t *testing.T) {
	t.Parallel()
	config := sitesOffering(federation.Offer{Price: aCreditASecond})
	config.Market = marketLongLease
	config.Sites.Links = map[string]LinkConfig{"b": {Credit: new(3.5)}, "c": {See: "true", Open: []string{"market"}}}
	a := startSite(t, "a", config)
	b, c := startSite(t, "b", Config{Market: marketLongLease}, a.URL()), startSite(t, "c", Config{}, a.URL())
	sitesLinked(a, b, c)
	seller, buyer, post := marketAs(t, a.c, "seller"), marketAs(t, b.c, "buyer"), client.MarketPost{MQL: "Get x with price = 2"}
	offer := seller.offer("with price = 2", "k", "x")
	marketAs(t, b.c, "").fund("buyer", 1000)

	t.Log("an order counts from when it is placed")
	first, job := buyer.post(post), seller.nextJob(offer)
	task, err := buyer.Wait(buyer.ctx, buyer.post(post).ID)
	if said := fmt.Sprint(task.Reason, err); !strings.Contains(said, "only 1.50 of its credit left") {
		t.Fatalf("a second order ended with %q", said)
	}
	testkit.Must(t, seller.Deliver(seller.ctx, job.ID, marketRows([]any{1})))
	marketWant(t, buyer.collect(first.ID), "[[1]]")

	t.Log("feeds have what is left")
	sitesExpectGap(t, b.sub("true", client.Price(aCreditASecond)), "used up its credit")
	testkit.Eventually(t, "the debt to be the credit", func() bool { return b.agreesWith(a) == 350 })
	marketAs(t, a.c, "").fund("@site/b", 3)
	b.sub("n > 0", client.Price(aCreditASecond))

	t.Log("a bounded peer with no credit buys nothing")
	stranger := marketAs(t, c.c, "stranger")
	quote, err := stranger.Quote(stranger.ctx, post)
	if testkit.Must(t, err); quote.Plan != nil || !strings.Contains(quote.Closest, "sites.links.c.credit") {
		t.Errorf("it is quoted %+v", quote)
	}
}

// A copy of a running site's data folder is what a crash would leave.
func TestSitesAgreeOnTheirBooksAfterACrash(t *testing.T) {
	t.Parallel()
	for crashed, name := range []string{"the provider", "the consumer"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			configs := []Config{sitesOffering(federation.Offer{Price: aCreditASecond}), {}}
			for i := range configs {
				configs[i].Data, configs[i].Listen, configs[i].Sites.Feeds.Settle = t.TempDir(), testkit.Address(t), time.Hour
			}
			s := sitesChain(t, configs...)
			sub := s[1].sub("true", client.Price(aCreditASecond))
			testkit.Eventually(t, "the price to accrue", func() bool { return s[1].with("a").Spent > 0.6 })
			left := t.TempDir()
			testkit.Must(t, os.CopyFS(left, os.DirFS(configs[crashed].Data)))
			if crashed == 1 {
				sub.Close()
			}
			s[crashed].Close()
			sub.Close()
			configs[crashed].Data = left
			s[crashed] = startSite(t, s[crashed].node.Site, configs[crashed], s[crashed].config.Peers...)
			sitesLinked(s...)
			s[0].gives()
			if owed := s[1].agreesWith(s[0]); crashed == 1 && owed < 50 {
				t.Errorf("the consumer's crash has cut its debt to %d cents", owed)
			}
		})
	}
}

func TestSitesLetAnAdminRepriceAndEndACommitment(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, sitesOffering(federation.Offer{Price: 4}), Config{})
	sub, ctx := s[1].sub("true", client.Price(5)), testkit.Context(t)
	id := s[0].state().Commitments[0].ID
	testkit.Must(t, operator.Reprice(ctx, s[0].c, id, 5))
	testkit.Eventually(t, "the new price", func() bool { return slices.Equal(sub.Agreed(), []client.Agreed{{Site: "a", Price: 5}}) })
	s[0].pub(`{"n":1}`)
	expect(t, sub, `{"n":1}`)
	for want, err := range map[string]error{
		"only it can set the price": operator.Reprice(ctx, s[1].c, id, 0),
		"give a price":              operator.Reprice(ctx, s[0].c, id, -1),
		"there is no commitment":    operator.EndCommitment(ctx, s[0].c, "b-0"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want it to say %q", err, want)
		}
	}
	testkit.Must(t, operator.EndCommitment(ctx, s[0].c, id))
	sitesExpectGap(t, sub, "an admin of site a ended the feed")
	s[0].gives()
}

func TestSitesBillOneOfferOnceInAnyOrder(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, sitesOffering(federation.Offer{Price: 3}), Config{})
	bill := func() (sum float64) {
		for _, c := range s[1].state().Commitments {
			sum += c.Terms.Price
		}
		return sum
	}
	var subs []*client.Subscription
	var want []string
	for i, filter := range []string{"w > 5", "w < 2", "w > 2", "true"} {
		subs, want = append(subs, s[1].sub(filter, client.Price(5))), append(want, fmt.Sprintf(`{"w":%d}`, 10+i))
		s[0].pub(want[i])
	}
	s[0].gives("b: true")
	subs[3].Close()
	s[0].gives("b: w < 2", "b: w > 2")
	if got := bill(); got != 3 {
		t.Errorf("the bill is %g", got)
	}
	s[0].pub(`{"w":99}`)
	expect(t, subs[0], append(want, `{"w":99}`)...)
}

func TestSitesHoldAnOffersRateInAll(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, sitesOffering(federation.Offer{Rate: 20}), Config{})
	_, err := s[1].c.Subscribe(testkit.Context(t), "true", client.Rate(0, 1), client.Per("n"))
	if err == nil || !strings.Contains(err.Error(), "its rate of 20 is in all") {
		t.Errorf("with a key of its own: %v", err)
	}
	var subs []*client.Subscription
	for n := range 10 {
		subs = append(subs, s[1].sub(fmt.Sprint("n == ", n), client.Rate(0, 20)))
	}
	began := time.Now()
	s[0].pub(durableNumbers(0, 10)...)
	for n, sub := range subs {
		expect(t, sub, durableNumbers(n, n+1)...)
	}
	if took := time.Since(began); took < 9*time.Second/20 {
		t.Errorf("ten feeds under an offer of 20 a second each had a message within %v", took)
	}
}

func TestSitesTellAWhereSubscriberOfARefusal(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, sitesOffering(federation.Offer{Price: 3}), Config{})
	for range 2 {
		sub, err := connectStock(t, s[1].Broker).SubscribeSync(wire.Where("n > 0"))
		testkit.Must(t, err)
		if said := nextStock(t, sub).Header.Get(wire.HeaderServiceError); !strings.Contains(said, "site a: cannot meet price 0") {
			t.Errorf("it was told %q", said)
		}
	}
}

// unbending asks its first price to the end.
type unbending negotiation.Proposal

func (u unbending) Plan(float64) negotiation.Proposal { return negotiation.Proposal(u) }

func TestSitesBargainByAProgramsStrategy(t *testing.T) {
	t.Parallel()
	seller := sitesOffering(federation.Offer{Price: 10, LeastPrice: new(2.0)})
	seller.Sites.Feeds.Strategy = func(party federation.Party) negotiation.Strategy {
		switch party.Filter {
		case "n == 1":
			return unbending(party.Ideal)
		case "n == 2":
			return unbending{math.NaN()}
		}
		return nil
	}
	var buyer Config
	buyer.Sites.Feeds.Strategy = func(party federation.Party) negotiation.Strategy {
		if party.Filter != "n == 3" {
			return nil
		}
		return unbending{federation.Price: 1000, federation.Rate: -1, federation.Delay: 0} // beyond its terms
	}
	s := sitesChain(t, seller, buyer)
	for filter, want := range map[string]float64{"n == 1": 10, "n == 2": 2, "n == 3": 8.86, "n == 4": 2} {
		sub := s[1].sub(filter, client.Price(12))
		if got := sub.Agreed(); !slices.Equal(got, []client.Agreed{{Site: "a", Price: want}}) {
			t.Errorf("%s: agreed %+v, want the price %g", filter, got, want)
		}
	}
}
