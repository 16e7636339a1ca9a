package filter_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
)

func TestTruth(t *testing.T) {
	const doc = `{"big":9223372036854775807,"small":-9223372036854775808,"over":9223372036854775808,"huge":1e999,"odd":9007199254740993,
		"s":"a\nb\\c","null":null,"in":1,"like":2,"größe":3,"":4,"a` + "`" + `b":5,"$ref":6,"Cork":7,"l":[1,"a",null,[2]],"o":{"k":1,"k":2},"p":{"k":2.0}}`
	for want, filters := range map[filter.Truth][]string{
		filter.True: {
			`small == -9223372036854775808`, `over > big`, `big + 1 == over`, `big - 1 < big`, `big * -1 - 1 == small`, `small / -1 == over`,
			`abs(small) == over`, `huge > 1e308`, `odd > 9007199254740992.0`, `odd % 2 == 1`, `3 ** 39 - 1 < 3 ** (38 + in)`,
			`s like 'a_b%'`, `s LIKE 'a%\c'`, `s not like 'a.%'`, `s matches "\w\s"`, "`null` is null", `in = 1 AND like in (2)`, `größe == 3`,
			"`` == 4", "`a``b` == 5", "`$ref` == 6", "in != `Cork`", `Cork != Other or true`, `exists o.k`, `in in (in - 1)..2`,
			`"a" in l`, `l[3][0] == 2`, `l == [1, "a", nil, [2]]`, `o == p`, `len(o) == 1`, `gone in [1, nil]`, `in not in []`,
			`any([in, like], # == 2)`, `any(l, any(#, # == like))`, "in\u00a0==\u00a01",
		},
		filter.False: {`big == over`, `s like 'A%'`, `s like 'a_'`, `o != p`, `l == [1]`, `has(l[4])`, `has(s.k)`, `gone is true`},
		filter.Unknown: {
			`in % 0 == 0`, `huge - huge == 0`, `in * 1e308 * 10 > 0`, `len(in) == 1`, `"b" in l`, `"a" in s`, `"k" in o`, `in not in [2, "a"]`,
			"`null` == `null`", `gone not in []`, `o == l`, `o < p`, `(in == 1) < true`, `s + s == 1`, `all(s, true)`, `not s`,
			`date(s) < date("2026-01-01")`, `date("soon") < date("2026-01-01") || gone`,
		},
	} {
		for _, src := range filters {
			if got, err := parse(t, src).Truth(payload(doc)); got != want || err != nil {
				t.Errorf("%s is %v (%v), want %v", src, got, err, want)
			}
			check(t, src, payload(doc), want == filter.True)
		}
	}
}

func TestDates(t *testing.T) {
	for text, want := range map[string]string{
		"2026-03-01": "2026-03-01T00:00:00Z", "2026-03": "2026-03-01T00:00:00Z", "2026-060": "2026-03-01T00:00:00Z",
		"2026-W09-7": "2026-03-01T00:00:00Z", "2020W537": "2021-01-03T00:00:00Z", "2026-02-28T24:00": "2026-03-01T00:00:00Z",
		"20260301T103000+0130": "2026-03-01T09:00:00Z", "2026-03-01 10:30:00,25 -01": "2026-03-01T11:30:00.25Z",
		"2026-03-01t10.5z": "2026-03-01T10:30:00Z", "1066-10-14T09:00:00.000000001Z": "1066-10-14T09:00:00.000000001Z",
		"2026-02-29": "", "2026-13-01": "", "2026-03-01T25:00": "", "2026-03-01T24:01": "", "2026-03-01T": "", "2025-W53-1": "",
		"2026-366": "", "2026/03/01": "2026-03-01T00:00:00Z", "01-03-2026": "", "1772323200": "", "2026-0301": "", "2026-03-01T10:00+1": "", "": "",
	} {
		if got := parse(t, fmt.Sprintf("date(x) == date(%q)", text)).Canonical(); want != "" && got != fmt.Sprintf("date(x) == date(%q)", want) {
			t.Errorf("%q is read as %s, want %s", text, got, want)
		}
		check(t, "date(x) == nil", payload(fmt.Sprintf(`{"x":%q}`, text)), want == "")
	}
}

