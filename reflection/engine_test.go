package reflection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/testkit"
)

type scripted struct {
	name string
	plan func(context.Context, *View) (*hierarchy.Plan, error)
}

func (s scripted) Name() string { return s.name }

func (s scripted) Plan(ctx context.Context, v *View) (*hierarchy.Plan, error) { return s.plan(ctx, v) }

func with(policies ...scripted) Config {
	config := Config{Timeout: testkit.Patience, Policies: map[string]Settings{"traffic": {"off": true}}}
	for _, policy := range policies {
		config.Custom = append(config.Custom, func(string) Policy { return policy })
	}
	return config
}

func splitOn(name string, values int) *hierarchy.Plan {
	field, _ := filter.ParseField(name)
	var numbers []filter.Value
	for i := range values {
		numbers = append(numbers, filter.IntValue(int64(i)))
	}
	return &hierarchy.Plan{Root: hierarchy.ByValue(field, numbers...), Reason: "split on " + name}
}

// sortTraffic publishes messages that each match five subscribers. Every ten seconds it measures the tree as a broker
// would find it: one with few channels saves, and one with many does not.
func (w *world) sortTraffic() {
	for range 100 {
		w.publish(fmt.Sprintf(`{"kind":%d,"serial":%d}`, w.random.IntN(4), w.random.IntN(1000)))
	}
	if leaves := w.view.Tree.Leaves(); leaves > 1 && leaves < warmChannels {
		w.measure(0.4)
	} else {
		w.measure(-0.02)
	}
}

func (w *world) measure(saved float64) {
	if version := w.view.Tree.Version(); version > 0 && w.view.Now.Unix()%10 == 0 && (w.view.measured == nil || w.view.measured.To != version) {
		w.view.measured = &measurement{version, version, saved}
	}
}

func TestTheGuardJudgesRewritesThatComeFast(t *testing.T) {
	values := 0
	w := newWorld(t, with(scripted{"restless", func(context.Context, *View) (*hierarchy.Plan, error) {
		if values == 0 {
			return nil, nil
		}
		values++
		return splitOn("serial", values), nil
	}}))
	w.subscribe(slices.Repeat(each(4, "kind == %d"), 5)...)
	w.run(20*time.Second, w.sortTraffic)
	values = 900
	if rewrites := w.run(time.Minute, w.sortTraffic); rewrites < 3 || rewrites > 6 || !w.checks[1].Undone {
		t.Fatalf("checked %+v after:\n%s", w.checks, w.reasons())
	}
	w.expectLevels("kind")
}

func TestTheGuardGoesByTheMeasurement(t *testing.T) {
	w := newWorld(t, with(scripted{"eager", func(context.Context, *View) (*hierarchy.Plan, error) { return splitOn("serial", 1000), nil }}))
	w.subscribe(slices.Repeat(each(4, "kind == %d"), 5)...)
	w.run(time.Minute, func() {
		w.publish(fmt.Sprintf(`{"kind":%d,"serial":%d}`, w.random.IntN(4), w.random.IntN(1000)))
		w.measure(0.4) // whatever the model says
	})
	w.expectLevels("kind serial")
}

func TestARewriteThatMadeSortingDearerIsUndone(t *testing.T) {
	eager := false
	w := newWorld(t, with(scripted{"eager", func(context.Context, *View) (*hierarchy.Plan, error) {
		if !eager {
			return nil, nil
		}
		plan := splitOn("serial", 1000)
		plan.Saving = 0.5
		return plan, nil
	}}))
	w.subscribe(slices.Repeat(each(4, "kind == %d"), 5)...)
	w.run(20*time.Second, w.sortTraffic)
	if len(w.checks) != 1 || w.checks[0].Undone || w.rewrites[0].Saving < 0.2 {
		t.Fatalf("expected %v, checked %+v", w.rewrites[0].Saving, w.checks)
	}

	eager = true
	w.run(5*time.Second, w.sortTraffic)
	w.expectLevels("kind serial")
	w.run(15*time.Second, w.sortTraffic)
	w.expectLevels("kind")
	if check := w.checks[1]; !check.Undone || check.Saved > 0 || w.rewrites[1].Saving != 0.5 {
		t.Fatalf("got %+v", check)
	}
	w.round = 5 * time.Second
	if w.run(9*time.Minute) > 0 || !strings.Contains(w.state("eager").Problem, "lately made sorting dearer") {
		t.Fatalf("%+v after:\n%s", w.state("eager"), w.reasons())
	}
	// It may try again after 10 minutes, and then after 20.
	if rewrites := w.run(18*time.Minute, w.sortTraffic); rewrites != 2 {
		t.Fatal(w.reasons())
	}
}

func TestPromisedBranchesAreNotUndoneForTheCostOfTheirLevels(t *testing.T) {
	w := newWorld(t, Config{Cost: Cost{Level: 1}, Policies: with().Policies})
	w.subscribe(thrice("a == 1 && b == 1 && c == 1")...)
	w.run(time.Minute, func() { w.publish(each(100, `{"n":%d}`)...); w.measure(-0.5) })
	if w.expectLevels("a b c"); len(w.checks) != 1 || w.checks[0].Saved > -tolerance {
		t.Errorf("got %+v", w.checks)
	}
}

