package filter_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
)

func header(pairs ...string) filter.Header {
	headers := map[string][]string{}
	for i := 0; i < len(pairs); i += 2 {
		headers[pairs[i]] = append(headers[pairs[i]], pairs[i+1])
	}
	return filter.NewHeader(headers)
}

func typed(contentType, body string) filter.Message {
	return filter.Message{Header: header("content-TYPE", contentType), Payload: []byte(body)}
}

func utf16LE(s string) (out string) {
	for _, r := range s {
		out += string([]byte{byte(r), byte(r >> 8)})
	}
	return out
}

func TestFormatsAndEncodings(t *testing.T) {
	for _, m := range []filter.Message{
		payload("\ufeff \r\n{\"a\":\"ö\"}"), payload(utf16LE("\ufeff{\"a\":\"ö\"}")), payload("\ufeff\n<a>&#246;</a>"),
		typed("Application/vnd.x+JSON; charset=utf-8", `{"a":"ö"}`), typed("text/plain", `{"a":"ö"}`), typed("image/svg+xml", `<a>ö</a>`),
		payload("<?xml version='1.0' encoding='ISO-8859-1'?><a>\xf6</a>"), typed("text/xml; charset=windows-1252", "<a>\xf6</a>"),
		payload(utf16LE("\ufeff<?xml version=\"1.0\" encoding=\"UTF-16\"?><a>ö</a>")), payload(`<?xml version="1.0" encoding="utf-16"?><a>ö</a>`),
		payload(`<!DOCTYPE a SYSTEM "a.dtd"><!-- c --><a xmlns="urn:x">ö</a>`), typed("text/xml; charset=utf-16le", utf16LE("<a>ö</a>")),
	} {
		check(t, `a == "ö"`, m, true)
	}
	for _, m := range []filter.Message{
		payload(""), payload(" "), payload("\x00\xff{"), typed("application/json", ""),
		typed("application/octet-stream", `{"a":1}`), typed("application/x-protobuf", "{\x01"), typed("text/plain", `{"a":1} and more`),
	} {
		check(t, `not has($env) && not has(a)`, m, true)
	}
}

func TestBrokenPayloadsAreRejectedWithTheReason(t *testing.T) {
	for doc, want := range map[string]string{
		`{"a":1`: "ends too soon", `{"a":1,"z":[tru]}`: "byte 13", `{"a":1,}`: "remove the comma", `{'a':1}`: "double quotes", `{"a":01}`: "byte 7",
		`{"a":1}{"a":2}`: "one document", `{"z":NaN}`: "send null", "{\"z\":\"\xf6\"}": "not UTF-8", "{\"z\":\"\n\"}": "control", `{"z":"\q"}`: "escape",
		`[1}`: "byte 3", `{"z":{"y"}}`: "byte 10", strings.Repeat("[", 1<<19): "limit of 128", strings.Repeat(`{"a":`, 129) + "1": "limit of 128",
		`<a><b></a>`: "does not close", `<a>`: "ends before </a>", `<a/><a/>`: "second root", `<a/>x`: "outside the root", `<!-- -->`: "no root",
		"<a>\xf6</a>": "declare the encoding", `<?xml version="1.0" encoding="x"?><a/>`: "not known", strings.Repeat("<a>", 129): "limit of 128",
		`<!DOCTYPE a [<!ENTITY e SYSTEM "other.xml">]><a>&e;</a>`: "never expanded", `<!DOCTYPE a [<!ENTITY e "x"><!ENTITY f "&e;&e;">]><a>&f;</a>`: "never expanded",
		"{\"a\":1}\x00": "a NUL follows", "<a/>\x00": "a NUL follows", "{\"a\":\"\x00\"}": "control", `{"a":1} x`: "after the end", "[\n {": "too soon",
		"{\x00\"\x00": "byte order mark", "\ufeff{": "too soon", "<ö>": "ends before",
		strings.Repeat("x", 1<<20+1): "limit of 1048576",
	} {
		for _, src := range []string{"true", "a == 1 || a.a.a[0] == 1 || $env[0][0] == 1"} {
			m := payload(doc)
			if strings.HasPrefix(doc, "<!") || doc == `[1}` { // with no media type, these are opaque
				m = typed(map[byte]string{'<': "text/xml", '[': "application/json"}[doc[0]], doc)
			}
			if ok, err := parse(t, src).Match(m); ok || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s on %.60q: got %v, %v; want %q", src, doc, ok, err, want)
			}
		}
	}
	if _, err := parse(t, "true").Match(typed("application/json", "<a/>")); err == nil {
		t.Error("XML was accepted as JSON")
	}
	check(t, "has(a.a.a)", payload(strings.Repeat(`{"a":`, 128)+"1"+strings.Repeat("}", 128)), true)
	check(t, "has(a.a.a)", payload(strings.Repeat("<a>", 128)+strings.Repeat("</a>", 128)), true)
}

