package console

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
)

func TestAMessageIsShownAsTextOrSaysWhyNot(t *testing.T) {
	packed := func(text string) string {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		_, _ = w.Write([]byte(text)) // a buffer takes all
		w.Close()
		return out.String()
	}
	for _, c := range []struct{ kind, encoding, payload, text, decoded, unreadable string }{
		{"", "", `{"n": 1.50}`, `{"n": 1.50}`, "", ""},
		{"application/cbor", "", "\xa1\x61n\x01", `{"n":1}`, "CBOR", ""},
		{"application/msgpack", "gzip", packed("\x81\xa1n\x01"), `{"n":1}`, "MessagePack in gzip", ""},
		{"", "gzip", packed("<n>1</n>"), "<n>1</n>", "gzip", ""},
		{"text/csv", "gzip", packed("a,b"), "a,b", "gzip", ""},
		{"application/json", "", "\xff\xfe1\x00", "1", "UTF-16", ""},
		{"application/protobuf; proto=shop.Order", "", "\x08\x01", "", "", "lacks: shop.Order"},
		{"image/png", "", "\x89PNG", "", "", "image/png that is not text"},
		{"", "gzip", "\x1f\x8b", "", "", "broken gzip"},
		{"text/csv", "gzip", packed(strings.Repeat("a", 2<<20)), "", "", "more than the limit"},
	} {
		got := show(filter.Limits{}, map[string][]string{"Content-Type": {c.kind}, "Content-Encoding": {c.encoding}}, []byte(c.payload), shownBytes)
		if got.Payload != c.text || got.Decoded != c.decoded || !strings.Contains(got.Unreadable, c.unreadable) || (got.Base64 == "") != (c.text == c.payload) {
			t.Errorf("%s %s %.20q is shown as %.300v", c.kind, c.encoding, c.payload, got)
		}
	}
	if got := show(filter.Limits{}, map[string][]string{"Long": {strings.Repeat("x", 99)}}, []byte("aéé"), 4); !got.Cut || got.Payload != "aé" || got.Headers != nil {
		t.Errorf("a large message is shown as %+v", got)
	}
}
