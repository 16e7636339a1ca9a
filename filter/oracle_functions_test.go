package filter_test

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// The oracle's functions, patterns and lists: the shapes that the index answers through a derivation or a sieve.

// moment is a date, as nanoseconds in text that sorts as they do.
type moment string

func dateOf(v any) any {
	s, _ := asString(v)
	t, err := time.Parse("2006-01-02T15:04", s)
	if err != nil {
		t, err = time.Parse(time.RFC3339Nano, s)
	}
	if err != nil {
		return missing{}
	}
	return moment(t.UTC().Format("2006-01-02T15:04:05.000000000"))
}

var someDates = []string{"2026-03-01T10:00", "2026-03-01T10:30", "2026-03-01T11:00:00+01:00", "2026-03-01T10:00:00.0000001Z",
	"2026-03-01T10:00:00.0000002Z", "2026-03-01T10:00:00.000001Z", "9999-03-01T10:00:00.000001Z", "9999-03-01T10:00:00Z"}

func ofString(name string, f expression, apply func(string) any) expression {
	return expression{name + "(" + f.src + ")", func(w world) any {
		if s, ok := asString(f.eval(w)); ok {
			return apply(s)
		}
		return missing{}
	}}
}

// drawFunctionTest compares a function of a field with a literal.
func drawFunctionTest(t *rapid.T, f expression) expression {
	number := literal(oneOf(t, someNumbers[:6]...))
	switch upTo(t, 5) {
	case 0:
		return drawComparison(t, ofString("lower", f, func(s string) any { return strings.ToLower(s) }), literal(oneOf(t, someStrings...)))
	case 1:
		return drawTextTest(t, ofString("upper", f, func(s string) any { return strings.ToUpper(s) }))
	case 2:
		size := ofString("len", ofString("trim", f, func(s string) any { return strings.TrimSpace(s) }),
			func(s string) any { return big.NewRat(int64(utf8.RuneCountInString(s)), 1) })
		return drawComparison(t, size, number)
	case 3:
		fallback := literal(drawScalar(t))
		either := expression{"(" + f.src + " ?? " + fallback.src + ")", func(w world) any {
			if v := f.eval(w); !isNil(v) {
				return v
			}
			return fallback.eval(w)
		}}
		return drawComparison(t, either, literal(drawScalar(t)))
	}
	date := oneOf(t, someDates...)
	return drawComparison(t, ofString("date", f, func(s string) any { return dateOf(s) }),
		expression{`date("` + date + `")`, func(world) any { return dateOf(date) }})
}

func drawPatternTest(t *rapid.T, f expression) expression {
	pattern := oneOf(t, "(?i)", "(?i)", "") + oneOf(t, "a", "AB", "ö", "^Ab", "^ö$", "k", "SS", "kelvin", "(ab|Ö)", "a|b*", "a(?-i)B", "(?:AB)+", "(kel){0,1}",
		"t10:.0", "03-01t10", "2026-03-01t10:[03]0", `\bkelvin +(sign|ab)`, "[Kk]elvin", `\x{fffd}`)
	re := regexp.MustCompile(pattern)
	return expression{fmt.Sprintf("%s matches %q", f.src, pattern), func(w world) any {
		if s, ok := asString(f.eval(w)); ok {
			return re.MatchString(s)
		}
		return missing{}
	}}
}

func drawNotIn(t *rapid.T, f expression) expression {
	pool := [][]string{someNumbers[:6], someStrings[:6], {"1", `"a"`, `"1"`, "true"}}[upTo(t, 2)]
	var sources []string
	var items []expression
	for range 1 + upTo(t, 3) {
		item := literal(oneOf(t, pool...))
		sources, items = append(sources, item.src), append(items, item)
	}
	return expression{f.src + " not in [" + strings.Join(sources, ", ") + "]", func(w world) any {
		var equal []any
		for _, item := range items {
			equal = append(equal, compare("==", f.eval(w), item.eval(w)))
		}
		return not(or(equal...))
	}}
}
