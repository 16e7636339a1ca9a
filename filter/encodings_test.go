package filter_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/klauspost/compress/zstd"
	"github.com/tinylib/msgp/msgp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/structpb"
	"pgregory.net/rapid"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/filter/protofile"
	"github.com/coppice-mq/coppice/internal/testkit"
)

var (
	zstdWriter, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	gzipWriter    = make(chan *gzip.Writer, 1)
)

func init() { gzipWriter <- gzip.NewWriter(nil) }

// packed returns m under a Content-Encoding.
func packed(encoding string, m filter.Message) filter.Message {
	headers := map[string][]string{"Content-Encoding": {encoding}}
	maps.Copy(headers, m.Header.Map())
	if m.Header = filter.NewHeader(headers); encoding == "zstd" {
		m.Payload = zstdWriter.EncodeAll(m.Payload, nil)
		return m
	}
	var out bytes.Buffer
	w := <-gzipWriter
	w.Reset(&out)
	_, _ = w.Write(m.Payload)
	_ = w.Close()
	gzipWriter <- w
	m.Payload = out.Bytes()
	return m
}

// native gives each number of decoded JSON the Go type that holds it. Protobuf has no name with a space.
func native(v any, top bool) any {
	switch v := v.(type) {
	case map[string]any:
		for key := range v {
			if v[key] = native(v[key], false); key == "a b" && !top {
				delete(v, key)
			}
		}
	case []any:
		for i := range v {
			v[i] = native(v[i], false)
		}
	case json.Number:
		n := scalar(v).(filter.Value)
		if signed, fits := n.Int(); fits && !strings.ContainsAny(string(v), ".e") {
			return signed
		} else if unsigned, fits := n.Uint(); fits && !strings.ContainsAny(string(v), ".e") {
			return unsigned
		}
		return n.Number()
	}
	return v
}

// describe makes a type for an object. What has no type of its own is a google.protobuf.Value, whose numbers are doubles.
func describe(name string, object map[string]any) *descriptorpb.DescriptorProto {
	type kind = descriptorpb.FieldDescriptorProto_Type
	d := &descriptorpb.DescriptorProto{Name: &name}
	for i, key := range slices.Sorted(maps.Keys(object)) {
		f := &descriptorpb.FieldDescriptorProto{
			Name: new(strings.ReplaceAll(key, " ", "_")), JsonName: &key, Number: new(int32(1 + 7*i)), Label: descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL.Enum(),
		}
		scalarType, isScalar := map[string]kind{
			"int64": descriptorpb.FieldDescriptorProto_TYPE_SINT64, "uint64": descriptorpb.FieldDescriptorProto_TYPE_UINT64,
			"float64": descriptorpb.FieldDescriptorProto_TYPE_DOUBLE, "string": descriptorpb.FieldDescriptorProto_TYPE_STRING,
			"bool": descriptorpb.FieldDescriptorProto_TYPE_BOOL,
		}[fmt.Sprintf("%T", object[key])]
		if f.Type = &scalarType; !isScalar {
			f.Type, f.TypeName = descriptorpb.FieldDescriptorProto_TYPE_MESSAGE.Enum(), new(".google.protobuf.Value")
		}
		switch v := object[key].(type) {
		case map[string]any:
			f.TypeName, d.NestedType = new("In"+key), append(d.NestedType, describe("In"+key, v))
		case []any:
			f.Label = descriptorpb.FieldDescriptorProto_LABEL_REPEATED.Enum()
		}
		d.Field = append(d.Field, f)
	}
	return d
}

// asDoubles rounds the numbers in arrays, which in Protobuf must be of one type.
func asDoubles(v any, inArray bool) any {
	switch v := v.(type) {
	case map[string]any:
		for key := range v {
			v[key] = asDoubles(v[key], inArray)
		}
	case []any:
		for i := range v {
			v[i] = asDoubles(v[i], true)
		}
	case json.Number:
		if f, _ := v.Float64(); inArray {
			return json.Number(fmt.Sprintf("%e", f))
		}
	}
	return v
}

