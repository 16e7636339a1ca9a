package filter_test

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/coppice-mq/coppice/filter"
)

// TestMain seeds the property tests; -rapid.seed=0 draws a fresh seed.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true", "rapid.shrinktime": "3s"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

type sample struct {
	filter.Message
	world
}

func drawSamples(t *rapid.T, n int) []sample {
	samples := make([]sample, n)
	for i := range samples {
		doc := drawObject(t, 1)
		s := sample{payload(doc), world{payload: decode(doc)}}
		if value := oneOf(t, "1", "2.5", "a", "ab", "02", "true", ""); value != "" {
			s.Header, s.header = filter.NewHeader(map[string][]string{"x-H": {value}}), map[string]string{"x-h": value}
		}
		if upTo(t, 3) > 0 {
			s.taken = time.Unix(int64(upTo(t, 3)), int64(upTo(t, 1))*5e8)
			s.Time = s.taken
		}
		samples[i] = s
	}
	return samples
}

// lenient takes the terms that can never hold, of which chance makes many.
var lenient = filter.Limits{Lenient: true}

func drawFilter(t *rapid.T) (*filter.Filter, expression) {
	e := drawCondition(t, upTo(t, 3), false)
	f, err := lenient.Parse(e.src)
	if err != nil {
		t.Fatalf("%s: %v", e.src, err)
	}
	return f, e
}

func (e expression) matches(s sample) bool { return e.eval(s.world) == any(true) }

func TestEvaluatorEqualsOracle(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		samples := drawSamples(t, 15)
		for range 15 {
			f, e := drawFilter(t)
			canonical, err := lenient.Parse(f.Canonical())
			if err != nil || canonical.Canonical() != f.Canonical() {
				t.Fatalf("%s: its canonical form %s does not parse back: %v", f, f.Canonical(), err)
			}
			for _, s := range samples {
				want := map[any]filter.Truth{true: filter.True, false: filter.False}[e.eval(s.world)]
				got, err := f.Match(s.Message)
				x, explainErr := canonical.Explain(s.Message)
				if err != nil || explainErr != nil || got != (want == filter.True) || x.Result != want {
					t.Fatalf("%s on %q %s: matched %v (%v), explained %v (%v); want %v", f, s.Header, s.Payload, got, err, x, explainErr, want)
				}
			}
		}
	})
}

func TestIndexEqualsOracle(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		ix := filter.NewIndex[int](filter.Limits{})
		matcher := ix.NewMatcher()
		var filters []expression
		live := map[int]filter.Handle{}
		for range 3 {
			for range 20 + upTo(t, 30) {
				f, e := drawFilter(t)
				for range 1 + upTo(t, 4)/4 {
					live[len(filters)], filters = ix.Add(f, len(filters)), append(filters, e)
				}
			}
			for range upTo(t, 50) {
				i := upTo(t, len(filters)-1)
				ix.Remove(live[i])
				delete(live, i)
			}
			for _, s := range drawSamples(t, 8) {
				got, err := matcher.Match(s.Message)
				slices.Sort(got)
				if err != nil || len(slices.Compact(slices.Clone(got))) != len(got) || ix.Len() != len(live) {
					t.Fatalf("%s: got %v, %v", s.Payload, got, err)
				}
				for i, e := range filters {
					if _, added := live[i]; slices.Contains(got, i) != (added && e.matches(s)) {
						t.Fatalf("%s on %q %s: the index says %v", e.src, s.Header, s.Payload, slices.Contains(got, i))
					}
				}
			}
		}
	})
}

func TestImpliesIsSoundAndAndIsBoth(t *testing.T) {
	t.Parallel()
	proofs := 0
	rapid.Check(t, func(t *rapid.T) {
		samples := drawSamples(t, 20)
		filters, oracles := make([]*filter.Filter, 12), make([]expression, 12)
		for i := range filters {
			filters[i], oracles[i] = drawFilter(t)
		}
		for i, f := range filters {
			both := filter.And(f, filters[0])
			if !both.Implies(f) && !both.Implies(filters[0]) {
				t.Fatalf("%s implies neither of its parts", both)
			}
			for _, s := range samples {
				if got, _ := both.Match(s.Message); got != (oracles[i].matches(s) && oracles[0].matches(s)) {
					t.Fatalf("%s on %s: got %v", both, s.Payload, got)
				}
			}
			for j, g := range filters {
				if i == j || !f.Implies(g) {
					continue
				}
				proofs++
				for _, s := range samples {
					if oracles[i].matches(s) && !oracles[j].matches(s) {
						t.Fatalf("%s does not imply %s, as %q %s shows", f, g, s.Header, s.Payload)
					}
				}
			}
		}
	})
	if proofs < 100 {
		t.Errorf("only %d implications were tried", proofs)
	}
}

func TestATermIsRefusedOnlyIfItCannotTellMessagesApart(t *testing.T) {
	t.Parallel()
	refusals := 0
	rapid.Check(t, func(t *rapid.T) {
		samples := drawSamples(t, 30)
		for range 30 {
			e := drawLeaf(t, false)
			if _, err := filter.Parse(e.src); err != nil {
				refusals++
				if slices.ContainsFunc(samples, e.matches) && slices.ContainsFunc(samples, negated("", e).matches) {
					t.Fatalf("%s is true of one message and false of another, but: %v", e.src, err)
				}
			}
		}
	})
	if refusals < 100 {
		t.Errorf("only %d refusals were tried", refusals)
	}
}
