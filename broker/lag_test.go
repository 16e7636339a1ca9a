package broker

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// alerts is linear, and far more than a share of a long text pays for.
const alerts = `text matches "(?i)\\b(error|urgent|refund|cancel)\\b"`

// alertPayloads returns numbered messages that alerts matches. The second has a text of so many bytes.
func alertPayloads(first, count, bytes int) (payloads []string) {
	for i := range count {
		text := "Refund"
		if i == 1 {
			text = strings.Repeat("errors ", bytes/7) + text
		}
		payloads = append(payloads, fmt.Sprintf(`{"n":%d,"text":%q}`, first+i, text))
	}
	return payloads
}

func TestOneLargeMessageSuspendsNoLinearFilter(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c := connectClient(t, b)
	durable := durableAdd(t, c, client.Durable{Name: "alerts", Filter: alerts})
	live, where := subscribe(t, c, alerts), subscribeStock(t, connectStock(t, b), wire.Where(alerts))
	payloads := alertPayloads(0, 4, 1_000_000)
	publish(t, c, payloads...)
	expect(t, live, payloads...)
	for _, want := range payloads {
		if m := nextStock(t, where); string(m.Data) != want {
			t.Fatalf("the where subscriber got %.80q", m.Data)
		}
	}
	durableExpect(t, c, durable, payloads...)
}

// endless takes minutes on a text of a megabyte.
const endless = `text matches "[a-z ]{1000}[a-z ]{1000}[a-z ]{1000}[0-9]"`

func TestASiteThatLagsGetsEachMessageOnceThroughAChangeOfFilter(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{}, Config{}, Config{})
	far := s[2]
	slow, quick := far.sub(alerts), far.sub("n >= 0")
	before, after := alertPayloads(0, 20, 300_000), alertPayloads(20, 20, 300_000)
	s[0].pub(before...)
	expect(t, quick, before...)
	testkit.Must(t, slow.Change(testkit.Context(t), alerts+" && n != 25"))
	s[0].pub(after...)
	expect(t, quick, after...)
	expect(t, slow, slices.Concat(before, after[:5], after[6:])...)
}

func TestOnlyTheSiteWithCostlyFeedsLags(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{}, Config{}, Config{})
	s[0].sub(endless)
	sub := s[2].sub("n >= 0")
	payloads := alertPayloads(0, 4, 1_000_000)
	s[1].pub(payloads...)
	expect(t, sub, payloads...)
	if lagging := s[1].node.Sorters[wire.Events].Counts().Lagging; lagging != 1 {
		t.Errorf("%d owners lag", lagging)
	}
}

func TestAnOwnerThatTakesMinutesHoldsUpNobodyAnywhere(t *testing.T) {
	t.Parallel()
	sitesEitherOrigin(t, func(t *testing.T, a, b testSite) {
		a.sub(endless)
		subs := []*client.Subscription{subscribe(t, connectClient(t, a.Broker), "n >= 0"), b.sub("true")}
		durable := durableAdd(t, b.c, client.Durable{Name: "all", Filter: "true"})
		// These share the feeds of the two above, so only b tries them.
		subscribe(t, connectClient(t, b.Broker), endless)
		b.sub(endless+" && n >= 0", client.Since(time.Hour))
		durableAdd(t, b.c, client.Durable{Name: "endless", Filter: endless})
		payloads := alertPayloads(0, 4, 1_000_000)
		a.pub(payloads...)
		for _, sub := range subs {
			expect(t, sub, payloads...)
		}
		durableExpect(t, b.c, durable, payloads...)
	})
}

func TestDurableInterestsThatOverspendLoseNothing(t *testing.T) {
	t.Parallel()
	c := connectClient(t, startBroker(t, retaining(t)))
	durableAdd(t, c, client.Durable{Name: "endless", Filter: endless})
	payloads := alertPayloads(0, 4, 500_000)
	publish(t, c, payloads...)
	durableExpect(t, c, durableAdd(t, c, client.Durable{Name: "past", Filter: "n >= 0", Since: client.Duration(time.Hour)}), payloads...)
	testkit.Must(t, c.RemoveDurable(testkit.Context(t), client.DurableName{Name: "endless"}))
	durableExpect(t, c, durableAdd(t, c, client.Durable{Name: "alerts", Filter: alerts, Since: client.Duration(time.Hour)}), payloads...)
}
