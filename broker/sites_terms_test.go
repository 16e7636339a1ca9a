package broker

import (
	"crypto/rand"
	"encoding/xml"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/federation"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/chane"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func sitesOffering(offers ...federation.Offer) Config {
	return Config{Sites: SitesConfig{Feeds: federation.Config{Offers: offers}}}
}

func sitesRelay(margin float64) Config {
	return Config{Sites: SitesConfig{Feeds: federation.Config{RelayOnly: true, Margin: margin}}}
}

func TestSitesRefuseWithTheUnmetTermsAndTheClosestOffer(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, sitesOffering(federation.Offer{Filter: "n > 0", Delay: 200 * time.Millisecond, Price: 3}), Config{})
	for filter, want := range map[string]string{
		"n > 1": "site a: cannot meet delay 20ms and price 1; the closest offer is every message, delay 200ms, price 3",
		"n < 1": "site a: it has no offer for that filter",
	} {
		_, err := s[1].c.Subscribe(testkit.Context(t), filter, client.Delay(20*time.Millisecond), client.Price(1))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", filter, err)
		}
	}
	plain := s[1].sub("n > 1")
	if warnings := fmt.Sprint(plain.Warnings()); !strings.Contains(warnings, "closest offer") || len(plain.Agreed()) != 0 {
		t.Errorf("a subscriber with no terms was told %s, %v", warnings, plain.Agreed())
	}
	s[0].gives()

	t.Log("a better offer is taken up unprompted")
	next := s[0].config
	next.Sites.Feeds.Offers = nil
	testkit.Must(t, s[0].Reload(next))
	testkit.Eventually(t, "the agreement", func() bool { return len(plain.Agreed()) == 1 })
}

func TestSitesChooseAmongOffersAndPassOnAMargin(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, sitesOffering(federation.Offer{Rate: 10, Price: 1}, federation.Offer{Rate: 100, Price: 8}), sitesRelay(0.25), sitesRelay(0))
	for _, c := range []struct {
		least, most, price float64
		want               client.Agreed
	}{
		{5, 50, 2, client.Agreed{Site: "a", Rate: 10, Price: 1.25}},
		{50, 50, 20, client.Agreed{Site: "a", Rate: 50, Price: 10}}, // not an upgrade of the cheap feed
		{60, 500, 20, client.Agreed{Site: "a", Rate: 100, Price: 10}},
	} {
		if got := s[2].sub("n > 0", client.Rate(c.least, c.most), client.Price(c.price)).Agreed(); !slices.Equal(got, []client.Agreed{c.want}) {
			t.Errorf("%+v: agreed %+v", c, got)
		}
	}
}

func TestSitesMeterEachLinkInTheLedger(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, sitesOffering(federation.Offer{Price: aCreditASecond}), sitesRelay(0.5), sitesRelay(0))
	began := time.Now()
	sub := s[2].sub("true", client.Price(2*aCreditASecond))
	testkit.Eventually(t, "the price to accrue", func() bool { return s[2].with("b").Spent > 0.3 })
	sub.Close()
	s[0].gives()
	took := time.Since(began).Seconds()
	for i, price := range []float64{1, 1.5} {
		provider, consumer := s[i], s[i+1]
		earned := provider.with(consumer.node.Site).Earned
		if earned < 0.1 || earned > price*took {
			t.Errorf("in %.2f s at %g a second, site %s earned %g", took, price, provider.node.Site, earned)
		}
		testkit.Eventually(t, "both ledgers to hold what was metered", func() bool {
			return math.Abs(100*earned-0.5-float64(consumer.agreesWith(provider))) <= 0.5
		})
	}
}

func TestSitesRaiseAndLowerOneFeed(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{}, sitesRelay(0), sitesRelay(0))
	for _, rates := range [][]float64{{1, 50}, {50, 1}} {
		subs := map[float64]*client.Subscription{}
		for _, rate := range rates {
			subs[rate] = s[2].sub("n > 0", client.Rate(0, rate))
		}
		s[0].gives("b: n > 0 @50")
		id := s[0].state().Commitments[0].ID
		subs[50].Close()
		s[0].gives("b: n > 0 @1")
		if now := s[0].state().Commitments[0].ID; now != id {
			t.Errorf("commitment %s was replaced by %s, not lowered", id, now)
		}
		s[0].pub(`{"n":1}`)
		expect(t, subs[1], `{"n":1}`)

		narrower := s[2].sub("n > 5", client.Rate(0, 1))
		s[0].gives("b: n > 0 @1", "b: n > 5 @1")
		subs[1].Close()
		narrower.Close()
		s[0].gives()
	}
}

