package reflection

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/internal/courier"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestBranchesGrowWithinTenSecondsAndArePrunedAfterAMinute(t *testing.T) {
	w := newWorld(t, Config{})
	w.subscribe(`country == "IE"`, `country == "FR"`)
	if w.run(time.Minute) > 0 {
		t.Fatal("two subscribers grew the tree")
	}
	w.subscribe(`country == "DE"`)
	w.run(5 * time.Second)
	w.expectAllCovered()
	w.subscribe(thrice(`country == "TV"`)...)
	w.run(10 * time.Second)
	w.expectPath(`{"country":"TV"}`, "country=TV")

	w.unsubscribe(`country == "TV"`, `country == "FR"`, `country == "DE"`)
	w.run(59 * time.Second)
	w.expectPath(`{"country":"TV"}`, "country=TV")
	w.run(3 * time.Second)
	w.expectPath(`{"country":"TV"}`, "country=other")
	w.expectPath(`{"country":"IE"}`, "country=IE")
	w.unsubscribe(`country == "IE"`)
	w.run(62 * time.Second)
	w.expectLevels("")
}

func TestASubscriberThatComesBackKeepsItsBranch(t *testing.T) {
	w := newWorld(t, Config{})
	w.subscribe(each(3, "n == %d")...)
	w.run(10 * time.Second)
	for range 10 {
		w.unsubscribe("n == 1")
		rewrites := w.run(40 * time.Second)
		w.subscribe("n == 1")
		if rewrites += w.run(time.Second); rewrites > 0 {
			t.Fatal(w.reasons())
		}
	}
}

func TestTreeFollowsTheCrowd(t *testing.T) {
	w := newWorld(t, Config{})
	const job = `{"country":"IE","city":"Dublin","days":1,"weight":4,"hours":1}`
	for range 3 {
		w.subscribe(courier.Continental()...)
		w.run(10 * time.Second)
		w.expectAllCovered()
		w.unsubscribe(courier.Metropolitan()...)
		w.run(15 * time.Second)
		w.expectPath(job, "country=IE.city=Dublin.days=le2")

		w.unsubscribe(courier.Continental()...)
		w.subscribe(courier.Metropolitan()...)
		w.run(10 * time.Second)
		w.expectPath(job, "weight=lt10.hours=le2")
		w.expectAllCovered()
	}
	if rewrites := w.run(time.Hour); rewrites > 0 {
		t.Errorf("steady demand caused %d rewrites", rewrites)
	}
}

func TestLevelsAreOrderedByWhatTheySave(t *testing.T) {
	w := newWorld(t, Config{})
	w.subscribe(thrice("b == 1 && a == 1")...)
	w.run(10 * time.Second)
	w.expectLevels("b a") // as written, while nothing else tells them apart
	w.subscribe(each(5, "a == %d")...)
	w.run(10 * time.Second)
	w.expectLevels("a b")
	w.subscribe(thrice("b == 2")...)
	w.run(20 * time.Second)
	w.expectLevels("a b")
	for i := range 3 {
		w.view.Interests[len(w.view.Interests)-1-i].Share = 0.9
	}
	w.run(30 * time.Second)
	w.expectLevels("b a")
	w.expectAllCovered()
}

func TestKindsOfMessageGetTheirOwnSubtrees(t *testing.T) {
	w := newWorld(t, Config{})
	w.subscribe(thrice(`type == "job" && weight < 10`, `type == "quake" && mag >= 4.5`)...)
	w.run(10 * time.Second)
	w.expectPath(`{"type":"job","weight":1}`, "type=job.weight=lt10")
	w.expectPath(`{"type":"quake","mag":5}`, "type=quake.mag=ge4_5")
	w.expectPath(`{"type":"song"}`, "type=other")

	w.subscribe(thrice(`urgent`)...)
	w.run(10 * time.Second)
	w.expectPath(`{"type":"job","weight":1,"urgent":false}`, "type=job.urgent=false.weight=lt10")
	w.expectPath(`{"type":"quake","mag":5}`, "type=quake.urgent=none.mag=ge4_5")
	w.expectAllCovered()
}

