package filter_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// The oracle shares no code with the package. A random filter is drawn as its
// text together with its meaning, a closure over a message decoded by
// encoding/json, so the parser is under test too.

type (
	missing struct{} // also stands for unknown
	text    string   // a header's value
)

type world struct {
	payload any
	header  map[string]string
	item    any
	taken   time.Time
}

// expression yields missing, nil, bool, *big.Rat, string, text, []any or map[string]any.
type expression struct {
	src  string
	eval func(world) any
}

func exactNumber(s string) *big.Rat {
	if n, ok := new(big.Int).SetString(s, 10); ok && (n.IsInt64() || n.IsUint64()) {
		return new(big.Rat).SetInt(n)
	}
	f, _ := strconv.ParseFloat(s, 64)
	return new(big.Rat).SetFloat64(f)
}

func decode(doc string) (v any) {
	d := json.NewDecoder(strings.NewReader(doc))
	d.UseNumber()
	if err := d.Decode(&v); err != nil {
		panic(err)
	}
	return v
}

func plain(v any) any {
	if n, ok := v.(json.Number); ok {
		return exactNumber(string(n))
	}
	return v
}

var numeral = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

func asNumber(v any) (*big.Rat, bool) {
	if t, ok := v.(text); ok && numeral.MatchString(string(t)) {
		return exactNumber(string(t)), true
	}
	n, ok := v.(*big.Rat)
	return n, ok
}

func asString(v any) (string, bool) {
	if t, ok := v.(text); ok {
		return string(t), true
	}
	s, ok := v.(string)
	return s, ok
}

func isNil(v any) bool { return v == nil || v == any(missing{}) }

func compare(op string, a, b any) any {
	s, isS := asString(a)
	t, isT := asString(b)
	x, isX := asNumber(a)
	y, isY := asNumber(b)
	p, isP := a.(bool)
	q, isQ := b.(bool)
	d, isD := a.(moment)
	e, isE := b.(moment)
	var c int
	switch {
	case isD && isE:
		c = strings.Compare(string(d), string(e))
	case isS && isT:
		c = strings.Compare(s, t)
	case isX && isY:
		c = x.Cmp(y)
	case isP && isQ && (op == "==" || op == "!="):
		return (p == q) == (op == "==")
	case isObject(a) && isObject(b) && (op == "==" || op == "!="):
		return same(a, b) == (op == "==")
	default:
		return missing{}
	}
	return map[string]bool{"==": c == 0, "!=": c != 0, "<": c < 0, "<=": c <= 0, ">": c > 0, ">=": c >= 0}[op]
}

func isObject(v any) bool {
	_, ok := v.(map[string]any)
	return ok
}

func same(a, b any) bool {
	if isObject(a) && isObject(b) {
		return maps.EqualFunc(a.(map[string]any), b.(map[string]any), same)
	}
	return a == nil && b == nil || compare("==", plain(a), plain(b)) == any(true)
}

func not(v any) any {
	if b, ok := v.(bool); ok {
		return !b
	}
	return missing{}
}

func or(values ...any) any {
	var result any = false
	for _, v := range values {
		if b, ok := v.(bool); b {
			return true
		} else if !ok {
			result = missing{}
		}
	}
	return result
}

func and(a, b any) any { return not(or(not(a), not(b))) }

func calculate(op string, a, b any) any {
	x, isX := asNumber(a)
	y, isY := asNumber(b)
	if !isX || !isY || op == "/" && y.Sign() == 0 {
		return missing{}
	}
	fits := func(r *big.Rat) bool { return r.IsInt() && (r.Num().IsInt64() || r.Num().IsUint64()) }
	exact := map[string]func(z, x, y *big.Rat) *big.Rat{
		"+": (*big.Rat).Add, "-": (*big.Rat).Sub, "*": (*big.Rat).Mul, "/": (*big.Rat).Quo,
	}[op](new(big.Rat), x, y)
	if fits(x) && fits(y) && fits(exact) {
		return exact
	}
	f, _ := x.Float64()
	g, _ := y.Float64()
	result := map[string]float64{"+": f + g, "-": f - g, "*": f * g, "/": f / g}[op]
	if math.IsInf(result, 0) {
		return missing{}
	}
	return new(big.Rat).SetFloat64(result)
}