func TestPoliciesThatChaseEachOtherAreStopped(t *testing.T) {
	follow := func(name, other string, present bool) scripted {
		return scripted{name, func(_ context.Context, v *View) (*hierarchy.Plan, error) {
			if slices.Contains(v.Tree.Policies(), other) == present {
				return splitOn(name, 2), nil
			}
			return &hierarchy.Plan{}, nil
		}}
	}
	for _, churn := range []uint64{0, 1} {
		w := newWorld(t, with(follow("shy", "keen", false), follow("keen", "shy", true)))
		first := w.run(time.Minute, func() { w.view.Revision += churn })
		if later := w.run(8 * time.Minute); first > 12 || later > 0 || w.state("keen").State != "held" || w.state("shy").State != "on" {
			t.Errorf("%d rewrites, then %d: %+v", first, later, w.engine.Policies(w.view.Now))
		}
	}
}

func TestAFaultyPolicyIsDisabledAndTheRestCarryOn(t *testing.T) {
	loop := splitOn("n", 2)
	loop.Root.Next = loop.Root
	for want, plan := range map[policyState]func(context.Context, *View) (*hierarchy.Plan, error){
		{"faulty", "disabled", "it panicked: oops"}: func(context.Context, *View) (*hierarchy.Plan, error) { panic("oops") },
		{"faulty", "disabled", "it took more than"}: func(context.Context, *View) (*hierarchy.Plan, error) {
			<-t.Context().Done()
			return nil, nil
		},
		{"faulty", "on", "no luck"}:                func(context.Context, *View) (*hierarchy.Plan, error) { return nil, errors.New("no luck") },
		{"faulty", "on", "the plan is not a tree"}: func(context.Context, *View) (*hierarchy.Plan, error) { return loop, nil },
	} {
		config := with(scripted{"faulty", plan})
		if strings.Contains(want.Problem, "took") {
			config.Timeout = time.Millisecond
		}
		w := newWorld(t, config)
		w.subscribe(thrice("a == 1")...)
		w.run(10 * time.Second)
		w.expectLevels("a")
		if got := w.state("faulty"); got.State != want.State || !strings.HasPrefix(got.Problem, want.Problem) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if testkit.Must(t, w.engine.Configure(config)); w.state("faulty").State != "on" {
			t.Error("the policy was not given another chance")
		}
	}
}

func TestSwitchingPoliciesOff(t *testing.T) {
	w := newWorld(t, Config{})
	w.subscribe(thrice("a == 1")...)
	w.run(10 * time.Second)
	testkit.Must(t, w.engine.Configure(Config{Off: true}))
	w.subscribe(thrice("b == 1")...)
	rewrites, err := w.engine.forDryRun().DryRun(t.Context(), w.view)
	if err != nil || len(rewrites) != 1 || len(rewrites[0].Tree.Fields()) != 2 || w.run(time.Minute) > 0 {
		t.Fatalf("got %+v, %v", rewrites, err)
	}
	testkit.Must(t, w.engine.Configure(Config{Policies: map[string]Settings{"filters": {"off": true}}}))
	w.run(time.Second)
	w.expectLevels("")
}

func TestBadConfigs(t *testing.T) {
	for want, config := range map[string]Config{
		`no policy "filter"; this broker has filters, traffic`: {Policies: map[string]Settings{"filter": {}}},
		"policies.filters: field setle not found; its keys":    {Policies: map[string]Settings{"filters": {"setle": "1s"}}},
		`"3" is not a length of time`:                          {Policies: map[string]Settings{"filters": {"settle": 3}}},
		"at least 1":                                           {Policies: map[string]Settings{"filters": {"subscribers": 0}}},
		"write true or false":                                  {Policies: map[string]Settings{"traffic": {"off": "maybe"}}},
		"limits.depth is 99":                                   {Limits: Limits{Depth: 99}},
		"rewrites_per_minute must not be negative":             {Limits: Limits{RewritesPerMinute: -1}},
		"not one value or one range":                           {Vocabulary: Vocabulary{{Name: "odd", Means: "n % 2 == 1"}}},
		"give it either":                                       {Vocabulary: Vocabulary{{Name: "bare"}}},
		`the name "a" twice`:                                   {Vocabulary: Vocabulary{{Name: "a", Field: "x"}, {Name: "a", Field: "y"}}},
		"both split and never":                                 {Fields: Fields{Split: fieldList(t, "a.b"), Never: fieldList(t, "a")}},
		"cannot name a channel":                                {Named: []Named{{Name: "a b", Filter: "true"}}},
		"another has that name":                                {Named: []Named{{Name: "a", Filter: "true"}, {Name: "a", Filter: "true"}}},
		`does not say what "b" means`:                          {Named: []Named{{Name: "a.b"}}, Vocabulary: Vocabulary{{Name: "a", Means: "n == 1"}}},
		"a name of its own":                                    with(scripted{name: "filters"}),
		"panicked":                                             {Custom: []func(string) Policy{nil}},
	} {
		if err := config.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
