package broker

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func TestExplainAndWarnings(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Reflection: reflectionQuick()})
	c, ctx := connectClient(t, b), testkit.Context(t)
	publish(t, c, `{"origin":"SFO","delay":45,"gate":"12"}`, `{"origin":"LAX","gate":"7"}`)
	warnings := strings.Join(subscribe(t, c, `dealy > 30 || gate == 12`).Warnings(), "\n")
	if !strings.Contains(warnings, "did you mean delay?") || !strings.Contains(warnings, "gate is compared with a number, but has always been a string") {
		t.Errorf("the warnings are %q", warnings)
	}

	for range 3 {
		subscribe(t, c, `origin == "SFO" && delay > 30`)
	}
	treeAwaitCovered(t, b, 3)
	payload := `{"origin":"SFO","delay":"45"}`
	e, err := operator.Explain(ctx, c, wire.ExplainRequest{Filter: `origin = 'SFO' AND delay > 30`, Payload: &payload})
	testkit.Must(t, err)
	if terms := e.Terms.Terms; *e.Matches || terms[0].Result != "true" || terms[1].Result != "unknown" || terms[1].Why == "" ||
		e.Channel != "coppice.ch.origin=SFO.delay=none" || !slices.Equal(e.Cover, []string{"coppice.ch.origin=SFO.delay=gt30.>"}) ||
		e.Sample.True != 1 || e.Sample.False != 1 || len(e.Warnings) > 0 {
		t.Errorf("got %+v", e)
	}
	e, err = operator.Explain(ctx, c, wire.ExplainRequest{Filter: `$header["x-type"] == "order"`, Headers: map[string][]string{"X-Type": {"order"}}})
	if err != nil || !*e.Matches || !strings.Contains(e.Served, "does not split on") {
		t.Errorf("got %+v, %v", e, err)
	}
	payload = `{"origin":`
	if _, err = operator.Explain(ctx, c, wire.ExplainRequest{Filter: "true", Payload: &payload}); err == nil {
		t.Error("a broken message was explained")
	}
}

func TestStatusCountsUnknown(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	c := connectClient(t, b)
	publish(t, c, `{}`, `{}`) // before its time
	subscribe(t, c, "n > 1")
	publish(t, c, `{"n":2}`, `{"n":0}`, `{"n":"2"}`, `{"n":null}`, `{}`)
	unknown := func() uint64 {
		status, err := c.Status(testkit.Context(t), 0, 0)
		testkit.Must(t, err)
		return status.Interests[0].Unknown
	}
	testkit.Eventually(t, "the count of unknown", func() bool { return unknown() > 0 })
	if got := unknown(); got != 3 {
		t.Fatalf("%d messages were unknown, want 3", got)
	}
	// More than are sampled, but all alike, so that the estimate can be off only by rounding.
	publish(t, c, slices.Repeat([]string{`{"m":1}`}, 5000)...)
	testkit.Eventually(t, "the estimate of unknown", func() bool { return unknown() > 4900 })
	if got := unknown(); got > 5100 {
		t.Errorf("%d messages were unknown, want about 5003", got)
	}
}

func TestTreeLeaksNothingPastABound(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.Reflection = reflectionQuick()
	b := startBroker(t, config)
	admin, bounded, ctx := connectClient(t, b, passwordOf("admin")...), connectClient(t, b, passwordOf("bounded")...), testkit.Context(t)
	for range 3 {
		subscribe(t, bounded, `plan == "unlisted"`)
	}
	for _, region := range []string{"eu", "eu", "secretland"} {
		subscribe(t, admin, fmt.Sprintf(`region == %q && kind in ["open", "secret"]`, region))
	}
	treeAwaitCovered(t, b, 3)
	publish(t, admin, `{"region":"secretland","kind":"secret","secrets":1}`, `{"secrets":2}`, `{"region":"eu","kind":"open"}`)
	if shown, _ := json.Marshal(treeOf(t, admin)); strings.Contains(string(shown), "unlisted") || !strings.Contains(string(shown), "secretland") {
		t.Errorf("the admin sees %s", shown)
	}

	tree := treeOf(t, bounded)
	fields, err := operator.Fields(ctx, bounded, "")
	testkit.Must(t, err)
	explanation, err := operator.Explain(ctx, bounded, wire.ExplainRequest{Filter: `secreds > 0 || kind != "open"`})
	testkit.Must(t, err)
	status, err := bounded.Status(ctx, 0, 0)
	testkit.Must(t, err)
	shown, _ := json.Marshal([]any{tree, fields, explanation, status.Sections, subscribe(t, bounded, "secreds > 0").Warnings()})
	if strings.Contains(string(shown), "secret") || fields.Sampled != 1 || explanation.Sample.Unknown != 1 || status.Interests[0].Unknown > 1 {
		t.Errorf("the bounded user sees %s and %+v", shown, status.Interests)
	}
	if channel, _ := treeChannel(tree, "coppice.ch.region=eu"); len(tree.Channels) != 2 || channel.Messages != 1 || tree.Channels[0].Messages != 1 {
		t.Errorf("the bounded user's tree is %+v", tree)
	}
	if _, err := operator.History(ctx, bounded, ""); err == nil {
		t.Error("the bounded user read the history")
	}
	if _, err := bounded.Tree(ctx, client.TreeRequest{Beneath: "region=secretland"}); err == nil {
		t.Error("the bounded user found a channel by guessing")
	}
}

