package reflection

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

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

func TestTrafficGrowsChannelsUntilSubscribersCome(t *testing.T) {
	w := newWorld(t, Config{})
	w.publishOrders()
	w.run(time.Second)
	w.expectLevels("region paid")
	w.expectPath(order(4), "region=b.paid=true")
	w.round = 5 * time.Second
	if w.run(5*time.Minute, w.publishOrders) > 0 {
		t.Fatal(w.reasons())
	}

	w.subscribe(thrice("weight < 10")...)
	if rewrites := w.run(5*time.Minute, w.publishOrders); rewrites != 1 {
		t.Fatal(w.reasons())
	}
	w.expectLevels("weight")
	w.unsubscribe("weight < 10")
	w.run(80*time.Second, w.publishOrders)
	w.expectLevels("region paid")
	w.run(11 * time.Minute)
	w.expectLevels("")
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

func TestTrafficAnalysisOnPublicData(t *testing.T) {
	for name, never := range map[string]string{
		"flights": "date delay distance", "earthquakes": "id time updated code url ids", "football": "date",
		"birdstrikes": "Date", "github-webhooks": "id _at url sha",
	} {
		text, err := os.ReadFile(testkit.Data(t, "events/"+name+".jsonl"))
		testkit.Must(t, err)
		w, lines := newWorld(t, Config{}), strings.Split(strings.TrimSpace(string(text)), "\n")
		for _, i := range w.random.Perm(len(lines))[:min(len(lines), 512)] {
			w.publish(lines[i])
		}
		w.run(time.Second)
		if leaves := w.view.Tree.Leaves(); leaves < 4 || leaves > 100 {
			t.Errorf("%s: %d leaves", name, leaves)
		}
		for _, field := range w.view.Tree.Fields() {
			for word := range strings.FieldsSeq(never) {
				if strings.HasSuffix(strings.Trim(field.String(), "`"), word) {
					t.Errorf("%s is split on %s", name, field)
				}
			}
		}
		t.Log(name, w.view.Tree.Fields(), w.view.Tree.Leaves())
	}
}
