package filter_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/filter"
)

var fuzzMessages = []filter.Message{
	payload(`{"a":1,"b":"ab","n":2.5,"x":null,"ok":true,"l":[1,"a",{"a":2},[3]],"o":{"a":"2026-03-01","b":-1}}`),
	payload(`<a b="1"><n>2</n><n>x</n><o><a/></o></a>`),
	{Subject: "a.b", Header: filter.Header("NATS/1.0\r\nA: 1\r\nce-specversion: 1.0\r\nce-a: b%20c\r\n\r\n"), Payload: []byte(`[1,{"a":1}]`)},
}

// FuzzParse checks that any text is refused with a proper error, or gives a
// filter on which the evaluator, the canonical form and the index agree.
func FuzzParse(f *testing.F) {
	for _, c := range readCases(f, "testdata/filters.jsonl") {
		f.Add(c.Filter)
	}
	for _, src := range []string{
		`$header.a == 1 ? $ce.a like 'b!_%' escape '!' : $subject endsWith "b"`, `-a ** 2 % 3 < n <= 0x1F / (x ?? 1_0)`,
		"l == [1, 'a', o, [3]] or o != o.a /* c */ or `a`.`n`[-1] is not true // d", `one(l, {# in [a, nil, 1]}) && count(a.n) > len(trim(b))`,
		`date(o.a) - date("2026-W09-7T10:00+01") > abs(floor(n)) && exists o[b] && !ok == false`,
		`distance(a, n, 89.9, -180) / 1e3 <= 5000 || within(a, n, '{"type":"MultiPolygon","coordinates":[[[[0,0],[9,0],[190,9]],[[1,1],[2,1],[2,2]]]]}')`,
		`not cidr(b, ["10.0.0.0/8", "::1"]) or unixMilli(number(b)) + 1.5 in $time..date("Mon Mar  2 9:05:00 pm 2026") or n != 18446744073709551615`,
	} {
		f.Add(src)
	}
	f.Fuzz(func(t *testing.T, src string) {
		parsed, err := filter.Parse(src)
		if err != nil {
			e, ok := errors.AsType[*filter.Error](err)
			if !ok || e.Column < 1 || e.Column > len(src)+1 || e.Fix == "" ||
				strings.ContainsFunc(e.Error(), unicode.IsControl) || !strings.HasSuffix(e.Pointer(), "^") {
				t.Fatalf("%q: a poor error: %v", src, err)
			}
			return
		}
		roomy := filter.Limits{FilterBytes: 1 << 24, Nesting: 1000}
		canonical, err := roomy.Parse(parsed.Canonical())
		if err != nil || canonical.Canonical() != parsed.Canonical() || !slices.Equal(canonical.Fields(), parsed.Fields()) {
			t.Fatalf("%q: its canonical form %q does not parse back: %v", src, parsed.Canonical(), err)
		}
		for _, field := range parsed.Fields() {
			if again, err := filter.ParseField(field.String()); again != field {
				t.Fatalf("%q: the field %s does not parse back: %v", src, field, err)
			}
		}
		for _, m := range fuzzMessages {
			if want, err := parsed.Match(m); err == nil {
				check(t, src, m, want)
			}
		}
	})
}

// FuzzMessage checks the JSON reader against encoding/json, and that for JSON,
// XML and headers alike the one-pass reader finds what Walk does.
func FuzzMessage(f *testing.F) {
	for _, m := range fuzzMessages {
		f.Add([]byte(m.Header), m.Payload)
	}
	for _, doc := range []string{
		`{"k":"plain text","n":-12.5,"e":1e3,"z":0,"t":true,"u":null,"o":{"f":false,"s":"x"},"last":"the end"}`,
		"\ufeff {\"a\":{\"b\":1},\"\\u0061\":[\"\\ud83c\\udf33\\n\",-0.5e+3,false],\"é\":{}}", "\xff\xfe<\x00a\x00/\x00>\x00",
		"<?xml version='1.0' encoding='latin1'?><!DOCTYPE a [<!ENTITY e 'x'>]><p:a xmlns:p='u' p:nil='true'>\xe9&amp;<![CDATA[<]]><b/><!-- c --></p:a>",
	} {
		f.Add([]byte(nil), []byte(doc))
		f.Add([]byte("NATS/1.0\r\nContent-Type: text/xml; charset=utf-16le\r\n\r\n"), []byte(doc))
	}
	f.Fuzz(func(t *testing.T, header, body []byte) {
		m := filter.Message{Header: header, Payload: body}
		ix := filter.NewIndex[int](filter.Limits{})
		walked := map[filter.Slot]filter.Value{}
		var scalars []string
		walkErr := filter.Limits{}.Walk(m, func(field filter.Field, v filter.Value) {
			walked[ix.Watch(field)], scalars = v.Clone(), append(scalars, v.String())
		})
		ix.Watch(mustField(t, "a.b[1]"))
		ix.Add(parse(t, `any($env, # == $env[-1] || len(#) > 2 || 1 in .a)`), 0)
		matcher := ix.NewMatcher()
		if _, err := matcher.Match(m); (err == nil) != (walkErr == nil) {
			t.Fatalf("Match says %v, but Walk says %v", err, walkErr)
		}
		for slot, want := range walked {
			if got := matcher.Value(slot); got != want {
				t.Fatalf("Match read %v where Walk read %v", got, want)
			}
		}
		if start := bytes.TrimLeft(body, " \t\r\n"); len(header) == 0 && len(body) < 256 && bytes.IndexAny(start, "{[") == 0 {
			checkAgainstStandardJSON(t, body, walkErr, scalars)
		}
	})
}

func checkAgainstStandardJSON(t *testing.T, body []byte, err error, got []string) {
	if valid := json.Valid(body) && utf8.Valid(body); valid && err != nil || !valid && len(got) > 0 || !valid && body[0] == '{' && err == nil {
		t.Fatalf("valid is %v, but the reader says %v", valid, err)
	} else if !valid {
		return
	}
	want := scalarsOf(decode(string(body)))
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Fatalf("read %v, want %v", got, want)
	}
}

func scalarsOf(v any) (all []string) {
	switch v := v.(type) {
	case map[string]any:
		for _, member := range v {
			all = append(all, scalarsOf(member)...)
		}
	case []any:
		for _, item := range v[:min(len(v), 16)] {
			all = append(all, scalarsOf(item)...)
		}
	case json.Number:
		if f, _ := v.Float64(); math.IsInf(f, 0) {
			return []string{filter.FloatValue(f).String()}
		} else if n := exactNumber(string(v)); !n.IsInt() || !n.Num().IsInt64() {
			return []string{strconv.FormatFloat(f, 'g', -1, 64)}
		}
		return []string{exactNumber(string(v)).RatString()}
	case string:
		return []string{strconv.Quote(v)}
	case bool:
		return []string{strconv.FormatBool(v)}
	default:
		return []string{"nil"}
	}
	return all
}

func mustField(t testing.TB, src string) filter.Field {
	t.Helper()
	field, err := filter.ParseField(src)
	if err != nil {
		t.Fatal(err)
	}
	return field
}
