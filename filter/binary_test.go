package filter_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/tinylib/msgp/msgp"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func fromHex(t testing.TB, digits string) string {
	t.Helper()
	bytes, err := hex.DecodeString(strings.NewReplacer("-", "", " ", "").Replace(digits))
	testkit.Must(t, err)
	return string(bytes)
}

// checkReadsAs checks that a message is what an oracle wants, as JSON, to the one-pass reader, and to filters that go
// through it afterwards. It returns the number of scalars.
func checkReadsAs(t *testing.T, limits filter.Limits, m filter.Message, want any) int {
	t.Helper()
	text, err := limits.JSON(m)
	if err != nil || !json.Valid(text) {
		t.Fatalf("%.200q as JSON is %.200s, %v", m.Payload, text, err)
	}
	if at := differs(decode(string(text)), want); at != "" {
		t.Fatalf("%.200q as JSON is %.200s: $env%s", m.Payload, text, at)
	}
	ix := filter.NewIndex[string](limits)
	wanted := map[string]any{}
	flatten("$env", decode(string(text)), wanted)
	slots := map[string]filter.Slot{}
	for name, value := range wanted {
		slots[name] = ix.Watch(mustField(t, name))
		// A key that is worked out leaves the field table behind.
		if late := strings.Replace(name, "$env", "($env ?? 0)", 1); value != nil && len(slots) <= 24 {
			if literal, ok := literalOf(value); ok {
				ix.Add(parseUnder(t, limits, "not ("+late+" == "+literal+") || "+late+" == nil"), name)
			}
		}
	}
	matcher := ix.NewMatcher()
	if wrong, err := matcher.Match(m); err != nil || len(wrong) > 0 {
		t.Fatalf("%.200q: filters find other values in %v, %v", m.Payload, wrong, err)
	}
	for name, value := range wanted {
		if got := matcher.Value(slots[name]); !holds(got, value) {
			t.Fatalf("%.200q: %s is %v, want %v", m.Payload, name, got, value)
		}
	}
	testkit.Must(t, limits.Walk(m, func(field filter.Field, v filter.Value) {
		if slot := ix.Watch(field); !strings.HasPrefix(field.String(), "$header") && len(field.String()) < 100 && matcher.Value(slot) != v {
			t.Fatalf("%.200q: Walk finds %v in %s, and Match %v", m.Payload, v, field, matcher.Value(slot))
		}
	}))
	return len(wanted)
}

func flatten(name string, v any, into map[string]any) {
	if len(name) > 200 {
		return
	}
	switch v := v.(type) {
	case map[string]any:
		for key, member := range v {
			flatten(name+"["+strconv.Quote(key)+"]", member, into)
		}
	case []any:
		for i, item := range v {
			flatten(fmt.Sprintf("%s[%d]", name, i), item, into)
		}
	default:
		into[name] = scalar(v)
	}
}

func literalOf(v any) (string, bool) {
	if number, is := v.(filter.Value); is {
		return number.String(), !math.IsInf(number.Number(), 0)
	}
	return fmt.Sprintf("%#v", v), len(fmt.Sprint(v)) < 1000
}

func holds(got filter.Value, want any) bool {
	switch want := want.(type) {
	case string:
		got, _ = got.As(filter.String)
		return got == filter.StringValue(want)
	case filter.Value:
		got, _ = got.As(filter.Number)
		return got == want
	case bool:
		return got == filter.BoolValue(want)
	}
	return got.Kind() == filter.Null
}

var deep = filter.Limits{Nesting: 1000}

var cborLibrary, _ = cbor.DecOptions{MaxNestedLevels: 1000, UnrecognizedTagToAny: cbor.UnrecognizedTagContentToAny}.DecMode()

// fromLibrary converts what the CBOR or MessagePack library has decoded.
func fromLibrary(v any) any {
	switch v := v.(type) {
	case map[any]any:
		object := map[string]any{}
		for key, member := range v {
			text, is := key.(string)
			if !is {
				return unspecified{}
			}
			object[text] = fromLibrary(member)
		}
		return object
	case map[string]any:
		object := map[string]any{}
		for key, member := range v {
			if object[key] = fromLibrary(member); scalar(key) != key {
				return unspecified{}
			}
		}
		return object
	case []any:
		items := make([]any, len(v))
		for i := range v {
			items[i] = fromLibrary(v[i])
		}
		return items
	case big.Int:
		return scalar(json.Number(v.String()))
	case cbor.SimpleValue:
		return nil
	case nil, bool, string, []byte, int64, uint64, float64:
		return scalar(v)
	}
	return unspecified{} // times, extensions and narrow floats have cases of their own
}