func TestRewritesStopOnAnySteadyDemand(t *testing.T) {
	for seed := 0; seed < 60; seed += map[bool]int{true: 1, false: 7}[testkit.Long()] {
		w := newWorld(t, Config{Limits: Limits{Depth: 2 + seed%4, Channels: 50 << (seed % 10)}})
		w.round = 2 * time.Second
		for wave := range 3 {
			for range 5 + seed {
				var terms []string
				for _, field := range w.random.Perm(6)[:1+w.random.IntN(3)] {
					operator := []string{"==", "==", "!=", "<", ">="}[w.random.IntN(2+3*(field%2))]
					terms = append(terms, fmt.Sprintf("f%d %s %d", field, operator, (seed+w.random.IntN(4+wave))%7))
				}
				w.subscribe(strings.Join(terms, []string{" && ", " && ", " || "}[w.random.IntN(3)]))
			}
			w.run(10 * time.Second)
		}
		w.run(3 * time.Minute)
		if rewrites := w.run(3 * time.Minute); rewrites > 0 || w.state("filters") != (policyState{Name: "filters", State: "on"}) {
			t.Fatalf("seed %d: %+v after:\n%s", seed, w.state("filters"), w.reasons())
		}
	}
}

func TestFleetingInterestsDoNotDriveTheTree(t *testing.T) {
	w := newWorld(t, Config{})
	fleeting := func() {
		w.unsubscribe(`n == 9`)
		w.subscribe(thrice(`n == 9`)...)
	}
	if w.run(5*time.Minute, fleeting) > 0 {
		t.Fatal(w.reasons())
	}
	w.subscribe(thrice(`n == 1`)...)
	w.run(10*time.Second, fleeting)
	w.expectPath(`{"n":1}`, "n=1")
	w.expectPath(`{"n":9}`, "n=other")
}

func TestRewritesStayRareWhile5000InterestsChangeEveryMinute(t *testing.T) {
	for name, source := range map[string]func(w *world) string{
		"cities": func(w *world) string {
			return fmt.Sprintf("city == %d && weight < %d", w.random.IntN(200), 5*w.random.IntN(6))
		},
		"ids": func(w *world) string { return fmt.Sprintf("id == %d", w.random.IntN(2500)) },
		"boxes": func(w *world) string {
			x, y := w.random.Float64(), w.random.Float64()
			return fmt.Sprintf("x > %f && x < %f && y > %f && y < %f && weight < %d", x, x+0.1, y, y+0.1, w.random.IntN(50))
		},
	} {
		t.Run(name, func(t *testing.T) {
			if t.Parallel(); name != "ids" && !testkit.Long() {
				t.Skip("set COPPICE_LONG=1")
			}
			w, next := newWorld(t, Config{}), 0
			for range 5000 {
				w.subscribe(source(w))
			}
			change := func() {
				for range 5000 * w.round / time.Minute {
					w.view.Interests[next%5000], next = w.interest(source(w)), next+1
				}
			}
			w.round = 1500 * time.Millisecond
			first := w.run(15*time.Second, change)
			w.round = 5 * time.Second
			if later := w.run(150*time.Second, change); first > 4 || later > 2 {
				t.Errorf("%d rewrites at first and %d later:\n%s", first, later, w.reasons())
			}
		})
	}
}

func TestLimits(t *testing.T) {
	w := newWorld(t, Config{Limits: Limits{Depth: 3, Channels: 100, RewritesPerMinute: 2}})
	for i, field := range []string{"a", "b", "c", "d"} {
		w.subscribe(each(7-i, field+" == %d")...)
	}
	w.run(10 * time.Second)
	w.expectLevels("a b")
	n := 100
	if rewrites := w.run(2*time.Minute, func() { n++; w.subscribe(fmt.Sprint("a == ", n%150)) }); rewrites > 4 || w.view.Tree.Leaves() > 100 {
		t.Errorf("%d rewrites, %d leaves", rewrites, w.view.Tree.Leaves())
	}
}

func TestASharedValueGetsItsBranchAmongTooMany(t *testing.T) {
	w := newWorld(t, Config{})
	w.subscribe(each(1024, "id == %d")...)
	w.run(10 * time.Second)
	w.expectAllCovered()
	w.subscribe(append(each(500, "id == 5%04d"), thrice("id == -1")...)...)
	w.run(10 * time.Second)
	w.expectPath(`{"id":-1}`, "id=-1")
	if leaves := w.view.Tree.Leaves(); leaves != 1026 {
		t.Errorf("%d leaves", leaves)
	}
}
