package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/courier"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/reflection"
)

// reflectionQuick is filter monitoring alone, on a clock that runs fast.
func reflectionQuick() reflection.Config {
	return reflection.Config{
		Limits: reflection.Limits{RewritesPerMinute: 3000}, CheckAfter: 100 * time.Millisecond,
		Policies: map[string]reflection.Settings{"filters": {"settle": "40ms", "prune_after": "300ms"}, "traffic": {"off": true}},
	}
}

func treeOf(t *testing.T, c *client.Client) client.Tree {
	t.Helper()
	tree, err := c.Tree(testkit.Context(t), client.TreeRequest{})
	testkit.Must(t, err)
	return tree
}

func treeChannel(tree client.Tree, subject string) (client.Channel, bool) {
	i := slices.IndexFunc(tree.Channels, func(c client.Channel) bool { return c.Subject == subject })
	if i < 0 {
		return client.Channel{}, false
	}
	return tree.Channels[i], true
}

func treeAwait(t *testing.T, c *client.Client, subject string) (channel client.Channel) {
	t.Helper()
	testkit.Eventually(t, "the channel "+subject, func() (found bool) {
		channel, found = treeChannel(treeOf(t, c), subject)
		return found
	})
	return channel
}

func treeAwaitLevels(t *testing.T, b *Broker, levels string) {
	t.Helper()
	testkit.Eventually(t, "the levels "+levels, func() bool { return fmt.Sprint(b.node.Sorters[wire.Events].Tree().Fields()) == levels })
}

func treeAwaitCovered(t *testing.T, b *Broker, n int) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(n, " subscribers on their covers"), func() bool {
		covered := 0
		for _, in := range b.node.Interests.All() {
			if in.Counters.Covered.Load() {
				covered++
			}
		}
		return covered == n
	})
}

// A treeCrowd checks that each of its subscribers gets just the jobs that it should, in order.
type treeCrowd struct {
	subs    []*client.Subscription
	filters []*filter.Filter
	first   int
}

// A treeFeed publishes jobs for as long as a test runs. Holding its lock stops it with all of them sorted.
type treeFeed struct {
	sync.Mutex
	jobs []string
}

func (f *treeFeed) run(ctx context.Context, t *testing.T, c *client.Client) {
	for r := rand.New(rand.NewPCG(1, 1)); ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		f.Lock()
		var err error
		for range 10 {
			f.jobs = append(f.jobs, string(courier.Job(r, len(f.jobs))))
			err = errors.Join(err, c.Publish(t.Context(), []byte(f.jobs[len(f.jobs)-1]), nil))
		}
		if err = errors.Join(err, c.Flush(t.Context())); err != nil && ctx.Err() == nil {
			t.Error(err)
		}
		f.Unlock()
	}
}

func (f *treeFeed) join(t *testing.T, c *client.Client, sources []string) *treeCrowd {
	f.Lock()
	defer f.Unlock()
	crowd := &treeCrowd{first: len(f.jobs)}
	for _, source := range sources {
		parsed, err := filter.Parse(source)
		testkit.Must(t, err)
		crowd.subs, crowd.filters = append(crowd.subs, subscribe(t, c, source)), append(crowd.filters, parsed)
	}
	return crowd
}

func (f *treeFeed) leave(t *testing.T, crowd *treeCrowd) {
	f.Lock()
	jobs := slices.Clone(f.jobs[crowd.first:])
	f.Unlock()
	for i, sub := range crowd.subs {
		expect(t, sub, slices.DeleteFunc(slices.Clone(jobs), func(job string) bool {
			matches, _ := crowd.filters[i].Match(filter.Message{Payload: []byte(job)})
			return !matches
		})...)
		sub.Close()
	}
}

func TestTreeFollowsTwoCrowdsExactly(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Reflection: reflectionQuick()})
	c, publisher, feed := connectClient(t, b), connectClient(t, b), &treeFeed{}
	ctx, stop := context.WithCancel(t.Context())
	var feeding sync.WaitGroup
	feeding.Go(func() { feed.run(ctx, t, publisher) })
	defer feeding.Wait()
	defer stop()
	onChannels := func() {
		events := b.node.Sorters[wire.Events]
		before := events.Counts().ChannelPublishes
		testkit.Eventually(t, "messages on channels", func() bool { return events.Counts().ChannelPublishes > before+50 })
	}

	continental := feed.join(t, c, courier.Continental())
	treeAwaitLevels(t, b, "[country city days]")
	treeAwaitCovered(t, b, len(continental.subs))
	onChannels()

	metropolitan := feed.join(t, c, courier.Metropolitan())
	treeAwaitCovered(t, b, len(continental.subs)+len(metropolitan.subs))
	onChannels()
	feed.leave(t, continental)
	treeAwaitLevels(t, b, "[weight hours]")
	onChannels()

	continental = feed.join(t, c, courier.Continental())
	feed.leave(t, metropolitan)
	treeAwaitLevels(t, b, "[country city days]")
	treeAwaitCovered(t, b, len(continental.subs))
	testkit.Eventually(t, "a measured saving in the history", func() bool {
		history, err := operator.History(testkit.Context(t), c, "")
		testkit.Must(t, err)
		return history.Rewrites[len(history.Rewrites)-1].Saved != nil
	})
	feed.leave(t, continental)
	treeAwaitLevels(t, b, "[]")
}

