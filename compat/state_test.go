package compat

import (
	"archive/zip"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/stream/backup"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

// generations returns the folders that TestWriteFixture has written, oldest first.
func generations(t *testing.T) []string {
	folders := must(filepath.Glob(filepath.Join("testdata", "*")))(t)
	if len(folders) == 0 {
		t.Fatal("there is no stored state to open")
	}
	return folders
}

// unpack returns a new folder with a generation's data folders in it.
func unpack(t *testing.T, generation string) string {
	archive := must(zip.OpenReader(filepath.Join(generation, "data.zip")))(t)
	defer archive.Close()
	data := t.TempDir()
	testkit.Must(t, os.CopyFS(data, archive))
	return data
}

func TestStateOfEveryReleaseOpensWhole(t *testing.T) {
	for _, generation := range generations(t) {
		t.Run(filepath.Base(generation)+"/data", func(t *testing.T) {
			t.Parallel()
			checkState(t, generation, unpack(t, generation))
		})
		t.Run(filepath.Base(generation)+"/backup", func(t *testing.T) {
			t.Parallel()
			data := unpack(t, generation)
			testkit.Must(t, os.RemoveAll(filepath.Join(data, "port")))
			must(backup.Stage(filepath.Join(generation, "backup.zip"), filepath.Join(data, "port")))(t)
			checkState(t, generation, data)
		})
	}
}

// checkState looks at port alone first, so that nothing that it has lost can come back from hill.
func checkState(t *testing.T, generation, data string) {
	ctx := testkit.Context(t)
	port := startSite(t, portConfig(t, data))
	port.checkTrees(ctx)
	port.checkRetained(ctx)
	port.checkDurables(ctx)
	port.checkObjects(ctx)
	if filepath.Base(generation) != "1" {
		port.checkObjectsOfFormat2(ctx)
	}
	if filepath.Base(generation) >= "4" {
		port.checkViews(ctx)
	}
	if filepath.Base(generation) >= "5" {
		port.checkParcels(ctx)
	}
	port.checkMarket(ctx)
	owed := -port.balance(ctx, "@site/hill")
	hill := startSite(t, hillConfig(t, data, port))
	port.checkPeer(ctx, hill)
	same(t, "whether hill owes for a feed", owed > 0, filepath.Base(generation) >= "5")
	same(t, "the debt at both sites, once they have met", []client.Credits{-port.balance(ctx, "@site/hill"), hill.balance(ctx, "@site/port")}, []client.Credits{owed, owed})
}

func (s site) checkTrees(ctx context.Context) {
	for space, want := range map[client.Space][]string{
		"events":  {"coppice.ch.city=Cork pinned", "coppice.ch.city=Cork.weight=lt10", "coppice.ch.city=other.weight=ge10"},
		"objects": {"coppice.obj.author=ada pinned"},
		"bids":    {"coppice.bid.event=paid pinned"},
	} {
		var got []string
		for _, channel := range must(s.Tree(ctx, client.TreeRequest{Space: space}))(s.t).Channels {
			if got = append(got, channel.Subject); channel.Pinned {
				got = append(got, channel.Subject+" pinned")
			}
		}
		for _, channel := range want {
			if !slices.Contains(got, channel) {
				s.t.Errorf("the tree of %s lacks %s; it has %q", space, channel, got)
			}
		}
	}
	var history []string
	for _, rewrite := range must(operator.History(ctx, s, "events"))(s.t).Rewrites {
		history = append(history, fmt.Sprint(rewrite.Version, " ", rewrite.By, " ", rewrite.Levels))
	}
	same(s.t, "the history", history, []string{"1 weights [weight]", "2 pin [city weight]"})
	must(s.Unpin(ctx, "events", `city == "Cork"`))(s.t)
	tree := must(s.Tree(ctx, client.TreeRequest{}))(s.t)
	same(s.t, "the policy's part, once the pin is gone", fmt.Sprint(tree.Version, " ", tree.Channels[1].Subject), "3 coppice.ch.weight=lt10")
}

func (s site) checkRetained(ctx context.Context) {
	sub := must(s.Subscribe(ctx, `type == "order"`, client.Since(ages), client.Local()))(s.t)
	defer sub.Close()
	for n := 1; n <= 5; n++ {
		m := must(sub.Next(ctx))(s.t)
		same(s.t, "a retained message", string(m.Payload)+m.Header.Get("X-Till"), fmt.Sprint(order(n), n))
	}
	rejected := must(s.Rejected(ctx, 0))(s.t)
	if len(rejected) != 1 || string(rejected[0].Payload) != brokenPayload || rejected[0].Reason == "" {
		s.t.Errorf("the rejected messages are %+v", rejected)
	}
}

func (s site) checkDurables(ctx context.Context) {
	var got []string
	for _, d := range must(s.Durables(ctx))(s.t) {
		if strings.HasPrefix(d.Name, "parcels") {
			continue
		}
		got = append(got, fmt.Sprintf("%s/%s %s local=%t %d %s %v %d: %d held, %d dropped, %d dead", d.Owner, d.Name, d.Filter,
			d.Local, d.MaxMessages, d.WhenFull, d.AckWait, d.MaxDeliver, d.Waiting+d.Unacked, d.Dropped, d.Dead))
	}
	same(s.t, "the durable interests", strings.Join(got, "\n"), `ada/small type == "order" local=true 2 drop-new 30s 10: 2 held, 2 dropped, 0 dead
admin/billing type == "order" local=true 1000000 drop-new 20s 10: 3 held, 0 dropped, 0 dead
admin/poison type == "order" && n == 1 local=true 1000000 drop-new 30s 1: 0 held, 0 dropped, 1 dead
admin/readings type == "reading" local=false 1000000 drop-new 30s 10: 1 held, 0 dropped, 0 dead`)
	dead := must(s.DeadLetters(ctx, client.DurableName{Name: "poison"}, 0))(s.t)
	if len(dead) != 1 || string(dead[0].Payload) != order(1) {
		s.t.Errorf("the dead letters are %+v", dead)
	}
	s.work(ctx, "small", order(1), order(3)) // ada's filter leaves out the second
	s.publish(ctx, order(6))
	s.work(ctx, "billing", order(3), order(4), order(5), order(6))
}

// checkViews would count more than one late message if the user's stream were read again from before its place.
func (s site) checkViews(ctx context.Context) {
	s.publish(ctx, sale(2, 4)) // which is older than the record that was deleted
	same(s.t, "the records", s.sell(ctx, 3, 1), []string{sale(1, 2), sale(3, 1)})
	v := must(s.Views(ctx))(s.t)[0]
	same(s.t, "the view", fmt.Sprintln(v.Owner, v.Name, v.Key, v.Order, v.Local, v.MaxKeys, v.Late, v.Gap), "admin sales [till] sale true 9 1 \n")
}

func (s site) checkObjects(ctx context.Context) {
	t := s.t
	content, info := s.read(ctx, "tides")
	same(t, "tides", fmt.Sprintln(content == tides, info.Version, info.Author, info.Title, info.Labels), "true 2 ada Tide table [example.org/sea]\n")
	content, _ = s.read(ctx, "charts/cork.txt")
	same(t, "a file of a folder", content, "Cork harbour")
	charts := must(s.OpenObject(ctx, client.ObjectName{Name: "charts"}))(t)
	defer charts.Close()
	if files, _ := charts.Files(); !slices.ContainsFunc(files, func(f client.ObjectFile) bool { return f.Path == "tools/plot" && f.Executable }) {
		t.Errorf("the folder has %+v", files)
	}
	content, info = s.read(ctx, "paths")
	same(t, "hill's object", fmt.Sprintln(content, info.Site, info.LabelledBy), "over the hill hill map[port:[example.org/sea]]\n")
	same(t, "the follows", must(operator.ReportObjects(ctx, s))(t).Follows, []client.Follow{{Label: "example.org/land", Owner: "admin"}})

	if _, err := s.PutObject(ctx, client.ObjectPut{Name: "x", Labels: []string{"example.org/air"}}, strings.NewReader("")); err == nil {
		t.Error("the scheme no longer refuses a label that it does not list")
	}
	if _, err := s.OpenObject(ctx, client.ObjectName{Name: "gone"}); err == nil {
		t.Error("a removed object is back")
	}
	same(t, "the version after a removal", must(s.PutObject(ctx, client.ObjectPut{Name: "gone"}, strings.NewReader("")))(t).Version, 3)
}

func (s site) checkObjectsOfFormat2(ctx context.Context) {
	t := s.t
	draft := must(s.OpenObjectVersion(ctx, client.ObjectName{Name: "tides"}, 1))(t)
	defer draft.Close()
	same(t, "an old version", string(must(io.ReadAll(draft))(t)), "draft")
	keys := must(s.OpenObject(ctx, client.ObjectName{Name: "keys"}))(t)
	defer keys.Close()
	files, _ := keys.Files()
	same(t, "a mode, a time and a link", files, []client.ObjectFile{
		{Path: "harbour", Size: 6, Mode: 0o600, Modified: time.Unix(1e9, 1).UTC()}, {Path: "latest", Link: "harbour"},
	})
}

func (s site) checkMarket(ctx context.Context) {
	t, admin, lab := s.t, s.Market(""), s.trader("lab")
	balances := func() (all []string) {
		for _, account := range must(admin.Accounts(ctx, client.MarketList{}))(t) {
			if account.Name == "@bank" || !strings.HasPrefix(account.Name, "@") { // the rest are for feeds
				all = append(all, fmt.Sprint(account.Name, " ", account.Balance, " ", account.Held))
			}
		}
		slices.Sort(all)
		return all
	}
	rows := func(task string) (all []any) {
		for row, err := range lab.Rows(ctx, must(lab.Wait(ctx, task))(t).Deals[0]) {
			all = append(all, must(row, err)(t)...)
		}
		return all
	}
	same(t, "the balances", balances(), []string{"@bank -100.00 0.00", "lab 95.00 2.50", "weather 2.50 0.00"})
	same(t, "the books", *must(admin.Stats(ctx))(t).Books, client.MarketBooks{Deposits: 100_00, Balances: 97_50, Held: 2_50})
	same(t, "the rows that were paid for", rows("buy-Forecast"), []any{"frost"})
	if entries := must(admin.Catalogue(ctx, "outlook"))(t).Entries; len(entries) != 1 || entries[0].Value != "Forecast" {
		t.Errorf("the definitions are %+v", entries)
	}
	if log := must(admin.Log(ctx, client.MarketLog{}))(t); !slices.ContainsFunc(log, func(e client.MarketEvent) bool { return e.Event == "paid" }) {
		t.Errorf("the log is %+v", log)
	}

	s.deliver(ctx, "sell-Rainfall", "heavy")
	same(t, "the rows of the deal that was on hold", rows("buy-Rainfall"), []any{"heavy"})
	same(t, "the balances after it", balances(), []string{"@bank -100.00 0.00", "lab 95.00 0.00", "weather 5.00 0.00"})

	// No deadline can be over ten years off, so this is the one thing that the date decides.
	standing := must(lab.Task(ctx, "buy-Wind"))(t)
	same(t, "the standing request's life", standing.Deadline.Sub(standing.Posted), 3650*24*time.Hour)
	must(s.trader("weather").Post(ctx, client.MarketPost{MQL: "Provide Wind with price = 1"}))(t)
	want := "assigned"
	if time.Now().After(standing.Deadline) {
		want = "expired"
	}
	same(t, "the standing request, once there is an offer", must(lab.Task(ctx, "buy-Wind"))(t).State, want)
}

// checkPeer checks what the sites remember of each other. They store no link or commitment, and must make both again.
func (s site) checkPeer(ctx context.Context, hill site) {
	hill.work(ctx, "own", reading(1))
	s.awaitLink()
	hill.publish(ctx, reading(4))
	s.work(ctx, "readings", reading(1), reading(2), reading(3), reading(4))
	same(s.t, "the commitments held", s.sites().Held, 1)

	// Each site takes the other's next version only if that still has the key that it signed with before.
	hill.put(ctx, client.ObjectPut{Name: "paths"}, "and far away")
	testkit.Eventually(s.t, "the follow to bring the next version", func() bool {
		content, _ := s.read(ctx, "paths")
		return content == "and far away"
	})
	must(hill.Follow(ctx, client.Follow{Name: "tides"}))(s.t)
	must(hill.AwaitObject(ctx, client.ObjectName{Name: "tides"}, nil))(s.t)
	problems := slices.Concat(must(operator.ReportObjects(ctx, s))(s.t).Problems, must(operator.ReportObjects(ctx, hill))(s.t).Problems)
	if len(problems) > 0 {
		s.t.Errorf("the sites report %q", problems)
	}
}
