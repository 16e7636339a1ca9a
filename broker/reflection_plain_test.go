package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func listenTo(t *testing.T, nc *nats.Conn, subject string) *nats.Subscription {
	t.Helper()
	sub, err := nc.SubscribeSync(subject)
	testkit.Must(t, errors.Join(err, nc.Flush()))
	return sub
}

func expectPlain(t *testing.T, sub *nats.Subscription, want ...string) {
	t.Helper()
	for _, payload := range want {
		if m := nextStock(t, sub); string(m.Data) != payload {
			t.Fatalf("%s got %s on %s, want %s", sub.Subject, m.Data, m.Subject, payload)
		}
	}
}

func expectRefusal(t *testing.T, sub *nats.Subscription, words string) {
	t.Helper()
	if m := nextStock(t, sub); !strings.Contains(m.Header.Get(wire.HeaderServiceError), words) {
		t.Fatalf("%s got %s, want a refusal with %q", sub.Subject, m.Data, words)
	}
}

func treeStatusOf(t *testing.T, c *client.Client) operator.TreeStatus {
	t.Helper()
	status, err := c.Status(testkit.Context(t), 0, 0)
	testkit.Must(t, err)
	var trees []operator.TreeStatus
	testkit.Must(t, json.Unmarshal(status.Sections["tree"], &trees))
	return trees[0]
}

func subscribeEach(t *testing.T, c *client.Client, format string, values ...any) (subs []*client.Subscription) {
	t.Helper()
	for _, value := range values {
		subs = append(subs, subscribe(t, c, fmt.Sprintf(format, value)))
	}
	return subs
}

func closeAll(subs []*client.Subscription) {
	for _, sub := range subs {
		sub.Close()
	}
}

func TestAChannelKeepsItsMeaningWhileAPlainSubscriberListens(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			var brokers []*Broker
			if config := (Config{Reflection: reflectionQuick()}); nodes == 1 {
				brokers = append(brokers, startBroker(t, config))
			} else {
				brokers, _ = startCluster(t, config)
			}
			b := brokers[max(slices.IndexFunc(brokers, func(b *Broker) bool { return !b.node.Holds() }), 0)]
			c, stock := connectClient(t, b), connectStock(t, b)
			first := subscribeEach(t, c, `origin == %q && late`, "SFO", "LAX", "JFK")
			treeAwaitCovered(t, b, 3)
			sfo, other := listenTo(t, stock, "coppice.ch.origin=SFO.>"), listenTo(t, stock, "coppice.ch.origin=other.>")
			late := listenTo(t, stock, "coppice.ch.*.late=true.>")
			testkit.Eventually(t, "the subscribers to be counted", func() bool {
				channel, _ := treeChannel(treeOf(t, c), "coppice.ch.origin=other")
				return channel.Plain == 1 && channel.Subscribers == 1 && treeStatusOf(t, c).Subscribers == 3
			})

			// The demand that grew the channels goes, and other demand would split the tree otherwise.
			closeAll(first)
			second := slices.Concat(subscribeEach(t, c, "delay > %d", 0, 10, 20, 30), subscribeEach(t, c, `origin == %q`, "ORD", "DFW", "ATL"))
			testkit.Eventually(t, "the new demand to be served", func() bool {
				return !slices.ContainsFunc(b.node.Interests.All(), func(in *interest.Interest) bool { return !in.Counters.Covered.Load() })
			})
			flights := []string{`{"origin":"LAX","late":true}`, `{"origin":"ORD","delay":15}`, `{"origin":"SFO"}`, `{"origin":"BOS","late":true,"delay":1}`}
			publish(t, c, flights...)
			expectPlain(t, sfo, flights[2])
			expectPlain(t, other, flights[1], flights[3])
			expectPlain(t, late, flights[0], flights[3])
			expect(t, second[0], flights[1], flights[3])
			expect(t, second[4], flights[1])

			clashing := listenTo(t, stock, "coppice.ch.city=Cork.>")
			expectRefusal(t, clashing, "cannot lie beside")
			if _, err := c.Pin(testkit.Context(t), "", "origin=ORD"); err == nil || !strings.Contains(err.Error(), "tree name") {
				t.Errorf("a pin that takes from other gave %v", err)
			}
			closeAll(second)
			stock.Close()
			treeAwaitLevels(t, b, "[]")
		})
	}
}

