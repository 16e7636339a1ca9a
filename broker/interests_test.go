package broker

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestAStockClientDeclaresChangesAndEndsThroughTheAPI(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	ctx, c, nc := testkit.Context(t), connectClient(t, b), connectStock(t, b)
	var declared, changed wire.Declared
	testkit.Must(t, wire.Call(ctx, nc, wire.DeclareSubject, map[string]string{"filter": "n == 1", "lease": "1h"}, &declared))
	sub := subscribeStock(t, nc, declared.Subject)
	publish(t, c, `{"n":2}`, `{"n":1}`)
	testkit.Must(t, wire.Call(ctx, nc, wire.ChangeSubject, wire.Change{ID: declared.ID, Filter: "n == 2"}, &changed))
	publish(t, c, `{"n":1}`, `{"n":2}`)
	expectStock(t, sub, `{"n":1}`, `{"n":2}`)
	if changed.Subject != declared.Subject || changed.Lease != wire.Duration(time.Hour) {
		t.Errorf("declared %+v, changed %+v", declared, changed)
	}
	testkit.Must(t, wire.Call(ctx, nc, wire.RenewSubject, wire.Renew{ID: declared.ID}, nil))
	testkit.Must(t, wire.Call(ctx, nc, wire.EndSubject, wire.Named{ID: declared.ID}, nil))
	if err := wire.Call(ctx, nc, wire.RenewSubject, wire.Renew{ID: declared.ID}, nil); err == nil {
		t.Error("an ended interest was renewed")
	}

	testkit.Must(t, wire.Call(ctx, nc, wire.DeclareSubject, map[string]string{"filter": "true", "lease": "100ms"}, nil))
	awaitSubscribers(t, b, 0)
}