// inEachEncoding returns one document in each, with JSON first.
func inEachEncoding(t *rapid.T, types *filter.Types, doc string) []filter.Message {
	must := func(payload []byte, err error) string {
		if err != nil {
			t.Fatalf("%s: %v", doc, err)
		}
		return string(payload)
	}
	tree := asDoubles(decode(doc), false)
	object := native(decode(must(json.Marshal(tree))), true).(map[string]any)
	text := must(filter.Limits{}.JSON(typed("application/cbor", must(cbor.Marshal(object)))))
	if at := differs(decode(text), object); at != "" {
		t.Fatalf("%s as CBOR and back: $env%s", doc, at)
	}
	set := protofile.Set(structpb.File_google_protobuf_struct_proto)
	set.File = append(set.File, &descriptorpb.FileDescriptorProto{
		Name: new("doc.proto"), Dependency: []string{"google/protobuf/struct.proto"}, MessageType: []*descriptorpb.DescriptorProto{describe("Doc", object)},
	})
	files, err := protodesc.NewFiles(set)
	must(nil, err)
	types.Set(files)
	message := dynamicpb.NewMessage(types.Find("Doc"))
	must(nil, protojson.Unmarshal([]byte(text), message))
	narrow, _ := cbor.PreferredUnsortedEncOptions().EncMode()
	all := []filter.Message{
		payload(text), typed("application/msgpack", must(msgp.AppendIntf(nil, object))), typed("application/cbor", must(narrow.Marshal(object))),
		typed("application/protobuf; proto=Doc", must(proto.Marshal(message))),
	}
	return append(all, packed(oneOf(t, "gzip", "zstd"), all[upTo(t, 3)]))
}

func TestOneDocumentGivesOneVerdictInEveryEncoding(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		limits := filter.Limits{Types: new(filter.Types)}
		ix := filter.NewIndex[int](limits)
		matcher := ix.NewMatcher()
		filters, oracles := make([]*filter.Filter, 25), make([]expression, 25)
		for i := range filters {
			_, oracles[i] = drawFilter(t)
			filters[i], _ = limits.Again().Parse(oracles[i].src)
			ix.Add(filters[i], i)
		}
		for range 3 {
			messages := inEachEncoding(t, limits.Types, drawObject(t, 1))
			w := world{payload: decode(string(messages[0].Payload))}
			for _, m := range messages {
				matched, err := matcher.Match(m)
				for i, f := range filters {
					want := map[any]filter.Truth{true: filter.True, false: filter.False}[oracles[i].eval(w)]
					if got, _ := f.Truth(m); err != nil || got != want || slices.Contains(matched, i) != (want == filter.True) {
						t.Fatalf("%s on %s as %q %q: %v, and to the index %v (%v); want %v", f, messages[0].Payload, m.Header, m.Payload, got, slices.Contains(matched, i), err, want)
					}
				}
			}
		}
	})
}

