package rules

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// files writes each text under the name before it, and returns the path of the first.
func files(t *testing.T, pairs ...string) string {
	t.Helper()
	folder := filepath.Join(t.TempDir(), "my #1 schemas")
	testkit.Must(t, os.Mkdir(folder, 0o700))
	for i := 0; i < len(pairs); i += 2 {
		testkit.Must(t, os.WriteFile(filepath.Join(folder, pairs[i]), []byte(pairs[i+1]), 0o600))
	}
	return filepath.Join(folder, pairs[0])
}

func headerOf(lines string) filter.Header {
	if lines == "" {
		return nil
	}
	return filter.Header("NATS/1.0\r\n" + lines + "\r\n\r\n")
}

const orderProto = `syntax = "proto3"; package shop; message Order { string kind = 1; int32 total = 2; }`

func TestTheConfigGivesATypeOnlyWhereThePublisherLeftItOpen(t *testing.T) {
	set, err := Load(Config{Proto: []string{files(t, "order.proto", orderProto)}, Types: []Type{
		{Subject: "orders.*", Header: "V", Value: "2", ContentType: "application/cbor"}, {Subject: "orders.>", Proto: "shop.Order"}, {Header: "X-Type"},
	}}, filter.Limits{})
	testkit.Must(t, err)
	for _, c := range []struct{ subject, header, want string }{
		{"orders.eu", "", ProtobufType("shop.Order")},
		{"orders.eu", "v: 2", "application/cbor"},
		{"orders.eu", "V: 3\r\nContent-Type: application/octet-stream", ProtobufType("shop.Order")},
		{"orders.eu", "Content-Type: application/x-protobuf", ProtobufType("shop.Order")},
		{"orders.eu", "Content-Type: application/json", ""},
		{"orders.eu", "Content-Type: application/protobuf; proto=shop.Other", ""},
		{"orders.eu", "Coppice-Content-Type: application/json", ProtobufType("shop.Order")},
		{"orders", "coppice-content-type : application/cbor\r\nCOPPICE-CONTENT-TYPE: a/b", ""},
		{"in", "X-Type: type.googleapis.com/shop.Later", ProtobufType("shop.Later")},
		{"in", "X-Type: a; encoding=delimited", ""},
	} {
		given := headerOf(c.header)
		labelled := set.Label(filter.Message{Subject: c.subject, Header: given})
		if got := labelled.Get(filter.HeaderContentType); got != c.want || strings.Count(strings.ToLower(string(labelled)), "coppice-") > min(len(got), 1) {
			t.Errorf("%s with %q became %q, want the type %q", c.subject, c.header, labelled, c.want)
		}
		if string(given) != string(headerOf(c.header)) {
			t.Errorf("%q was changed where it lay", c.header)
		}
	}
	if malformed := filter.Header("NATS/1.0\r\nA: 1"); string(set.Label(filter.Message{Subject: "orders.eu", Header: malformed})) != string(malformed) {
		t.Error("malformed headers were mended")
	}
}

