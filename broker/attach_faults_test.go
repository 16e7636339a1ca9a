package broker

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (h *theirNATS) awaitInterest(subjects ...string) {
	for _, subject := range subjects {
		testkit.Eventually(h.t, "the hub to hear of "+subject, func() bool { return h.server.GlobalAccount().SubscriptionInterest(subject) })
	}
}

func TestFromSubjectsOfAnAttachedStream(t *testing.T) {
	t.Parallel()
	hub, ctx := startTheirNATS(t), testkit.Context(t)
	hub.add("ORDERS", func(c *jetstream.StreamConfig) { c.Subjects = []string{"orders.eu"} })
	hub.add("OTHERS", func(c *jetstream.StreamConfig) { c.Subjects = []string{"orders.us"} })
	config := hub.attached()
	config.From = []string{"orders.>"}
	log := keepLog(t, &config)
	b := startBroker(t, config)
	if !log.has("use --from-stream ORDERS") {
		t.Error("the start does not name --from-stream")
	}
	hub.awaitInterest("orders.none", wire.HelloSubject)
	c, remote := connectClient(t, b), hub.client()
	info := durableAdd(t, remote, client.Durable{Name: "d", Filter: "true"})
	live := subscribe(t, remote, "true")

	t.Log("a worker on the attached NATS is told where to go")
	if _, err := remote.Work(info); err == nil || !strings.Contains(err.Error(), "the broker's own port") {
		t.Errorf("got %v", err)
	}

	t.Log("a retry is one message, with its ID, and the same ID in another stream is another")
	hub.numbers("orders.eu", 0, 1)
	hub.numbers("orders.eu", 0, 1)
	hub.numbers("orders.us", 0, 2)
	if id := nextOf(t, live).Header.Get(jetstream.MsgIDHeader); id != "0" {
		t.Errorf("a subscriber got the ID %q", id)
	}
	expect(t, live, `{"n":0}`, `{"n":1}`)
	worker, err := c.Work(info)
	testkit.Must(t, err)
	d, err := worker.Next(ctx)
	if testkit.Must(t, errors.Join(err, worker.Ack(ctx, d))); d.Header.Get(wire.HeaderMsgID) != "0" {
		t.Errorf("a worker got %v", d.Header)
	}
	worker.Close()
	durableExpect(t, c, info, `{"n":0}`, `{"n":1}`)

	t.Log("a restart is a gap, and a subscriber on the attached NATS is told to renew")
	cues := subscribeStock(t, hub.Conn(), wire.Attached)
	c.Close()
	b.Close()
	hub.numbers("orders.eu", 2, 3)
	for pending, _, _ := cues.Pending(); pending > 0; pending-- {
		nextStock(t, cues)
	}
	c = connectClient(t, startBroker(t, config))
	nextStock(t, cues)
	expectGap(t, live, "")
	hub.awaitInterest("orders.none")
	hub.numbers("orders.eu", 3, 4)
	durableExpect(t, c, info, "gap 0", `{"n":3}`)
}

func TestADeliveryTooLargeForTheAttachedNATSCostsNobodyElse(t *testing.T) {
	t.Parallel()
	hub := startTheirNATS(t, func(o *server.Options) { o.MaxPayload = 4096 })
	b := startBroker(t, Config{Attach: hub.leafURL})
	hub.awaitInterest(wire.HelloSubject)
	c, remote := connectClient(t, b), hub.client()
	large, small, here := subscribe(t, remote, "pad != nil"), subscribe(t, remote, "n > 0"), subscribe(t, c, "true")
	changes := b.node.Server.Outpost.Changes()
	publish(t, c, `{"n":1}`, padded(4096), padded(4097), `{"n":2}`)
	expect(t, small, `{"n":1}`, `{"n":2}`)
	expect(t, here, `{"n":1}`, padded(4096), padded(4097), `{"n":2}`)
	expect(t, large, padded(4096))
	expectGap(t, large, "max_payload")

	for i := range 40 {
		subscribe(t, c, fmt.Sprintf("a == %d && b == %q", i, strings.Repeat("x", 100)))
	}
	_, err := remote.Status(testkit.Context(t), 0, 100)
	durableRefusal(t, err, wire.CodeLimit, "max_payload")
	if b.node.Server.Outpost.Changes() != changes {
		t.Error("the connection broke")
	}
}

func TestALowerLimitOfAnAccountIsLearnt(t *testing.T) {
	t.Parallel()
	hub := startTheirNATS(t, func(o *server.Options) {
		testkit.Must(t, o.ProcessConfigString(`no_auth_user: app
			accounts { APP { users: [{user: app, password: app}], limits: {max_payload: 4096} } }`))
		o.JetStream = false
	})
	b := startBroker(t, Config{Attach: strings.Replace(hub.leafURL, "//", "//app:app@", 1)})
	c, all := connectClient(t, b), subscribeStock(t, hub.Conn(), wire.Where("true"))
	awaitPlain(t, c, all)
	publish(t, c, padded(6000))
	testkit.Eventually(t, "the limit to be known", func() bool { return b.node.Server.Outpost.MaxPayload() == 4096 })
}

