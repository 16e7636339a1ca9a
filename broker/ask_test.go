package broker

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// respond answers with a name, as a stock client does, and counts its requests.
func respond(t *testing.T, nc *nats.Conn, filter, answer string) (*nats.Subscription, *atomic.Int64) {
	t.Helper()
	count := new(atomic.Int64)
	sub, err := nc.QueueSubscribe(wire.AnswerSubject(filter), "replicas", func(m *nats.Msg) {
		count.Add(1)
		_ = m.Respond([]byte(answer))
	})
	testkit.Must(t, errors.Join(err, nc.Flush()))
	return sub, count
}

// askFor returns the answer, "none", or the code of a refusal.
func askFor(t *testing.T, nc *nats.Conn, request string) string {
	t.Helper()
	answer, err := nc.Request(wire.Ask, []byte(request), testkit.Patience)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return "none"
	case err != nil:
		t.Errorf("%s got %v", request, err)
		return ""
	case answer.Header.Get(wire.HeaderServiceErrorCode) != "":
		return answer.Header.Get(wire.HeaderServiceErrorCode)
	}
	return string(answer.Data)
}

func wantAnswer(t *testing.T, nc *nats.Conn, request, want string) {
	t.Helper()
	if got := askFor(t, nc, request); got != want {
		t.Errorf("%s got %q, want %q", request, got, want)
	}
}

func awaitAnswer(t *testing.T, nc *nats.Conn, request, want string) {
	t.Helper()
	testkit.Eventually(t, request+" to get "+want, func() bool { return askFor(t, nc, request) == want })
}

func wantShares(t *testing.T, nc *nats.Conn, request string, want map[string]int) {
	t.Helper()
	got := map[string]int{}
	for _, share := range want {
		for range share {
			got[askFor(t, nc, request)]++
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("%s was answered by %v, want %v", request, got, want)
	}
}

// checkRequestsBetween has a caller at each place ask a responder at each, which must get every request once.
func checkRequestsBetween(t *testing.T, places ...place) {
	var callers []*nats.Conn
	for _, at := range places {
		callers = append(callers, at.stock(t, "admin"))
	}
	for i, at := range places {
		request, name := fmt.Sprintf(`{"place":%d}`, i), fmt.Sprint("place ", i)
		_, count := respond(t, at.stock(t, "admin"), fmt.Sprint("place == ", i), name)
		for _, caller := range callers {
			awaitAnswer(t, caller, request, name)
			wantShares(t, caller, request, map[string]int{name: 10})
			wantAnswer(t, caller, `{"place":-1}`, "none")
		}
		if got := int(count.Load()); got != 11*len(callers) {
			t.Errorf("%s got %d requests of %d", name, got, 11*len(callers))
		}
	}
}

func TestARequestGoesToOneResponderWhoseFilterMatches(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.Interceptors = []interceptors.Publisher{func(m *filter.Message) error {
		m.Payload = []byte(strings.ReplaceAll(string(m.Payload), "secret", "******"))
		return nil
	}}
	b := startBroker(t, config)
	c, caller, ctx := connectClient(t, b), connectStock(t, b), testkit.Context(t)
	everything := subscribe(t, c, "true")
	wantAnswer(t, caller, `{"weight":5}`, "none")
	respond(t, connectStock(t, b), "weight < 10", "bike")
	respond(t, connectStock(t, b), "weight < 1000", "van 1")
	respond(t, connectStock(t, b), "weight < 1000", "van 2")
	wantShares(t, caller, `{"weight":5}`, map[string]int{"bike": 20, "van 1": 10, "van 2": 10})
	wantShares(t, caller, `{"weight":50}`, map[string]int{"van 1": 2, "van 2": 2})
	wantAnswer(t, caller, `{"weight":5000}`, "none")
	wantAnswer(t, caller, `{"weight":`, "400")

	responder, err := c.Answer(ctx, `$header["Kind"] == "card"`)
	testkit.Must(t, err)
	answers := listenTo(t, caller, "my.own.reply")
	header := nats.Header{"Kind": {"card"}, "Coppice-Subject": {"forged"}, wire.HeaderServiceError: {"forged"}}
	testkit.Must(t, caller.PublishMsg(&nats.Msg{Subject: wire.Ask, Reply: answers.Subject, Header: header, Data: []byte("a secret")}))
	request, err := responder.Next(ctx)
	if err != nil || string(request.Payload) != "a ******" || fmt.Sprint(request.Header) != "map[Kind:[card]]" {
		t.Fatalf("the responder got %+v, %v", request, err)
	}
	testkit.Must(t, errors.Join(request.Respond([]byte("one"), nil), request.Respond([]byte("two"), nil)))
	expectPlain(t, answers, "one", "two")

	go func() { request, _ := responder.Next(ctx); _ = request.Refuse(402, "declined") }()
	_, err = c.Ask(ctx, nil, header)
	durableRefusal(t, err, 402, "declined")
	responder.Close()
	if _, err := responder.Next(ctx); !errors.Is(err, client.ErrClosed) {
		t.Errorf("a closed responder got %v", err)
	}
	if _, err := c.Ask(ctx, nil, header); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("with no responder, Ask got %v", err)
	}
	_, err = c.Answer(ctx, "weight <")
	durableRefusal(t, err, wire.CodeBadRequest, "column 9")
	expectRefusal(t, listenTo(t, caller, "coppice.answer.weight<"), "column 8")

	publish(t, c, `{"weight":1}`)
	expect(t, everything, `{"weight":1}`)
	if kept := durableStatus(t, c).Inbox.Messages; kept != 1 {
		t.Errorf("%d messages are retained", kept)
	}
}

