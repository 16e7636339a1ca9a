package broker

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// checkRoleReplies makes each request that a role allows with each subject that is not the user's to publish on, as
// its reply subject and as where to trace it, and finds that nothing arrives there. The broker retains, and has the source orders.>.
func checkRoleReplies(t *testing.T, b *Broker, login loginOptions) {
	t.Helper()
	ctx := testkit.Context(t)
	targets := []string{
		"coppice.to.subscriber.x", wire.Where("absent > 1"), "coppice.ch.absent=1.x", "coppice.obj.x", "coppice.bid.x", wire.Rejected,
		"coppice.dead.subscriber.x", "coppice.durable.subscriber.x", "coppice.link.north.x", "coppice.sys.x", "coppice.confirm.x",
		"orders.forged", "_RELAY.other.coppice.inbox", "$KV.x.y",
	}
	allowed := map[string]string{"publisher": "orders.forged", "peer": "coppice.link.north.x"}
	spy, err := b.node.Server.Connect("spy")
	testkit.Must(t, err)
	defer spy.Close()
	forged := make(chan *nats.Msg, 1000)
	for _, target := range targets {
		_, err := spy.ChanSubscribe(target, forged)
		testkit.Must(t, err)
	}
	testkit.Must(t, spy.Flush())

	own := durableAdd(t, connectClient(t, b, login("bounded")...), client.Durable{Name: "own", Filter: "bait == 1"})
	pull := "$JS.API.CONSUMER.MSG.NEXT." + own.Stream + ".own"
	ack := "$JS.ACK." + own.Stream + ".own.1.1.1.1.0"
	for range 20 { // so that there is always one to pull
		publish(t, connectClient(t, b, login("publisher")...), `{"bait":1,"region":"eu"}`)
	}
	for _, c := range []struct{ user, subject, body string }{
		{"publisher", wire.Inbox, "{}"},
		{"publisher", wire.Credit, ""},
		{"peer", wire.HelloSubject, "{}"},
		{"peer", wire.APIPrefix + "misspelt", "{}"},
		{"bounded", "$JS.API.CONSUMER.INFO." + own.Stream + ".own", ""},
		{"bounded", "$JS.API.CONSUMER.INFO." + own.Stream + ".absent", ""},
		{"bounded", pull, "1"},
		{"bounded", pull, "not a request"},
		{"bounded", ack, "+WPI"},
		{"bounded", ack, "+NXT"},
	} {
		nc := connectStock(t, b, append(login(c.user), nats.CustomInboxPrefix(wire.Replies(c.user)))...)
		for _, target := range targets {
			if allowed[c.user] != target {
				testkit.Must(t, nc.PublishRequest(c.subject, target, []byte(c.body)))
				testkit.Must(t, nc.PublishMsg(&nats.Msg{Subject: c.subject, Header: nats.Header{server.MsgTraceDest: {target}}, Data: []byte(c.body)}))
			}
		}
		// Requests are answered in order, so any answer to those has been published before this one's.
		if _, err := nc.RequestWithContext(ctx, c.subject, []byte(c.body)); err != nil {
			t.Fatalf("%+v is not answered on the user's own inbox: %v", c, err)
		}
		testkit.Must(t, spy.Flush())
		for len(forged) > 0 {
			t.Errorf("%+v had the server publish on %s", c, (<-forged).Subject)
		}
	}
}

func TestStockPublishersAndWorkersPassTheRelay(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.Retain, config.Retention.Sync = time.Hour, "interval"
	config.NATS.Config += "jetstream { domain: here }\n"
	brokers, configs := startCluster(t, config)
	ctx := testkit.Context(t)
	as := func(user string, node int) *nats.Conn {
		return connectStock(t, brokers[node], append(passwordOf(user), nats.CustomInboxPrefix(wire.Replies(user)))...)
	}
	subscriber := connectClient(t, brokers[0], passwordOf("subscriber")...)
	info, live := durableAdd(t, subscriber, client.Durable{Name: "d", Filter: "n >= 0"}), subscribe(t, subscriber, "n >= 0")

	payloads := durableNumbers(0, 300)
	js, err := jetstream.New(as("publisher", 1))
	testkit.Must(t, err)
	var acks []jetstream.PubAckFuture
	for n, payload := range payloads {
		ack, err := js.PublishAsync(wire.Inbox, []byte(payload), jetstream.WithMsgID(fmt.Sprint(n)))
		testkit.Must(t, err)
		if acks = append(acks, ack); n == len(payloads)/2 {
			testkit.Must(t, brokers[1].Reload(configs[1]))
		}
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			t.Fatal(err)
		}
	}
	if ack, err := js.Publish(ctx, wire.Inbox, []byte(payloads[0]), jetstream.WithMsgID("0")); err != nil || !ack.Duplicate {
		t.Errorf("a repeat got %+v, %v", ack, err)
	}
	expect(t, live, payloads...)

	for node := range brokers {
		js, err := jetstream.New(as("subscriber", node))
		if node == 1 {
			js, err = jetstream.NewWithDomain(as("subscriber", node), "here")
		}
		testkit.Must(t, err)
		consumer, err := js.Consumer(ctx, info.Stream, info.Consumer)
		testkit.Must(t, err)
		for _, want := range payloads[100*node:][:100] {
			msg, err := consumer.Next(jetstream.FetchMaxWait(testkit.Patience))
			if testkit.Must(t, err); string(msg.Data()) != want {
				t.Fatalf("got %s, want %s", msg.Data(), want)
			}
			testkit.Must(t, msg.DoubleAck(ctx))
		}
	}
}

func TestAnotherAccountPublishesThroughTheRelay(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Retain: time.Hour, Users: map[string]User{"ann": {Roles: []string{"subscriber"}}}, NATS: NATSConfig{Account: "APP", Config: `
		accounts {
			APP { jetstream: enabled, users: [{user: ann, password: secret-ann}], exports: [{service: coppice.inbox}] }
			SHOP { users: [{user: bob, password: secret-bob}], imports: [{service: {account: APP, subject: coppice.inbox}}] }
		}`}})
	live := subscribe(t, connectClient(t, b, passwordOf("ann")...), "true")
	js, err := jetstream.New(connectStock(t, b, passwordOf("bob")...))
	testkit.Must(t, err)
	_, err = js.Publish(testkit.Context(t), wire.Inbox, []byte(`{"n":1}`))
	testkit.Must(t, err)
	expect(t, live, `{"n":1}`)
}
