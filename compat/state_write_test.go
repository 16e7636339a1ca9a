package compat

import (
	"archive/zip"
	"compress/flate"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/federation"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/reflection"
)

// TestWriteFixture gives the site "port" every kind of state, some of it from its peer "hill", and keeps both data folders
// and port's backup as a new generation.
func TestWriteFixture(t *testing.T) {
	generation := os.Getenv("COPPICE_FIXTURE")
	if generation == "" {
		t.Skip("COPPICE_FIXTURE names the generation of stored state to write")
	}
	out := filepath.Join("testdata", generation)
	if _, err := os.Stat(out); err == nil {
		t.Fatalf("%s is what an earlier release wrote, and must stay; choose the next number", out)
	}
	data, ctx := t.TempDir(), testkit.Context(t)
	config := portConfig(t, data)
	config.Reflection = reflection.Config{
		Custom:   []func(string) reflection.Policy{func(space string) reflection.Policy { return weights{space} }},
		Policies: map[string]reflection.Settings{"filters": {"off": true}, "traffic": {"off": true}},
	}
	config.Sites.Feeds.Offers = []federation.Offer{{Filter: tolls, Price: 3600}, {Filter: `type != "toll"`}}
	config.Sites.Feeds.Settle = 100 * time.Millisecond
	port := startSite(t, config)
	peer := hillConfig(t, data, port)
	peer.Sites.Feeds.Settle = config.Sites.Feeds.Settle
	hill := startSite(t, peer)
	port.awaitLink()
	port.writeTrees(ctx)
	port.writeMessages(ctx, hill)
	port.writeViews(ctx)
	port.writeParcels(ctx)
	port.writeObjects(ctx, hill)
	port.writeMarket(ctx)
	port.writeDebt(ctx, hill)

	testkit.Must(t, os.MkdirAll(out, 0o755))
	backup := must(os.Create(filepath.Join(out, "backup.zip")))(t)
	_, err := port.Backup(ctx, backup)
	testkit.Must(t, errors.Join(err, backup.Close()))
	port.stop()
	hill.publish(ctx, reading(2), reading(3)) // port has yet to fetch these
	hill.stop()

	file := must(os.Create(filepath.Join(out, "data.zip")))(t)
	archive := zip.NewWriter(file)
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.BestCompression) })
	testkit.Must(t, errors.Join(archive.AddFS(os.DirFS(data)), archive.Close(), file.Close()))
}

// weights is a policy that splits events into the light and the heavy.
type weights struct{ space string }

func (weights) Name() string { return "weights" }

func (w weights) Plan(context.Context, *reflection.View) (*hierarchy.Plan, error) {
	field, err := filter.ParseField("weight")
	if w.space != "events" {
		return nil, nil
	}
	return &hierarchy.Plan{Root: hierarchy.ByRange(field, 10), Reason: "light and heavy"}, err
}

func (s site) writeTrees(ctx context.Context) {
	testkit.Eventually(s.t, "the policy's rewrite", func() bool { return must(s.Tree(ctx, client.TreeRequest{}))(s.t).Version == 1 })
	must(s.Pin(ctx, "events", `city == "Cork"`))(s.t)
	must(s.Pin(ctx, "objects", `author == "ada"`))(s.t)
	must(s.Pin(ctx, "bids", `event == "paid"`))(s.t)
	must(s.Name(ctx, "parcels.heavy", "kilos > 30", "for a van"))(s.t)
}

func order(n int) string {
	return fmt.Sprintf(`{"type":"order","n":%d,"city":"Cork","weight":%d}`, n, 4*n)
}
func reading(n int) string { return fmt.Sprintf(`{"type":"reading","n":%d}`, n) }

const brokenPayload = `{"type":"order",`

var durables = []client.Durable{
	{Name: "billing", Filter: `type == "order"`, Local: true, AckWait: client.Duration(20 * time.Second)},
	{Name: "poison", Filter: `type == "order" && n == 1`, Local: true, MaxDeliver: 1},
	{Name: "readings", Filter: `type == "reading"`},
	{Name: "small", Owner: "ada", Filter: `type == "order"`, Local: true, MaxMessages: 2, WhenFull: "drop-new"},
}

func (s site) writeMessages(ctx context.Context, hill site) {
	t := s.t
	for _, durable := range durables {
		durable.WhenFull = "drop-new" // as in every generation
		must(s.AddDurable(ctx, durable))(t)
	}
	for n := 1; n <= 5; n++ {
		testkit.Must(t, s.Publish(ctx, []byte(order(n)), nats.Header{"X-Till": {fmt.Sprint(n)}}))
	}
	testkit.Must(t, s.Publish(ctx, []byte(brokenPayload), nil))
	if s.Flush(ctx) == nil {
		t.Fatal("a broken payload was stored")
	}
	must(hill.AddDurable(ctx, client.Durable{Name: "own", Filter: "n == 1", Local: true}))(t)
	hill.publish(ctx, reading(1))

	s.work(ctx, "billing", order(1), order(2))
	poison := must(s.Work(s.durable(ctx, "poison")))(t)
	testkit.Must(t, poison.Retry(must(poison.Next(ctx))(t), 0))
	testkit.Eventually(t, "a dead letter", func() bool {
		brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		_, _ = poison.Next(brief) // JetStream gives up on a message when a worker next asks
		return s.durable(ctx, "poison").Dead == 1
	})
	poison.Close()
	testkit.Eventually(t, "every message to be stored", func() bool {
		return s.durable(ctx, "readings").Waiting == 1 && s.durable(ctx, "small").Dropped == 2 && len(must(s.Rejected(ctx, 0))(t)) == 1
	})
}

