package broker

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A confirmation can overtake the news of a subscription on a route. Here the subscription is simply made late.
func TestACoverIsMarkedOnlyOnceItsRouteCarriesIt(t *testing.T) {
	t.Parallel()
	brokers, _ := startCluster(t, Config{})
	ctx, sorter := testkit.Context(t), brokers[0].node.Sorters[wire.Events].Name()
	publisher, nc := connectClient(t, brokers[0]), connectStock(t, brokers[1])
	for _, channel := range []string{"kind == 1", "kind == 2"} {
		_, err := publisher.Pin(ctx, "", channel)
		testkit.Must(t, err)
	}
	await := func(sub *nats.Subscription, kind string) wire.Notice {
		for {
			var notice wire.Notice
			testkit.Must(t, json.Unmarshal(nextStock(t, sub).Data, &notice))
			if notice.Kind == kind && notice.Sorter == sorter {
				return notice
			}
		}
	}
	offered := func(filter string) (sub *nats.Subscription, cover string, confirm func()) {
		var declared wire.Declared
		testkit.Must(t, wire.Call(ctx, nc, wire.DeclareSubject, wire.Declare{Filter: filter, Migrate: true, Cluster: "site"}, &declared))
		sub, err := nc.SubscribeSync(declared.Subject)
		testkit.Must(t, err)
		testkit.Must(t, wire.Call(ctx, nc, wire.StartSubject, wire.Named{ID: declared.ID}, nil))
		offer := await(sub, wire.NoticeOffer)
		body, err := json.Marshal(wire.Confirm{ID: declared.ID, Offer: offer.Offer})
		testkit.Must(t, err)
		return sub, offer.Cover[0], func() { testkit.Must(t, nc.Publish(wire.ConfirmPrefix+sorter, body)) }
	}
	hold := func(nc *nats.Conn, subject, queue string) {
		_, err := nc.QueueSubscribeSync(subject, queue)
		testkit.Must(t, err)
	}
	early, cover, confirmEarly := offered("kind == 1")

	t.Log("neither a subscriber on another node nor a queue group on its own stands in for it")
	hold(connectStock(t, brokers[2]), cover, "")
	testkit.Eventually(t, "the other node's subscription", func() bool {
		return brokers[0].node.Server.Subscribed(strings.TrimSuffix(cover, ">") + sorter)
	})
	hold(nc, cover, "workers")
	confirmEarly()
	for range 2 { // the second is confirmed in a later listing than the early one
		sub, other, confirm := offered("kind == 2")
		hold(nc, other, "")
		confirm()
		await(sub, wire.NoticeMarker)
	}
	publish(t, publisher, `{"kind":1}`)
	for m := nextStock(t, early); string(m.Data) != `{"kind":1}`; m = nextStock(t, early) {
		if m.Header.Get(wire.HeaderNotice) == wire.NoticeMarker {
			t.Fatal("a cover that the subscriber's route does not carry was marked")
		}
	}

	hold(nc, cover, "")
	confirmEarly()
	await(early, wire.NoticeMarker)
}

func TestTheClientsOfAnAttachedClusterStayOffChannels(t *testing.T) {
	t.Parallel()
	for cluster, migrates := range map[string]bool{"": true, "theirs": false} {
		address := testkit.Address(t)
		hub := startHub(t, address, cluster)
		b := startBroker(t, Config{Attach: "nats://" + address})
		testkit.Eventually(t, "the API at the hub", func() bool { return hub.GlobalAccount().SubscriptionInterest(wire.StartSubject) })
		remote, err := client.Connect(hub.ClientURL())
		testkit.Must(t, err)
		t.Cleanup(remote.Close)
		local := connectClient(t, b)

		subs := []*client.Subscription{subscribe(t, remote, "kind == 1"), subscribe(t, local, "kind > 0")}
		got := map[string]bool{}
		for _, in := range b.node.Interests.All() {
			got[in.Source] = in.CanMigrate()
		}
		if want := map[string]bool{"kind == 1": migrates, "kind > 0": true}; !maps.Equal(got, want) {
			t.Errorf("with the cluster %q, these migrate: %v, want %v", cluster, got, want)
		}
		publish(t, local, `{"kind":1}`)
		for _, sub := range subs {
			expect(t, sub, `{"kind":1}`)
		}
	}
}
