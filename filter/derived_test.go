package filter_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
)

// families are filters with holes for a number (N), a string (S), a date (D) and a comparison (~). Many of one family
// make the index fork, as a few of many kinds do not.
var families = []string{
	`lower(m.s) ~ S`, `upper(m.s) contains S`, `lower(m.s) startsWith S && m.n != N`, `m.n + m.k ~ N`, `m.n % N ~ N`, `len(m.l) ~ N && m.k ~ N`,
	`date(m.d) ~ date(D)`, `date(m.d) ~ date(D) && date(m.d) ~ date(D) && m.n ~ N`, `m.l[-1].n ~ N`, `count(m.l, .n > 1) ~ N`, `(m.n ~ N) is not true`,
	`m.n != N`, `m.s != S && m.n != N`, `m.s not in [S, S] && m.k == N`, `m.n not in [N, S]`, `m.n != N || m.s != S`, `lower(m.s) != S && m.n ~ N`,
	`m.n != N && m.k != N && m.s != S && m.d != D && len(m.l) != N`, `m.k in [N, N] && m.n not in [N, N]`,
	`any(m.l, .s ~ S)`, `any(m.l, .n ~ N)`, `any(m.l, .n ~ N && .s == S)`, `any(m.l, .n in N..N)`, `any(m.l, .n ~ N || lower(.s) in [S, S])`,
	`not all(m.l, .n ~ N)`, `none(m.l, .n == N)`, `any(m.l, any(.l, # ~ N))`, `any(m.l, N in .l) && m.k ~ N`, `any(m.l, .n ~ m.k && .s == S)`,
	`any(m.l, .s matches "(?i)" S)`, `any(m.l, .s startsWith S) && any(m.l, .n ~ N)`, `any(m.l, date(.d) ~ date(D))`, `any(m.l, not any(.l, # == N))`,
	`m.s matches "(?i)" S`, `m.s matches "(?i)^" S`, `m.s matches "(?i)" S "|" S`, `m.s matches S ".*(?i)" S`, `m.s contains S`, `m.s endsWith S`,
	`number(m.s) ~ N`, `unix(m.n) ~ unixMilli(N * 1000)`, `date(m.d) + m.n ~ date(D)`, `distance(m.n, m.k, N, N) ~ N * 1e5`,
	`distance(N, N, m.k, m.n) / 1000 < N * 100 && m.s != S`, `any(m.l, distance(.n, .k, N, N) < N * 1e5)`, `any(m.l, within(.n, .k, P))`,
	`within(m.n, m.k, P) && m.n ~ N`, `not within(m.n, m.k, P) || within(m.k, m.k, P)`,
}

var holes = map[rune][]string{
	'N': {"1", "2", "3", "2.5", "0"},
	'S': {`"a"`, `"A"`, `"ab"`, `"1"`, `"Ök"`, `"öK"`, `"ſ"`, `"S"`, `"an Apple a day"`, `"AN APPLE"`, `"apple"`},
	'D': {`"2026-03-01"`, `"2026-03-01T01:00+01:00"`, `"2026-03-01T00:00:00.0000005Z"`, `"2026-03-01T00:00:00.000001Z"`, `"1700-01-01"`},
	'P': {`'{"type":"Polygon","coordinates":[[[0,0],[3,0],[0,3]]]}'`, `'{"type":"MultiPolygon","coordinates":[[[[0,0],[1,1],[0,1]]],[[[2,2],[2,4],[4,2]]]]}'`},
	'~': {"==", "==", "!=", "<", "<=", ">", ">="},
}

// dice draw evenly, where rapid favours the first few choices.
type dice struct{ *rand.Rand }

func (d dice) upTo(n int) int { return d.IntN(n + 1) }

func (d dice) oneOf(choices ...string) string { return choices[d.IntN(len(choices))] }

func fill(d dice, template string) string {
	var b strings.Builder
	for _, c := range template {
		if choices := holes[c]; choices != nil {
			b.WriteString(d.oneOf(choices...))
		} else {
			b.WriteRune(c)
		}
	}
	return b.String()
}

