package filter_test

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
)

func TestSelectKeepsShapeAndSpelling(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(`{"a":1.50,"b":2}`))
	_ = w.Close()
	for _, c := range []struct{ fields, header, payload, want string }{
		{"a c", "", `{"c":1e3, "b":2, "a":12345678901234567890.10}`, `{"a":12345678901234567890.10,"c":1e3}`},
		{"a", "", `{"a":1,"a":2}`, `{"a":2}`},
		{"a.x", "", `{"a":{"x":1},"a":{"y":2}}`, `{}`},
		{"a.b a.c d.e", "", ` {"a":{"c":null,"z":0,"b":[1, 2]},"d":5}`, `{"a":{"b":[1, 2],"c":null}}`},
		{"a.b a", "", `{"a":{"b":1,"c":2}}`, `{"a":{"b":1,"c":2}}`},
		{"p[2] p[0].x p[9]", "", `{"p":[{"x":1,"y":2},7,"s",8]}`, `{"p":[{"x":1},null,"s"]}`},
		{"p[2000000000]", "", `{"p":[1]}`, `{}`},
		{"`a.b` `*` é", "", `{"a":{"b":0},"a.b":1,"*":2,"\u00e9":"\u00e9"}`, `{"a.b":1,"*":2,"é":"\u00e9"}`},
		{"$env[1]", "", "\ufeff[1,2,3]", `[null,2]`},
		{"a", "", `plain words`, `{}`},
		{"a", "", ``, `{}`},
		{"a", "Content-Encoding gzip", packed.String(), `{"a":1.50}`},
		{"a.n b", "Content-Type application/cbor", "\xa2\x61a\xa2\x61n\x01\x61m\x02\x61b\x82\xf5\x61x", `{"a":{"n":1},"b":[true,"x"]}`},
		{`job.kg job.stop job["@id"] job.to`, "", `<job id="7"><kg>9.50</kg><stop>a</stop><stop>b"</stop><to><city>Cork</city></to><x/></job>`,
			`{"job":{"kg":"9.50","stop":["a","b\""],"@id":"7","to":{"city":"Cork"}}}`},
	} {
		s, err := filter.Limits{}.Select(strings.Fields(c.fields)...)
		if err != nil {
			t.Fatal(err)
		}
		m := filter.Message{Payload: []byte(c.payload)}
		if name, value, has := strings.Cut(c.header, " "); has {
			m.Header = filter.NewHeader(map[string][]string{name: {value}})
		}
		if got := string(s.Append([]byte("x"), m)); got != "x"+c.want {
			t.Errorf("%s of %q gave %s, want %s", c.fields, c.payload, got[1:], c.want)
		}
		if left := m.Header.ForJSON(); left != nil {
			t.Errorf("the headers %q were left", left)
		}
	}
	for field, says := range map[string]string{`$header["a"]`: "no part of the payload", "$subject": "no part of the payload", "a,b": `"a,b"`, "": `""`} {
		if _, err := (filter.Limits{}).Select(field); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("selecting %q gave %v", field, err)
		}
	}
	header := filter.NewHeader(map[string][]string{"content-type": {"application/cbor"}, "Kept": {"1", "2"}})
	if got := string(header.ForJSON()); got != "NATS/1.0\r\nKept: 1\r\nKept: 2\r\n\r\n" {
		t.Errorf("the headers became %q", got)
	}
}