func TestAPlainSubscriberGrowsItsChannelOrIsTold(t *testing.T) {
	t.Parallel()
	config := Config{Reflection: reflectionQuick()}
	config.Reflection.Policies["filters"]["prune_after"] = "1h"
	secret, err := filter.ParseField("salary")
	testkit.Must(t, err)
	config.Reflection.Fields.Never = []filter.Field{secret}
	b := startBroker(t, config)
	c, stock := connectClient(t, b), connectStock(t, b)
	for subject, words := range map[string]string{
		"coppice.ch.colour=other.>": "does not say what it would hold", "coppice.ch.salary=gt9.>": "keeps the tree from splitting on salary",
		"coppice.ch.Cork.>": "not a channel's token", "coppice.ch.*.n=1.>": "no split where the * is",
	} {
		sub := listenTo(t, stock, subject)
		expectRefusal(t, sub, words)
		testkit.Must(t, sub.Unsubscribe())
	}
	bare, unknown := listenTo(t, stock, "coppice.ch.n=7"), listenTo(t, stock, "coppice.named.nothing")
	expectRefusal(t, bare, "end its path with .>")
	expectRefusal(t, unknown, "there is no named channel nothing")
	if status := treeStatusOf(t, c); status.Subscribers != 0 || len(status.Subjects) != 2 || status.Subjects[0].Refused == "" {
		t.Errorf("got %+v", status)
	}

	// Each clashes with the one before, whose channel lingers but gives way. None misses the message that follows at once.
	for _, field := range []string{"a", "b", "c"} {
		sub, payload := listenTo(t, stock, "coppice.ch."+field+"=ge1~lt5.>"), fmt.Sprintf(`{%q:1}`, field)
		publish(t, c, fmt.Sprintf(`{%q:5}`, field), payload)
		expectPlain(t, sub, payload)
		testkit.Must(t, sub.Unsubscribe())
	}

	// MQTT can only spell the slash of a nested field as the end of a token.
	all, dotted := listenTo(t, stock, "coppice.ch.>"), listenTo(t, stock, "coppice.ch.properties.net=ak.>")
	quakes := []string{`{"properties":{"net":"ak"}}`, `{"properties":{"net":"ci"}}`, `{"properties":{"net":"ak"},"n":2}`}
	publish(t, c, quakes...)
	expectPlain(t, dotted, quakes[0], quakes[2])
	expectPlain(t, all, quakes...)
	slashed := listenTo(t, stock, "coppice.ch.properties/net=ak.>")
	publish(t, c, quakes...)
	expectPlain(t, dotted, quakes[0], quakes[2])
	expectPlain(t, slashed, quakes[0], quakes[2])
}

func TestAPinTakesNoCoversAway(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Reflection: reflectionQuick()})
	c, ctx := connectClient(t, b), testkit.Context(t)
	for i := range 20 {
		subscribe(t, c, fmt.Sprintf(`origin == "A%d"`, i))
	}
	var delayed []*client.Subscription
	for i := range 30 {
		delayed = append(delayed, subscribe(t, c, fmt.Sprint("delay > ", 10*(i%15))))
	}
	treeAwaitCovered(t, b, 50)
	_, err := c.Pin(ctx, "", `origin == "SFO" && distance > 1000`)
	testkit.Must(t, err)
	treeAwaitCovered(t, b, 50)
	events := b.node.Sorters[wire.Events]
	before := events.Counts()
	flights := []string{`{"origin":"SFO","distance":2000,"delay":200}`, `{"origin":"SFO","delay":200}`, `{"origin":"A1","delay":200}`}
	publish(t, c, flights...)
	for _, sub := range delayed {
		expect(t, sub, flights...)
	}
	if after := events.Counts(); after.PrivatePublishes != before.PrivatePublishes || after.ChannelPublishes != before.ChannelPublishes+3 {
		t.Errorf("before the messages %+v, after them %+v", before, after)
	}
	for _, clashing := range []string{"delay > 5", `origin == "SFO" && distance > 2000`, "n != 1"} {
		if _, err := c.Pin(ctx, "", clashing); err == nil || !strings.Contains(err.Error(), "coppice tree name") {
			t.Errorf("pin %s: got %v", clashing, err)
		}
	}
}

func TestAMessageOfTwoKindsReachesTheSubscribersOfBoth(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Reflection: reflectionQuick()})
	c := connectClient(t, b)
	publish(t, c, slices.Repeat([]string{`{"origin":"BOS"}`, `{"mag":0}`}, 200)...)
	flights, quakes := subscribeEach(t, c, "origin == %q", "SFO", "SFO", "SFO", "LAX"), subscribeEach(t, c, "mag > %d", 4, 4, 4)
	treeAwait(t, c, "coppice.ch.origin=none.mag=gt4")
	treeAwaitCovered(t, b, 7)
	if tree := treeOf(t, c); tree.Leaves != 6 {
		t.Errorf("got %+v", tree)
	}
	messages := []string{`{"origin":"SFO"}`, `{"origin":"SFO","mag":5}`, `{"mag":5}`}
	publish(t, c, slices.Concat(messages, messages)...)
	expect(t, flights[0], slices.Repeat(messages[:2], 2)...)
	expect(t, quakes[0], slices.Repeat(messages[1:], 2)...)
}

func TestACrowdThatCannotMigrateShapesNothing(t *testing.T) {
	t.Parallel()
	config := Config{Listen: "127.0.0.1:0", Reflection: reflectionQuick()}
	config.Reflection.Off = true
	b := startBroker(t, config)
	c, stock := connectClient(t, b), connectStock(t, b)
	for i := range 60 {
		listenTo(t, stock, wire.Where(fmt.Sprint("a == ", i)))
	}
	awaitSubscribers(t, b, 60)
	config.Reflection.Off = false
	testkit.Must(t, b.Reload(config))
	subscribeEach(t, c, "b == %d", 1, 2, 3)
	treeAwaitCovered(t, b, 3)
	treeAwaitLevels(t, b, "[b]")
}
