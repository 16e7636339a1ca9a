package broker

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/reflection"
)

func nameChannel(t *testing.T, c *client.Client, name, filter string) {
	t.Helper()
	_, err := c.Name(testkit.Context(t), name, filter, "")
	testkit.Must(t, err)
}

func namesOf(tree client.Tree) string {
	var names []string
	for _, named := range tree.Named {
		names = append(names, named.Name)
	}
	return strings.Join(names, " ")
}

func TestNamedChannels(t *testing.T) {
	t.Parallel()
	config := Config{Listen: "127.0.0.1:0", Data: t.TempDir(), Reflection: reflection.Config{
		Vocabulary: reflection.Vocabulary{{Name: "ireland", Means: `country == "IE"`}, {Name: "light", Means: "weight < 10", Description: "fits a bicycle"}},
		Named:      []reflection.Named{{Name: "ireland.light", Description: "for bicycles"}},
	}}
	b := startBroker(t, config)
	c, stock, ctx := connectClient(t, b), connectStock(t, b), testkit.Context(t)
	nameChannel(t, c, "ireland.dublin.within_2_days", `city == "Dublin" && days <= 2`)
	nameChannel(t, c, "ireland.dublin.within_1_week", `city startsWith "Dub" && days <= 7`)
	js, err := jetstream.New(stock)
	testkit.Must(t, err)
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "SOON", Subjects: []string{"coppice.named.ireland.dublin.within_2_days"}})
	testkit.Must(t, err)
	week, light := listenTo(t, stock, "coppice.named.ireland.dublin.within_1_week"), listenTo(t, stock, "coppice.named.ireland.light")
	jobs := []string{`{"city":"Dublin","days":1,"weight":1}`, `{"city":"Dublin","days":5,"country":"IE","weight":1}`}
	publish(t, c, jobs...)
	expectPlain(t, week, jobs...)
	expectPlain(t, light, jobs[1])

	testkit.Eventually(t, "the count of subscribers, which follows their deliveries", func() bool { return treeOf(t, c).Named[1].Subscribers == 1 })
	tree := treeOf(t, c)
	if got := namesOf(tree); got != "ireland ireland.dublin.within_1_week ireland.dublin.within_2_days ireland.light light" ||
		tree.Named[1].Messages != 2 || tree.Named[4].Description != "fits a bicycle" || tree.Named[4].Messages != 2 {
		t.Errorf("got %+v", tree.Named)
	}
	if beneath, err := c.Tree(ctx, client.TreeRequest{Beneath: "ireland.dublin"}); err != nil || len(beneath.Named) != 2 {
		t.Errorf("got %+v, %v", beneath, err)
	}
	if published := b.node.Sorters[wire.Events].Counts().PrivatePublishes; published != 4 {
		t.Errorf("%d publishes, where only 4 have a subscriber", published)
	}
	for want, request := range map[string][2]string{
		"cannot name a channel": {"a.*", "true"}, "change it there": {"ireland.light", "true"}, "column": {"a", "n >"}, "does not say what": {"a", ""},
	} {
		if _, err := c.Name(ctx, request[0], request[1], ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", request, err, want)
		}
	}
	_, err = c.Unname(ctx, "ireland.dublin.within_1_week")
	testkit.Must(t, err)
	expectRefusal(t, week, "there is no named channel")
	b.Close()

	// The stream is the only subscriber, and has the very first message after a restart.
	b = startBroker(t, config)
	publish(t, connectClient(t, b), jobs...)
	js, err = jetstream.New(connectStock(t, b))
	testkit.Must(t, err)
	testkit.Eventually(t, "the stream to have both its messages", func() bool {
		stream, err := js.Stream(ctx, "SOON")
		return err == nil && stream.CachedInfo().State.Msgs == 2
	})
}

func TestANamedChannelChangesWithNoGap(t *testing.T) {
	t.Parallel()
	sites := sitesChain(t, Config{}, Config{})
	near := connectClient(t, sites[1].Broker)
	nameChannel(t, near, "jobs", "n >= 0")
	sites[0].gives() // nobody listens yet
	sub := listenTo(t, connectStock(t, sites[1].Broker), "coppice.named.jobs")
	for _, publisher := range []*client.Client{near, connectClient(t, sites[0].Broker)} {
		testkit.Eventually(t, "the channel to carry a probe", func() bool {
			publish(t, publisher, `{"n":0}`)
			pending, _, _ := sub.Pending()
			return pending > 0
		})
		changed := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < 10 && err == nil; i++ {
				_, err = near.Name(t.Context(), "jobs", fmt.Sprintf("n >= 0 && n != -%d || m == %[1]d", i+1), "")
			}
			changed <- err
		}()
		var sent []string
		for len(changed) == 0 || len(sent) < 200 {
			sent = append(sent, fmt.Sprintf(`{"n":%d}`, len(sent)+1))
			publish(t, publisher, sent[len(sent)-1])
		}
		testkit.Must(t, <-changed)
		first := nextStock(t, sub)
		for string(first.Data) == `{"n":0}` {
			first = nextStock(t, sub)
		}
		if string(first.Data) != sent[0] {
			t.Fatalf("the first message is %s", first.Data)
		}
		expectPlain(t, sub, sent[1:]...)
	}
}

func TestNATSPermissionsGrantSomeNamedChannels(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{
		Users: map[string]User{
			"admin": {Roles: []string{"admin"}}, "all": {Roles: []string{"subscriber"}}, "some": {Roles: []string{"subscriber"}},
			"device": {}, "bounded": {Roles: []string{"subscriber"}, Filter: "n == 0"},
		},
		NATS: NATSConfig{Config: `authorization { users: [
			{user: admin, password: secret-admin}, {user: all, password: secret-all}, {user: bounded, password: secret-bounded},
			{user: some, password: secret-some, permissions: {subscribe: "coppice.named.open.>"}},
			{user: device, password: secret-device, permissions: {subscribe: "coppice.named.open.one"}}]}`},
	})
	admin := connectClient(t, b, passwordOf("admin")...)
	nameChannel(t, admin, "open.one", "n == 1")
	nameChannel(t, admin, "shut", "n == 2")
	for user, want := range map[string][]string{"all": {"open.one", "shut"}, "some": {"open.one"}, "device": {"open.one"}, "bounded": nil} {
		nc := connectStock(t, b, append(passwordOf(user), nats.PermissionErrOnSubscribe(true))...)
		for i, name := range []string{"open.one", "shut"} {
			sub, payload := listenTo(t, nc, wire.NamedPrefix+name), fmt.Sprintf(`{"n":%d}`, i+1)
			testkit.Must(t, nc.Publish(wire.NamedPrefix+name, []byte("forged")))
			testkit.Must(t, nc.Flush())
			publish(t, admin, payload)
			if m, err := sub.NextMsg(testkit.Patience); (err == nil) != slices.Contains(want, name) || err == nil && string(m.Data) != payload {
				t.Errorf("%s on %s: got %v, %v", user, name, m, err)
			}
		}
		if user == "device" {
			continue
		}
		c := connectClient(t, b, passwordOf(user)...)
		if got := namesOf(treeOf(t, c)); got != strings.Join(want, " ") {
			t.Errorf("%s is shown %q", user, got)
		}
		if _, err := c.Name(testkit.Context(t), "mine", "true", ""); err == nil {
			t.Errorf("%s named a channel", user)
		}
	}
}
