package sorter

import (
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestCleanHeader(t *testing.T) {
	for _, c := range []struct{ subject, in, want string }{
		{wire.Inbox, "NATS/1.0\r\ntraceparent: 00-a\r\nX:  y \r\nX: z\r\n\r\n", "NATS/1.0\r\ntraceparent: 00-a\r\nX:  y \r\nX: z\r\n\r\n"},
		{wire.Inbox, "NATS/1.0 503\r\ncoppice-NOTICE: marker\r\n Coppice-Subject: x\r\nNats-Expected-Stream: s\r\n\r\n", ""},
		{wire.Inbox, "NATS/1.0\r\nNats-Msg-Id: 1\r\n\r\n", "NATS/1.0\r\nNats-Msg-Id: 1\r\n\r\n"},
		{"orders.new", "", "NATS/1.0\r\nCoppice-Subject: orders.new\r\n\r\n"},
		{wire.Inbox, "HTTP/1.0\r\n\r\n", "refused"},
		{wire.Inbox, "NATS/1.0\r\nA: b\r\n", "refused"},
		{wire.Inbox, "NATS/1.0\r\nno colon\r\n\r\n", "refused"},
	} {
		got, err := CleanHeader(nil, filter.Message{Subject: c.subject, Header: filter.Header(c.in)})
		if err != nil {
			got = filter.Header("refused")
		}
		if string(got) != c.want {
			t.Errorf("%q: got %q, want %q", c.in, got, c.want)
		}
	}
}

func TestSamplesAreEvenAndBounded(t *testing.T) {
	var r reservoir
	for i := range 100_000 {
		r.offer(filter.Message{Payload: []byte{byte(i / 50_000)}}, 1)
	}
	late := 0
	for _, m := range r.messages {
		late += int(m.Payload[0])
	}
	if len(r.messages) != maxSamples || late < maxSamples/4 || late > maxSamples*3/4 {
		t.Errorf("%d of %d samples are from the second half", late, len(r.messages))
	}
	r = reservoir{}
	for i := range 50 { // every other one is packed
		r.offer(filter.Message{Payload: make([]byte, 1<<(20*(i%2)))}, 1<<20)
	}
	if r.bytes > maxSampleBytes || len(r.messages) > maxSampleBytes>>20 {
		t.Errorf("the samples take %d bytes", r.bytes)
	}
}
