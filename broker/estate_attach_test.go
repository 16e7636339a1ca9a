package broker

import (
	"errors"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// startHub runs a plain NATS server that takes leaf nodes at an address.
func startHub(t *testing.T, leafAddress string) *server.Server {
	t.Helper()
	host, portText, err := net.SplitHostPort(leafAddress)
	testkit.Must(t, err)
	port, err := strconv.Atoi(portText)
	testkit.Must(t, err)
	hub, err := server.NewServer(&server.Options{
		ServerName: "hub", Host: host, Port: server.RANDOM_PORT, NoSigs: true, LeafNode: server.LeafNodeOpts{Host: host, Port: port},
	})
	testkit.Must(t, err)
	hub.Start()
	t.Cleanup(hub.Shutdown)
	if !hub.ReadyForConnections(testkit.Patience) {
		t.Fatal("the hub did not start")
	}
	return hub
}

func TestAttachedClientsActAsOneUser(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	hub := startHub(t, address)
	config := estateWithPasswords(map[string]User{
		"local":    {Roles: []string{"subscriber"}},
		"attached": {Roles: []string{"publisher", "subscriber"}, Filter: `$subject != "orders.secret"`},
	})
	config.Attach, config.From, config.Retain = "nats://"+address, []string{"orders.>"}, time.Hour
	b := startBroker(t, config)
	testkit.Eventually(t, "the hub to hear of the broker", func() bool {
		return hub.GlobalAccount().SubscriptionInterest("orders.x") && hub.GlobalAccount().SubscriptionInterest(wire.HelloSubject)
	})

	stock, err := nats.Connect(hub.ClientURL())
	testkit.Must(t, err)
	defer stock.Close()
	var seen []*nats.Subscription
	for _, subject := range []string{"coppice.where.true", "coppice.ch.>", "coppice.to.local.>", "coppice.sys.>", "_REPLIES.>"} {
		sub, err := stock.SubscribeSync(subject)
		testkit.Must(t, err)
		seen = append(seen, sub)
	}
	testkit.Must(t, stock.Flush())
	remote, err := client.Connect(hub.ClientURL())
	testkit.Must(t, err)
	defer remote.Close()
	there, here := subscribe(t, remote, "n > 0"), subscribe(t, connectClient(t, b, estatePassword("local")...), "n > 0")

	answers, err := stock.SubscribeSync(nats.NewInbox())
	testkit.Must(t, err)
	testkit.Must(t, stock.Publish("orders.secret", []byte(`{"n":1}`)))
	testkit.Must(t, stock.PublishRequest("orders.new", answers.Subject, []byte(`{"n":2}`)))
	expect(t, here, `{"n":1}`, `{"n":2}`)
	m, err := there.Next(testkit.Context(t))
	if testkit.Must(t, err); string(m.Payload) != `{"n":2}` || m.Header.Get(wire.HeaderSubject) != "orders.new" {
		t.Errorf("got %s with %v", m.Payload, m.Header)
	}
	publish(t, remote, `{"n":3}`)
	expect(t, there, `{"n":3}`)
	expect(t, here, `{"n":3}`)

	testkit.Must(t, stock.Flush())
	for _, sub := range append(seen, answers) {
		if msg, err := sub.NextMsg(0); !errors.Is(err, nats.ErrTimeout) {
			t.Errorf("%s got %+v, %v", sub.Subject, msg, err)
		}
	}
	hub.Shutdown()
	expectGap(t, here, "attached NATS")
}