func TestAResponderHoldsAtOnceAndLosesNothingWhenItDrains(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	nc := connectStock(t, b)
	for n := range 100 {
		_, err := nc.Subscribe(fmt.Sprint("coppice.answer.n==", n), func(m *nats.Msg) { _ = m.Respond([]byte("here")) })
		testkit.Must(t, err)
		wantAnswer(t, nc, fmt.Sprintf(`{"n":%d}`, n), "here")
	}
	respond(t, nc, "busy", "here")
	var done atomic.Bool
	var asking sync.WaitGroup
	for range 4 {
		caller := connectStock(t, b)
		asking.Go(func() {
			for !done.Load() {
				wantAnswer(t, caller, `{"busy":true}`, "here")
			}
		})
	}
	for range 30 {
		sub, count := respond(t, connectStock(t, b), "busy == true", "here")
		testkit.Eventually(t, "a request", func() bool { return count.Load() > 0 })
		testkit.Must(t, sub.Drain())
	}
	done.Store(true)
	asking.Wait()
}

func TestACostlyResponderIsStillAsked(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	caller := connectStock(t, b)
	var terms []string
	for i := range 40 {
		terms = append(terms, fmt.Sprintf("any(list,#*n==%d)", -1-i))
	}
	respond(t, connectStock(t, b), strings.Join(terms, "||")+"||n%2==1", "costly")
	respond(t, connectStock(t, b), "n == 2", "cheap")
	for range 10 {
		wantAnswer(t, caller, `{"n":2,"list":`+jsonList(2000)+`}`, "cheap")
	}
	awaitAnswer(t, caller, `{"n":1,"list":[1]}`, "costly")
	wantAnswer(t, caller, `{"n":4,"list":[1]}`, "none")

	var asking sync.WaitGroup
	for range 300 {
		asking.Go(func() {
			if got := askFor(t, caller, `{"n":1,"list":`+jsonList(2000)+`}`); got != "costly" && got != "429" {
				t.Errorf("a request that the responder matches, among more than there is time for, got %q", got)
			}
		})
	}
	asking.Wait()
}