func TestTheBrokersClientsReachOnlyWhatTheConfigNames(t *testing.T) {
	t.Parallel()
	hub := startTheirNATS(t)
	hub.add("SECRET")
	b := startBroker(t, Config{Attach: hub.leafURL, From: []string{"orders.>"}, Share: []string{"prices.*"}})
	local, theirs := connectStock(t, b), hub.Conn()
	spy, victim := subscribeStock(t, local, ">"), subscribeStock(t, theirs, ">")
	thief, err := local.QueueSubscribeSync("*.*", "workers")
	testkit.Must(t, err)
	worker, err := theirs.QueueSubscribeSync("jobs.new", "workers")
	testkit.Must(t, err)
	named := subscribeStock(t, local, "jobs.new")
	_, errThere := theirs.Subscribe("prices.there", func(m *nats.Msg) { _ = m.Respond([]byte("from there")) })
	_, errHere := local.Subscribe("prices.here", func(m *nats.Msg) { _ = m.Respond([]byte("from here")) })
	testkit.Must(t, errors.Join(errThere, errHere, local.Flush(), theirs.Flush()))

	t.Log("a shared subject carries requests and their answers both ways")
	for nc, want := range map[*nats.Conn]string{local: "there", theirs: "here"} {
		testkit.Eventually(t, "an answer from "+want, func() bool {
			answer, err := nc.Request("prices."+want, nil, time.Second)
			return err == nil && string(answer.Data) == "from "+want
		})
	}
	for range 20 {
		testkit.Must(t, theirs.Publish("jobs.new", []byte("private")))
		nextStock(t, worker)
	}
	testkit.Must(t, errors.Join(
		theirs.Publish("secret.pay", []byte("private")), theirs.Publish(nats.NewInbox(), []byte("private")),
		local.Publish("secret.pay", []byte("intruder")), local.Publish(nats.NewInbox(), []byte("intruder")),
		local.PublishRequest("prices.there", "secret.pay", nil), // the answer is for this side's secret.pay
		local.PublishRequest("$JS.API.STREAM.DELETE.SECRET", nats.NewInbox(), []byte("intruder")),
		theirs.Publish("secret.pay", []byte("private")),
		theirs.Publish("orders.end", []byte("their end")), local.Publish("orders.end", []byte("our end"))))
	for sub, words := range map[*nats.Subscription][2]string{spy: {"private", "their end"}, victim: {"intruder", "our end"}} {
		for m := nextStock(t, sub); string(m.Data) != words[1]; m = nextStock(t, sub) {
			if string(m.Data) == words[0] {
				t.Errorf("%s crossed", m.Subject)
			}
		}
	}
	for _, sub := range []*nats.Subscription{thief, named} {
		for m, err := sub.NextMsg(0); err == nil; m, err = sub.NextMsg(0) {
			if string(m.Data) == "private" {
				t.Errorf("a subscriber to %s got %s", sub.Subject, m.Subject)
			}
		}
	}
	hub.holds("SECRET", "private", "private")
}

func TestAReloadChangesTheLoginOfTheAttachment(t *testing.T) {
	t.Parallel()
	hub := startTheirNATS(t, func(o *server.Options) { o.LeafNode.Username, o.LeafNode.Password = "leaf", "new" })
	remote := func(password string) string {
		return fmt.Sprintf("leafnodes { remotes: [{url: %q}] }", strings.Replace(hub.leafURL, "//", "//leaf:"+password+"@", 1))
	}
	config := Config{NATS: NATSConfig{Config: remote("new")}}
	b := startBroker(t, config)
	config = b.config
	for _, password := range []string{"wrong", "new"} {
		config.NATS.Config = remote(password)
		testkit.Must(t, b.Reload(config))
		testkit.Eventually(t, "the password "+password+" to take effect", func() bool { return len(b.node.Server.Hubs()) > 0 == (password == "new") })
	}
	hub.awaitInterest(wire.HelloSubject)
}

func TestStreamsAreReachedOverTLSWithANarrowLoginInADomain(t *testing.T) {
	t.Parallel()
	authority := testkit.NewAuthority(t)
	cert, key := authority.Issue(t, "hub")
	hub := startTheirNATS(t, func(o *server.Options) {
		leaves, store := o.LeafNode.Port, o.StoreDir
		o.StoreDir = ""
		testkit.Must(t, o.ProcessConfigString(fmt.Sprintf(`no_auth_user: app
			jetstream { domain: far, store_dir: %q }
			leafnodes { listen: "127.0.0.1:%d", tls { cert_file: %q, key_file: %q, timeout: 60 } }
			accounts { APP { jetstream: enabled, users: [
				{user: app, password: app, permissions: {subscribe: {deny: "coppice.attached"}}},
				{user: leaf, password: leaf, permissions: {
					publish: ["$JS.API.>", "coppice.>", "billing.>", "_INBOX.>"], subscribe: ["coppice.>", "_INBOX.>"]}}] } }`, store, leaves, cert, key)))
	})
	hub.add("ORDERS")
	hub.add("BILLING")
	hub.numbers("orders.x", 0, 3)
	config := hub.attached("ORDERS")
	config.Attach, config.NATS.Config = "", fmt.Sprintf("leafnodes { remotes: [{url: %q, tls: {ca_file: %q, timeout: 60}}] }",
		strings.Replace(hub.leafURL, "nats://", "tls://leaf:leaf@", 1), authority.File)
	c := connectClient(t, startBroker(t, config))
	sourceReaches(t, c, "ORDERS", 3)
	remote := hub.client()
	live := subscribe(t, remote, "true")
	durableAdd(t, remote, client.Durable{Name: "f", Filter: "true", From: fromTheStart, To: "billing.x"})
	hub.numbers("orders.x", 3, 4)
	expect(t, live, `{"n":3}`)
	hub.holds("BILLING", durableNumbers(0, 4)...)
}
