package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A jam is an interceptor that holds every message while it is locked.
type jam struct{ sync.RWMutex }

func (j *jam) interceptors() []interceptors.Publisher {
	return []interceptors.Publisher{func(*filter.Message) error {
		j.RLock()
		defer j.RUnlock()
		return nil
	}}
}

// hold returns what ends the jam, which the end of the test does too.
func (j *jam) hold(t *testing.T) (release func()) {
	j.Lock()
	release = sync.OnceFunc(j.Unlock)
	t.Cleanup(release)
	return release
}

// floodWith publishes in a loop, and flushes.
func floodWith(nc *nats.Conn, subject string, messages, bytes int) error {
	payload := make([]byte, bytes)
	for range messages {
		if err := nc.Publish(subject, payload); err != nil {
			return err
		}
	}
	return nc.FlushTimeout(testkit.Patience)
}

func TestASubscriptionHoldsForTheNextPublish(t *testing.T) {
	t.Parallel()
	config, login := withCertificates(t)
	b := startBroker(t, config)
	subscriber, publisher := connectStock(t, b, login("subscriber")...), connectStock(t, b, login("publisher")...)
	unread := make(chan *nats.Msg)
	for n := range 3000 {
		_, err := subscriber.ChanSubscribe(wire.Where(fmt.Sprint("other==", n)), unread)
		testkit.Must(t, err)
	}
	for n := range 400 {
		if n == 200 {
			testkit.Must(t, b.Reload(b.config))
		}
		subject := []string{wire.Where(fmt.Sprint("n==", n)), wire.Where("n>=0"), "coppice.ch.>", "coppice.ch.*"}[n%4]
		testkit.Must(t, publisher.Publish(wire.Inbox, []byte("earlier")))
		sub, payload := subscribeStock(t, subscriber, subject), fmt.Sprintf(`{"n":%d}`, n)
		testkit.Must(t, publisher.Publish(wire.Inbox, []byte(payload)))
		for got := ""; got != payload; {
			got = string(nextStock(t, sub).Data)
		}
		testkit.Must(t, sub.Unsubscribe())
	}
}

func TestAFloodSlowsItsPublishersAndNobodyElse(t *testing.T) {
	t.Parallel()
	var j jam
	b := startBroker(t, Config{Limits: Limits{Queue: 1 << 20}, Interceptors: j.interceptors(), From: []string{"orders.>"}})
	c, release := connectClient(t, b), j.hold(t)
	sub := subscribe(t, c, "quiet >= 0")
	const messages, bytes = 10_000, 1000
	subjects := []string{wire.Inbox, wire.Inbox, wire.Inbox, "orders.new"}
	var flooding sync.WaitGroup
	for _, subject := range subjects {
		nc := connectStock(t, b)
		flooding.Go(func() {
			if err := floodWith(nc, subject, messages, bytes); err != nil {
				t.Error(err)
			}
		})
	}
	testkit.Eventually(t, "the publishers to be held", b.node.Server.Slowing)
	quiet := connectStock(t, b)
	testkit.Must(t, quiet.Publish(wire.Inbox, []byte(`{"quiet":1}`)))
	testkit.Must(t, quiet.FlushTimeout(testkit.Patience))
	testkit.Must(t, floodWith(connectStock(t, b), "elsewhere", messages, bytes))
	if backlog := b.node.Door.Backlog(); backlog > 1<<20 {
		t.Errorf("%d bytes wait before the quiet publisher's message", backlog)
	}
	release()
	expect(t, sub, `{"quiet":1}`)
	flooding.Wait()
	publish(t, c, `{"quiet":2}`)
	expect(t, sub, `{"quiet":2}`)
	if cut, _ := b.node.Server.CutOffs(); cut > 0 || b.node.Sorters[wire.Events].Counts().Sorted != uint64(len(subjects)*messages+2) {
		t.Errorf("%d clients were cut off, and the counts are %+v", cut, b.node.Sorters[wire.Events].Counts())
	}
}

func TestAPublisherThatCannotBeSlowedIsCutOffAndNamed(t *testing.T) {
	t.Parallel()
	var j jam
	address := testkit.Address(t)
	b := startBroker(t, Config{Interceptors: j.interceptors(), NATS: NATSConfig{Config: "websocket { listen: " + address + ", no_tls: true, handshake_timeout: 60 }"}})
	sub, release := subscribe(t, connectClient(t, b), "quiet >= 0"), j.hold(t)
	connect := func(name string) *nats.Conn {
		nc, err := nats.Connect("ws://"+address, nats.Name(name), nats.NoReconnect(), nats.Timeout(testkit.Patience))
		testkit.Must(t, err)
		t.Cleanup(nc.Close)
		return nc
	}
	quiet, fast := connect("quiet"), connect("fast")
	testkit.Must(t, quiet.Publish(wire.Inbox, []byte(`{"quiet":1}`)))
	if err := floodWith(fast, wire.Inbox, 200, 1<<20); err == nil {
		t.Fatal("the flood was taken in whole")
	}
	testkit.Must(t, quiet.Publish(wire.Inbox, []byte(`{"quiet":2}`)))
	release()
	expect(t, sub, `{"quiet":1}`, `{"quiet":2}`)
	testkit.Eventually(t, "the cut-off", func() bool { total, _ := b.node.Server.CutOffs(); return total > 0 })
	if _, cut := b.node.Server.CutOffs(); len(cut) != 1 || cut[0].Name != "fast" || !strings.HasPrefix(cut[0].Reason, "fast") {
		t.Errorf("cut off: %+v", cut)
	}
}