func TestContentEncodings(t *testing.T) {
	const doc = `{"a":"ö"}`
	var streamed bytes.Buffer
	w, _ := zstd.NewWriter(&streamed, zstd.WithWindowSize(1<<27), zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
	_, _ = io.WriteString(w, doc[:3])
	testkit.Must(t, w.Flush())
	_, _ = io.WriteString(w, doc[3:])
	testkit.Must(t, w.Close())
	twoMembers := packed("X-GZIP", payload(doc[:3]))
	twoMembers.Payload = append(twoMembers.Payload, packed("gzip", payload(doc[3:])).Payload...)
	atTheLimit := payload(doc + strings.Repeat(" ", 1<<20-len(doc)))
	for _, m := range []filter.Message{
		packed("gzip", payload(doc)), packed("zstd", typed("text/xml", "<a>ö</a>")), twoMembers, packed("gzip", atTheLimit), packed("zstd", atTheLimit),
		{Header: header("content-encoding", "zstd"), Payload: streamed.Bytes()}, {Header: header("Content-Encoding", "UTF-8"), Payload: []byte(doc)},
		{Header: header("Content-Encoding", "us-ascii", "Content-Type", "application/json"), Payload: []byte(doc)},
	} {
		check(t, `a == "ö"`, m, true)
	}
	for _, m := range []filter.Message{
		packed("gzip", payload("a log line")), {Header: header("Content-Encoding", "gzip")},
		{Header: header("Content-Encoding", "gzip", "Content-Type", "image/png"), Payload: []byte("never unpacked")},
		{Header: header("Content-Encoding", "br", "Content-Type", "application/json"), Payload: []byte("\x0b\x02\x80")},
		{Header: header("Content-Encoding", "br", "Content-Type", "application/cbor"), Payload: []byte("\x0b")},
	} {
		check(t, `not has($env)`, m, true)
		if text, err := (filter.Limits{}).JSON(m); !errors.Is(err, filter.ErrNoJSON) {
			t.Errorf("%q as JSON is %s, %v", m.Header, text, err)
		}
	}
	for _, m := range []filter.Message{payload(doc), payload("\ufeff" + doc), packed("zstd", payload(doc))} {
		if text, err := (filter.Limits{}).JSON(m); string(text) != doc {
			t.Errorf("%q as JSON is %s, %v", m.Payload, text, err)
		}
	}
}

func TestBadBinaryPayloadsAreRejectedInBoundedMemory(t *testing.T) {
	bomb := func(encoding string) filter.Message { // of 256 MiB
		m := packed(encoding, payload(strings.Repeat(" ", 1<<19)))
		m.Payload = bytes.Repeat(m.Payload, 512)
		return m
	}
	cut := func(m filter.Message) filter.Message {
		m.Payload = m.Payload[:len(m.Payload)-1]
		return m
	}
	nested := ""
	for range 65 {
		nested = record(12, record(4, nested))
	}
	pack := func(bytes string) filter.Message { return typed("application/msgpack", bytes) }
	concise := func(bytes string) filter.Message { return typed("application/cbor", bytes) }
	for _, c := range []struct {
		filter.Message
		want string
	}{
		{bomb("gzip"), "unpacks to more than the limit of 1048576"}, {bomb("zstd"), "unpacks to more"},
		{packed("gzip", payload(strings.Repeat(" ", 1<<20+1))), "unpacks to more"}, {packed("zstd", payload(strings.Repeat(" ", 1<<20+1))), "unpacks to more"},
		{filter.Message{Header: header("Content-Encoding", "zstd"), Payload: []byte(fromHex(t, "28b52ffd c0 00 0000000008000000 010000"))}, "unpacks to more"},
		{cut(packed("gzip", payload("{}"))), "broken gzip"}, {cut(packed("zstd", payload("{}"))), "broken zstd"}, {packed("gzip", payload("{")), "broken JSON"},
		{filter.Message{Header: header("Content-Encoding", "gzip"), Payload: []byte(`{"not":"packed"}`)}, "drop the Content-Encoding"},
		{pack("\x82\xa1a\x01"), "MessagePack: it ends too soon"}, {pack("\xdd\xff\xff\xff\xff"), "too soon"}, {pack("\xc6\xff\xff\xff\xff"), "too soon"},
		{pack(`{"a":1}`), "byte 2: there is more"}, {pack("\xc1"), "0xc1"}, {pack("\xd4\xff\x00"), "timestamp"},
		{pack(strings.Repeat("\x91", 1<<20)), "MessagePack is nested deeper than the limit of 128"}, {pack(strings.Repeat("\x00", 1<<20+1)), "over the limit"},
		{concise("\x9b\xff\xff\xff\xff\xff\xff\xff\xff"), "too soon"}, {concise("\x9f\x01"), "too soon"}, {concise("\xbf\x01\xff"), "byte 3"},
		{concise("\x61\xff"), "not UTF-8"}, {concise("\x7f\x41a\xff"), "another type"}, {concise("\xd8\x19\x00"), "string references"},
		{concise(strings.Repeat("\xc6", 1<<20)), "too soon"}, {concise(strings.Repeat("\xbf", 1<<20)), "CBOR is nested deeper"},
		{cut(asOrder(encodeOrder(t, `{"customerName":"ab"}`))), "Protobuf: shop.Order ends too soon"}, {asOrder("\x12\xff\xff\xff\xff\xff\xff\xff\xff\x7f"), "too soon"},
		{asOrder(record(9, record(4, record(2, "\xff")))), "items.within.customer_name of shop.Order is not UTF-8"}, {asOrder(record(18, "abc")), "weights of"},
		{asOrder("\x00"), "malformed"}, {asOrder("\x0c"), "malformed"}, {asOrder(`{"id":1}`), "broken Protobuf"},
		{asOrder(nested), "Protobuf is nested deeper"}, {asOrder(strings.Repeat("\x0b", 1<<20)), "nested deeper"},
		{asOrder(record(36, record(1, "x/shop.Item")) + record(36, record(2, "\x24"))), "malformed"},
		{asOrder(record(36, record(1, "x/shop.Item")) + record(36, record(2, "\x0a\x01\xff"))), "not UTF-8"},
	} {
		for _, src := range []string{"true", "a == 1 || $env[0][0] == 1 || first.within.id == 1"} {
			f := parseUnder(t, shop(), src)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			ok, err := f.Match(c.Message)
			if runtime.ReadMemStats(&after); ok || err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s on %.60q: got %v, %v; want %q", src, c.Payload, ok, err, c.want)
			}
			if took := after.TotalAlloc - before.TotalAlloc; took > 8<<20 {
				t.Errorf("%.60q took %d bytes", c.Payload, took)
			}
		}
	}
}

