package reflection

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// order has two fields that divide it, and ids and times that would too, were they not what they are.
func order(i int) string {
	return fmt.Sprintf(`{"n":%d,"ref":"r%[1]d","tenant_id":%d,"shopId":"s%[2]d","day":"2026-01-0%[2]d","epoch":170000000%[2]d,`+
		`"trace":"0af7651916cd43dd%[2]d","same":"x","weight":%d,"region":"%c","paid":%t}`, i, i%7, i%40, 'a'+i%3, i%2 == 0)
}

func (w *world) publishOrders() {
	for range 200 {
		w.publish(order(w.random.IntN(1e6)))
	}
}

func TestTrafficGrowsChannelsBeneathAndBesideThoseOfSubscribers(t *testing.T) {
	w := newWorld(t, Config{})
	w.publishOrders()
	w.run(time.Second)
	w.expectLevels("region weight")
	w.expectPath(order(4), "region=b.weight=lt10")
	w.round = 5 * time.Second
	if w.run(5*time.Minute, w.publishOrders) > 0 {
		t.Fatal(w.reasons())
	}

	w.subscribe(thrice(`region == "a"`)...)
	if rewrites := w.run(5*time.Minute, w.publishOrders); rewrites > 3 {
		t.Fatal(w.reasons())
	}
	w.expectAllCovered()
	w.expectPath(order(3), "region=a.weight=lt10")
	w.expectPath(order(4), "region=other.weight=lt10.paid=true")
	w.unsubscribe(`region == "a"`)
	w.run(80*time.Second, w.publishOrders)
	w.expectLevels("region weight")
	w.run(11 * time.Minute)
	w.expectLevels("")
}

func fieldList(t *testing.T, names ...string) (fields []filter.Field) {
	for _, name := range names {
		field, err := filter.ParseField(name)
		testkit.Must(t, err)
		fields = append(fields, field)
	}
	return fields
}

func TestTheConfigNamesFieldsToSplitOnAndFieldsToAvoid(t *testing.T) {
	config := with(scripted{"fixed", func(context.Context, *View) (*hierarchy.Plan, error) { return splitOn("weight", 2), nil }})
	w := newWorld(t, config)
	w.subscribe(thrice(`region == "a"`, `customer.tier == 1`)...)
	w.run(10*time.Second, w.publishOrders)
	w.expectLevels("customer.tier region weight")

	config.Policies = nil
	config.Fields = Fields{Split: fieldList(t, "tenant_id", "paid"), Never: fieldList(t, "region", "customer", "weight")}
	testkit.Must(t, w.engine.Configure(config))
	w.run(30*time.Second, w.publishOrders)
	w.expectLevels("tenant_id paid")
	w.expectPath(order(4), "tenant_id=4.paid=true")
	if problem := w.state("fixed").Problem; !strings.Contains(problem, "reflection.fields.never") {
		t.Errorf("the policy's problem is %q", problem)
	}
}

func TestSecretsAndAddressesNeverBecomeChannelsUnasked(t *testing.T) {
	for field, format := range map[string]string{
		"accessToken": "t%d", "user.api_key": "k%d", "PASSWORD": "p%d", "refreshtoken": "r%d", "sessionId": "s%d", "billing.email": "e%d",
		"phone_number": "n%d", "clientIP": "i%d", "street": "s%d", "who": "ann%d@example.org", "peer": "10.0.0.%d", "peer6": "fe80::%d",
		"callback": "https://example.org/%d", "tel2": "+353 21 555 010%d", "a": "sk_live_abc%d", "b": "Zk3Jx9Qm2Lp8Vt5Rn7Wy%dA",
		"c": "eyJhbGciOi%d", "d": "4111 1111 1111 111%d", "e": "1%d Main Street", "f": "IE29AIBK9311521234567%d",
	} {
		w := newWorld(t, Config{})
		for i := range 120 {
			payload := fmt.Sprintf("%q", fmt.Sprintf(format, i%3))
			for _, key := range slices.Backward(strings.Split(field, ".")) {
				payload = fmt.Sprintf("{%q:%s}", key, payload)
			}
			w.publish(payload)
		}
		w.subscribe(each(3, field+` == "`+format+`"`)...)
		if w.run(5*time.Second) > 0 {
			t.Errorf("%s grew:\n%s", field, w.reasons())
		}
		testkit.Must(t, w.engine.Configure(Config{Fields: Fields{Split: fieldList(t, field)}}))
		w.run(5 * time.Second)
		w.expectAllCovered()
	}
	for _, name := range []string{"author", "address.city", "shipping", "zip", "key", "card.type", "passenger_count", "tokenizer"} {
		if sensitiveName(fieldList(t, name)[0]) {
			t.Errorf("%s is taken for a secret", name)
		}
	}
	for _, text := range []string{"Cork", "1.2.3", "550e8400-e29b-41d4-a716-446655440000", "pull_request_review_comment", "InternationalDepartures2"} {
		if sensitiveValue(filter.StringValue(text)) {
			t.Errorf("%s is taken for a secret", text)
		}
	}
}

func TestTrafficAnalysisUsesTheVocabulary(t *testing.T) {
	w := newWorld(t, Config{
		Vocabulary: Vocabulary{{Name: "light", Means: "weight < 10"}, {Name: "heavy", Means: "weight >= 25"}},
		Policies:   map[string]Settings{"traffic": {"ignore": []string{"region"}, "depth": 1}},
	})
	w.publishOrders()
	w.run(time.Second)
	w.expectPath(order(4), "weight=lt10")
	light, _ := w.view.Tree.Channel("weight=lt10")
	if _, branch := w.engine.config.Vocabulary.Namer()(light); branch.Name != "light" {
		t.Errorf("the branch is named %+v", branch)
	}
}
