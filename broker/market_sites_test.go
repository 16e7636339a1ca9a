package broker

import (
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
)

func marketSettles(t *testing.T, site testSite, want string) {
	t.Helper()
	admin := marketAs(t, site.c, "")
	testkit.Eventually(t, "the books to be "+want, func() bool { return admin.books() == want })
}

func TestMarketCheck25DealsCloseWithNoCentralBlackboard(t *testing.T) {
	t.Parallel()
	// With so long a window, every site is heard before any bid is taken.
	config := Config{Market: marketLongLease}
	config.Market.Window = time.Minute
	hub := startSite(t, "hub", config)
	a := startSite(t, "a", config, hub.URL())
	b := startSite(t, "b", config, hub.URL(), a.URL())
	c := startSite(t, "c", config, hub.URL(), b.URL())
	sitesLinked(hub, a, b, c)
	hub.Close()
	sitesLinked(a, b, c)

	buyer, own, near, far := marketAs(t, a.c, "buyer"), marketAs(t, a.c, "own"), marketAs(t, b.c, "near"), marketAs(t, c.c, "far")
	marketAs(t, a.c, "").fund("buyer", 50)
	own.offer("with price = 9", "k", "x")
	nearOffer, farOffer := near.offer("with price = 7", "k", "x", "y"), far.offer("with price = 4", "k", "x", "z")
	far.post(client.MarketPost{MQL: "Provide x", Local: true})
	far.post(client.MarketPost{MQL: "Provide x", Allow: []string{"buyer"}})

	items, err := buyer.Catalogue(buyer.ctx, "x")
	testkit.Must(t, err)
	var holders []string
	for _, item := range items.Items {
		holders = append(holders, item.Seller+"@"+item.Site)
	}
	marketWant(t, holders, "[own@a near@b far@c]")
	post := client.MarketPost{MQL: "Get x using auction 2 with price = 20", Circle: true, Anonymous: true}
	quote, err := buyer.Quote(buyer.ctx, post)
	testkit.Must(t, err)
	marketWant(t, quote.Plan.Sales, "far c 7.00")

	request := buyer.post(post)
	marketWant(t, far.answer(farOffer, 2).Buyer, "anonymous-")
	marketWant(t, buyer.collect(request.ID), "[[1] [2]]")

	split := buyer.post(client.MarketPost{MQL: "Get y, z where k > 0 using semantic partial with price = 11", Attended: true})
	marketWant(t, near.answer(nearOffer, 3).Buyer, "buyer@a")
	marketWant(t, far.answer(farOffer, 2).Query, "where t.k > 0")
	marketWant(t, buyer.collect(split.ID), "[[1 1] [2 2]]")

	marketSettles(t, a, "buyer 32.00, @bank -50.00, @site/b 7.00, @site/c 11.00")
	marketSettles(t, b, "near 7.00, @site/a -7.00")
	marketSettles(t, c, "far 11.00, @site/a -11.00")
}

func TestMarketCheck26SitesBargainAndSettleAcrossFaults(t *testing.T) {
	t.Parallel()
	configA := Config{Data: t.TempDir(), Market: marketLongLease}
	configB := Config{Data: t.TempDir(), Listen: testkit.Address(t), Market: marketLongLease}
	configA.Market.Window = 30 * time.Millisecond
	b := startSite(t, "b", configB)
	link := badlink.New(t, b.URL())
	a := startSite(t, "a", configA, link.URL())
	sitesLinked(a, b)
	buyer, seller := marketAs(t, a.c, "buyer"), marketAs(t, b.c, "seller")
	marketAs(t, a.c, "").fund("buyer", 60)
	offer := seller.offer("with price = 32 and limit = 22", "x")

	// An attended request goes round again each time that its owner looks, so a slow machine only delays the deal.
	assigned := func() client.MarketTask {
		task := buyer.post(client.MarketPost{MQL: "Get x with price = 20 and limit = 30", Attended: true})
		go func() { _, _ = buyer.Wait(buyer.ctx, task.ID) }() // It ends with the task or its client.
		seller.nextJob(offer)
		return task
	}
	declined := assigned()
	testkit.Must(t, seller.Decline(seller.ctx, seller.nextJob(offer).ID, "not today"))
	_, err := buyer.Wait(buyer.ctx, declined.ID)
	marketWant(t, err, "at site b, seller could not answer: not today")

	request := assigned()
	link.Cut()
	marketWant(t, seller.answer(offer, 1).Price, "26.00")
	marketSettles(t, a, "buyer 34.00+26.00, @bank -60.00")
	marketSettles(t, b, "")
	a.Close()
	b.Close()
	link.Restore()
	b = startSite(t, "b", configB)
	a = startSite(t, "a", configA, link.URL())
	marketWant(t, marketAs(t, a.c, "buyer").collect(request.ID), "[[1]]")
	marketSettles(t, a, "buyer 34.00, @bank -60.00, @site/b 26.00")
	marketSettles(t, b, "seller 26.00, @site/a -26.00")
}

func TestMarketMovesWithTheLease(t *testing.T) {
	if !testkit.Long() {
		t.Skip("an election takes long; set COPPICE_LONG=1")
	}
	nodes, _ := startCluster(t, Config{Market: marketLongLease})
	var holder, other *Broker
	for _, node := range nodes {
		if node.node.Cluster.Holds() {
			holder = node
		} else {
			other = node
		}
	}
	c := connectClient(t, other)
	admin, buyer, seller := marketAs(t, c, ""), marketAs(t, c, "buyer"), marketAs(t, c, "seller")
	admin.fund("buyer", 10)
	offer := seller.offer("with price = 3", "x")
	request := buyer.post(client.MarketPost{MQL: "Get x with price = 3"})
	holder.Close()
	seller.answer(offer, 1)
	marketWant(t, buyer.collect(request.ID), "[[1]]")
	marketWant(t, admin.books(), "buyer 7.00, seller 3.00")
}

func TestMarketStandingRequestsHearOfOtherSitesSellers(t *testing.T) {
	t.Parallel()
	config := Config{Market: marketLongLease}
	config.Market.Window = 20 * time.Millisecond
	a := startSite(t, "a", config)
	buyer := marketAs(t, a.c, "buyer")
	marketAs(t, a.c, "").fund("buyer", 50)
	early := buyer.post(client.MarketPost{MQL: "Get x with price = 5"})
	b := startSite(t, "b", config, a.URL())
	sitesLinked(a, b)
	testkit.Eventually(t, "the request to come back with nothing", func() bool {
		task, err := buyer.Task(buyer.ctx, early.ID)
		return err == nil && !task.Searching && strings.Contains(task.Closest, "at site b")
	})
	far, near := marketAs(t, b.c, "far"), marketAs(t, a.c, "near")
	farOffer := far.offer("with price = 2", "x")
	far.answer(farOffer, 1)
	marketWant(t, buyer.collect(early.ID), "[[1]]")

	nearOffer := near.offer("with price = 1", "x")
	all := buyer.post(client.MarketPost{MQL: "Get x where x > 1 or x < 0 order by seller using all sellers with price = 5"})
	far.answer(farOffer, 3)
	near.answer(nearOffer, 2)
	marketWant(t, buyer.collect(all.ID), " far@b] [2 near]]")
	marketSettles(t, a, "buyer 45.00, near 1.00, @bank -50.00, @site/b 4.00")
}
