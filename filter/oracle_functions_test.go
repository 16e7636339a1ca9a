package filter_test

import (
	"fmt"
	"math"
	"math/big"
	"net"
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
	return momentOf(t)
}

func momentOf(t time.Time) any {
	if t.IsZero() {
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

func sinceEpoch(name string, f expression, unit time.Duration) expression {
	return expression{name + "(" + f.src + ")", func(w world) any {
		count, ok := asNumber(f.eval(w))
		if !ok {
			return missing{}
		}
		if n, _ := count.Float64(); math.Abs(n) < 1e6 { // the others that are drawn lie beyond the year 9999
			return momentOf(time.Unix(0, int64(n*float64(unit))))
		}
		return missing{}
	}}
}

func drawConversionTest(t *rapid.T, f expression) expression {
	small := oneOf(t, someNumbers[:6]...)
	switch upTo(t, 3) {
	case 0:
		return drawComparison(t, sinceEpoch("unix", f, time.Second), sinceEpoch("unix", literal(small), time.Second))
	case 1:
		return drawComparison(t, sinceEpoch("unixMilli", f, time.Millisecond), sinceEpoch("unixMilli", literal(small), time.Millisecond))
	case 2:
		taken := expression{"$time", func(w world) any { return momentOf(w.taken) }}
		return drawComparison(t, taken, sinceEpoch("unix", []expression{literal(small), f}[upTo(t, 1)], time.Second))
	}
	return drawComparison(t, expression{"number(" + f.src + ")", func(w world) any {
		v := f.eval(w)
		if s, isString := v.(string); isString {
			v = text(s)
		}
		if n, ok := asNumber(v); ok {
			return n
		}
		return missing{}
	}}, literal(small))
}

func drawNetworkTest(t *rapid.T, f expression) expression {
	spelled := oneOf(t, "10.0.0.0/8", "10.0.0.0/7", "11.0.0.0/8", "10.1.2.3/32", "10.1.2.9/23", "0.0.0.0/0", "2001:db8::/32", "::/1")
	_, network, _ := net.ParseCIDR(spelled)
	return expression{fmt.Sprintf("cidr(%s, %q)", f.src, spelled), func(w world) any {
		if s, _ := asString(f.eval(w)); net.ParseIP(s) != nil {
			return network.Contains(net.ParseIP(s))
		}
		return missing{}
	}}
}

// metresBetween goes by the angle between two vectors.
func metresBetween(lat1, lon1, lat2, lon2 float64) float64 {
	vector := func(lat, lon float64) (x, y, z float64) {
		lat, lon = lat*math.Pi/180, lon*math.Pi/180
		return math.Cos(lat) * math.Cos(lon), math.Cos(lat) * math.Sin(lon), math.Sin(lat)
	}
	a, b, c := vector(lat1, lon1)
	x, y, z := vector(lat2, lon2)
	return 6_371_008.8 * math.Atan2(math.Hypot(math.Hypot(b*z-c*y, c*x-a*z), a*y-b*x), a*x+b*y+c*z)
}

func drawPlaceTest(t *rapid.T, lat, lon expression) expression {
	ofPoint := func(format string, apply func(y, x float64) any) expression {
		return expression{fmt.Sprintf(format, lat.src, lon.src), func(w world) any {
			a, isLat := asNumber(lat.eval(w))
			b, isLon := asNumber(lon.eval(w))
			if !isLat || !isLon {
				return missing{}
			}
			y, _ := a.Float64()
			if x, _ := b.Float64(); math.Abs(y) <= 90 && math.Abs(x) <= 180 {
				return apply(y, x)
			}
			return missing{}
		}}
	}
	if upTo(t, 1) == 0 { // a triangle with a square hole
		const shape = `'{"type":"Polygon","coordinates":[[[-1,-1],[-1,5],[5,-1],[-1,-1]],[[0,0],[2,0],[2,2],[0,2],[0,0]]]}'`
		return ofPoint("within(%s, %s, "+shape+")", func(y, x float64) any {
			return x >= -1 && y >= -1 && x+y <= 4 && (min(x, y) <= 0 || max(x, y) >= 2)
		})
	}
	north, east := upTo(t, 2), upTo(t, 2)
	distance := ofPoint(fmt.Sprintf("distance(%%s, %%s, %d, %d)", north, east), func(y, x float64) any {
		return new(big.Rat).SetFloat64(metresBetween(y, x, float64(north), float64(east)))
	})
	return drawComparison(t, distance, literal(oneOf(t, "1", "120000", "200000", "400000")))
}