// drawRecord returns the same record in JSON and in XML. Any field may be absent, repeated or of another type.
func drawRecord(d dice, depth int) (json, xml string) {
	var members []string
	for range 3 + d.upTo(9) {
		key := d.oneOf("s", "n", "k", "d", "l")
		usual := map[string]string{"s": "S", "n": "N", "k": "N", "d": "D", "l": "N"}[key]
		value := fill(d, d.oneOf(usual, usual, usual, usual, usual, "N", "S", "null"))
		elements := "<" + key + ">" + strings.Trim(value, `"`) + "</" + key + ">"
		if key == "l" && d.upTo(5) < 5 {
			var items []string
			for range d.upTo(4) {
				item := fill(d, "N")
				inner := item
				if depth > 0 && d.upTo(5) < 5 {
					item, inner = drawRecord(d, depth-1)
				}
				items, elements = append(items, item), elements+"<l>"+inner+"</l>"
			}
			value = "[ " + strings.Join(items, d.oneOf(",", " , ")) + "]"
		}
		members, xml = append(members, `"`+strings.Replace(key, "s", d.oneOf("s", `\u0073`), 1)+`": `+value), xml+elements
	}
	return "{" + strings.Join(members, " ,") + d.oneOf("}", " }"), xml
}

func TestTheIndexEqualsPlainEvaluationForEachFamily(t *testing.T) {
	t.Parallel()
	matches := map[string]int{}
	for round := range 2 * len(families) {
		d := dice{rand.New(rand.NewPCG(1, uint64(round)))}
		ix, live := filter.NewIndex[*filter.Filter](filter.Limits{}), map[*filter.Filter]filter.Handle{}
		matcher, familyOf := ix.NewMatcher(), map[*filter.Filter]string{}
		var filters []*filter.Filter
		for range 2 {
			for _, family := range []string{families[round/2], d.oneOf(families...)} {
				for range 10 + d.upTo(30) {
					source := strings.ReplaceAll(fill(d, family), `" "`, "")
					f, err := lenient.Parse(source)
					if err != nil {
						t.Fatalf("%s: %v", source, err)
					}
					live[f], familyOf[f], filters = ix.Add(f, f), family, append(filters, f)
				}
			}
			for _, f := range filters[:d.upTo(len(filters)/2)] {
				ix.Remove(live[f])
				delete(live, f)
			}
			for i := range 12 {
				json, xml := drawRecord(d, 1)
				m := payload(`{"m":` + json + "}")
				if i == 0 { // which is far slower to read
					m = payload("<m>" + xml + "</m>")
				}
				got, err := matcher.Match(m)
				if err != nil {
					t.Fatalf("%s: %v", m.Payload, err)
				}
				times := map[*filter.Filter]int{}
				for _, f := range got {
					times[f]++
					matches[familyOf[f]]++
				}
				for _, f := range filters {
					_, added := live[f]
					if want, _ := f.Match(m); times[f] > 1 || (times[f] == 1) != (want && added) {
						t.Fatalf("%s on %s: the index matches it %d times", f, m.Payload, times[f])
					}
				}
			}
		}
	}
	if unmatched := slices.DeleteFunc(slices.Clone(families), func(f string) bool { return matches[f] > 0 }); len(unmatched) > 0 {
		t.Errorf("no message matched %q", unmatched)
	}
}

func TestALongListOfBarredValuesIsNotCopiedForEachAlternative(t *testing.T) {
	t.Parallel()
	ix := filter.NewIndex[int](filter.Limits{})
	for i := range 8 {
		ix.Add(parse(t, fmt.Sprintf("k in [%s] && n not in [%s, %d]", joined(2000, "%d", ","), joined(5000, "%d", ","), -i)), i)
	}
	if got, err := ix.NewMatcher().Match(payload(`{"k":7,"n":-3}`)); len(got) != 7 || slices.Contains(got, 3) {
		t.Errorf("got %v, %v", got, err)
	}
}