// A few bytes of Protobuf stand for many defaults, which neither a filter's budget nor its JSON may be surprised by.
func TestDefaultsAreBounded(t *testing.T) {
	limits := filter.Limits{Types: shop().Types, PayloadBytes: 1 << 16, Steps: 1}
	m := asOrder(strings.Repeat(record(9, record(4, "")), 1<<14))
	checkUnder(t, limits, `all(items, len(.within) > 3)`, m, true)
	if _, err := limits.JSON(m); err == nil || !strings.Contains(err.Error(), "as JSON the payload has over") {
		t.Errorf("got %v", err)
	}
}

func FuzzUnpack(f *testing.F) {
	const limit = 1 << 12
	for _, doc := range []string{`{"a":[1,2,3]}`, "[" + strings.Repeat(`"again",`, 500) + "1]", strings.Repeat(" ", limit) + "1"} {
		f.Add(true, packed("gzip", payload(doc)).Payload)
		f.Add(false, packed("zstd", payload(doc)).Payload)
	}
	streamer, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(1<<23))
	f.Fuzz(func(t *testing.T, isGzip bool, body []byte) {
		m := filter.Message{Header: header("Content-Encoding", map[bool]string{true: "gzip", false: "zstd"}[isGzip]), Payload: body}
		got, err := filter.Limits{PayloadBytes: limit}.JSON(m)
		var stream io.Reader = streamer
		wantErr := streamer.Reset(io.MultiReader(bytes.NewReader(body)))
		if isGzip {
			stream, wantErr = gzip.NewReader(bytes.NewReader(body))
		}
		var unpacked []byte
		if wantErr == nil {
			unpacked, wantErr = io.ReadAll(io.LimitReader(stream, limit+1))
		}
		if err != nil && strings.Contains(err.Error(), "invalid header") {
			return // the standard library lets reserved flags pass
		}
		if wantErr == nil && len(body) <= limit {
			if want, wantErr := (filter.Limits{PayloadBytes: limit}).JSON(filter.Message{Payload: unpacked}); !bytes.Equal(got, want) {
				t.Fatalf("%x: got %q, %v; want %q, %v", body, got, err, want, wantErr)
			}
		} else if err == nil && isGzip {
			t.Fatalf("%x is accepted, but the library says %v", body, wantErr)
		}
	})
}