func TestWithRolesAResponderAnswersJustWhatItWasAsked(t *testing.T) {
	t.Parallel()
	at := placeOf("", startBroker(t, withPasswords(map[string]User{
		"admin": {Roles: []string{"admin"}}, "caller": {Roles: []string{"publisher"}}, "service": {Roles: []string{"subscriber"}, MaxInterests: 1},
		"bounded": {Roles: []string{"subscriber"}, Filter: "n > 0"},
	})))
	caller, service, admin, ctx := at.stock(t, "caller"), at.stock(t, "service"), at.stock(t, "admin"), testkit.Context(t)
	requests, answers := listenTo(t, service, "coppice.answer.true"), listenTo(t, caller, caller.NewInbox())
	for _, n := range []string{"1", "2"} {
		testkit.Must(t, caller.PublishRequest(wire.Ask, answers.Subject, []byte(n)))
		request := nextStock(t, requests)
		if strings.Contains(request.Reply, "caller") {
			t.Errorf("the responder was shown %s", request.Reply)
		}
		testkit.Must(t, errors.Join(request.Respond([]byte(n)), request.Respond([]byte("again")), service.Publish(request.Reply+"X", nil)))
	}
	expectPlain(t, answers, "1", "2")

	elsewhere := listenTo(t, admin, "orders.paid")
	testkit.Must(t, caller.PublishRequest(wire.Ask, elsewhere.Subject, []byte("3")))
	expectRefusal(t, elsewhere, "must be an inbox")
	expectRefusal(t, listenTo(t, service, "coppice.answer.n==1"), "quota")

	_, err := at.client(t, "bounded").Answer(ctx, "true")
	durableRefusal(t, err, wire.CodeForbidden, "no filter that bounds it")
	if _, err := at.client(t, "service").Ask(ctx, nil, nil); !errors.Is(err, nats.ErrPermissionViolation) {
		t.Errorf("a subscriber that asks got %v", err)
	}
	spy := at.stock(t, "service")
	listenTo(t, spy, "coppice.answer.>")
	testkit.Eventually(t, "the wildcard to be refused", func() bool { return errors.Is(spy.LastError(), nats.ErrPermissionViolation) })
}

func TestARequestPrefersItsCallersNodeAndThenItsSite(t *testing.T) {
	t.Parallel()
	nodes, _ := startClusteredSite(t)
	holder, others := splitByLease(nodes)
	far := startSite(t, "b", Config{}, holder.URL())
	checkRequestsBetween(t, placeOf("", holder), placeOf("", others[0]), placeOf("", others[1]), placeOf("", far.Broker))

	caller := connectStock(t, others[0])
	respond(t, connectStock(t, far.Broker), "n > 0", "far")
	awaitAnswer(t, caller, `{"n":1}`, "far")
	respond(t, connectStock(t, holder), "n > 0", "holder")
	respond(t, connectStock(t, others[1]), "n >= 1", "other")
	awaitAnswer(t, caller, `{"n":1}`, "other")
	awaitAnswer(t, caller, `{"n":1}`, "holder")
	wantShares(t, caller, `{"n":1}`, map[string]int{"holder": 10, "other": 10})
	near, _ := respond(t, connectStock(t, others[0]), "n > 0", "near") // in a queue group with the holder's
	wantShares(t, caller, `{"n":1}`, map[string]int{"near": 20})
	testkit.Must(t, near.Drain())
	awaitAnswer(t, caller, `{"n":1}`, "other")
}