func TestTreeGrowsWithDefaultSettings(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	c, stock := connectClient(t, b), connectStock(t, b)
	if tree := treeOf(t, c); tree.Version != 0 || len(tree.Channels) != 1 || tree.Channels[0].Subject != "coppice.ch" {
		t.Fatalf("the first tree is %+v", tree)
	}
	all, err := stock.SubscribeSync("coppice.ch.>")
	testkit.Must(t, err)
	for range 2 {
		_, err = stock.SubscribeSync(wire.Where(`country == "FR"`))
		testkit.Must(t, err)
	}
	irish := subscribe(t, c, `country == "IE"`)
	if french := treeAwait(t, c, "coppice.ch.country=FR"); french.Subscribers != 2 || french.Filter != `country == "FR"` {
		t.Errorf("got %+v", french)
	}
	treeAwaitCovered(t, b, 1)
	publish(t, c, `{"country":"DE"}`, `{"country":"IE"}`, `{}`)
	expect(t, irish, `{"country":"IE"}`)
	for _, want := range []string{"country=other", "country=IE", "country=none"} {
		msg, err := all.NextMsgWithContext(testkit.Context(t))
		testkit.Must(t, err)
		if !strings.HasPrefix(msg.Subject, "coppice.ch."+want+"._") {
			t.Errorf("%s came on %s", msg.Data, msg.Subject)
		}
	}
	if channel := treeAwait(t, c, "coppice.ch.country=IE"); channel.Messages != 1 || channel.Share != 0.3333 {
		t.Errorf("got %+v", channel)
	}
}

func TestTreeKeepsAwkwardValuesApartAcrossARewrite(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Reflection: reflectionQuick()})
	c := connectClient(t, b)
	var payloads []string
	var subs []*client.Subscription
	for _, value := range []string{"eu", "eu.x", "*", ">", "_", " ", "", "other", strings.Repeat("oak. ", 2048)} {
		payloads = append(payloads, fmt.Sprintf(`{"r":%q}`, value))
		subs = append(subs, subscribe(t, c, fmt.Sprintf("r == %q", value)), subscribe(t, c, fmt.Sprintf("r == %q", value)))
	}
	publish(t, c, payloads...)
	treeAwaitCovered(t, b, len(subs))
	before := b.node.Sorters[wire.Events].Counts().ChannelPublishes
	publish(t, c, payloads...)
	if used := b.node.Sorters[wire.Events].Counts().ChannelPublishes - before; used != uint64(len(payloads)) {
		t.Errorf("%d messages went out on channels", used)
	}
	for i := range 3 {
		subscribe(t, c, fmt.Sprintf("n == %d", i))
	}
	treeAwaitCovered(t, b, len(subs)+3)
	publish(t, c, payloads...)
	for i, sub := range subs {
		expect(t, sub, slices.Repeat(payloads[i/2:i/2+1], 3)...)
	}
}

func TestTreeGrowsNoBranchesForLongLists(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Reflection: reflectionQuick()})
	c := connectClient(t, b)
	var subs []*client.Subscription
	for i := range 50 {
		ids := make([]int, 2000)
		for j := range ids {
			ids[j] = 10*i + j
		}
		list, _ := json.Marshal(ids)
		subs = append(subs, subscribe(t, c, "dev in "+string(list)))
	}
	for i := range 3 {
		subscribe(t, c, fmt.Sprintf("n == %d", i))
	}
	treeAwaitCovered(t, b, 3)
	if tree := treeOf(t, c); tree.Leaves != 5 {
		t.Errorf("the tree has %d leaves", tree.Leaves)
	}
	publish(t, c, `{"dev":245}`, `{"dev":5000}`, `{"dev":1000}`)
	for i, sub := range subs {
		if i < 25 {
			expect(t, sub, `{"dev":245}`)
		}
		expect(t, sub, `{"dev":1000}`)
	}
}

