package broker

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/stream/backup"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestDurablesHaveOwnersBoundsAndQuotas(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.Retain, config.Retention = time.Hour, RetentionConfig{Sync: "interval", QuotaMessages: 100}
	config.Users["bounded"] = User{Roles: []string{"subscriber"}, Filter: `region == "eu"`, MaxInterests: 2}
	b, ctx := startBroker(t, config), testkit.Context(t)
	as := func(user string) *client.Client { return connectClient(t, b, passwordOf(user)...) }
	admin, bounded, other := as("admin"), as("bounded"), as("subscriber")
	const us, eu = `{"region":"us"}`, `{"region":"eu"}`
	publish(t, admin, us, eu)

	own := durableAdd(t, bounded, client.Durable{Name: "d", Filter: "true", Since: client.Duration(time.Hour)})
	given := durableAdd(t, admin, client.Durable{Name: "given", Filter: "true", Owner: "bounded", MaxMessages: 1000})
	others := durableAdd(t, other, client.Durable{Name: "d", Filter: "true"})
	publish(t, admin, us, eu)
	durableExpect(t, bounded, own, eu, eu)
	durableExpect(t, bounded, given, eu)

	_, err := bounded.AddDurable(ctx, client.Durable{Name: "third", Filter: "true"})
	durableRefusal(t, err, wire.CodeLimit, "quota of 2")
	_, err = bounded.UpdateDurable(ctx, client.Durable{Name: "d", MaxMessages: 101})
	durableRefusal(t, err, wire.CodeLimit, "only an admin")
	_, err = other.AddDurable(ctx, client.Durable{Name: "x", Filter: "true", Owner: "bounded"})
	durableRefusal(t, err, wire.CodeForbidden, "only an admin")
	durableRefusal(t, other.RemoveDurable(ctx, client.DurableName{Name: "given", Owner: "bounded"}), wire.CodeNotFound, "no durable")
	durableRefusal(t, admin.RemoveDurable(ctx, client.DurableName{Name: "d"}), wire.CodeConflict, "name the owner")
	_, err = other.Backup(ctx, nil)
	durableRefusal(t, err, wire.CodeForbidden, "admin")
	if status := durableStatus(t, bounded); status.Inbox != nil || status.Total != 2 {
		t.Errorf("a bounded user sees %+v", status)
	}

	trespasser, err := as("bounded").Work(others)
	testkit.Must(t, err)
	defer trespasser.Close()
	if d, err := trespasser.Next(ctx); err == nil {
		t.Errorf("a bounded user read %s from another's interest", d.Payload)
	}
	durableExpect(t, other, others, us, eu)

	config.Users["bounded"] = User{Roles: []string{"subscriber"}, Filter: `region == "us"`}
	config.Listen = b.config.Listen
	testkit.Must(t, b.Reload(config))
	publish(t, admin, eu, us)
	durableExpect(t, bounded, own, us)
	expect(t, subscribe(t, bounded, "true", client.Since(time.Hour)), us, us, us)
}

func TestSourcesAreRetained(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.From = []string{"orders.>"}
	b := startBroker(t, config)
	c, nc := connectClient(t, b), connectStock(t, b)
	const filter = `$subject == "orders.eu.new"`
	live, info := subscribe(t, c, filter), durableAdd(t, c, client.Durable{Name: "d", Filter: filter})
	for _, subject := range []string{"orders.eu.new", "orders.us.new", "orders.eu.new"} {
		header := nats.Header{"Nats-Expected-Stream": {"ORDERS"}}
		testkit.Must(t, nc.PublishMsg(&nats.Msg{Subject: subject, Header: header, Data: []byte(subject)}))
	}
	expect(t, live, "orders.eu.new", "orders.eu.new")
	durableExpect(t, c, info, "orders.eu.new", "orders.eu.new")
	m, err := subscribe(t, c, "true", client.Since(time.Hour)).Next(testkit.Context(t))
	if err != nil || m.Header.Get(wire.HeaderSubject) != "orders.eu.new" {
		t.Errorf("replayed %+v, %v", m, err)
	}
}

func TestBackupOfOneBrokerGrowsIntoACluster(t *testing.T) {
	t.Parallel()
	config, ctx := retaining(t), testkit.Context(t)
	c := connectClient(t, startBroker(t, config))
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "n >= 0"})
	publish(t, c, durableNumbers(0, 20)...)
	durableExpect(t, c, info, durableNumbers(0, 10)...)
	file, err := os.Create(filepath.Join(t.TempDir(), "backup.zip"))
	testkit.Must(t, err)
	defer file.Close()
	_, err = c.Backup(ctx, file)
	testkit.Must(t, err)

	brokers, _ := startCluster(t, config, func(node *Config) {
		_, err := backup.Stage(file.Name(), node.Data)
		testkit.Must(t, err)
	})
	c = connectClient(t, brokers[0])
	live, replay := subscribe(t, c, "n >= 0"), subscribe(t, connectClient(t, brokers[1]), "n >= 0", client.Since(time.Hour))
	for i, b := range brokers {
		payloads := durableNumbers(20+10*i, 30+10*i)
		publish(t, connectClient(t, b), payloads...)
		expect(t, live, payloads...)
	}
	expect(t, replay, durableNumbers(0, 50)...)
	durableExpect(t, c, info, durableNumbers(10, 50)...)
	for _, name := range []string{wire.InboxStream, info.Stream} {
		if stream, err := durableJS(t, brokers[2]).Stream(ctx, name); err != nil || stream.CachedInfo().Config.Replicas != 3 {
			t.Errorf("stream %s does not have three replicas: %v", name, err)
		}
	}
}

func TestLiveDeliveryNeedsNoConsumerOnAnotherNode(t *testing.T) {
	t.Parallel()
	brokers, _ := startCluster(t, Config{Retain: time.Hour, Retention: RetentionConfig{Sync: "interval"}})
	nc, ctx := connectStock(t, brokers[0]), testkit.Context(t)
	where, js := listenTo(t, nc, "coppice.where.n>0"), durableJS(t, brokers[0])
	inbox, err := js.Stream(ctx, wire.InboxStream)
	testkit.Must(t, err)
	pauseConsumers := func(until time.Time) {
		for name := range inbox.ConsumerNames(ctx).Name() {
			_, _ = inbox.PauseConsumer(ctx, name, until) // one may have been replaced
		}
	}
	store := func(n int) {
		ack, err := js.PublishMsg(ctx, &nats.Msg{Subject: wire.Inbox, Header: nats.Header{"Kind": {"x"}}, Data: fmt.Appendf(nil, `{"n":%d}`, n)})
		testkit.Must(t, err)
		testkit.Eventually(t, "the node's own copy", func() bool { return brokers[0].node.Server.Copy(wire.InboxStream).End() >= ack.Sequence })
	}
	pauseConsumers(time.Now().Add(time.Hour))
	store(1)
	if m := nextStock(t, where); string(m.Data) != `{"n":1}` || m.Header.Get("Kind") != "x" || m.Header.Get(wire.HeaderSequence) == "" {
		t.Fatalf("got %v %s", m.Header, m.Data)
	}
	pauseConsumers(time.Time{})
	store(2)
	expectPlain(t, where, `{"n":2}`)

	pauseConsumers(time.Now().Add(time.Hour))
	store(3)
	var closing sync.WaitGroup
	closing.Go(brokers[1].Close)
	closing.Go(brokers[2].Close)
	closing.Wait()
	expectPlain(t, where, `{"n":3}`)
}
