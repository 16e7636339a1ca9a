package source

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/filter"
)

// mostSubjects bounds the subjects of a consumer, whose server tries each on each message.
const mostSubjects = 64

// Subjects returns patterns, of which no two overlap, for all the subjects on which a filter can match. It is nil if the
// filter does not narrow them.
func Subjects(f *filter.Filter) []string {
	patterns := narrow(f.Terms())
	slices.Sort(patterns)
	all := slices.Compact(patterns)
	patterns = slices.DeleteFunc(slices.Clone(all), func(pattern string) bool {
		return slices.ContainsFunc(all, func(other string) bool {
			prefix, wide := strings.CutSuffix(other, ".>")
			return wide && other != pattern && strings.HasPrefix(pattern, prefix+".")
		})
	})
	if len(patterns) == 0 {
		return nil
	}
	return patterns
}

func narrow(t filter.Term) (patterns []string) {
	switch {
	case t.Op == filter.OpAnd:
		for _, term := range t.Terms {
			if patterns = narrow(term); patterns != nil {
				break
			}
		}
	case t.Op == filter.OpOr:
		for _, term := range t.Terms {
			more := narrow(term)
			if more == nil {
				return nil
			}
			patterns = append(patterns, more...)
		}
	case t.Op == filter.OpIn && t.Kind == filter.String && t.Field.String() == "$subject":
		for _, r := range t.Ranges {
			pattern, narrows := patternOf(r)
			if !narrows {
				return nil
			}
			patterns = append(patterns, pattern)
		}
	}
	if len(patterns) > mostSubjects {
		return nil
	}
	return patterns
}

func patternOf(r filter.Range) (string, bool) {
	if only, single := r.Single(); single {
		return only.Text(), isLiteral(only.Text())
	}
	low, high := r.Low.Text(), r.High.Text()
	n := 0
	for n < min(len(low), len(high)) && low[n] == high[n] {
		n++
	}
	if r.HighOpen && n == len(high)-1 && n < len(low) && high[n] == low[n]+1 { // the range of a prefix ends just past its last byte
		n++
	}
	tokens := low[:max(strings.LastIndexByte(low[:n], '.'), 0)]
	return tokens + ".>", isLiteral(tokens)
}

func isLiteral(subject string) bool {
	return len(subject) < 1000 && !strings.ContainsFunc(subject, func(r rune) bool { return r <= ' ' || r == '*' || r == '>' }) &&
		!slices.Contains(strings.Split(subject, "."), "") && utf8.ValidString(subject)
}