func TestOnlyAnAdminLearnsAnothersFilterValues(t *testing.T) {
	t.Parallel()
	config := withPasswords(map[string]User{
		"admin": {Roles: []string{"admin"}}, "ann": {Roles: []string{"subscriber"}}, "bob": {Roles: []string{"subscriber"}},
		"bounded": {Roles: []string{"subscriber"}, Filter: `tenant == "acme"`},
	})
	config.Reflection = reflectionQuick()
	b, ctx := startBroker(t, config), testkit.Context(t)
	admin, ann, bob := connectClient(t, b, passwordOf("admin")...), connectClient(t, b, passwordOf("ann")...), connectClient(t, b, passwordOf("bob")...)
	anns := subscribeEach(t, ann, `tenant == "acme" && target == %q && bid > 73519`, "hushA", "hushA", "hushB")
	subscribe(t, bob, `tenant == "acme" && target != "bobs"`)
	treeAwaitCovered(t, b, 4)
	stock := connectStock(t, b, passwordOf("bob")...)
	all, messages := listenTo(t, stock, "coppice.ch.>"), []string{`{"tenant":"acme","target":"hushA","bid":80000}`, `{"tenant":"acme","target":"x","bid":1}`}
	publish(t, admin, messages...)
	expect(t, anns[0], messages[0])
	treeAwait(t, admin, "coppice.ch.tenant=acme.target=hushA.bid=gt73519")
	treeAwait(t, ann, "coppice.ch.tenant=acme.target=hushA.bid=gt73519")

	history, err := operator.History(ctx, bob, "")
	testkit.Must(t, err)
	explained, err := operator.Explain(ctx, bob, wire.ExplainRequest{Filter: `tenant == "acme" && target != "bobs"`, Payload: &messages[0]})
	testkit.Must(t, err)
	shown := []any{
		treeOf(t, bob), treeOf(t, connectClient(t, b, passwordOf("bounded")...)), history, explained.Channel, explained.Cover,
		treeStatusOf(t, bob), nextStock(t, all).Subject, nextStock(t, all).Subject,
	}
	held, err := b.node.Server.NATS().Subsz(&server.SubszOptions{Subscriptions: true}) // what the covers have told the clients
	testkit.Must(t, err)
	text, err := json.Marshal(append(shown, held))
	if err != nil || strings.Contains(string(text), "hush") || strings.Contains(string(text), "t73519") || !strings.Contains(string(text), "target=bobs") {
		t.Errorf("others see %s (%v)", text, err)
	}
	if _, err := bob.Tree(ctx, client.TreeRequest{Beneath: "tenant=acme.target=hushA"}); err == nil {
		t.Error("a guess was confirmed")
	}

	// A channel that is asked for by its value travels under that.
	byValue := listenTo(t, connectStock(t, b, passwordOf("ann")...), "coppice.ch.tenant=acme.target=hushA.>")
	publish(t, admin, messages[1], messages[0])
	expectPlain(t, byValue, messages[0])
	expect(t, anns[0], messages[0])
}

func TestAHugeExplanationIsBounded(t *testing.T) {
	t.Parallel()
	c := connectClient(t, startBroker(t, Config{}))
	terms := make([]string, 2000)
	for i := range terms {
		terms[i] = fmt.Sprintf(`pad < "%d"`, i)
	}
	payload := padded(900_000)
	e, err := operator.Explain(testkit.Context(t), c, wire.ExplainRequest{Filter: strings.Join(terms, " || "), Payload: &payload})
	if testkit.Must(t, err); *e.Matches || len(e.Terms.Terms) < 1000 || len(e.Terms.Terms[0].Why) > 200 {
		t.Errorf("got %d terms, the first %+v", len(e.Terms.Terms), e.Terms.Terms[0])
	}
}