func TestARequestAndItsAnswerStayWithinEachLinksBoundary(t *testing.T) {
	t.Parallel()
	bounding := func(site, see string, open ...string) Config {
		return Config{Sites: SitesConfig{Links: map[string]LinkConfig{site: {See: see, Open: open}}}}
	}
	sites := sitesChain(t, bounding("c", `country != "FR"`), bounding("c", `country != "DE"`), bounding("a", "public", "interests"))
	a, b, c := connectStock(t, sites[0].Broker), connectStock(t, sites[1].Broker), connectStock(t, sites[2].Broker)
	_, asked := respond(t, c, `op == "open"`, `{"public":true}`)
	respond(t, c, `op == "secret"`, `{"public":false}`)
	awaitAnswer(t, a, `{"op":"secret","country":"IE"}`, "403")
	wantAnswer(t, b, `{"op":"secret","country":"IE"}`, `{"public":false}`)
	wantAnswer(t, a, `{"op":"open","country":"IE"}`, `{"public":true}`)
	wantAnswer(t, a, `{"op":"open","country":"FR"}`, "none")
	wantAnswer(t, a, `{"op":"open","country":"DE"}`, "none")
	if asked.Load() != 1 {
		t.Errorf("the responder was asked %d times", asked.Load())
	}

	// Without interests open, a site's responders are not for the site that it bounds.
	respond(t, a, `op == "home"`, `{"country":"IE"}`)
	awaitAnswer(t, b, `{"op":"home"}`, `{"country":"IE"}`)
	wantAnswer(t, c, `{"op":"home","public":true}`, "none")

	// A site with too many filters to list is tried last, and another after it has said no.
	for _, nc := range []*nats.Conn{b, c} {
		for n := range 10 {
			respond(t, nc, fmt.Sprintf("pad == %q", strings.Repeat(fmt.Sprint(n), 2000)), "")
		}
	}
	respond(t, c, `op == "late"`, `{"public":true}`)
	awaitAnswer(t, a, `{"op":"late","country":"IE"}`, `{"public":true}`)
	wantAnswer(t, a, `{"op":"other","country":"IE"}`, "none")
	sites[2].Close()
	testkit.Eventually(t, "the site to be out of reach", func() bool { return len(sites[0].node.Mesh.Topology().Sites()) == 2 })
	wantAnswer(t, a, `{"op":"late","country":"IE"}`, "none")
}

func TestAnotherAccountCanAsk(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{NATS: NATSConfig{Account: "APP", Config: `
		accounts {
			APP { jetstream: enabled, users: [{user: ann, password: secret-ann}], exports: [{service: coppice.ask}] }
			SHOP { users: [{user: bob, password: secret-bob}], imports: [{service: {account: APP, subject: coppice.ask}}] }
		}`}})
	bob := connectStock(t, b, passwordOf("bob")...)
	respond(t, connectStock(t, b, passwordOf("ann")...), "n == 1", "one")
	wantAnswer(t, bob, `{"n":1}`, "one")
	wantAnswer(t, bob, `{"n":2}`, "none")
}

func TestAResponderMayBeAWebSocketClientButNoMQTTDevice(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	b := startBroker(t, Config{NATS: NATSConfig{Config: "mqtt { listen: 127.0.0.1:-1 }\nwebsocket { no_tls: true, compression: true, listen: " + address + " }"}})
	browser, err := nats.Connect("ws://"+address, nats.Compression(true), nats.Timeout(testkit.Patience))
	testkit.Must(t, err)
	defer browser.Close()
	respond(t, browser, "n == 1", "browser")
	caller := connectStock(t, b)
	for _, pad := range []int{0, 100_000, 900_000} {
		wantAnswer(t, caller, fmt.Sprintf(`{"n":1,"pad":%q}`, strings.Repeat("x", pad)), "browser")
	}

	told := make(chan string, 1)
	testkit.Must(t, awaitMQTT(connectDevice(t, b, "device").Subscribe("coppice/answer/n==2", 0, func(_ mqtt.Client, m mqtt.Message) { told <- string(m.Payload()) })))
	testkit.Eventually(t, "the device to be told", func() bool { return len(told) == 1 })
	if got := <-told; !strings.Contains(got, "MQTT has no reply subjects") {
		t.Errorf("the device was told %q", got)
	}
	wantAnswer(t, caller, `{"n":2}`, "none")
}
