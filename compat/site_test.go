package compat

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/reflection"
)

// must takes a call's two results, and gives the first once it has a test to fail: must(f())(t).
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		testkit.Must(t, err)
		return value
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

const ages = 100 * 365 * 24 * time.Hour

// siteConfig keeps everything for so long that no age or lease runs out between writing a generation and opening it.
func siteConfig(t *testing.T, name, data string) broker.Config {
	config := broker.Config{
		Site: name, Data: filepath.Join(data, name), Listen: "127.0.0.1:0", Retain: ages, Log: testkit.Log(t).With("at", name),
		Reflection: reflection.Config{Off: true},
	}
	config.Retention.MaxBytes = 64 << 20
	config.Market.Keep, config.Market.Grace, config.Market.Rows = ages, ages, 64<<20
	config.Sites.Timeout, config.Sites.Feeds.Patience = testkit.Patience, testkit.Patience
	return config
}

// portConfig has logins, so that state has owners.
func portConfig(t *testing.T, data string) broker.Config {
	config := siteConfig(t, "port", data)
	config.FromStream = []string{tills}
	config.Users = map[string]broker.User{
		"admin": {Roles: []string{"admin"}}, "hill": {Roles: []string{"peer"}}, "ada": {Roles: []string{"subscriber"}, Filter: "n != 2"},
		"lab": {Roles: []string{"subscriber"}}, "weather": {Roles: []string{"publisher"}},
	}
	for user := range config.Users {
		config.NATS.Config += fmt.Sprintf("{user: %s, password: %s}\n", user, password)
	}
	config.NATS.Config = "authorization { timeout: 60, users: [\n" + config.NATS.Config + "] }"
	return config
}

const (
	password = "secret"
	// tills is a stream of the user's at port, from the fourth generation on.
	tills = "TILLS"
)

func hillConfig(t *testing.T, data string, port site) broker.Config {
	config := siteConfig(t, "hill", data)
	config.Peers = []string{strings.Replace(port.broker.URL(), "//", "//hill:"+password+"@", 1)}
	return config
}

// A site is a broker and an admin's client of it.
type site struct {
	*client.Client
	t      *testing.T
	broker *broker.Broker
}

func startSite(t *testing.T, config broker.Config) site {
	t.Helper()
	b := must(broker.Start(testkit.Context(t), config))(t)
	t.Cleanup(b.Close)
	s := site{t: t, broker: b}
	s.Client = s.login("admin")
	return s
}

func (s site) login(user string) *client.Client {
	c := must(client.Connect(s.broker.URL(), nats.UserInfo(user, password)))(s.t)
	s.t.Cleanup(c.Close)
	return c
}

func (s site) trader(user string) *client.Market { return s.login(user).Market("") }

func (s site) stop() {
	s.Close()
	s.broker.Close()
}

func (s site) sites() (status wire.SitesStatus) {
	if section := must(s.Status(testkit.Context(s.t), 0, 0))(s.t).Sections[wire.SitesSection]; section != nil {
		testkit.Must(s.t, json.Unmarshal(section, &status))
	}
	return status
}

func (s site) awaitLink() {
	testkit.Eventually(s.t, "the link", func() bool { return len(s.sites().Paths) == 1 })
}

func (s site) publish(ctx context.Context, payloads ...string) {
	s.t.Helper()
	for _, payload := range payloads {
		testkit.Must(s.t, s.Publish(ctx, []byte(payload), nil))
	}
	testkit.Must(s.t, s.Flush(ctx))
}

func (s site) durable(ctx context.Context, name string) client.DurableInfo {
	s.t.Helper()
	for _, durable := range must(s.Durables(ctx))(s.t) {
		if durable.Name == name {
			return durable
		}
	}
	s.t.Fatalf("there is no durable interest %s", name)
	return client.DurableInfo{}
}

// work checks and acknowledges the next messages of a durable interest.
func (s site) work(ctx context.Context, name string, want ...string) {
	s.t.Helper()
	worker := must(s.Work(s.durable(ctx, name)))(s.t)
	defer worker.Close()
	for _, payload := range want {
		delivery := must(worker.Next(ctx))(s.t)
		same(s.t, "the next message of "+name, string(delivery.Payload), payload)
		testkit.Must(s.t, worker.Ack(ctx, delivery))
	}
}

func (s site) read(ctx context.Context, name string) (string, client.ObjectInfo) {
	s.t.Helper()
	object := must(s.OpenObject(ctx, client.ObjectName{Name: name}))(s.t)
	defer object.Close()
	return string(must(io.ReadAll(object))(s.t)), object.Info()
}

// deliver answers the job of one of the seller's offers with a single value.
func (s site) deliver(ctx context.Context, offer, value string) {
	s.t.Helper()
	seller := s.trader("weather")
	jobs := must(seller.Jobs(ctx, client.MarketPoll{Offer: offer, Free: 1}))(s.t).Jobs
	if len(jobs) != 1 {
		s.t.Fatalf("%s has the jobs %+v", offer, jobs)
	}
	testkit.Must(s.t, seller.Deliver(ctx, jobs[0].ID, func(yield func([]any, error) bool) { yield([]any{value}, nil) }))
}

func (s site) jetStream() jetstream.JetStream {
	nc := must(nats.Connect(s.broker.URL(), nats.UserInfo("admin", password)))(s.t)
	s.t.Cleanup(nc.Close)
	return must(jetstream.New(nc))(s.t)
}

func sale(till, n int) string { return fmt.Sprintf(`{"type":"sale","till":%d,"sale":%d}`, till, n) }

// sell adds to the user's stream, and waits until the view of it has that as its till's record.
func (s site) sell(ctx context.Context, till, n int) (records []string) {
	must(s.jetStream().Publish(ctx, "tills", []byte(sale(till, n))))(s.t)
	testkit.Eventually(s.t, "the view to have a sale", func() bool {
		records = nil
		must(s.Get(ctx, "sales", "", func(e client.Event) error {
			records = append(records, string(e.Payload))
			return nil
		}))(s.t)
		return slices.Contains(records, sale(till, n))
	})
	slices.Sort(records)
	return records
}

func (s site) balance(ctx context.Context, name string) client.Credits {
	for _, account := range must(s.Market("").Accounts(ctx, client.MarketList{}))(s.t) {
		if account.Name == name {
			return account.Balance
		}
	}
	return 0
}
