package broker

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const sitesQuadratic = `kind == "x" && none(a, any(b, # == -1))`

// sitesLists returns a message on which sitesQuadratic takes steps by the square of items.
func sitesLists(n, items int) string {
	list := strings.TrimSuffix(strings.Repeat("1,", items), ",")
	return fmt.Sprintf(`{"kind":"x","n":%d,"a":[%s],"b":[%s]}`, n, list, list)
}

// sitesEitherOrigin runs a test on a retaining site b, behind an origin a that retains, and behind one that does not.
func sitesEitherOrigin(t *testing.T, test func(t *testing.T, a, b testSite)) {
	for name, origin := range map[string]Config{"retained": retaining(t), "live": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sitesChain(t, origin, retaining(t))
			test(t, s[0], s[1])
		})
	}
}

func TestSitesBringADurableInterestEveryMatchOfAHeavyFilter(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, retaining(t), retaining(t))
	heavy := durableAdd(t, s[1].c, client.Durable{Name: "heavy", Filter: sitesQuadratic, AckWait: client.Duration(time.Hour)}) // taking them all may be slow
	var payloads []string
	for n := range testkit.Load(600) {
		payloads = append(payloads, sitesLists(n, 150))
	}
	s[0].pub(payloads...)
	durableExpect(t, s[1].c, heavy, payloads...)
}

func TestSitesSuspendACostlyInterestAtTheFarEnd(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, retaining(t), retaining(t))
	a, b := s[0], s[1]
	b.sub("true", client.Handle(func(client.Message) {}, nil)) // the replay shares its feed, so only b tries that filter
	replay := b.sub(sitesQuadratic, client.Since(time.Hour))
	durableAdd(t, b.c, client.Durable{Name: "costly", Filter: sitesQuadratic})
	a.pub(sitesLists(0, 3000))
	durableUntil(t, b.c, "costly", "to be suspended", func(d client.DurableInfo) bool { return d.Suspended == sorter.CostlyReason })
	if m, err := replay.Next(testkit.Context(t)); err == nil || !strings.Contains(err.Error(), sorter.CostlyReason) {
		t.Errorf("the replay got %.40q, %v", m.Payload, err)
	}
}

func TestSitesTellADurableInterestOfAGapInALiveFeed(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{}, retaining(t))
	a, b := s[0], s[1]
	costly := durableAdd(t, b.c, client.Durable{Name: "costly", Filter: sitesQuadratic})
	other := durableAdd(t, b.c, client.Durable{Name: "other", Filter: "n == 1"})
	a.pub(sitesLists(0, 3000))
	b.until("the gap to be stored", func(status wire.SitesStatus) bool { return status.DurableGaps == 1 })
	b.pub(sitesLists(1, 1))
	durableExpect(t, b.c, costly, "gap 0", sitesLists(1, 1))
	durableExpect(t, b.c, other, sitesLists(1, 1))
}

func TestSitesCarryAnyHeaderNameToADurableInterest(t *testing.T) {
	t.Parallel()
	sitesEitherOrigin(t, func(t *testing.T, a, b testSite) {
		odd := durableAdd(t, b.c, client.Durable{Name: "odd", Filter: `$header["app/version"] == "2" && $header["Nats-Msg-Id"] == "first"`})
		conn, err := net.Dial("tcp", strings.TrimPrefix(a.URL(), "nats://")) // nats.go will not send that name
		testkit.Must(t, err)
		defer conn.Close()
		header := filter.NewHeader(nats.Header{"app/version": {"2"}, jetstream.MsgIDHeader: {"first"}})
		_, err = conn.Write(raw.AppendPublish([]byte("CONNECT {\"headers\":true}\r\n"), wire.Inbox, header, []byte(`{"n":1}`)))
		testkit.Must(t, err)

		consumer, err := durableJS(t, b.Broker).Consumer(testkit.Context(t), odd.Stream, odd.Consumer)
		testkit.Must(t, err)
		msg, err := consumer.Next(jetstream.FetchMaxWait(testkit.Patience))
		testkit.Must(t, err)
		if h := msg.Headers(); string(msg.Data()) != `{"n":1}` || h.Get("app/version") != "2" || h.Get(wire.HeaderMsgID) != "first" {
			t.Errorf("got %s with %v", msg.Data(), h)
		}
	})
}

// An origin that retains would have rejected the message.
func TestSitesReportWhatCannotBeStoredToTheInterestsThatItMatched(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{}, retaining(t))
	a, b := s[0], s[1]
	all := durableAdd(t, b.c, client.Durable{Name: "all", Filter: "n >= 0"})
	other := durableAdd(t, b.c, client.Durable{Name: "other", Filter: "n != 1"})
	local := durableAdd(t, b.c, client.Durable{Name: "local", Filter: "true", Local: true})
	a.pub(`{"n":0}`)
	testkit.Must(t, a.c.Publish(testkit.Context(t), []byte(`{"n":1}`), nats.Header{"Big": {strings.Repeat("x", 65_450)}}))
	a.pub(`{"n":2}`)
	durableExpect(t, b.c, all, `{"n":0}`, "gap 1", `{"n":2}`)
	durableExpect(t, b.c, other, `{"n":0}`, `{"n":2}`)
	b.pub(`{"n":3}`)
	durableExpect(t, b.c, local, `{"n":3}`)
	for name, dropped := range map[string]uint64{"all": 1, "other": 0, "local": 0} {
		durableUntil(t, b.c, name, "to count its loss", func(d client.DurableInfo) bool { return d.Dropped == dropped })
	}
	b.until("the loss to be counted", func(status wire.SitesStatus) bool { return status.DurableGaps == 1 })
}