func TestAnAttachedFloodIsCountedAndCostsLocalPublishersNothing(t *testing.T) {
	t.Parallel()
	var j jam
	address := testkit.Address(t)
	hub := startHub(t, address, "")
	b := startBroker(t, Config{Attach: "nats://" + address, Limits: Limits{Queue: 1 << 20}, Interceptors: j.interceptors()})
	far, err := nats.Connect(hub.ClientURL())
	testkit.Must(t, err)
	defer far.Close()
	testkit.Eventually(t, "the hub to hear of the broker", func() bool { return hub.GlobalAccount().SubscriptionInterest(wire.HelloSubject) })
	c, events := connectClient(t, b), b.node.Sorters[wire.Events]
	sub, release := subscribe(t, c, "n >= 0"), j.hold(t)

	const flood, local = 10_000, 500
	testkit.Must(t, floodWith(far, wire.Inbox, flood, 1000))
	nc := connectStock(t, b)
	for n := range local {
		testkit.Must(t, nc.Publish(wire.Inbox, fmt.Appendf(nil, `{"n":%d}`, n)))
	}
	release()
	testkit.Eventually(t, "every message to be accounted for", func() bool { return events.Counts().Sorted+events.Counts().Dropped == flood+local })
	dropped := events.Counts().Dropped
	if dropped == 0 {
		t.Fatal("the queue has no bound")
	}
	for n, lost := 0, uint64(0); n < local || lost < dropped; {
		m, err := sub.Next(testkit.Context(t))
		if gap, is := errors.AsType[*client.Gap](err); is {
			lost += gap.Lost
		} else if n++; string(m.Payload) != fmt.Sprintf(`{"n":%d}`, n-1) {
			t.Fatalf("message %d is %q, %v", n-1, m.Payload, err)
		}
	}
}

func TestAStopTellsClientsToLeaveAndDeliversAllThatItConfirmed(t *testing.T) {
	t.Parallel()
	for _, retain := range []time.Duration{0, time.Hour} {
		t.Run(fmt.Sprint("retain ", retain), func(t *testing.T) {
			t.Parallel()
			b := startBroker(t, Config{Retain: retain, grace: 200 * time.Millisecond})
			told, hungUp := make(chan struct{}), make(chan struct{})
			subscriber := connectStock(t, b, nats.NoReconnect(), nats.ClosedHandler(func(*nats.Conn) { close(hungUp) }))
			incoming := make(chan *nats.Msg, 1<<20)
			_, err := subscriber.ChanSubscribe(wire.Where("n>=0"), incoming)
			testkit.Must(t, errors.Join(err, subscriber.Flush()))
			publisher := connectStock(t, b, nats.NoReconnect(), nats.LameDuckModeHandler(func(*nats.Conn) { close(told) }))
			confirmed, url := 0, b.URL()
			for n := 0; publisher.Publish(wire.Inbox, fmt.Appendf(nil, `{"n":%d}`, n)) == nil; n++ {
				if n%20 == 0 && publisher.FlushTimeout(testkit.Patience) == nil {
					confirmed = n + 1
				}
				if n == 100 {
					go b.Close()
					<-told
					if late, err := nats.Connect(url); err == nil {
						late.Close()
						t.Error("a stopping broker let a client in")
					}
				}
			}
			if <-hungUp; len(incoming) < confirmed {
				t.Errorf("%d messages were flushed, and %d delivered", confirmed, len(incoming))
			}
		})
	}
}

func TestWhatAClientSendsToAStartingBrokerIsSorted(t *testing.T) {
	t.Parallel()
	config := Config{Listen: testkit.Address(t), Retain: time.Hour}
	nc, err := nats.Connect(config.Listen, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(time.Millisecond), nats.ReconnectJitter(0, 0))
	testkit.Must(t, err)
	defer nc.Close()
	sub, err := nc.SubscribeSync(wire.Where("n>0"))
	testkit.Must(t, errors.Join(err, nc.Publish(wire.Inbox, []byte(`{"n":1}`))))
	startBroker(t, config)
	expectStock(t, sub, `{"n":1}`)
}

