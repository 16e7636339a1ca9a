package reflection

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// A world runs an engine on a clock of its own, as a broker would.
type world struct {
	*testing.T
	random   *rand.Rand
	engine   *engine
	view     View
	round    time.Duration
	rewrites []decision
	checks   []review
	ids      int
}

func newWorld(t *testing.T, config Config) *world {
	t.Helper()
	engine, err := newEngine("events", config, filter.Limits{})
	testkit.Must(t, err)
	return &world{
		T: t, random: rand.New(rand.NewPCG(1, 2)), engine: engine, round: 500 * time.Millisecond,
		view: View{Now: time.Unix(1e9, 0), Tree: hierarchy.New()},
	}
}

func (w *world) parse(source string) *filter.Filter {
	w.Helper()
	f, err := filter.Parse(source)
	testkit.Must(w, err)
	return f
}

func (w *world) interest(source string) Interest {
	w.ids++
	w.view.Revision++
	return Interest{ID: fmt.Sprint(w.ids), Filter: w.parse(source), Subscribers: 1, Since: w.view.Now, Migrates: true}
}

func (w *world) subscribe(sources ...string) {
	for _, source := range sources {
		w.view.Interests = append(w.view.Interests, w.interest(source))
	}
}

func (w *world) unsubscribe(sources ...string) {
	w.view.Revision++
	w.view.Interests = slices.DeleteFunc(w.view.Interests, func(in Interest) bool { return slices.Contains(sources, in.Filter.String()) })
}

func (w *world) publish(payloads ...string) {
	for _, payload := range payloads {
		w.view.Samples = append(w.view.Samples, Sample{filter.Message{Payload: []byte(payload)}, w.view.Now, 1})
	}
	w.view.Samples, w.view.Sampled = w.view.Samples[max(0, len(w.view.Samples)-1024):], w.view.Sampled+uint64(len(payloads))
}

// run lets time pass, calling each of every before each round, and returns the number of rewrites.
func (w *world) run(long time.Duration, every ...func()) int {
	before := len(w.rewrites)
	for end := w.view.Now.Add(long); w.view.Now.Before(end); {
		w.view.Now = w.view.Now.Add(w.round)
		for _, do := range every {
			do()
		}
		rewrite, check := w.engine.Step(w.Context(), w.view)
		if rewrite != nil {
			w.rewrites, w.view.Tree = append(w.rewrites, *rewrite), rewrite.Tree
		}
		if check != nil {
			w.checks = append(w.checks, *check)
		}
	}
	return len(w.rewrites) - before
}

func (w *world) expectLevels(want string) {
	w.Helper()
	if got := strings.Trim(fmt.Sprint(w.view.Tree.Fields()), "[]"); got != want {
		w.Fatalf("the levels are %q, want %q; the rewrites were:\n%s", got, want, w.reasons())
	}
}

func (w *world) reasons() (text string) {
	for _, rewrite := range w.rewrites {
		text += fmt.Sprintln(rewrite.Policy, rewrite.Reason)
	}
	return text
}

func (w *world) expectPath(payload, want string) {
	w.Helper()
	leaf, err := w.view.Tree.Locator(filter.Limits{})(filter.Message{Payload: []byte(payload)})
	if got := w.view.Tree.Path(leaf); err != nil || got != want {
		w.Errorf("%s is on %q, want %q (%v)", payload, got, want, err)
	}
}

func (w *world) expectAllCovered() {
	w.Helper()
	for _, in := range w.view.Interests {
		if _, covered := w.view.Tree.Cover(in.Filter); !covered {
			w.Errorf("%s has no cover", in.Filter)
		}
	}
}

func (w *world) state(policy string) policyState { return w.engine.slot(policy).state(w.view.Now) }

// each makes n texts from a format with one verb, which gets the numbers from 0.
func each(n int, format string) (texts []string) {
	for i := range n {
		texts = append(texts, fmt.Sprintf(format, i))
	}
	return texts
}

func thrice(sources ...string) []string { return slices.Repeat(sources, 3) }
