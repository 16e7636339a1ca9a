package broker

import (
	"bytes"
	"encoding/json"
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
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

// startCluster runs three nodes of one site, each with config and a part of its own, which it returns too.
func startCluster(t *testing.T, config Config, prepare ...func(*Config)) ([]*Broker, []Config) {
	t.Helper()
	return startNodes(t, 3, config, prepare...)
}

func startNodes(t *testing.T, nodes int, config Config, prepare ...func(*Config)) ([]*Broker, []Config) {
	t.Helper()
	var routes []string
	for range nodes {
		routes = append(routes, testkit.Address(t))
	}
	brokers, configs, errs := make([]*Broker, nodes), make([]Config, nodes), make([]error, nodes)
	var starting sync.WaitGroup
	for i, route := range routes {
		configs[i] = config
		configs[i].grace = time.Millisecond
		configs[i].Listen, configs[i].Data, configs[i].Log = testkit.Address(t), t.TempDir(), testkit.Log(t).With("at", i)
		// The long ping interval keeps a starved machine from passing for a dead node.
		configs[i].NATS.Config += fmt.Sprintf("server_name: n%d\ncluster { name: site, listen: %s, ping_interval: 30s, no_advertise: true, routes: [nats://%s] }\n",
			i, route, strings.Join(routes, ", nats://"))
		for _, step := range prepare {
			step(&configs[i])
		}
		starting.Go(func() { brokers[i], errs[i] = Start(testkit.Context(t), configs[i]) })
	}
	starting.Wait()
	t.Cleanup(func() {
		var closing sync.WaitGroup
		for _, b := range brokers {
			if b != nil {
				closing.Go(b.Close)
			}
		}
		closing.Wait()
	})
	testkit.Must(t, errors.Join(errs...))
	testkit.Eventually(t, "the nodes to meet", func() bool {
		return !slices.ContainsFunc(brokers, func(b *Broker) bool { return len(b.node.Cluster.Peers()) < nodes-1 })
	})
	return brokers, configs
}

func TestThreeNodesAreOneSite(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.From = []string{"orders.>"}
	brokers, configs := startCluster(t, config)
	ctx := testkit.Context(t)
	var publishers []*client.Client
	for _, b := range brokers {
		publishers = append(publishers, connectClient(t, b, passwordOf("publisher")...))
	}
	admin := connectStock(t, brokers[0], passwordOf("admin")...)

	t.Log("an interest holds on every node once it is acknowledged")
	subscriber := connectClient(t, brokers[1], passwordOf("subscriber")...)
	for n := range 30 {
		sub := subscribe(t, subscriber, fmt.Sprint("n == ", n))
		publish(t, publishers[n%3], fmt.Sprintf(`{"n":%d}`, n))
		expect(t, sub, fmt.Sprintf(`{"n":%d}`, n))
		testkit.Must(t, sub.Change(ctx, fmt.Sprint("m == ", n)))
		publish(t, publishers[(n+1)%3], fmt.Sprintf(`{"n":%d}`, n), fmt.Sprintf(`{"m":%d}`, n))
		expect(t, sub, fmt.Sprintf(`{"m":%d}`, n))
		sub.Close()
	}
	everywhere := func(interests int) {
		t.Helper()
		for _, b := range brokers {
			testkit.Eventually(t, fmt.Sprint(interests, " interests on ", b.node.Name), func() bool { return b.node.Interests.Len() == interests })
		}
	}
	everywhere(0)

	t.Log("so does a where subject, and a source is sorted once")
	where, err := admin.SubscribeSync(wire.Where("w > 0"))
	testkit.Must(t, err)
	everywhere(1)
	for i, b := range brokers {
		testkit.Must(t, connectStock(t, b, passwordOf("publisher")...).Publish("orders.new", fmt.Appendf(nil, `{"w":%d}`, 10+i)))
		nextPayload(t, where, fmt.Sprintf(`{"w":%d}`, 10+i))
		testkit.Must(t, b.Reload(configs[i]))
		publish(t, publishers[i], fmt.Sprintf(`{"w":%d}`, 1+i))
		nextPayload(t, where, fmt.Sprintf(`{"w":%d}`, 1+i))
	}

	t.Log("what nobody wants crosses no route, and status counts the whole site")
	before := routedBytes(t, brokers[2])
	publish(t, publishers[2], slices.Repeat([]string{`{"pad":"` + strings.Repeat("x", 100_000) + `"}`}, 100)...)
	if routed := routedBytes(t, brokers[2]) - before; routed > 1_000_000 {
		t.Errorf("%d bytes crossed routes", routed)
	}
	var status client.Status
	testkit.Must(t, wire.Call(ctx, admin, wire.StatusSubject, wire.StatusRequest{}, &status))
	var nodes []operator.NodeStatus
	testkit.Must(t, json.Unmarshal(status.Sections["nodes"], &nodes))
	if status.Sorted != 90+6+100 || len(status.Interests) != 1 || status.Interests[0].Matched != 6 || len(nodes) != 3 {
		t.Errorf("status: %+v", status)
	}
	for stream := range brokers[0].node.Store.JS.ListStreams(ctx).Info() {
		if stream.Config.Replicas != 3 {
			t.Errorf("%s has %d replicas", stream.Config.Name, stream.Config.Replicas)
		}
	}
	testkit.Must(t, where.Unsubscribe())

	t.Log("the tree is the site's: a plain subscriber to a pinned channel hears every node")
	pinned, err := connectClient(t, brokers[2], passwordOf("admin")...).Pin(ctx, "events", `country == "IE"`)
	testkit.Must(t, err)
	channel, err := admin.SubscribeSync(pinned.Subscribe)
	testkit.Must(t, err)
	for i := range brokers {
		testkit.Eventually(t, "the channel's messages", func() bool { // a plain subscription spreads unacknowledged
			publish(t, publishers[i], `{"country":"FR"}`, fmt.Sprintf(`{"country":"IE","node":%d}`, i))
			for {
				msg, err := channel.NextMsg(50 * time.Millisecond)
				if err != nil {
					return false
				}
				if !bytes.Contains(msg.Data, []byte("IE")) {
					t.Fatalf("%s got %s", channel.Subject, msg.Data)
				}
				if bytes.Contains(msg.Data, fmt.Append(nil, i)) {
					return true
				}
			}
		})
	}

	t.Log("when the holder stops, the gap is reported and another takes over; when it returns, it learns the interests")
	holder := slices.IndexFunc(brokers, func(b *Broker) bool { return b.node.Cluster.Holds() })
	left, right := brokers[(holder+1)%3], brokers[(holder+2)%3]
	sub := subscribe(t, connectClient(t, left, passwordOf("bounded")...), "true")
	brokers[holder].Close()
	for reasons := ""; !strings.Contains(reasons, "could not be reached") || !strings.Contains(reasons, "from subjects were not sorted"); {
		m, err := sub.Next(testkit.Context(t))
		if _, gap := errors.AsType[*client.Gap](err); !gap {
			t.Fatalf("after the gaps %q came %s and %v", reasons, m.Payload, err)
		}
		reasons += err.Error()
	}
	testkit.Eventually(t, "one new holder", func() bool { return left.node.Cluster.Holds() != right.node.Cluster.Holds() })
	brokers[holder], err = Start(testkit.Context(t), configs[holder])
	testkit.Must(t, err)
	returned := connectClient(t, brokers[holder], passwordOf("publisher")...)
	testkit.Eventually(t, "a message from the node that returned", func() bool {
		publish(t, returned, `{"region":"us"}`, `{"region":"eu"}`)
		m, err := sub.Next(testkit.Context(t))
		if _, gap := errors.AsType[*client.Gap](err); gap { // two nodes that dial each other at once may start their route again
			return false
		}
		if testkit.Must(t, err); string(m.Payload) != `{"region":"eu"}` {
			t.Fatalf("got %s", m.Payload)
		}
		return true
	})
}

func nextPayload(t *testing.T, sub *nats.Subscription, want string) *nats.Msg {
	t.Helper()
	msg, err := sub.NextMsg(testkit.Patience)
	if testkit.Must(t, err); string(msg.Data) != want {
		t.Fatalf("got %s, want %s", msg.Data, want)
	}
	return msg
}

// routedBytes returns the bytes that a node has sent to the others.
func routedBytes(t *testing.T, b *Broker) (sent int64) {
	t.Helper()
	routes, err := b.node.Server.NATS().Routez(&server.RoutezOptions{})
	testkit.Must(t, err)
	for _, route := range routes.Routes {
		sent += route.OutBytes
	}
	return sent
}

// A node that is starting takes clients before it serves the API, so another answers their declarations.
func TestASubscriberHearsOfTheLossOfTheNodeThatItDeclaredThrough(t *testing.T) {
	t.Parallel()
	brokers, _ := startCluster(t, Config{})
	var declared wire.Declared
	testkit.Must(t, wire.Call(testkit.Context(t), connectStock(t, brokers[0]), wire.DeclareSubject, wire.Declare{Filter: "true", Notices: true}, &declared))
	nc := connectStock(t, brokers[1])
	sub, err := nc.SubscribeSync(declared.Subject)
	testkit.Must(t, err)
	testkit.Must(t, nc.Flush())
	brokers[0].Close()
	if m := nextStock(t, sub); m.Header.Get(wire.HeaderNotice) != wire.NoticeGap || !bytes.Contains(m.Data, []byte("node n0 stopped")) {
		t.Errorf("got %s with %v", m.Data, m.Header)
	}
}