func TestEveryCBORVectorReadsRightly(t *testing.T) {
	t.Parallel()
	// The library makes no Go map of most of these keys, and has its own idea of a time.
	byDescription := map[string]string{
		"RFC3339 Date/Time String":               `$env == "2013-03-21T20:04:00Z"`,
		"Date/time as integer offset from epoch": `$env == "2013-03-21T20:04:00Z" && $env == 1363896240`,
		"Date/time as float offset from epoch":   `$env == "2013-03-21T20:04:00.500Z" && $env == 1363896240.5`,
		"Date: 0 epoch":                          `$env == 0 && date($env) == date("1970-01-01")`,
		"Date: 1 epoch":                          `$env == 1 && $env == "1970-01-01T00:00:01Z"`,
		"Date: -1 epoch":                         `$env == -1 && $env == "1969-12-31T23:59:59Z"`,
		"Map: -0 key":                            `has($env["0"])`,
		"Map: interesting keys":                  `all(["true", "null", "0.1", "-1", "1e999", "AA==", "a", "gQA=", "1970-01-01T00:00:00Z"], len($env[#]) == 0)`,
	}
	byBytes := map[string]string{"a201020304": `$env["1"] == 2 && $env["3"] == 4`, "a1a1a1a1a1": `len($env) == 1`, "a100a100a1": `len($env["0"]["0"]) == 1`}
	count := 0
	for _, file := range dataFiles(t, "conformance/cbor", "*.cbor") {
		var suite struct {
			Tests []struct {
				Description string
				Encoded     []byte
				Decoded     cbor.RawMessage
			}
		}
		testkit.Must(t, cborLibrary.Unmarshal(file, &suite))
		for _, c := range suite.Tests {
			count++
			m := typed("application/cbor", string(c.Encoded))
			var decoded any
			err := cborLibrary.Unmarshal(c.Decoded, &decoded)
			want, src := fromLibrary(decoded), byDescription[c.Description]+byBytes[fmt.Sprintf("%.5x", c.Encoded)]
			if src != "" {
				checkUnder(t, deep, src, m, true)
				want = unspecified{}
			} else if _, unchecked := want.(unspecified); err != nil || unchecked {
				t.Errorf("%s (%.20x) has no expected value: %v", c.Description, c.Encoded, err)
			}
			checkReadsAs(t, deep, m, want)
		}
	}
	if count != 81+88 {
		t.Errorf("found %d cases, want 169", count)
	}
}

func TestEveryMessagePackVectorReadsRightly(t *testing.T) {
	t.Parallel()
	count := 0
	for _, group := range decode(string(dataFiles(t, "conformance/msgpack", "*.json")[0])).(map[string]any) {
		for _, c := range group.([]any) {
			for _, encoding := range c.(map[string]any)["msgpack"].([]any) {
				count++
				checkReadsAs(t, deep, typed("application/msgpack", fromHex(t, encoding.(string))), messagePackVector(t, c.(map[string]any)))
			}
		}
	}
	if count != 233 {
		t.Errorf("found %d encodings, want 233", count)
	}
}

func messagePackVector(t *testing.T, c map[string]any) (want any) {
	for kind, value := range c {
		switch kind {
		case "msgpack":
		case "bignum":
			return json.Number(value.(string))
		case "binary":
			return []byte(fromHex(t, value.(string)))
		case "ext":
			return []byte(fromHex(t, value.([]any)[1].(string)))
		case "timestamp":
			seconds, _ := value.([]any)[0].(json.Number).Int64()
			nanos, _ := value.([]any)[1].(json.Number).Int64()
			return strings.Replace(time.Unix(seconds, nanos).UTC().Format("2006-01-02T15:04:05.000000000Z"), ".000000000", "", 1)
		default:
			want = value
		}
	}
	return want
}