func TestErrorsPointAndTeach(t *testing.T) {
	// Each filter is cut in two where the caret belongs.
	for _, c := range [][3]string{
		{`origin == `, `SFO`, `write "SFO"`}, {`Sex = `, `FEMALE`, `write "FEMALE"`}, {`city in ["Cork", `, `Sligo]`, `write "Sligo"`},
		{`lower(s) contains `, `Oak`, `write "Oak"`}, {`Size == very `, `large`, `"very large"`}, {`Wildlife `, `Size == 1`, "`Wildlife Size`"},
		{`url == http`, `://a`, "text in quotes"}, {`id == `, `12ab`, "put text in quotes"}, {`zip == `, `01234`, `write "01234"`},
		{`größe == `, `‘a’`, "straight quote"}, {`s == `, `"a” && b`, "a curly quote does not close it"}, {`s == `, `'C:\'`, `as \\`},
		{``, "`a b == 1", "closing `"}, {`s = 'O'`, `Neil`, "as ''"}, {`a && `, `(b || c`, "closing )"}, {`a == 1`, `)`, "brackets pair up"},
		{``, `lwoer(s) == "a"`, "did you mean lower?"}, {`t > `, `now()`, "no clock"}, {``, `startsWith(s, "a")`, "it is an operator"},
		{`s `, `startWith "a"`, "did you mean startsWith?"}, {`s.`, `contains("a")`, `write s contains "text"`}, {``, `len(a, b) > 1`, "one argument"},
		{`any(l`, `)`, "an array and a condition"}, {`has(`, `"a")`, "no quotes"}, {``, `.a == 1`, "within any"}, {`l.`, `0 == 1`, "a[0]"},
		{``, `$headers["a"]`, "did you mean $header?"}, {``, `$header == 1`, "needs a name"}, {`job.`, `@id == 1`, `job["@id"]`},
		{`a `, `=== 1`, "write =="}, {`a `, `=> 1`, "write >="}, {`a `, `& b`, "write &&"}, {`a `, `≥ 1`, "write >="}, {`a == `, "\u200b1", "U+200B"},
		{`a == 1 `, `b == 2`, "join conditions"}, {`a == 1 `, `== 2`, "run together"}, {`a > 1`, `,000`, "1000.5"}, {`delay >`, ``, "ends too soon"},
		{`c == "a" || `, `"b"`, "not a condition"}, {``, `delay + 1`, "not a condition"}, {`a && `, `and b`, "a field or a value"},
		{`date(t) > `, `"2026-03-01"`, `write date("2026-03-01")`}, {`a + `, `"b" == c`, "arithmetic takes numbers"}, {`a is `, `1`, "=="},
		{`s like `, `abc`, "in quotes"}, {`s matches `, `"(?=a)"`, "RE2"}, {`s matches `, `"\ba"`, `\\b`}, {`a > `, `1e999`, "too large"},
		{`a == `, `18446744073709551616`, "64 bits"}, {`a == `, `-9223372036854775809`, "64 bits"}, {`a == "`, "\xf6\"", "UTF-8"}, {``, `false`, "reads no field"},
		{`lower(city) == `, `"Cork"`, `write "cork"`}, {`upper(trim(c)) in ["IE", `, `"uk "]`, `write "UK"`}, {`lower(s) like `, `'%Oak%'`, `write "oak"`},
		{`lower(s) matches `, `"^Oak|Ash"`, "(?i)"}, {`trim(s) != `, `" a"`, `write "a"`}, {`lon in `, `-6.2..-6.3`, "exchange them"},
		{`n between `, `9 and 1`, "exchange them"}, {``, `9 < n < 1`, "exchange them"}, {`ip in `, `"10.0.0.0/8"`, `write cidr(ip, "10.0.0.0/8")`},
		{`c in `, `"IE"`, `write c in ["IE"]`}, {``, `ts > date("2026-01-01")`, "date(ts) for text, or unix(ts) for seconds"},
		{``, `date(at) > 1767225600`, "unix(1767225600)"}, {``, `$time > at`, "date(at)"}, {`$time > `, `"2026-01-01"`, `write date("2026-01-01")`},
		{``, `len(s) == "3"`, "drop the quotes"}, {``, `trim(s) > 3`, "number(trim(s))"}, {``, `$header["a"] == true`, `write "true"`},
		{``, `$header["a"]`, "never true"}, {``, `a > nil`, "no order"}, {`s contains `, `5`, "in quotes"}, {`any(`, `"l", # > 1)`, "not an array"},
		{`date(at) > date(`, `"01/02/2026")`, "year first"}, {`$time > date(`, `1767225600)`, "unix(1767225600)"}, {`$time > unix(`, `1767225600000)`, "unixMilli("},
		{``, `date(a) * 2 > 1`, "never has a value"}, {`abs(`, `lower(s)) > 1`, "cannot take"}, {`distance(`, `"lat", "lon", 1, 2) < 5`, "no quotes"},
		{`distance(lat, lon, `, `-122.4, 37.8) < 5`, "latitude first"}, {``, `distance(a, b) < 5`, "distance(lat1, lon1, lat2, lon2)"},
		{`cidr(ip, `, `"10.0.0/8")`, "not a network"}, {`within(a, b, `, `"POLYGON((0 0, 1 1, 1 0))")`, "not JSON"},
		{`within(a, b, `, `'{"type":"Point","coordinates":[1,2]}')`, "not Polygon"}, {`within(a, b, `, `'{"type":"Polygon","coordinates":[[0,0],[1,1],[1,0]]}')`, "not nested"},
		{`within(a, b, `, `'{"type":"Polygon","coordinates":[[[37,-122],[38,-122],[38,-121]]]}')`, "a longitude and then a latitude"},
		{`within(a, b, `, `'{"type":"Polygon","coordinates":[[[0,0],[1,1],[0,0]]]}')`, "three corners"}, {``, `unixMili(a) > $time`, "did you mean unixMilli?"},
		{`distance(a, b, 1, 2) < `, `5km`, "in metres"}, {`within(a, b, `, `{type: 1})`, "not JSON"},
		{``, `n % 2 LIKE 'a'`, "arithmetic"}, {`"" in `, `!f`, "no list"},
	} {
		_, err := filter.Parse(c[0] + c[1])
		e, ok := errors.AsType[*filter.Error](err)
		if column := len([]rune(c[0])) + 1; !ok || e.Column != column || !strings.Contains(e.Error(), c[2]) ||
			!strings.HasSuffix(e.Pointer(), "\n"+strings.Repeat(" ", column-1)+"^") {
			t.Errorf("%s: got %v; want column %d and %q", c[0]+c[1], err, column, c[2])
		}
	}
}