func TestWhatFailsASchemaIsRejectedWithThePathAndTheRule(t *testing.T) {
	schema := files(t, "order.json", "\ufeff"+`{"$id": "https://schemas.invalid/order", "required": ["total"], "additionalProperties": false, "properties": {
		"kind": true, "total": {"minimum": 1, "multipleOf": 0.01}, "at": {"format": "date-time"}, "a/b": {"not": {}}, "old": false,
		"pay": {"oneOf": [{"type": "string"}, {"type": "null"}]}, "items": {"items": {"$ref": "item"}}}}`,
		"any name.json", `{"$id": "https://schemas.invalid/item", "properties": {"qty": {"type": "integer"}}}`, "notes.json", "not JSON")
	types := files(t, "order.proto", orderProto)
	set, err := Load(Config{Proto: []string{types}, Schemas: []Schema{
		{Filter: `kind == "order" || $subject == "orders"`, File: schema},
		{Filter: `has(total)`, File: files(t, "all.json", `{"$ref": "part.json#/$defs/small"}`, "part.json", `{"$defs": {"small": {"properties": {"total": {"maximum": 100}}}}}`)},
	}}, filter.Limits{})
	testkit.Must(t, err)
	for _, c := range []struct{ subject, header, payload, want string }{
		{payload: `{"kind":"order","total":19.99,"items":[{"qty":1.0}],"at":"2026-03-01T10:00:00Z"}`},
		{payload: `{"kind":"other","total":0}`},
		{payload: `words`},
		{payload: `{"kind":"order"}`, want: "it fails the schema order.json at the top, rule required: missing property 'total'"},
		{payload: `{"kind":"order","total":101}`, want: "the schema all.json at /total, rule maximum"},
		{payload: `{"kind":"order","total":1,"items":[{},{"qty":"2"}]}`, want: "at /items/1/qty, rule type: got string, want integer"},
		{payload: `{"kind":"order","total":1,"at":"soon"}`, want: "at /at, rule format"},
		{payload: `{"kind":"order","total":1,"a/b":1,"old":1}`, want: "at /a~1b, rule not: 'not' failed; at /old, rule false"},
		{payload: `{"kind":"order","total":0,"pay":1,"x":1,"items":[{"qty":""},{"qty":""}]}`, want: "; and in 2 more ways"},
		{payload: `{"kind":"order","total":1e99999999,"items":[{"qty":1e999999}]}`, want: "rule maximum"},
		{payload: `{"kind":"order","total":`, want: "broken JSON"},
		{subject: "orders", payload: `<order/>`, want: "cannot be checked against the schema order.json"},
		{header: "Content-Type: " + ProtobufType("shop.Order"), payload: "\x0a\x05order\x10\x05"},
		{header: "Content-Type: " + ProtobufType("shop.Order"), payload: "\x0a\x05order", want: "at /total, rule minimum"},
		{header: "Content-Type: application/cbor", payload: "\xa1\x65total\xf9\x7c\x00", want: "rule maximum"},
	} {
		err := set.Check(filter.Message{Subject: c.subject, Header: headerOf(c.header), Payload: []byte(c.payload)})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.payload, err, c.want)
		}
	}
}

func TestAWrongConfigNamesItsFault(t *testing.T) {
	typed := func(rule Type) Config {
		return Config{Proto: []string{files(t, "order.proto", orderProto)}, Types: []Type{rule}}
	}
	schema := func(text string) Config { return Config{Schemas: []Schema{{File: files(t, "s.json", text)}}} }
	for want, config := range map[string]Config{
		"did you mean shop.Order?":     typed(Type{Subject: "a", Proto: "Order"}),
		"so far has shop.Order":        typed(Type{Subject: "a", ContentType: ProtobufType("depot.Invoice")}),
		"with subject or header":       typed(Type{Proto: "shop.Order"}),
		"with proto or content_type":   typed(Type{Subject: "a"}),
		"is not a subject":             typed(Type{Subject: "a..b", Proto: "shop.Order"}),
		"is not a media type":          typed(Type{Subject: "a", ContentType: "cbor"}),
		"under value":                  typed(Type{Header: "Kind: order", Proto: "shop.Order"}),
		"schemas[0].filter: column":    {Schemas: []Schema{{Filter: "a ==", File: "s.json"}}},
		"name its file":                {Schemas: []Schema{{Filter: "true"}}},
		"s.json is not JSON":           schema(`{"type":`),
		"s.json is wrong":              schema(`{"type": "whole number"}`),
		"the broker fetches nothing":   schema(`{"$ref": "https://schemas.invalid/other.json"}`),
		"fetches nothing; put a copy ": schema(`{"$schema": "http://schemas.invalid/meta"}`),
	} {
		if _, err := Load(config, filter.Limits{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
