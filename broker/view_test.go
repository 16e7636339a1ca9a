package broker

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/records"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// TestViews gives each case a kind of message and a view of its own, on one broker.
func TestViews(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, nc, ctx := connectClient(t, b), connectStock(t, b), testkit.Context(t)
	add := func(t *testing.T, v client.View) {
		v.Filter, v.Key = "has("+v.Name+")", append([]string{v.Name}, v.Key...)
		addView(t, c, v)
		t.Cleanup(func() { _ = c.RemoveView(ctx, v.Name) })
	}

	t.Run("records enter, change and leave", func(t *testing.T) {
		add(t, client.View{Name: "a", Key: []string{"k"}, Delete: "gone"})
		publish(t, c, `{"a":1,"k":"x","v":9}`, `{"a":1,"k":"y","v":1}`)
		w, stock := watchView(t, c, "a", "v > 5"), stockEvents(t, nc, "coppice.watch.a.me1.v>5")
		testkit.Must(t, nc.Publish(wire.Inbox, []byte(`{"a":1,"k":"y","v":6}`))) // the stock watch holds already
		testkit.Must(t, nc.Flush())
		want := []string{`enter [1,"x"] {"a":1,"k":"x","v":9}`, "ready", `enter [1,"y"] {"a":1,"k":"y","v":6}`}
		expectEvents(t, w.Next, want...)
		expectEvents(t, stock, append([]string{"reset"}, want...)...)
		publish(t, c, `{"a":1.0,"k":"y","v":7}`, `{"k":"y","v":0}`, `{"a":1,"v":8}`, `{"a":1,"k":"x","v":2}`, `{"a":1,"k":"x","v":3}`, `{"a":1,"k":"y","gone":true}`, `{"a":2,"k":"x","v":6}`)
		deleted, err := c.DeleteRecords(ctx, "a", `k == "x"`)
		testkit.Must(t, err)
		want = []string{
			`update [1,"y"] {"a":1.0,"k":"y","v":7}`, `leave [1,"x"] filter {"a":1,"k":"x","v":2}`, `leave [1,"y"] deleted {"a":1.0,"k":"y","v":7}`,
			`enter [2,"x"] {"a":2,"k":"x","v":6}`, `leave [2,"x"] deleted {"a":2,"k":"x","v":6}`,
		}
		expectEvents(t, w.Next, want...)
		expectEvents(t, stock, want...)
		if info := viewInfo(t, c, "a"); deleted != 2 || info.Keys != 0 || info.Keyless != 1 || info.Watches != 2 {
			t.Errorf("deleted %d, and the view is %+v", deleted, info)
		}
		testkit.Must(t, c.RemoveView(ctx, "a"))
		expectEnd(t, w.Next, "has been removed")
		expectEnd(t, stock, "has been removed")
		add(t, client.View{Name: "a"})
		expectEvents(t, stock, "reset", "ready")
	})

	t.Run("order holds after a delete, and records expire", func(t *testing.T) {
		add(t, client.View{Name: "b", Order: "v", Delete: "gone"})
		add(t, client.View{Name: "brief", Expire: client.Duration(time.Second)})
		w, brief := watchView(t, c, "b", ""), watchView(t, c, "brief", "")
		publish(t, c, `{"brief":1}`, `{"b":1,"v":2}`, `{"b":1,"v":2,"n":1}`, `{"b":1,"v":1,"gone":true}`, `{"b":1}`, `{"b":1,"v":4,"gone":true}`, `{"b":1,"v":3}`,
			`{"b":2,"v":5,"gone":true}`, `{"b":2,"v":4}`, `{"b":1,"v":5}`)
		expectEvents(t, w.Next, "ready", `enter [1] {"b":1,"v":2}`, `leave [1] deleted {"b":1,"v":2}`, `enter [1] {"b":1,"v":5}`)
		expectEvents(t, brief.Next, "ready", `enter [1] {"brief":1}`, `leave [1] expired {"brief":1}`)
		if info := viewInfo(t, c, "b"); len(getRecords(t, c, "b", "")) != 1 || info.Late != 4 || info.Unordered != 1 {
			t.Errorf("the view is %+v", info)
		}
	})

	t.Run("a change of filter sends the difference", func(t *testing.T) {
		add(t, client.View{Name: "c"})
		publish(t, c, `{"c":1}`, `{"c":2}`, `{"c":3}`)
		w := watchView(t, c, "c", "c <= 2")
		durableRefusal(t, w.Change(ctx, "c >"), 400, "column")
		testkit.Must(t, w.Change(ctx, "c >= 2"))
		publish(t, c, `{"c":1}`, `{"c":3}`)
		expectEvents(t, w.Next, `enter [1] {"c":1}`, `enter [2] {"c":2}`, "ready", `leave [1] filter {"c":1}`, `enter [3] {"c":3}`, "ready", `update [3] {"c":3}`)
	})

	t.Run("fields are selected, counted and held to a rate", func(t *testing.T) {
		add(t, client.View{Name: "d"})
		publish(t, c, `{"d":1,"p":{"x":1.50,"y":0},"s":"free"}`)
		selected, counted := watchView(t, c, "d", `s == "free"`, client.Fields("p.x")), watchView(t, c, "d", "", client.CountBy("s"))
		slow, sub := watchView(t, c, "d", `s == "free"`, client.KeyRate(1e-6)), subscribe(t, c, "d == 1", client.Select("p.y", "d"))
		expectEvents(t, counted.Next, `enter ["free"] {"count":1}`, "ready")
		publish(t, c, `{"d":1,"p":{"x":1.50,"y":1e0},"s":"free"}`, `{"d":1,"p":{"x":2},"s":"free"}`, `{"d":2,"s":"free"}`)
		expectEvents(t, counted.Next, `update ["free"] {"count":2}`)
		publish(t, c, `{"d":1}`)
		expectEvents(t, counted.Next, `update ["free"] {"count":1}`, `enter [null] {"count":1}`)
		publish(t, c, `{"d":1,"s":"free"}`, `{"d":1,"s":"off"}`, `{"d":2,"s":"off"}`)
		expectEvents(t, selected.Next, `enter [1] {"d":1,"p":{"x":1.50}}`, "ready", `update [1] {"d":1,"p":{"x":2}}`, `enter [2] {"d":2}`, `leave [1] filter {"d":1}`)
		expectEvents(t, slow.Next, `enter [1] {"d":1,"p":{"x":1.50,"y":0},"s":"free"}`, "ready", `update [1] {"d":1,"p":{"x":1.50,"y":1e0},"s":"free"}`,
			`enter [2] {"d":2,"s":"free"}`, `leave [1] filter {"d":1}`, `leave [2] filter {"d":2,"s":"off"}`)
		expect(t, sub, `{"p":{"y":1e0},"d":1}`, `{"d":1}`)
		if got := getRecords(t, c, "d", "", client.CountBy("s")); !maps.Equal(got, map[string]string{`["off"]`: `{"count":2}`}) {
			t.Errorf("the counts are %v", got)
		}
	})

	t.Run("every kind of payload is a record", func(t *testing.T) {
		addView(t, c, client.View{Name: "kinds", Filter: `$header["Kind"] != nil`, Key: []string{`$header["Kind"]`}})
		for kind, payload := range map[string]string{"application/cbor": "\xa1\x61n\x01", "application/msgpack": "\x81\xa1n\x01", "text/xml": "<n>1</n>", "image/png": "\x89"} {
			testkit.Must(t, c.Publish(ctx, []byte(payload), nats.Header{"Kind": {kind}, "Content-Type": {kind}}))
		}
		testkit.Must(t, c.Flush(ctx))
		want := map[string]string{`["application/cbor"]`: `{"n":1}`, `["application/msgpack"]`: `{"n":1}`, `["text/xml"]`: "<n>1</n>"}
		if got := getRecords(t, c, "kinds", "n == 1", client.AsJSON()); !maps.Equal(got, want) {
			t.Errorf("got %q", got)
		}
		if got := getRecords(t, c, "kinds", ""); len(got) != 4 || got[`["application/cbor"]`] != "\xa1\x61n\x01" {
			t.Errorf("got %q", got)
		}
	})

	t.Run("new Protobuf types apply to the records that are there", func(t *testing.T) {
		addView(t, c, client.View{Name: "jobs", Key: []string{`$header["Content-Type"]`}})
		publishAs(t, c, jobType, protobufLists)
		w := watchView(t, c, "jobs", "a[0] == 1", client.Fields("b"))
		expectEvents(t, w.Next, "ready")
		config := b.config
		config.Payloads = jobPayloads()
		testkit.Must(t, b.Reload(config))
		expectEvents(t, w.Next, "reset", `enter ["`+jobType+`"] {"b":[1]}`, "ready")

		testkit.Must(t, b.Reload(config)) // the same types: no reset
		publishAs(t, c, jobType, "")
		expectEvents(t, w.Next, `leave ["`+jobType+`"] filter {"b":[]}`)
	})

	t.Run("the end of a watch is not overtaken by its renewal", func(t *testing.T) {
		add(t, client.View{Name: "busy"})
		busy, free, kinds := connectClient(t, b), make(chan struct{}), make(chan client.EventKind, 8)
		w := watchView(t, busy, "busy", "", client.OnEvent(func(e client.Event) {
			kinds <- e.Kind
			<-free
		}))
		<-kinds
		testkit.Must(t, c.RemoveView(ctx, "busy"))
		answers := subscribeStock(t, nc, "_INBOX.>")
		for answered := false; !answered; {
			answer, err := answers.NextMsgWithContext(ctx)
			testkit.Must(t, err)
			answered = strings.Contains(string(answer.Data), `"unknown"`)
		}
		testkit.Must(t, errors.Join(answers.Unsubscribe(), busy.Flush(ctx)))
		close(free)
		expectEnd(t, w.Next, "removed")
		if len(kinds) > 0 {
			t.Errorf("the watch was told %q before its end", <-kinds)
		}
	})

	t.Run("a full view says so, and keeps no old record", func(t *testing.T) {
		add(t, client.View{Name: "e", MaxKeys: 2, MaxBytes: 1000})
		w := watchView(t, c, "e", "")
		publish(t, c, `{"e":1}`, `{"e":2}`, `{"e":3}`)
		expectEvents(t, w.Next, "ready", `enter [1] {"e":1}`, `enter [2] {"e":2}`, "warning")
		publish(t, c, `{"e":1,"n":1}`, fmt.Sprintf(`{"e":2,"pad":%q}`, strings.Repeat("x", 1000)))
		expectEvents(t, w.Next, `update [1] {"e":1,"n":1}`, `leave [2] full {"e":2}`)
		if _, err := c.Get(ctx, "e", "", func(client.Event) error { return nil }); !errors.As(err, new(*client.Incomplete)) {
			t.Errorf("an answer from it ended with %v", err)
		}
		info, err := c.UpdateView(ctx, client.ViewChange{Name: "e", MaxKeys: 3, AcceptLoss: true})
		publish(t, c, `{"e":2}`, `{"e":3}`)
		if err != nil || info.LeftOut != 2 || len(getRecords(t, c, "e", "")) != 3 {
			t.Errorf("the view is %+v, after %v", info, err)
		}
	})

	t.Run("what cannot work is refused by name", func(t *testing.T) {
		add(t, client.View{Name: "f"})
		for says, v := range map[string]client.View{
			"will not do": {Name: "a.b", Key: []string{"k"}}, "needs a key": {Name: "g"}, "not a field": {Name: "g", Key: []string{"a,b"}},
			"never rises": {Name: "g", Key: []string{"k"}, Order: "k"}, "delete: column": {Name: "g", Key: []string{"k"}, Delete: "=="},
			"only in case": {Name: "F", Key: []string{"k"}}, "another key": {Name: "f", Filter: "has( f )", Key: []string{"k"}},
		} {
			if _, err := c.AddView(ctx, v); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
		if !addView(t, c, client.View{Name: "f", Filter: "has( f )", Key: []string{"f"}}).Existed {
			t.Error("the same view was added twice")
		}
		for subject, says := range map[string]string{"f.SOG>1": "VIEW.TOKEN.FILTER", "f.t.a==": "column", "ff.t.true": `did you mean "f"`} {
			expectEnd(t, stockEvents(t, nc, wire.WatchPrefix+subject), says)
		}
		queued, err := nc.QueueSubscribeSync("coppice.watch.f.t.true", "workers")
		testkit.Must(t, err)
		expectRefusal(t, queued, "queue group")
	})

	t.Run("a second subscriber to a subject resets both", func(t *testing.T) {
		add(t, client.View{Name: "h"})
		publish(t, c, `{"h":1}`)
		first := stockEvents(t, nc, "coppice.watch.h.t.true")
		expectEvents(t, first, "reset", `enter [1] {"h":1}`, "ready")
		expectEvents(t, stockEvents(t, connectStock(t, b), "coppice.watch.h.t.true"), "reset", `enter [1] {"h":1}`, "ready")
		expectEvents(t, first, "reset", `enter [1] {"h":1}`, "ready")
	})
}

func TestWithoutRetentionViewsAreRefusedByName(t *testing.T) {
	t.Parallel()
	b := startStill(t)
	_, err := connectClient(t, b).Watch(testkit.Context(t), "ships", "")
	durableRefusal(t, err, 400, "--retain")
	expectEnd(t, stockEvents(t, connectStock(t, b), "coppice.watch.ships.t.true"), "--retain")
}

func TestTheShipsOfNewYorkHarbor(t *testing.T) {
	t.Parallel()
	file, err := os.Open(testkit.Data(t, "keyed/ny-harbor-ais.csv"))
	testkit.Must(t, err)
	defer file.Close()
	b := startBroker(t, retaining(t))
	c, nc, ctx := connectClient(t, b), connectStock(t, b), testkit.Context(t)
	addView(t, c, client.View{Name: "ships", Key: []string{"MMSI"}})
	rows := map[string][4]int{
		"SOG > 10": {126, 563, 116, 10}, "LAT in 40.68..40.71 && LON in -74.03..-74.0": {36, 324, 27, 9},
		"distance(LAT, LON, 40.6892, -74.0445) <= 3000": {53, 759, 25, 28},
	}
	boards := map[string][]*board{}
	for filter := range rows {
		own, stock, api := newBoard(t), newBoard(t), newBoard(t)
		watchView(t, c, "ships", filter, client.OnEvent(own.apply))
		stock.follow(nc, wire.WatchSubject("ships", "t", filter))
		var declared wire.Declared
		testkit.Must(t, wire.Call(ctx, nc, wire.WatchDeclareSubject, wire.Watch{View: "ships", Filter: filter, Lease: wire.Duration(time.Hour)}, &declared))
		api.follow(nc, declared.Subject)
		testkit.Must(t, wire.Call(ctx, nc, wire.WatchStartSubject, wire.Named{ID: declared.ID}, nil))
		boards[filter] = []*board{own, stock, api}
	}
	reports, err := records.Open(file.Name(), file, records.Options{})
	for err == nil {
		var report records.Record
		if report, err = reports.Next(); err == nil {
			err = c.Publish(ctx, report.Data, nil)
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	testkit.Must(t, c.Flush(ctx))
	for filter, want := range rows {
		left := getRecords(t, c, "ships", filter)
		for i, b := range boards[filter] {
			testkit.Eventually(t, "every event", func() bool {
				return b.count(client.Enter)+b.count(client.Update)+b.count(client.Leave) >= want[0]+want[1]+want[2]
			})
			b.await("the last records", left)
			if got := [4]int{b.count(client.Enter), b.count(client.Update), b.count(client.Leave), len(left)}; got != want {
				t.Errorf("%s gave client %d %v, want %v", filter, i, got, want)
			}
		}
	}
}

func TestALoginsFilterBoundsItsWatches(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.Retain, config.Retention.Sync, config.Views.PerUser = time.Hour, "interval", 1
	b := startBroker(t, config)
	as := func(user string) *client.Client { return connectClient(t, b, passwordOf(user)...) }
	admin, subscriber, bounded, ctx := as("admin"), as("subscriber"), as("bounded"), testkit.Context(t)
	vans := client.View{Name: "vans", Key: []string{"id"}}
	addView(t, admin, vans)
	publish(t, admin, `{"id":1,"region":"eu","free":true}`, `{"id":2,"region":"us","free":true}`)
	w, counts := watchView(t, bounded, "vans", "free"), watchView(t, bounded, "vans", "", client.CountBy("region"))
	expectEvents(t, counts.Next, `enter ["eu"] {"count":1}`, "ready")
	publish(t, admin, `{"id":1,"region":"us","free":false,"secret":1}`)
	expectEvents(t, counts.Next, `leave ["eu"] filter {"count":0}`)
	publish(t, admin, `{"id":2,"region":"eu","free":true}`, `{"id":2,"region":"eu"}`)
	expectEvents(t, w.Next, `enter [1] {"id":1,"region":"eu","free":true}`, "ready", "leave [1] rights",
		`enter [2] {"id":2,"region":"eu","free":true}`, `leave [2] filter {"id":2,"region":"eu"}`)
	testkit.Must(t, w.Change(ctx, "true"))
	expectEvents(t, w.Next, `enter [2] {"id":2,"region":"eu"}`, "ready")
	if info := viewInfo(t, bounded, "vans"); !info.Withheld || info.ViewCounts != (client.ViewCounts{}) {
		t.Errorf("a bounded user was shown %+v", info)
	}

	vans.Name = "mine"
	_, err := bounded.AddView(ctx, vans)
	durableRefusal(t, err, 403, "bounded")
	_, err = subscriber.DeleteRecords(ctx, "vans", "true")
	durableRefusal(t, err, 403, "another user's")
	durableRefusal(t, subscriber.RemoveView(ctx, "vans"), 403, "another user's")
	_, err = subscriber.AddView(ctx, client.View{Name: "huge", Key: vans.Key, MaxBytes: 2 << 30})
	durableRefusal(t, err, 403, "only an admin")
	addView(t, subscriber, vans)
	_, err = subscriber.AddView(ctx, client.View{Name: "another", Key: vans.Key})
	durableRefusal(t, err, 429, "views.per_user")
	for user, subject := range map[string]string{"bounded": "coppice.watch.vans.t.true", "subscriber": "coppice.watch.>"} {
		nc := connectStock(t, b, append(passwordOf(user), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
		subscribeStock(t, nc, subject)
		testkit.Eventually(t, user+" to be refused "+subject, func() bool { return errors.Is(nc.LastError(), nats.ErrPermissionViolation) })
	}

	config = b.config
	config.Users = maps.Clone(config.Users)
	config.Users["bounded"] = User{Roles: []string{"subscriber"}, Filter: `region == "us"`}
	testkit.Must(t, b.Reload(config))
	expectEvents(t, w.Next, "reset", `enter [1] {"id":1,"region":"us","free":false,"secret":1}`, "ready")
	config.Users = maps.Clone(config.Users)
	config.Users["bounded"] = User{Roles: []string{"publisher"}}
	testkit.Must(t, b.Reload(config))
	expectEnd(t, w.Next, "may no longer watch")
}
