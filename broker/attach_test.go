package broker

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
	"github.com/coppice-mq/coppice/internal/wire"
)

// startHub runs a plain NATS server that takes leaf nodes at an address, in a cluster if one is named.
func startHub(t *testing.T, leafAddress, cluster string) *server.Server {
	t.Helper()
	host, portText, err := net.SplitHostPort(leafAddress)
	testkit.Must(t, err)
	port, err := strconv.Atoi(portText)
	testkit.Must(t, err)
	options := &server.Options{ServerName: "hub", MaxPayload: server.MAX_PAYLOAD_MAX_SIZE, LeafNode: server.LeafNodeOpts{Host: host, Port: port}}
	if cluster != "" {
		options.Cluster = server.ClusterOpts{Name: cluster, Host: host, Port: server.RANDOM_PORT}
	}
	options.JetStream = cluster == ""
	return natstest.Start(t, options)
}

func TestAttachedClientsActAsOneUser(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	hub := startHub(t, address, "")
	config := withPasswords(map[string]User{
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
	there, here := subscribe(t, remote, "n > 0"), subscribe(t, connectClient(t, b, passwordOf("local")...), "n > 0")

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

func TestAClusterAttachesAsOneSite(t *testing.T) {
	t.Parallel()
	for name, retain := range map[string]time.Duration{"live": 0, "retained": time.Hour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := testkit.Address(t)
			hub := startHub(t, address, "")
			brokers, _ := startCluster(t, Config{Attach: "nats://" + address, From: []string{"orders.>"}, Retain: retain})
			stock, err := nats.Connect(hub.ClientURL())
			testkit.Must(t, err)
			defer stock.Close()
			remote, err := client.Connect(hub.ClientURL())
			testkit.Must(t, err)
			defer remote.Close()
			testkit.Eventually(t, "the hub to hear of every node", func() bool {
				return hub.NumLeafNodes() == 3 && hub.GlobalAccount().SubscriptionInterest("orders.x")
			})
			holder := slices.IndexFunc(brokers, func(b *Broker) bool { return b.node.Cluster.Holds() })
			left, right := brokers[(holder+1)%3], brokers[(holder+2)%3]

			where, err := stock.SubscribeSync(wire.Where("n > 0"))
			testkit.Must(t, err)
			there, here := subscribe(t, remote, "n > 0"), subscribe(t, connectClient(t, left), "n > 0")
			for _, b := range brokers {
				testkit.Eventually(t, "three interests, and a way to the hub", func() bool {
					return b.node.Interests.Len() == 3 && b.node.Server.Subscribed(where.Subject)
				})
			}
			n := 0
			arrivesOnce := func(nc *nats.Conn, subject string) {
				t.Helper()
				for range 3 { // a second copy of one would come before the next
					n++
					payload := fmt.Sprintf(`{"n":%d}`, n)
					testkit.Must(t, nc.Publish(subject, []byte(payload)))
					nextPayload(t, where, payload)
					expect(t, there, payload)
					expect(t, here, payload)
				}
			}
			arrivesOnce(stock, "orders.new")
			for _, b := range brokers {
				arrivesOnce(connectStock(t, b), wire.Inbox)
				arrivesOnce(connectStock(t, b), "orders.new")
			}
			if err := remote.Publish(testkit.Context(t), []byte(`{"n":1}`), nil); err == nil || !strings.Contains(err.Error(), "cluster") {
				t.Errorf("publishing to the inbox on the hub: %v", err)
			}

			t.Log("when the holder stops, the hub's clients hear of the gap, and another node takes its subjects")
			brokers[holder].Close()
			expectGap(t, there, "")
			expectGap(t, here, "")
			testkit.Eventually(t, "the hub to hear of a new holder", func() bool {
				return left.node.Cluster.Holds() != right.node.Cluster.Holds() && hub.NumLeafNodes() == 2 && hub.GlobalAccount().SubscriptionInterest("orders.x")
			})
			there, here = subscribe(t, remote, "n > 0"), subscribe(t, connectClient(t, right), "n > 0")
			arrivesOnce(stock, "orders.new")
			arrivesOnce(connectStock(t, left), wire.Inbox)
		})
	}
}

func TestAnInterestOfTheHubsClientHoldsOnEveryNode(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	hub := startHub(t, address, "")
	var links []*badlink.Link
	brokers, _ := startCluster(t, Config{}, func(c *Config) {
		links = append(links, badlink.New(t, "nats://"+address).Delay(0))
		c.Attach = links[len(links)-1].URL()
	})
	testkit.Eventually(t, "every node to attach", func() bool {
		return hub.GlobalAccount().SubscriptionInterest(wire.StartSubject) && !slices.ContainsFunc(brokers, func(b *Broker) bool { return len(b.node.Server.Hubs()) == 0 })
	})
	far := slices.IndexFunc(brokers, func(b *Broker) bool { return !b.node.Cluster.Holds() })
	links[far].Delay(400 * time.Millisecond)
	remote, err := client.Connect(hub.ClientURL())
	testkit.Must(t, err)
	defer remote.Close()
	publisher, sub := connectStock(t, brokers[far]), subscribe(t, remote, "n > 0")
	testkit.Must(t, publisher.Publish(wire.Inbox, []byte(`{"n":1}`)))
	expect(t, sub, `{"n":1}`)
}