func TestSitesThinBeforeTheLinkAndKeepTheLatest(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{}, Config{})
	sub := s[1].sub("v > 0", client.Rate(0, 1), client.Per("dev"))
	began, tick := time.Now(), time.Tick(50*time.Millisecond)
	for v := 1; v <= 40; v++ {
		s[0].pub(fmt.Sprintf(`{"dev":"x","v":%d}`, v), fmt.Sprintf(`{"dev":"y","v":%d}`, v))
		<-tick
	}
	for last := map[string]int{}; last["x"] != 40 || last["y"] != 40; {
		var dev string
		var v int
		_, err := fmt.Sscanf(receive(t, sub, 1)[0], `{"dev":%q,"v":%d}`, &dev, &v)
		if err != nil || v <= last[dev] {
			t.Fatalf("%s went from %d to %d (%v)", dev, last[dev], v, err)
		}
		last[dev] = v
	}
	took := time.Since(began).Seconds()
	if sent := s[0].with("b").MessagesSent; float64(sent) > 2*(took+1) || s[1].with("a").Excess != 0 {
		t.Errorf("%d messages of two keys crossed in %.1f s; %+v", sent, took, s[1].with("a"))
	}
}

func TestSitesSendAMessageOnceForCompleteAndThinnedFeeds(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{}, Config{})
	thinned, other := s[1].sub("n >= 0", client.Rate(0, 20)), s[1].sub("n > 98", client.Rate(0, 5))
	whole := s[1].sub("n < 90")
	s[0].pub(durableNumbers(0, 90)...)
	expect(t, whole, durableNumbers(0, 90)...)
	s[0].pub(`{"n":99}`)
	expect(t, other, `{"n":99}`)
	for receive(t, thinned, 1)[0] != `{"n":99}` {
		continue
	}
	if sent := s[0].with("b").MessagesSent; sent != 91 {
		t.Errorf("91 messages took %d crossings", sent)
	}
}

func TestSitesHoldMessagesWithinTheDelayToCompressThem(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{}, Config{})
	patient := s[1].sub("has(text)", client.Delay(time.Hour))
	before := s[0].state().Links[0].BytesSent
	payloads := make([]string, 100)
	for i := range payloads {
		payloads[i] = fmt.Sprintf(`{"i":%d,"text":"a long and much repeated description of the very same thing"}`, i)
		s[0].pub(payloads[i])
	}
	if patient.Pending() != 0 {
		t.Error("messages were not held")
	}
	brisk := s[1].sub("has(n)", client.Delay(50*time.Millisecond)) // its answer takes what was held along
	expect(t, patient, payloads...)
	if sent := s[0].state().Links[0].BytesSent - before; sent > uint64(len(strings.Join(payloads, ""))/2) {
		t.Errorf("the batch took %d bytes", sent)
	}
	s[0].pub(payloads[0], `{"n":1}`)
	expect(t, brisk, `{"n":1}`)
	expect(t, patient, payloads[0])
}

func TestSitesCountBreachesOnALinkThatCannotKeepUp(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{Sites: SitesConfig{
		Feeds: federation.Config{Backlog: 40 << 10}, Links: map[string]LinkConfig{"b": {Cap: 40 << 10}},
	}}, Config{})
	remote, local := s[1].sub("true"), s[0].sub("true")
	payloads := make([]string, 2000)
	for i := range payloads {
		payloads[i] = sitesNoise(1000)
	}
	s[0].pub(payloads...)
	expect(t, local, payloads...)
	s[0].until("late and lost messages", func(status wire.SitesStatus) bool { return status.Peers[0].Late > 0 && status.Peers[0].Lost > 0 })
	for accounted := uint64(0); accounted != uint64(len(payloads)); {
		if _, err := remote.Next(testkit.Context(t)); err == nil {
			accounted++
		} else if gap, ok := errors.AsType[*client.Gap](err); ok {
			accounted += gap.Lost
		} else {
			t.Fatalf("with %d messages accounted for: %v", accounted, err)
		}
	}
}