func TestBadDeclarationsNameTheCause(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Limits: Limits{Interests: 1}})
	subscribe(t, connectClient(t, b), "true")
	nc := connectStock(t, b)
	for body, want := range map[string]string{
		``:                                     "empty",
		`{"filter":"delay >"}`:                 "column 8",
		`{"filter":"a","subject":"elsewhere"}`: `unknown field "subject"`,
		`{"filter":"a"} {}`:                    "more after",
		`{"filter":"a","lease":"soon"}`:        `"soon" is not a length of time`,
		`{"filter":"a","lease":"900h"}`:        "the lease is",
		`{"filter":"a","space":"x"}`:           "use events, objects or bids",
		`{"filter":"a","per":["k"]}`:           "per needs a rate",
		`{"filter":"a","rate":-1}`:             "positive",
		`{"filter":"a"}`:                       "limits.interests",
	} {
		reply, err := nc.Request(wire.DeclareSubject, []byte(body), testkit.Patience)
		testkit.Must(t, err)
		if err := wire.Decode(reply, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
	if _, err := connectClient(t, startBroker(t, Config{})).Subscribe(testkit.Context(t), "a", client.Since(time.Hour)); err == nil || !strings.Contains(err.Error(), "--retain") {
		t.Errorf("a replay with nothing to replay: %v", err)
	}
}

func TestAChangeOfFilterHasNoGap(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	ctx, c, publisher := testkit.Context(t), connectClient(t, b), connectClient(t, b)
	sub := subscribe(t, c, "n < 10")
	changed, acknowledged := make(chan error, 1), -1
	const total = 30 * 200
	for i := range total {
		if i == total/4 {
			go func() { changed <- sub.Change(ctx, "n < 20") }()
		}
		if acknowledged < 0 && (len(changed) > 0 || i == total/2) {
			testkit.Must(t, <-changed)
			acknowledged = i
		}
		testkit.Must(t, publisher.Publish(ctx, fmt.Appendf(nil, `{"n":%d,"i":%d}`, i%30, i), nil))
	}
	got, wider := receive(t, sub, 1)[0], false
	for i := range total - 11 {
		switch want := fmt.Sprintf(`{"n":%d,"i":%d}`, i%30, i); {
		case got == want && i%30 < 20:
			got, wider = receive(t, sub, 1)[0], wider || i%30 >= 10
		case i%30 < 10 || i%30 < 20 && (wider || i >= acknowledged):
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}

func TestLongOverlappingListsAreExactAndNeedFewSubjects(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	c := connectClient(t, b)
	before := b.node.Server.SubscriptionCount()
	var subs []*client.Subscription
	for i := range 50 {
		ids := make([]string, 2000)
		for j := range ids {
			ids[j] = fmt.Sprint(i*20 + j)
		}
		subs = append(subs, subscribe(t, c, "dev in ["+strings.Join(ids, ",")+"]"))
	}
	var payloads []string
	for dev := 0; dev < 3000; dev += 10 {
		payloads = append(payloads, fmt.Sprintf(`{"dev":%d}`, dev))
	}
	publish(t, c, append(payloads, `{"dev":1000}`)...)
	for i, sub := range subs {
		expect(t, sub, payloads[i*2:i*2+200]...)
		expect(t, sub, `{"dev":1000}`)
	}
	if added := b.node.Server.SubscriptionCount() - before; added > 50*17+10 {
		t.Errorf("the subscribers hold %d subjects", added)
	}
}

func TestThinningKeepsTheLatestOfEachKey(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	c := connectClient(t, b)
	sub := subscribe(t, c, "v > 0", client.Rate(0, 2), client.Per("dev"))
	var payloads []string
	for v := 1; v <= 400; v++ {
		payloads = append(payloads, fmt.Sprintf(`{"dev":%d,"v":%d}`, v%2, v))
	}
	publish(t, c, payloads...)
	expect(t, sub, payloads[0], payloads[1])
	got := 2
	for last := 0; last < 2; got++ {
		if payload := receive(t, sub, 1)[0]; payload == payloads[398] || payload == payloads[399] {
			last++
		}
	}
	status, err := c.Status(testkit.Context(t), 0, 0)
	testkit.Must(t, err)
	if in := status.Interests[0]; got > 200 || in.Matched != 400 || in.Thinned != uint64(400-got) {
		t.Errorf("got %d messages; %+v", got, in)
	}
}

func TestInterceptorsOnBothSides(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Interceptors: []interceptors.Publisher{func(m *filter.Message) error {
		switch string(m.Payload) {
		case "refuse":
			return errors.New("not wanted")
		case "panic":
			panic("oh")
		}
		m.Header = filter.NewHeader(map[string][]string{"Seen": {"yes"}})
		return nil
	}}})
	ctx, c := testkit.Context(t), connectClient(t, b)
	rejected := subscribeStock(t, connectStock(t, b), wire.Rejected)
	sub := subscribe(t, c, `$header["seen"] == "yes"`, interceptors.Consume(
		func(m *client.Message) bool { return string(m.Payload) != "skip" },
		func(m *client.Message) bool { m.Payload = []byte(strings.ToUpper(string(m.Payload))); return true }))
	for _, payload := range []string{"refuse", "panic", "skip", "keep"} {
		testkit.Must(t, c.Publish(ctx, []byte(payload), nil))
	}
	if failure, ok := errors.AsType[*client.PublishError](c.Flush(ctx)); !ok || failure.Refused != 2 || !strings.Contains(failure.Error(), "not wanted") {
		t.Errorf("Flush returned %v", failure)
	}
	expect(t, sub, "KEEP")
	expectStock(t, rejected, "refuse", "panic")
}

func TestWhatCannotBeSortedIsRejectedWhole(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	c, nc := connectClient(t, b), connectStock(t, b)
	rejected, all := subscribeStock(t, nc, wire.Rejected), subscribe(t, c, "true")
	bad := []string{`{"a":`, `{"a":1}}`, strings.Repeat("[", 500_000), `<a><b></a>`, `{"a":"` + strings.Repeat("x", 1<<20) + `"}`}
	for _, payload := range bad {
		testkit.Must(t, nc.PublishMsg(&nats.Msg{Subject: wire.Inbox, Header: nats.Header{"Mine": {"kept"}}, Data: []byte(payload)}))
		if m := nextStock(t, rejected); string(m.Data) != payload || m.Header.Get(wire.HeaderError) == "" || m.Header.Get("Mine") != "kept" {
			t.Errorf("%.20s: got %d bytes with headers %v", payload, len(m.Data), m.Header)
		}
	}
	largest := strings.Repeat("x", int(nc.MaxPayload()))
	testkit.Must(t, nc.Publish(wire.Inbox, []byte(largest)))
	expectStock(t, rejected, largest)

	publish(t, c, "{}")
	expect(t, all, "{}")
	status, err := c.Status(testkit.Context(t), 0, 0)
	testkit.Must(t, err)
	if status.Rejected != uint64(len(bad)+1) || status.Sorted != 1 {
		t.Errorf("%+v", status.Counts)
	}
}

func TestAPublisherCannotSpeakAsTheBroker(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	c, nc := connectClient(t, b), connectStock(t, b)
	sub := subscribe(t, c, "true")
	testkit.Must(t, nc.PublishMsg(&nats.Msg{
		Subject: wire.Inbox, Reply: wire.Inbox, Data: []byte(`{"kind":"ended"}`), Header: nats.Header{wire.HeaderNotice: {"ended"}},
	}))
	reply, err := nc.Request(wire.Inbox, []byte("asked"), testkit.Patience)
	testkit.Must(t, err)
	if !strings.HasPrefix(string(reply.Data), `{"error":{"code":503,"description":"sorted, but not stored`) {
		t.Errorf("the reply is %s", reply.Data)
	}
	publish(t, c, "last")
	expect(t, sub, `{"kind":"ended"}`, "asked", "last")
}

func TestACostlyFilterIsSuspendedAndItsOwnerTold(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	c := connectClient(t, b)
	const costly = "any(a, any(b, any(a, # < 0)))"
	owner, where, other := subscribe(t, c, costly), subscribeStock(t, connectStock(t, b), wire.Where(costly)), subscribe(t, c, "k == 1")
	awaitSubscribers(t, b, 3)
	long := "[" + strings.Repeat("1,", 2000) + "1]"
	payload := `{"k":1,"a":` + long + `,"b":` + long + `}`
	publish(t, c, payload, payload)
	expect(t, other, payload, payload)
	if _, err := owner.Next(testkit.Context(t)); err == nil || !strings.Contains(err.Error(), "suspended") {
		t.Errorf("the owner got %v", err)
	}
	if m := nextStock(t, where); !strings.Contains(m.Header.Get(wire.HeaderServiceError), "suspended") {
		t.Errorf("the where subscriber got %.80q", m.Data)
	}
}
