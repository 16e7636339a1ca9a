package main

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestEachPayloadTakesOneLine(t *testing.T) {
	for payload, want := range map[string]string{
		`{ "a": 1.50 }`:                          `{ "a": 1.50 }`,
		"{\r\n \"a\": \"x y\\n<\"\r\n}\n":        `{"a":"x y\n<"}`,
		"\ufeff[1,\n2]":                          `[1,2]`,
		"<a\n b='>\n'>\n <c>x\r\ny</c>\n</a>":    `<a  b='> '><c>x&#10;y</c></a>`,
		"<a><!-- it's\n> --><![CDATA[<\n]]></a>": `<a><!-- it's > --><![CDATA[<]]>&#10;<![CDATA[]]></a>`,
		"two\nlines\xff":                         `"two\nlines\xff"`,
		"\x00\xff":                               "\x00\xff",
		"":                                       "",
	} {
		if got := string(onOneLine([]byte(payload))); got != want {
			t.Errorf("%q: got %q, want %q", payload, got, want)
		}
	}
}

func TestJSONOutputLosesNothingOfAnyPayload(t *testing.T) {
	var out strings.Builder
	p := (&environment{stdout: &out, json: true}).newPayloadPrinter(t.Context(), false)
	for _, payload := range []string{"{\n\"a\": 1.50}", "<a>\n</a>", "\xff", ""} {
		if err := p.print([]byte(payload), printedMessage{Headers: nats.Header{"K": {"v"}}}); err != nil {
			t.Fatal(err)
		}
	}
	want := `{"headers":{"K":["v"]},"payload":{"a":1.50}}
{"headers":{"K":["v"]},"text":"<a>\n</a>"}
{"headers":{"K":["v"]},"base64":"/w=="}
{"headers":{"K":["v"]},"text":""}
`
	if err := p.Flush(); err != nil || out.String() != want {
		t.Errorf("got %v and\n%s", err, out.String())
	}
}