// Few values and fields, so that filters and messages often meet.
var (
	someNumbers = []string{"0", "1", "2", "3", "-1", "2.5", "2.0", "-0.0", "1e0", "9007199254740992", "9007199254740993",
		"9223372036854775807", "-9223372036854775808", "9.3e18", "1e308",
		"9223372036854775808", "18446744073709551614", "18446744073709551615", "1.8446744073709552e19"}
	someStrings = []string{`"a"`, `"ab"`, `"b"`, `""`, `"1"`, `"\u0061"`, `"Ö"`, `"ö"`, `"2026-03-01T10:00"`, `"2026-03-01T10:30"`, `"2026-03-01T11:00"`,
		`"AB"`, `"\u212aelvin  Sign"`, `"ſs"`, `"2026-03-01T10:00:00.0000001Z"`, `"9999-03-01T10:00:00Z"`,
		`"10.1.2.3"`, `"11.0.0.0"`, `"::ffff:10.0.0.1"`, `"2001:db8::1"`}
	someKeys   = []string{`"a"`, `"b"`, `"c"`, `"o"`, `"l"`, `"\u0061"`, `"a b"`}
	someFields = map[string][]any{
		"a": {"a"}, "b": {"b"}, "c": {"c"}, "`a b`": {"a b"}, `$env["a"]`: {"a"},
		"o.a": {"o", "a"}, `o["b"]`: {"o", "b"}, "l[0]": {"l", 0}, "l[1].a": {"l", 1, "a"}, "l[-1]": {"l", -1},
	}
	fieldNames = []string{"a", "b", "a", "b", "c", `$header["X-H"]`, "`a b`", `$env["a"]`, "o.a", `o["b"]`, "l[0]", "l[1].a", "l[-1]"}
)

func oneOf(t *rapid.T, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }

func upTo(t *rapid.T, n int) int { return rapid.IntRange(0, n).Draw(t, "n") }

func drawScalar(t *rapid.T) string {
	return oneOf(t, [][]string{someNumbers, someNumbers[:4], someStrings, {"true", "false"}}[upTo(t, 3)]...)
}

func drawObject(t *rapid.T, depth int) string {
	var members []string
	for range upTo(t, 2) + 5*depth {
		key, value := oneOf(t, someKeys...), drawScalar(t)
		switch {
		case upTo(t, 9) == 9:
			value = "null"
		case key == `"o"` && depth > 0:
			value = drawObject(t, depth-1)
		case key == `"l"` && depth > 0:
			items := []string{value, drawObject(t, 0), drawScalar(t), "null", drawScalar(t)}
			value = "[" + strings.Join(items[:upTo(t, 5)], " , ") + "]"
		}
		members = append(members, key+oneOf(t, ":", " :\n")+value)
	}
	return "{" + strings.Join(members, ",") + "}"
}

func lookUp(v any, path ...any) any {
	for _, step := range path {
		found := false
		switch step := step.(type) {
		case string:
			object, _ := v.(map[string]any)
			v, found = object[step]
		case int:
			array, _ := v.([]any)
			if step < 0 {
				step += len(array)
			}
			if found = step >= 0 && step < len(array); found {
				v = array[step]
			}
		}
		if !found {
			return missing{}
		}
	}
	return plain(v)
}

func literal(src string) expression {
	v := plain(decode(src))
	return expression{src, func(world) any { return v }}
}

func drawField(t *rapid.T, inItem bool) expression {
	if inItem && upTo(t, 2) < 2 {
		return expression{".a", func(w world) any { return lookUp(w.item, "a") }}
	}
	name := oneOf(t, fieldNames...)
	return expression{name, func(w world) any {
		if path, ok := someFields[name]; ok {
			return lookUp(w.payload, path...)
		}
		if value, ok := w.header["x-h"]; ok {
			return text(value)
		}
		return missing{}
	}}
}

func drawComparison(t *rapid.T, a, b expression) expression {
	op := oneOf(t, "==", "==", "!=", "<", "<=", ">", ">=")
	spelled := op
	if sql, ok := map[string]string{"==": "=", "!=": "<>"}[op]; ok {
		spelled = oneOf(t, op, sql)
	}
	return expression{a.src + " " + spelled + " " + b.src, func(w world) any { return compare(op, a.eval(w), b.eval(w)) }}
}

