package broker

import (
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestAViewOutlastsRetentionAndIsInBackups(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	b := startBroker(t, config)
	c, ctx := connectClient(t, b), testkit.Context(t)
	publish(t, c, `{"id":1,"v":1}`)
	addView(t, c, client.View{Name: "all", Key: []string{"id"}, Order: "v", From: client.Start{Age: time.Minute}})
	publish(t, c, `{"id":2,"v":1}`, `{"id":3,"v":5}`, padded(1<<20), `{"id":4,"v":1,`+padded(1<<20 - 20)[1:])
	_, err := c.DeleteRecords(ctx, "all", "id == 3")
	testkit.Must(t, err)
	want := getRecords(t, c, "all", "")
	check := func(c *client.Client) {
		t.Helper()
		publish(t, c, `{"id":3,"v":4}`)
		if got := getRecords(t, c, "all", ""); len(got) != 3 || !maps.Equal(got, want) {
			t.Errorf("got %.200v", got)
		}
	}
	restored, _ := backUpAndRestore(t, c, func() {})
	check(restored)

	purge := func(b *Broker) {
		inbox, err := durableJS(t, b).Stream(ctx, wire.InboxStream)
		testkit.Must(t, errors.Join(err, inbox.Purge(ctx)))
	}
	purge(b)
	c.Close()
	b.Close()
	b = startBroker(t, config)
	c = connectClient(t, b)
	check(c)

	t.Log("a view that had yet to read what has gone says so")
	journal, err := durableJS(t, b).Stream(ctx, "COPPICE_VIEW_all")
	testkit.Must(t, err)
	frozen := journal.CachedInfo().Config
	frozen.MaxMsgSize = 1
	_, err = durableJS(t, b).UpdateStream(ctx, frozen)
	testkit.Must(t, err)
	publish(t, c, `{"id":5,"v":1}`)
	purge(b)
	c.Close()
	b.Close()
	b = startBroker(t, config)
	frozen.MaxMsgSize = -1
	_, err = durableJS(t, b).UpdateStream(ctx, frozen)
	testkit.Must(t, err)
	if _, err := connectClient(t, b).Get(ctx, "all", "", func(client.Event) error { return nil }); !errors.As(err, new(*client.Incomplete)) {
		t.Errorf("an answer ended with %v", err)
	}
}

func TestWatchesOutliveTheLeaseHolder(t *testing.T) {
	t.Parallel()
	brokers, _ := startCluster(t, sitesRetaining())
	holder, others := splitByLease(brokers)
	c, nc := connectClient(t, others[0]), connectStock(t, others[1])
	addView(t, c, client.View{Name: "vans", Key: []string{"id"}})
	own, stock := newBoard(t), newBoard(t)
	kept := watchView(t, c, "vans", "free", client.Keep(), client.OnEvent(own.apply))
	stock.follow(nc, "coppice.watch.vans.t.free")
	check := func(want map[string]string) {
		t.Helper()
		own.await("the Go client", want)
		stock.await("the stock client", want)
		testkit.Eventually(t, "the kept records", func() bool {
			got, current := kept.Records()
			return current && maps.EqualFunc(got, want, func(m client.Message, want string) bool { return string(m.Payload) == want })
		})
	}
	publish(t, connectClient(t, holder, nats.NoReconnect()), `{"id":1,"free":true}`, `{"id":2,"free":true}`)
	check(map[string]string{"[1]": `{"id":1,"free":true}`, "[2]": `{"id":2,"free":true}`})
	holder.Close()
	for _, payload := range []string{`{"id":1,"free":false}`, `{"id":3,"free":true}`} {
		testkit.Eventually(t, "the stream to have a leader", func() bool {
			return c.Publish(testkit.Context(t), []byte(payload), nil) == nil && c.Flush(testkit.Context(t)) == nil
		})
	}
	check(map[string]string{"[2]": `{"id":2,"free":true}`, "[3]": `{"id":3,"free":true}`})
}

func TestAViewGathersFromLinkedSites(t *testing.T) {
	t.Parallel()
	sites := sitesChain(t, sitesRetaining(), sitesRetaining())
	near, far := sites[0].c, sites[1].c
	vans := client.View{Name: "vans", Filter: `type == "van"`, Key: []string{"id"}, Delete: `type == "sold"`}
	addView(t, near, vans)
	vans.Name, vans.Local = "local", true
	addView(t, near, vans)
	w := watchView(t, near, "vans", "")
	publish(t, far, `{"type":"van","id":1}`, `{"type":"job","id":1}`, `{"type":"sold","id":1}`, `{"type":"van","id":2}`)
	expectEvents(t, w.Next, "ready", `enter [1] {"type":"van","id":1}`, `leave [1] deleted {"type":"van","id":1}`, `enter [2] {"type":"van","id":2}`)
	if got := getRecords(t, near, "local", ""); len(got) > 0 {
		t.Errorf("a local view has %v", got)
	}
}

// The bucket's history has left the retained stream before the views are added, and one of them keys on the payload.
func TestAViewWatchesABucketByValue(t *testing.T) {
	t.Parallel()
	hub, ctx := startTheirNATS(t, func(o *server.Options) { o.MaxPayload = 4096 }), testkit.Context(t)
	stock, err := hub.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "stock"})
	testkit.Must(t, err)
	put := func(key, value string) {
		_, err := stock.PutString(ctx, key, value)
		testkit.Must(t, err)
	}
	put("a", `{"sku":1,"left":2}`)
	put("b", `{"sku":2,"left":50}`)
	b := startBroker(t, hub.attached("KV_stock"))
	c := connectClient(t, b)
	sourceReaches(t, c, "KV_stock", 2)
	inbox, err := durableJS(t, b).Stream(ctx, wire.InboxStream)
	testkit.Must(t, errors.Join(err, inbox.Purge(ctx)))
	addView(t, c, client.View{Name: "keys", Key: []string{`$header["Coppice-Bucket-Key"]`}})
	addView(t, c, client.View{Name: "skus", Filter: "has(sku)", Key: []string{"sku"}})
	keys, skus := stockEvents(t, hub.Conn(), "coppice.watch.keys.t.left<5"), watchView(t, c, "skus", "left < 5").Next
	expectEvents(t, keys, "reset", `enter ["a"] {"sku":1,"left":2}`, "ready")
	expectEvents(t, skus, `enter [1] {"sku":1,"left":2}`, "ready")
	put("b", `{"sku":2,"left":1}`)
	testkit.Must(t, stock.Delete(ctx, "a"))
	expectEvents(t, keys, `enter ["b"] {"sku":2,"left":1}`, `leave ["a"] deleted {"sku":1,"left":2}`)
	put("b", `{"sku":3,"left":1}`)
	expectEvents(t, keys, `update ["b"] {"sku":3,"left":1}`)
	expectEvents(t, skus, `enter [2] {"sku":2,"left":1}`, `leave [1] deleted {"sku":1,"left":2}`, `leave [2] deleted {"sku":2,"left":1}`, `enter [3] {"sku":3,"left":1}`)

	t.Log("a watch through the attached NATS ends by name at a record that cannot cross")
	beyond := watchView(t, hub.client(), "skus", "sku == 9").Next
	expectEvents(t, beyond, "ready")
	publish(t, c, `{"sku":9,`+padded(5000)[1:])
	expectEnd(t, beyond, "max_payload")
}