func TestWhatJSONLacks(t *testing.T) {
	for _, c := range []struct{ mediaType, bytes, holds string }{
		{"application/x-msgpack", "81 a174 ca41a8cccd", `t == 21.1`},
		{"application/vnd.msgpack", "82 01a161 c3a4636166e9", `$env["1"] == "a" && $env["true"] == "caf\ufffd"`},
		{"application/msgpack", "82 a161 81a16201 a161 81a16302", `a.c == 2 && not has(a.b) && len($env) == 1`},
		{"application/senml+cbor", "81 a2 00 6161 02 c48221196ab3", `$env[0]["0"] == "a" && $env[0]["2"] == 273.15`},
		{"application/cbor", "d9d9f7 bf 7f61616162ff f97e00 6163 c4 82 20 c3 41 00 ff", `has(ab) && ab == nil && c == -0.1`},
		{"application/cbor", "c4 82 01 6161", `$env == [1, "a"]`},
		{"application/cbor", "c1 1b 7fffffffffffffff", `$env == 9223372036854775807`},
	} {
		m := typed(c.mediaType, fromHex(t, c.bytes))
		check(t, c.holds, m, true)
		checkReadsAs(t, deep, m, unspecified{})
	}
}

func TestAWatchedBinaryObjectHasJSONForItsText(t *testing.T) {
	ix := filter.NewIndex[int](filter.Limits{})
	slot, matcher := ix.Watch(mustField(t, "a")), ix.NewMatcher()
	for digit := range byte(2) {
		testkit.Must(t, matcher.Read(typed("application/cbor", "\xa1\x61a\xa1\x61b\x81"+string(digit))))
		if got, want := matcher.Value(slot), fmt.Sprintf(`{"b":[%d]}`, digit); got.Text() != want || got.Kind() != filter.Object {
			t.Errorf("got %s, want %s", got.Text(), want)
		}
	}
}

var fuzzDocument = map[string]any{"a": int64(-300), "s": "öl", "l": []any{1.5, nil, true, []byte{1}, map[string]any{"u": uint64(1 << 63)}}, "t": time.Unix(1e9, 5e8)}

func FuzzCBOR(f *testing.F) {
	seed, err := cbor.Marshal(fuzzDocument)
	testkit.Must(f, err)
	f.Add(seed)
	f.Add([]byte(fromHex(f, "d9d9f7 bf 7f61616162ff f97e00 80 c48220c34100 01 9f 5f4101ff c1fb41d452d9ec200000 3bffffffffffffffff f820 ff ff")))
	f.Fuzz(func(t *testing.T, doc []byte) {
		m := typed("application/cbor", string(doc))
		_, err := deep.JSON(m)
		var decoded any
		wantErr := cborLibrary.Unmarshal(doc, &decoded)
		switch {
		case len(doc) == 0 || len(doc) > 900:
		case err != nil && wantErr == nil && !strings.Contains(err.Error(), "tag 25 or 29"):
			t.Fatalf("%x is refused: %v", doc, err)
		case err != nil:
		case cborLibrary.Wellformed(doc) != nil:
			t.Fatalf("%x is accepted, but is not well formed", doc)
		case wantErr != nil || hasTag(doc):
			checkReadsAs(t, deep, m, unspecified{})
		default:
			checkReadsAs(t, deep, m, fromLibrary(decoded))
		}
	})
}

// hasTag reports whether CBOR may have a tag other than a bignum's.
func hasTag(doc []byte) bool {
	for _, c := range doc {
		if c>>5 == 6 && c != 0xc2 && c != 0xc3 {
			return true
		}
	}
	return false
}

func FuzzMessagePack(f *testing.F) {
	seed, err := msgp.AppendIntf(nil, fuzzDocument)
	testkit.Must(f, err)
	f.Add(seed)
	f.Add([]byte(fromHex(f, "84 01 d6ff00000001 90 ca41a8cccd c0 c70cff3b9ac9ff0000003afff4417f a1ff dc0002 d18000 de0001 d90161 c50001ff")))
	f.Fuzz(func(t *testing.T, doc []byte) {
		m := typed("application/msgpack", string(doc))
		_, err := deep.JSON(m)
		rest, wantErr := msgp.Skip(doc)
		switch valid := wantErr == nil && len(rest) == 0; {
		case len(doc) == 0 || len(doc) > 900 || err != nil && strings.Contains(err.Error(), "timestamp"):
		case valid != (err == nil):
			t.Fatalf("%x: the library says %v and leaves %d bytes, but the reader says %v", doc, wantErr, len(rest), err)
		case valid:
			var want any = unspecified{}
			// The library takes a key of bytes for a string.
			if decoded, _, err := msgp.ReadIntfBytes(doc); err == nil && !strings.Contains(string(doc), "\xc4") && !strings.Contains(string(doc), "\xc5") && !strings.Contains(string(doc), "\xc6") {
				want = fromLibrary(decoded)
			}
			checkReadsAs(t, deep, m, want)
		}
	})
}