func drawTextTest(t *rapid.T, f expression) expression {
	arg := oneOf(t, "a", "b", "", "ö", "2026-03-01T10")
	tests := []struct {
		format string
		holds  func(s, arg string) bool
	}{
		{`%s startsWith "%s"`, strings.HasPrefix}, {`%s LIKE '%s%%'`, strings.HasPrefix}, {`%s matches "^%s"`, strings.HasPrefix},
		{`%s endsWith "%s"`, strings.HasSuffix}, {`%s contains "%s"`, strings.Contains}, {`%s matches "%s"`, strings.Contains},
		{`%s not contains "%s"`, func(s, arg string) bool { return !strings.Contains(s, arg) }},
		{`lower(%s) == "%s"`, func(s, arg string) bool { return strings.ToLower(s) == arg }}, //nolint:staticcheck // not case folding
		{`%s like '%s_'`, func(s, arg string) bool {
			rest, ok := strings.CutPrefix(s, arg)
			return ok && utf8.RuneCountInString(rest) == 1
		}},
	}
	test := tests[upTo(t, len(tests)-1)]
	return expression{fmt.Sprintf(test.format, f.src, arg), func(w world) any {
		if s, ok := asString(f.eval(w)); ok {
			return test.holds(s, arg)
		}
		return missing{}
	}}
}

// overItems joins a condition on each item of l with ||.
func overItems(src string, condition func(world) any) expression {
	return expression{src, func(w world) any {
		array, ok := lookUp(w.payload, "l").([]any)
		if !ok {
			return missing{}
		}
		var results []any
		for _, w.item = range array {
			results = append(results, condition(w))
		}
		return or(results...)
	}}
}

func negated(src string, e expression) expression {
	return expression{src, func(w world) any { return not(e.eval(w)) }}
}

func drawLeaf(t *rapid.T, inItem bool) expression {
	f, v, w := drawField(t, inItem), literal(drawScalar(t)), literal(drawScalar(t))
	switch upTo(t, 23) {
	case 4:
		return expression{f.src + fmt.Sprintf(oneOf(t, " in [%s, %s]", " IN (%s, %s)"), v.src, w.src), func(m world) any {
			return or(compare("==", f.eval(m), v.eval(m)), compare("==", f.eval(m), w.eval(m)))
		}}
	case 5, 6:
		pool := [][]string{someNumbers, someStrings}[upTo(t, 1)]
		v, w = literal(oneOf(t, pool...)), literal(oneOf(t, pool...))
		return expression{f.src + fmt.Sprintf(oneOf(t, " in %s..%s", " BETWEEN %s AND %s"), v.src, w.src), func(m world) any {
			return and(compare(">=", f.eval(m), v.eval(m)), compare("<=", f.eval(m), w.eval(m)))
		}}
	case 7:
		return drawTextTest(t, f)
	case 8:
		return expression{f.src + oneOf(t, " == nil", " IS NULL"), func(m world) any { return isNil(f.eval(m)) }}
	case 9:
		return expression{"has(" + f.src + ")", func(m world) any { return f.eval(m) != any(missing{}) }}
	case 10:
		return expression{f.src, func(m world) any { return compare("==", f.eval(m), true) }}
	case 11:
		return drawComparison(t, f, drawField(t, inItem))
	case 12:
		op, g := oneOf(t, "+", "-", "*", "/"), drawField(t, inItem)
		sum := expression{f.src + " " + op + " " + g.src, func(m world) any { return calculate(op, f.eval(m), g.eval(m)) }}
		return drawComparison(t, sum, literal(oneOf(t, someNumbers...)))
	case 13:
		return overItems(v.src+" in l", func(m world) any { return compare("==", v.eval(m), plain(m.item)) })
	case 14:
		return drawComparison(t, v, f)
	case 15, 16:
		return drawFunctionTest(t, f)
	case 17:
		return drawPatternTest(t, f)
	case 18, 19:
		return drawNotIn(t, f)
	case 20:
		return drawConversionTest(t, f)
	case 21:
		return drawNetworkTest(t, f)
	case 22, 23:
		return drawPlaceTest(t, f, drawField(t, inItem))
	}
	return drawComparison(t, f, v)
}

func drawCondition(t *rapid.T, depth int, inItem bool) expression {
	choice := upTo(t, 9)
	if depth == 0 || choice == 0 {
		return drawLeaf(t, inItem)
	}
	a := drawCondition(t, depth-1, inItem || choice == 9)
	switch choice {
	case 9:
		if upTo(t, 1) == 0 {
			return overItems("any(l, "+a.src+")", a.eval)
		}
		return negated("all(l, "+a.src+")", overItems("", negated("", a).eval))
	case 7, 8:
		return negated(oneOf(t, "not ", "NOT ", "!")+a.src, a)
	}
	b := drawCondition(t, depth-1, inItem)
	if choice%2 == 1 {
		return expression{"(" + a.src + oneOf(t, " && ", " AND ") + b.src + ")", func(w world) any { return and(a.eval(w), b.eval(w)) }}
	}
	return expression{"(" + a.src + oneOf(t, " || ", " or ") + b.src + ")", func(w world) any { return or(a.eval(w), b.eval(w)) }}
}