func TestPassingInterestsLeaveTheTreeAsItBegan(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Reflection: reflectionQuick()})
	c := connectClient(t, b)
	for id := range map[bool]int{false: 500, true: 200_000}[testkit.Long()] {
		subscribe(t, c, fmt.Sprint("id == ", id)).Close()
	}
	testkit.Eventually(t, "the interests to end", func() bool { return b.node.Interests.Len() == 0 })
	testkit.Eventually(t, "one channel", func() bool { return len(treeOf(t, c).Channels) == 1 })
	if tree := treeOf(t, c); tree.Channels[0].Subscribers != 0 {
		t.Errorf("got %+v", tree)
	}
}

// Each case is given the tree that its filter calls for, and two subscribers, who make a channel the cheaper way.
func TestFilterCasesThroughChannels(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(testkit.Root(t) + "/filter/testdata/filters.jsonl")
	testkit.Must(t, err)
	config := reflectionQuick()
	config.Policies["filters"] = reflection.Settings{"subscribers": 1, "settle": "0s", "prune_after": "0s"}
	b := startBroker(t, Config{Reflection: config})
	c, events, ctx, covered := connectClient(t, b), b.node.Sorters[wire.Events], testkit.Context(t), 0
	for line := range strings.Lines(string(text)) {
		var test struct {
			Filter, Refused string
			Match, Skip     []string
		}
		if testkit.Must(t, json.Unmarshal([]byte(line), &test)); test.Refused != "" {
			continue
		}
		subs := []*client.Subscription{subscribe(t, c, test.Filter), subscribe(t, c, test.Filter)}
		testkit.Eventually(t, "the tree for "+test.Filter, func() bool {
			plan, err := operator.Plan(ctx, c, wire.PlanRequest{})
			return err == nil && len(plan.Rewrites) == 0
		})
		explanation, err := operator.Explain(ctx, c, wire.ExplainRequest{Filter: test.Filter})
		testkit.Must(t, err)
		hasCover := min(len(explanation.Cover), 1)
		treeAwaitCovered(t, b, 2*hasCover)
		before := events.Counts().ChannelPublishes
		publish(t, c, slices.Concat(test.Skip, test.Match)...)
		if used := int(events.Counts().ChannelPublishes - before); used != hasCover*len(test.Match) {
			t.Errorf("%s: %d messages went out on the channels %q", test.Filter, used, explanation.Cover)
		}
		for _, sub := range subs {
			expect(t, sub, test.Match...)
			sub.Close()
		}
		testkit.Eventually(t, "the interests to end", func() bool { return b.node.Interests.Len() == 0 })
		covered += hasCover
	}
	if covered < 20 {
		t.Errorf("only %d cases had a cover", covered)
	}
}

func TestPinsTreeAndHistorySurviveARestart(t *testing.T) {
	t.Parallel()
	config := Config{Listen: "127.0.0.1:0", Data: t.TempDir(), Reflection: reflectionQuick()}
	config.Reflection.Vocabulary = reflection.Vocabulary{{Name: "under_10_kg", Means: "weight < 10", Description: "fits a bicycle"}}
	b := startBroker(t, config)
	c, ctx := connectClient(t, b), testkit.Context(t)
	const subject = "coppice.ch.country=IE.weight=lt10"
	for _, spelling := range []string{`country == "IE" && weight < 10`, "country=IE.under_10_kg", subject, subject + ".>", subject + "._abc"} {
		if pinned, err := c.Pin(ctx, "", spelling); err != nil || pinned.Subscribe != subject+".>" || pinned.Version != 1 {
			t.Fatalf("pin %s: got %+v, %v", spelling, pinned, err)
		}
	}
	for spelling, want := range map[string]string{"*.city=Cork": "many channels", "n != 1": "no one channel", "city=Cork": "cannot lie beside", "a ==": "neither"} {
		if _, err := c.Pin(ctx, "", spelling); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("pin %s: got %v, want %q", spelling, err, want)
		}
	}
	if tree, err := c.Tree(ctx, client.TreeRequest{Beneath: "country=IE.under_10_kg"}); err != nil || tree.Channels[0].Subject != subject {
		t.Errorf("beneath a word: got %+v, %v", tree, err)
	}
	for hours := range 3 {
		subscribe(t, c, fmt.Sprint("hours == ", hours))
	}
	treeAwait(t, c, subject+".hours=2")
	config.Reflection.Off = true
	testkit.Must(t, b.Reload(config))
	before := treeOf(t, c)
	b.Close()

	b = startBroker(t, config)
	c = connectClient(t, b)
	after := treeOf(t, c)
	channel, _ := treeChannel(after, subject)
	if after.Version < before.Version || after.Leaves != before.Leaves || !channel.Pinned || channel.Name != "weight=under_10_kg" || channel.Description == "" {
		t.Fatalf("before the restart %+v, after it %+v", before, after)
	}
	history, err := operator.History(ctx, c, "")
	testkit.Must(t, err)
	if r := history.Rewrites; len(r) < 2 || r[0].By != "pin" || r[1].By != "filters" || !slices.Contains(r[1].Added.Tokens, "hours=2") {
		t.Errorf("the history is %+v", r)
	}

	stock := connectStock(t, b)
	sub, err := stock.SubscribeSync(subject + ".>")
	testkit.Must(t, errors.Join(err, stock.Flush()))
	config.Reflection.Off = false
	testkit.Must(t, b.Reload(config))
	for _, levels := range []string{"", "[country weight]"} {
		if levels != "" {
			treeAwaitLevels(t, b, levels)
		}
		publish(t, c, `{"country":"IE","weight":10}`, `{"country":"IE","weight":2,"hours":1}`)
		if msg, err := sub.NextMsgWithContext(ctx); err != nil || !strings.Contains(string(msg.Data), `"weight":2`) {
			t.Fatalf("got %v, %v", msg, err)
		}
	}
	_, err = c.Unpin(ctx, "", subject)
	if testkit.Must(t, err); treeOf(t, c).Leaves == 1 {
		t.Error("the channel went while it had a subscriber")
	}
	stock.Close()
	treeAwaitLevels(t, b, "[]")
}