func TestWithNoMediaTypeOnlyWhatLooksLikeADocumentMustParse(t *testing.T) {
	for _, doc := range []string{
		"[INFO] pump started", "<134>1 2026-03-02T10:00:00Z shed pump - - - up", "pump stopped", "[1}", "<", "[", " {", "\n<a>", "<!-- -->",
		"\n<" + strings.Repeat("x", 60), "\n{" + strings.Repeat("x", 123), "31.5 C", "nullable", `"half`, "007", "[1,2] and more",
	} {
		check(t, `not has($env) && not has($env[0])`, payload(doc), true)
	}
	for doc, src := range map[string]string{
		"31.5": `$env > 30`, "\t-7\r\n": `$env == -7`, "true": `$env == true`, `"on"`: `$env == "on"`, "null": `has($env) && $env == nil`, "\n<a>1</a>": `a == 1`,
	} {
		check(t, src, payload(doc), true)
		check(t, src, typed("text/plain", doc), true)
	}
}

func TestADuplicateKeyReplacesAllThatTheFirstHeld(t *testing.T) {
	check(t, `a.b == 1 || a.c[0] == 1`, payload(`{"a":{"b":1,"c":[1]},"a":{"d":1}}`), false)
	check(t, `a == 2 && not has(a.b)`, payload(`{"a":{"b":1,"b":1},"\u0061":2}`), true)
}

func TestHeadersAndSubject(t *testing.T) {
	m := filter.Message{Subject: "orders.eu", Header: header("X-N", "007", "X-Twice", "a", "X-Twice", "b", "X-Empty", "", "X-Forged", "a\r\nX-B: c")}
	for src, want := range map[string]bool{
		`$header["x-n"] == 7 && $header["X-N"] == "007" && $header["X-N"] * 2 in 10..20`: true, `$header["X-N"] == "7"`: false,
		`$header["X-Twice"] == "b"`: true, `$header["X-Twice"] != 1`: false, `$header["X-Empty"] == ""`: true, `has($header["X-B"])`: false,
		`$subject startsWith "orders."`: true,
	} {
		check(t, src, m, want)
	}
	if got := m.Header.Map()["X-Twice"]; m.Header.Get("x-twice") != "b" || len(got) != 2 {
		t.Errorf("got %q", got)
	}
}

func TestCloudEventsReadAlikeInBothModes(t *testing.T) {
	const event = `{"specversion":"1.0","type":"job made","seq":7,"datacontenttype":"application/json","data":{"kg":9,"type":"box"}}`
	const src = `$ce.type == "job made" && $ce.SEQ > 6 && $ce.data.kg < 10 && $ce.data.type == "box" && $ce.datacontenttype endsWith "json"`
	binary := header("Ce-Specversion", "1.0", "ce-type", "job%20made", "ce-seq", "7", "Content-Type", "application/json")
	check(t, src, typed("application/cloudevents+json", event), true)
	check(t, src, payload(event), true)
	check(t, src, filter.Message{Header: header("Content-Type", "application/cloudevents+json", "ce-specversion", "1.0"), Payload: []byte(event)}, true)
	check(t, src, filter.Message{Header: binary, Payload: []byte(`{"kg":9,"type":"box"}`)}, true)
	check(t, `has($ce.type)`, payload(`{"type":"job made"}`), false)
	check(t, `$ce.data.job.kg == 9`, filter.Message{Header: header("ce-specversion", "1.0"), Payload: []byte(`<job><kg>9</kg></job>`)}, true)
}

func TestCloudEventsFollowTheNATSBinding(t *testing.T) {
	event := func(contentType, body string) filter.Message {
		return filter.Message{Payload: []byte(body), Header: header("ce-specversion", "1.0", "CE-DataContentType", contentType,
			"ce-type", `"job \"made\"%21"`, "ce-subject", `"a" and "b"`, "ce-source", `%22quoted%22`)}
	}
	check(t, `$ce.type == 'job "made"!' && $ce.subject == '"a" and "b"' && $ce.source == '"quoted"'`, event("application/json", `{}`), true)
	check(t, `$ce.data.a == 1 && $ce.datacontenttype == "application/cbor"`, event(`"application/cbor"`, "\xa1\x61a\x01"), true)
	check(t, `$ce.data.a == "ö"`, event("text/xml;%20charset=iso-8859-1", "<a>\xf6</a>"), true)
	check(t, `not has($ce.data)`, event("application/octet-stream", `{"a":`), true)
	if _, err := parse(t, "true").Match(event("application/json", "soon")); err == nil {
		t.Error("broken JSON was taken for opaque")
	}
}

func TestWalk(t *testing.T) {
	for doc, want := range map[string]map[string]string{
		`{"a":{"x":0},"a":{"b c":[1.5,null]},"not":true,"e":{}}`: {`a["b c"][0]`: "1.5", `a["b c"][1]`: "nil", "`not`": "true"},
		`<p:j xmlns:p="u" id="7"><s>a</s><s u="m">b</s></p:j>`:   {`j["@id"]`: `"7"`, "j.s[0]": `"a"`, "j.s[1]": `"b"`, `j.s[1]["@u"]`: `"m"`},
		"opaque": {},
	} {
		want["$subject"], want[`$header["x-a"]`] = `"in"`, `"2"`
		got := map[string]string{}
		m := filter.Message{Subject: "in", Header: header("X-A", "1", "x-a", "2"), Payload: []byte(doc)}
		if err := (filter.Limits{}).Walk(m, func(f filter.Field, v filter.Value) { got[f.String()] += v.String() }); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: got %v, %v; want %v", doc, got, err, want)
		}
	}
}