// sitesNoise returns a payload that does not compress.
func sitesNoise(size int) string {
	noise := make([]byte, size)
	rand.Read(noise)
	return "x" + string(noise)
}

func TestSitesExportACommitmentAsWSAgreement(t *testing.T) {
	t.Parallel()
	const filter = `s == "</coppice:Filter>&"`
	s := sitesChain(t, sitesOffering(federation.Offer{Price: 2}), Config{})
	s[1].sub(filter, client.Rate(0, 5), client.Per("dev"), client.Delay(1500*time.Millisecond), client.Price(2))
	for _, site := range s {
		text, err := operator.Agreement(testkit.Context(t), site.c, s[1].state().Commitments[0].ID)
		testkit.Must(t, err)
		var document struct {
			XMLName   xml.Name `xml:"http://schemas.ggf.org/graap/2007/03/ws-agreement Agreement"`
			Initiator string   `xml:"Context>AgreementInitiator"`
			Filter    string   `xml:"Terms>All>ServiceDescriptionTerm>Feed>Filter"`
			Levels    []string `xml:"Terms>All>GuaranteeTerm>ServiceLevelObjective>KPITarget>CustomServiceLevel"`
		}
		testkit.Must(t, xml.Unmarshal([]byte(text), &document))
		if document.Initiator != "b" || document.Filter != filter || !slices.Equal(document.Levels, []string{"5", "1.5", "2"}) {
			t.Errorf("%+v from\n%s", document, text)
		}
	}
}

// This is the sharing experiment of the ChaNE paper, which served 1,911 consumers with 31 commitments at the publisher.
func TestSitesServeThousandsThroughOneCommitment(t *testing.T) {
	t.Parallel()
	workload := chane.NewWorkload(1, chane.SharingIssues)
	milliseconds := func(n float64) time.Duration { return time.Duration(n * float64(time.Millisecond)) }
	supplier := workload.Supplier()
	configs := []Config{sitesOffering(federation.Offer{
		Price: supplier.Ideal[0], LeastPrice: &supplier.Reservation[0], Delay: milliseconds(supplier.Reservation[1]),
	})}
	for range chane.SharingMiddlemen {
		configs = append(configs, sitesRelay(0))
	}
	for i := range configs {
		configs[i].Sites.Feeds.MaxCommitments = chane.SharingSlots
	}
	s := sitesChain(t, configs...)

	served, arrived := 0, new(atomic.Int64)
	for i := range chane.SharingClients {
		if i > chane.SharingMiddlemen*chane.SharingSlots && !testkit.Long() {
			break // every slot is taken, so the rest are refused
		}
		limits := workload.Client().Reservation
		_, err := s[1+i%chane.SharingMiddlemen].c.Subscribe(t.Context(), `topic == "weather"`,
			client.Price(limits[0]), client.Delay(milliseconds(limits[1])),
			client.Handle(func(client.Message) { arrived.Add(1) }, func(*client.Gap) {}))
		if err == nil {
			served++
		} else if !strings.Contains(err.Error(), "its most commitments, 500") {
			t.Fatalf("consumer %d: %v", i, err)
		}
	}
	if commitments := s[0].state().Given; served != 1997 || commitments != 1 {
		t.Fatalf("%d consumers served with %d commitments at the publisher", served, commitments)
	}
	s[0].pub(`{"topic":"weather"}`)
	testkit.Eventually(t, "every consumer to have the message", func() bool { return arrived.Load() == int64(served) })
}

func TestSitesShareAFeedAmongInterestsThatArriveTogether(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{}, sitesRelay(0), sitesRelay(0))
	var subscribing sync.WaitGroup
	for i := range 60 {
		subscribing.Go(func() {
			if _, err := s[1+i%2].c.Subscribe(testkit.Context(t), "n > 0", client.Rate(0, float64(1+i))); err != nil {
				t.Error(err)
			}
		})
	}
	subscribing.Wait()
	s[0].gives("b: n > 0 @60")
}