func TestTreePlanChangesNothing(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Reflection: reflection.Config{Off: true, Policies: map[string]reflection.Settings{"traffic": {"off": true}}}})
	c, r := connectClient(t, b), rand.New(rand.NewPCG(1, 1))
	for i := range 200 {
		publish(t, c, string(courier.Job(r, i)))
	}
	plan, err := operator.Plan(testkit.Context(t), c, wire.PlanRequest{Filters: []string{"weight < 10"}, Subscribers: 20})
	testkit.Must(t, err)
	if r := plan.Rewrites; len(r) != 1 || !slices.Contains(r[0].Added.Tokens, "weight=lt10") || r[0].Expected < 0.3 || treeOf(t, c).Version != 0 {
		t.Errorf("the plan is %+v", plan)
	}
}

func TestEachSpaceHasItsOwnTree(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Reflection: reflectionQuick()})
	c := connectClient(t, b)
	for range 3 {
		subscribe(t, c, `author == "ada"`, client.InSpace("objects"))
	}
	testkit.Eventually(t, "a branch in the tree of objects", func() bool {
		tree, err := c.Tree(testkit.Context(t), client.TreeRequest{Space: "objects"})
		_, found := treeChannel(tree, "coppice.obj.author=ada")
		return err == nil && found
	})
	if tree := treeOf(t, c); tree.Version != 0 {
		t.Errorf("the tree of events is %+v", tree)
	}
}

func TestEveryNodeFollowsTheTree(t *testing.T) {
	t.Parallel()
	config := reflectionQuick()
	delete(config.Policies, "traffic")
	brokers, _ := startCluster(t, Config{Reflection: config})
	follower := brokers[slices.IndexFunc(brokers, func(b *Broker) bool { return !b.node.Cluster.Holds() })]
	c, r := connectClient(t, follower), rand.New(rand.NewPCG(1, 1))
	for _, b := range brokers {
		asker := connectClient(t, b)
		testkit.Eventually(t, "channels for the traffic of one node, with its figures, on "+b.node.Name, func() bool {
			for i := range 50 {
				testkit.Must(t, c.Publish(t.Context(), courier.Job(r, i), nil))
			}
			tree := treeOf(t, asker)
			return tree.Leaves > 1 && tree.Channels[0].Messages > 0
		})
	}
	_, err := c.Pin(testkit.Context(t), "", "zone=north")
	testkit.Must(t, err)
	for range 3 {
		subscribe(t, c, "n < 5")
	}
	for _, b := range brokers {
		testkit.Eventually(t, "the pin above the subscribers' level", func() bool {
			return strings.HasPrefix(fmt.Sprint(b.node.Sorters[wire.Events].Tree().Fields()), "[zone n")
		})
	}
}

// A treeStamper is a policy that splits on a header that its own interceptor sets.
type treeStamper struct {
	Stamp string `yaml:"stamp"`
	// release ends the call for a message that hangs it.
	release <-chan struct{}
}

