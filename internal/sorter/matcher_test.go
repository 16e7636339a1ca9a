package sorter

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func listsOf(items int) filter.Message {
	list := "[" + strings.Repeat("1,", items-1) + "1]"
	return filter.Message{Payload: []byte(`{"a":` + list + `,"b":` + list + `}`)}
}

// matcherOf returns a Matcher with a cheap filter and a quadratic one, and the filters that it has found too costly.
func matcherOf(t *testing.T, remedy Remedy) (*Matcher[string], *[]string) {
	limits, costly := filter.Limits{Steps: 100_000}, new([]string)
	m := NewMatcher(limits, func(name string) Remedy {
		*costly = append(*costly, name)
		return remedy
	})
	for name, source := range map[string]string{"cheap": "true", "quadratic": "none(a, any(b, # == -1))"} {
		f, err := limits.Parse(source)
		testkit.Must(t, err)
		m.Add(f, name)
	}
	return m, costly
}

func TestAFilterWithinItsStepsRunsUpADebtOnlyByOutlastingItsMessages(t *testing.T) {
	for name, c := range map[string]struct {
		apart     time.Duration
		suspended bool
	}{"with no times": {-1, false}, "60 a second, read as a backlog": {time.Second / 60, false}, "all at once": {0, true}} {
		m, costly := matcherOf(t, Suspend)
		now, matches := time.Now(), 0
		for range 600 {
			now = now.Add(c.apart)
			match := func(message filter.Message) ([]string, error) { return m.MatchAt(message, now) }
			if c.apart < 0 {
				match = m.Match
			}
			matched, err := match(listsOf(100))
			testkit.Must(t, err)
			matches += len(matched)
		}
		if suspended := len(*costly) == 1; suspended != c.suspended || (matches == 1200) == suspended {
			t.Errorf("%s: %d matches, and the costly filters are %q", name, matches, *costly)
		}
	}
}

func TestACostlyFilterGetsTheRemedyThatItsMatcherChose(t *testing.T) {
	for remedy, want := range map[Remedy][]string{Suspend: {"cheap"}, Admit: {"cheap", "quadratic"}} {
		m, costly := matcherOf(t, remedy)
		for _, items := range []int{1000, 1} {
			matched, err := m.Match(listsOf(items))
			testkit.Must(t, err)
			if got := slices.Sorted(slices.Values(matched)); !slices.Equal(got, want) || !slices.Equal(*costly, []string{"quadratic"}) {
				t.Errorf("remedy %d, %d items: matched %q, and the costly filters are %q", remedy, items, got, *costly)
			}
		}
	}
}