func TestSpellingsOfOneFilterHaveOneCanonicalForm(t *testing.T) {
	for _, spellings := range [][]string{
		{`a == 1 && b in ["x","y"]`, `b IN ('y', 'x', 'y') and 1.0 = $env["a"]`},
		{`n <= 4 && n >= 2`, `n in 2..4`, `n BETWEEN 1+1 AND 4`, `2 <= n <= 4`},
		{`$header["x-a"] != nil`, `$HEADER["X-A"] IS NOT NULL`, "not $header.`x-A` == null"},
		{`s startsWith "a%"`, `s like 'a!%%' escape '!'`},
	} {
		for _, src := range spellings {
			if got := parse(t, src).Canonical(); got != spellings[0] {
				t.Errorf("%s: got %s, want %s", src, got, spellings[0])
			}
		}
	}
}

func TestImplies(t *testing.T) {
	for _, c := range [][2]string{
		{`a > 1`, `true`}, {`a > 2`, `a >= 2`}, {`a in [1, 2]`, `a < 2 || a == 2`}, {`a == 1 && b == 2`, `b == 2 || c`},
		{`a > 1 && a < 3`, `a in 0..5`}, {`a == 2`, `a not in [1, 3]`}, {`s startsWith "ab"`, `s like 'a%'`}, {`a == 1`, `has(a)`},
		{`s contains "x" && a == 1`, `s contains "x"`}, {`not (a > 1 || b)`, `a <= 1`}, {`not has(a)`, `a == nil`},
		{`number(a) > 2`, `number(a) > 1`}, {`$time > date("2026-03-02")`, `$time >= unix(1772323200)`}, {`cidr(a, "10.1.0.0/16")`, `cidr(a, "10.0.0.0/8")`},
		{`cidr(a, "10.0.0.0/8")`, `not cidr(a, ["11.0.0.0/8", "::/0"])`}, {`distance(a, b, 53, -6) < 10`, `distance(a, b, 53, -6) <= 10`},
		{`distance(a, b, 53, 179.99) < 1000`, `distance(53, -179.99, a, b) / 1000 < 3`}, {`distance(a, b, 53, -6) < 9000`, `a in 52..54 && b < 0`},
		{`within(a, b, '{"type":"Polygon","coordinates":[[[1,1],[2,1],[2,2]]]}')`, `a in 0..3 && b in 0..3`},
	} {
		if narrow, wide := parse(t, c[0]), parse(t, c[1]); !narrow.Implies(wide) || wide.Implies(narrow) {
			t.Errorf("%s should imply %s, and not the other way round", narrow, wide)
		}
	}
}

func TestExplainSaysWhy(t *testing.T) {
	m := payload(`{"n":"5","z":0,"none":null,"l":[1],"s":"soon"}`)
	for src, want := range map[string]string{
		`z == 0`: "true: z is 0", `gone != 1`: "unknown: gone is missing", `none > 1`: "unknown: none is null",
		`n != 5`:                       `unknown: n is "5"; the types string and number do not compare in this way`,
		`1 / z > 1`:                    "unknown: z is 0; 1 / z has no value",
		`date(s) > date("2026-03-01")`: `unknown: s is "soon"; date cannot read that; a date has the year first or the month by name, and any zone as an offset or UTC, as in "2026-03-01 09:30 +01:00"`,
		`n > 4`:                        `unknown: n is "5"; a string is no number, so write number(n)`,
		`n > "40"`:                     `true: n is "5"; strings are ordered as words are, so "25" is above "100"; write number(n) > 40`,
		`$time > unix(0)`:              "unknown: $time is missing",
		`l contains "a"`:               "unknown: l is an array; contains takes strings",
	} {
		x, err := parse(t, "has(n) && "+src).Explain(m)
		if err != nil || len(x.Terms) != 2 || fmt.Sprintf("%v: %s", x.Terms[1].Result, x.Terms[1].Why) != want {
			t.Errorf("%s: got %+v, %v; want %s", src, x, err, want)
		}
	}
}
