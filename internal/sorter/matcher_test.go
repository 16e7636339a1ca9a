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

func TestASharedFilterFallsBehindOnlyByOutlastingItsMessages(t *testing.T) {
	for apart, want := range map[time.Duration][]string{time.Second / 60: nil, 0: {"quadratic"}} {
		m, costly := matcherOf(t, Suspend)
		var behind []string
		m.Share(func(name string) string { return name }, func(name string) { behind = append(behind, name) })
		now, matches := time.Now(), 0
		for range 100 {
			now = now.Add(apart)
			matched, err := m.MatchAt(listsOf(100), now)
			testkit.Must(t, err)
			matches += len(matched)
		}
		if !slices.Equal(behind, want) || (matches == 200) != (want == nil) || matches <= 100 || len(*costly) > 0 {
			t.Errorf("%v apart: %d matches, with %q behind and %q costly", apart, matches, behind, *costly)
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