func TestASubjectThatOneUserWasRefusedHoldsAtOnceForTheNext(t *testing.T) {
	t.Parallel()
	b := startBroker(t, withPasswords(map[string]User{
		"small": {Roles: []string{"subscriber"}, MaxInterests: 1}, "large": {Roles: []string{"subscriber", "publisher"}},
	}))
	small, large := connectStock(t, b, passwordOf("small")...), connectStock(t, b, passwordOf("large")...)
	subscribeStock(t, small, wire.Where("n==1"))
	if refusal := nextStock(t, subscribeStock(t, small, wire.Where("n==2"))); !strings.Contains(string(refusal.Data), "quota") {
		t.Fatalf("got %q", refusal.Data)
	}
	sub := subscribeStock(t, large, wire.Where("n==2"))
	testkit.Must(t, large.Publish(wire.Inbox, []byte(`{"n":2}`)))
	expectStock(t, sub, `{"n":2}`)
}

func TestOnlyAnAdminListensInOnWhereSubjects(t *testing.T) {
	t.Parallel()
	b := startBroker(t, withPasswords(map[string]User{
		"admin": {Roles: []string{"admin"}}, "owner": {Roles: []string{"subscriber"}}, "other": {Roles: []string{"subscriber"}},
	}))
	admin, refusals := connectStock(t, b, passwordOf("admin")...), make(chan error, 10)
	other := connectStock(t, b, append(passwordOf("other"), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err }))...)
	watching := subscribeStock(t, admin, "coppice.where.>")
	owner := connectStock(t, b, passwordOf("owner")...)
	owned, err := owner.QueueSubscribeSync(wire.Where("n>0"), "workers")
	testkit.Must(t, errors.Join(err, owner.Flush()))
	var taken []*nats.Subscription
	for _, c := range [][2]string{{"coppice.where.>", "workers"}, {"coppice.where.>", ""}, {"coppice.where.*", "workers"}} {
		sub, err := other.QueueSubscribeSync(c[0], c[1])
		testkit.Must(t, err)
		if taken = append(taken, sub); !errors.Is(<-refusals, nats.ErrPermissionViolation) {
			t.Errorf("%v was refused in other words", c)
		}
	}
	payloads := slices.Repeat([]string{`{"n":1}`}, 50)
	for _, payload := range payloads {
		testkit.Must(t, admin.Publish(wire.Inbox, []byte(payload)))
	}
	expectStock(t, owned, payloads...)
	expectStock(t, watching, payloads...)
	testkit.Must(t, other.Flush())
	for _, sub := range taken {
		if pending, _, _ := sub.Pending(); pending > 0 {
			t.Errorf("%s got %d messages", sub.Subject, pending)
		}
	}
}

func TestADoorThatLosesItsConnectionRecoversAndSaysSo(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	nc, sub := connectStock(t, b), subscribe(t, connectClient(t, b), "true")
	where := subscribeStock(t, nc, wire.Where("n>0"))
	leaves, err := b.node.Server.NATS().Leafz(nil)
	testkit.Must(t, errors.Join(err, b.node.Server.NATS().DisconnectClientByID(leaves.Leafs[0].ID)))
	expectGap(t, sub, "door")
	testkit.Must(t, nc.Publish(wire.Inbox, []byte(`{"n":1}`)))
	expectStock(t, where, `{"n":1}`)
}

func TestTheClientsOfALeafNodePublishAndSubscribe(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	b := startBroker(t, Config{Retain: time.Hour, NATS: NATSConfig{Config: "leafnodes { listen: " + address + " }"}})
	leaf := natstest.Start(t, &server.Options{LeafNode: server.LeafNodeOpts{Remotes: []*server.RemoteLeafOpts{{URLs: server.RoutesFromStr("nats://" + address)}}}})
	testkit.Eventually(t, "the leaf node to join", func() bool { return leaf.GlobalAccount().SubscriptionInterest(wire.Inbox) })
	nc := natstest.Connect(t, leaf)
	sub := subscribeStock(t, nc, wire.Where("n>0.5"))
	if ack, err := nc.Request(wire.Inbox, []byte(`{"n":1}`), testkit.Patience); err != nil || !strings.Contains(string(ack.Data), `"seq":1`) {
		t.Fatalf("got %+v and %v", ack, err)
	}
	publish(t, connectClient(t, b), `{"n":2}`)
	expectStock(t, sub, `{"n":1}`, `{"n":2}`)
	if refusal := nextStock(t, subscribeStock(t, nc, "coppice.where.n>0//5")); !strings.Contains(string(refusal.Data), "%2E") {
		t.Errorf("what may be an MQTT topic got %q", refusal.Data)
	}
}