func (*treeStamper) Name() string                        { return "stamper" }
func (s *treeStamper) Tune(decode func(any) error) error { return decode(s) }

func (s *treeStamper) Plan(context.Context, *reflection.View) (*hierarchy.Plan, error) {
	field, err := filter.ParseField(`$header["stamp"]`)
	return &hierarchy.Plan{Root: hierarchy.ByValue(field, filter.StringValue(s.Stamp)), Reason: "stamped"}, err
}

func (s *treeStamper) Intercept(m *filter.Message) error {
	m.Header = filter.NewHeader(map[string][]string{"Stamp": {s.Stamp}})
	if string(m.Payload) == "boom" {
		panic("boom")
	}
	if string(m.Payload) == "hang" {
		<-s.release
	}
	return nil
}

func TestSortingOutlivesAPolicyWhoseInterceptorHangs(t *testing.T) {
	t.Parallel()
	config := Config{Listen: "127.0.0.1:0", Reflection: reflectionQuick()}
	config.Reflection.Timeout = time.Second
	config.Reflection.Custom = []func(string) reflection.Policy{func(string) reflection.Policy {
		return &treeStamper{Stamp: "red", release: t.Context().Done()}
	}}
	b := startBroker(t, config)
	c := connectClient(t, b)
	sub := subscribe(t, c, "true")
	expect := func(want string, payloads ...string) {
		publish(t, c, payloads...)
		var got []string
		for range payloads {
			m, err := sub.Next(testkit.Context(t))
			testkit.Must(t, err)
			got = append(got, string(m.Payload)+":"+m.Header.Get("Stamp"))
		}
		if strings.Join(got, " ") != want {
			t.Fatalf("got %q, not %q", got, want)
		}
	}
	expect("a:red hang: b: hang:", "a", "hang", "b", "hang")
	testkit.Eventually(t, "the report of the hang", func() bool {
		return slices.ContainsFunc(treeOf(t, c).Policies, func(p client.PolicyState) bool {
			return p.State == "disabled" && strings.Contains(p.Problem, "its interceptor took more than 1s")
		})
	})
	testkit.Must(t, b.Reload(config))
	expect("c:red", "c")
}

func TestPoliciesAreTunedAndDisabledWhileRunning(t *testing.T) {
	t.Parallel()
	config := Config{Listen: "127.0.0.1:0", Reflection: reflectionQuick()}
	config.Reflection.Custom = []func(string) reflection.Policy{func(string) reflection.Policy { return &treeStamper{Stamp: "red"} }}
	b := startBroker(t, config)
	c, ctx := connectClient(t, b), testkit.Context(t)
	sub := subscribe(t, c, "true")
	stampOn := func(payload string) string {
		publish(t, c, payload)
		m, err := sub.Next(ctx)
		testkit.Must(t, err)
		return m.Header.Get("Stamp")
	}
	tune := func(settings reflection.Settings) error {
		next := config
		next.Reflection.Policies = map[string]reflection.Settings{"stamper": settings, "traffic": {"off": true}}
		return b.Reload(next)
	}

	treeAwait(t, c, `coppice.ch.$header["stamp"]=red`)
	if err := tune(reflection.Settings{"stmap": "blue"}); err == nil || !strings.Contains(err.Error(), "stmap") || stampOn("{}") != "red" {
		t.Fatalf("a misspelt key gave %v", err)
	}
	testkit.Must(t, tune(reflection.Settings{"stamp": "blue"}))
	treeAwait(t, c, `coppice.ch.$header["stamp"]=blue`)
	if got := []string{stampOn("{}"), stampOn("boom"), stampOn("{}")}; !slices.Equal(got, []string{"blue", "", ""}) {
		t.Fatalf("around the panic the stamps are %q", got)
	}
	testkit.Eventually(t, "the report of the panic", func() bool {
		return slices.Contains(treeOf(t, c).Policies, client.PolicyState{Name: "stamper", State: "disabled", Problem: "its interceptor panicked: boom"})
	})
	if testkit.Must(t, tune(reflection.Settings{"stamp": "blue"})); stampOn("{}") != "blue" {
		t.Error("a reload did not bring the policy back")
	}
	still := config
	still.Reflection.Off = true
	if testkit.Must(t, b.Reload(still)); stampOn("{}") != "red" {
		t.Error("the interceptor went off with reflection")
	}
	testkit.Must(t, tune(reflection.Settings{"off": true}))
	if treeAwaitLevels(t, b, "[]"); stampOn("{}") != "" {
		t.Error("the interceptor outlived its policy")
	}
}