func (s site) writeViews(ctx context.Context) {
	must(s.AddView(ctx, client.View{Name: "sales", Filter: `type == "sale"`, Key: []string{"till"}, Order: "sale", Local: true, MaxKeys: 9}))(s.t)
	must(s.jetStream().CreateStream(ctx, jetstream.StreamConfig{Name: tills, Subjects: []string{"tills"}}))(s.t)
	s.sell(ctx, 1, 1)
	s.sell(ctx, 1, 2)
	s.sell(ctx, 2, 5)
	must(s.DeleteRecords(ctx, "sales", "till == 2"))(s.t)
}

// tides takes more than one chunk, and hardly any room in an archive.
var tides = strings.Repeat("high water, low water\n", 30_000)

func (s site) put(ctx context.Context, put client.ObjectPut, content string) {
	s.t.Helper()
	must(s.PutObject(ctx, put, strings.NewReader(content)))(s.t)
}

func (s site) writeObjects(ctx context.Context, hill site) {
	t := s.t
	s.put(ctx, client.ObjectPut{Name: "scheme", Scheme: true}, "example.org/sea: The sea\nexample.org/land\n")
	s.put(ctx, client.ObjectPut{Name: "tides", Labels: []string{"example.org/sea"}, Author: "ada", Title: "Tide table"}, "draft")
	s.put(ctx, client.ObjectPut{Name: "tides"}, tides)
	s.put(ctx, client.ObjectPut{Name: "gone"}, "soon removed")
	must(s.RemoveObject(ctx, client.ObjectName{Name: "gone"}))(t)
	must(s.PutFolder(ctx, client.ObjectPut{Name: "charts"}, fstest.MapFS{
		"cork.txt": {Data: []byte("Cork harbour")}, "tools/plot": {Data: []byte("#!/bin/sh\n"), Mode: 0o755},
	}))(t)
	must(s.PutFolder(ctx, client.ObjectPut{Name: "keys"}, fstest.MapFS{
		"harbour": {Data: []byte("secret"), Mode: 0o600, ModTime: time.Unix(1e9, 1)}, "latest": {Data: []byte("harbour"), Mode: fs.ModeSymlink},
	}))(t)

	must(s.Follow(ctx, client.Follow{Label: "example.org/land"}))(t)
	hill.put(ctx, client.ObjectPut{Name: "paths", Labels: []string{"example.org/land"}}, "over the hill")
	must(s.AwaitObject(ctx, client.ObjectName{Name: "paths"}, nil))(t)
	must(s.LabelObject(ctx, client.ObjectName{Name: "paths"}, []string{"example.org/sea"}, nil))(t)
}

func (s site) writeMarket(ctx context.Context) {
	t, admin, lab, weather := s.t, s.Market(""), s.trader("lab"), s.trader("weather")
	const longest = " and deadline = '3650 day'"
	must(admin.Fund(ctx, "lab", 100_00))(t)
	must(admin.Define(ctx, client.MarketEntry{Kind: "word", Name: "outlook", Value: "Forecast"}))(t)
	for _, item := range []string{"Forecast", "Rainfall"} {
		must(weather.Post(ctx, client.MarketPost{ID: "sell-" + item, MQL: "Provide " + item + " with price = 2.50" + longest}))(t)
		must(lab.Post(ctx, client.MarketPost{ID: "buy-" + item, MQL: "Get " + item + " with price = 3" + longest}))(t)
	}
	s.deliver(ctx, "sell-Forecast", "frost")
	must(lab.Wait(ctx, "buy-Forecast"))(t)
	must(lab.Post(ctx, client.MarketPost{ID: "buy-Wind", MQL: "Get Wind with price = 4" + longest}))(t)
}

const tolls = `type == "toll"`

// writeDebt has hill run up some cents for a feed.
func (s site) writeDebt(ctx context.Context, hill site) {
	sub := must(hill.Subscribe(ctx, tolls, client.Price(3600)))(s.t)
	testkit.Eventually(s.t, "a debt", func() bool { return hill.balance(ctx, "@site/port") > 0 })
	sub.Close()
	testkit.Eventually(s.t, "the books to agree", func() bool {
		return s.sites().Given == 0 && s.balance(ctx, "@site/hill") == -hill.balance(ctx, "@site/port")
	})
}
