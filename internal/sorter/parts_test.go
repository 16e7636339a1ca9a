package sorter

import (
	"fmt"
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

func TestParseFrame(t *testing.T) {
	for text, want := range map[string]frame{
		"MSG coppice.inbox 0 2\r\nhi\r\n":           {kind: frameInbox, payload: []byte("hi")},
		"MSG coppice.inbox 0 r 0\r\n\r\n":           {kind: frameInbox, reply: []byte("r")},
		"MSG coppice.inbox 0 r.credit 1\r\n\n\r\n":  {kind: frameOnCredit, reply: []byte("r.credit"), payload: []byte("\n")},
		"HMSG orders.new 2 r 3 5\r\nHDRhi\r\n":      {kind: frameSource, subject: []byte("orders.new"), header: []byte("HDR"), payload: []byte("hi")},
		"MSG coppice.credit 1 r.1 7\r\nignored\r\n": {kind: frameCredit, reply: []byte("r.1")},
		"PONG\r\n": {kind: framePong},
	} {
		var f raw.Frame
		n, err := f.Parse([]byte(text + "PONG\r\n"))
		if got := classify(&f); err != nil || n != len(text) || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%q: got %v, %d, %v", text, got, n, err)
		}
		for cut := range len(text) {
			if n, err := f.Parse([]byte(text[:cut])); err != nil || n <= cut || n > len(text) {
				t.Errorf("%q cut at %d: needs %d, %v", text, cut, n, err)
			}
		}
	}
}

func TestQueueDropsStockMessagesLongBeforeThoseOnCredit(t *testing.T) {
	const limit = 1 << 20
	q := newQueue(limit)
	flood := func(kind frameKind, n int) {
		for range n {
			q.add([]frame{{kind: kind, payload: make([]byte, 1000)}})
		}
	}
	flood(frameInbox, 2000)
	stock := q.counts()
	flood(frameOnCredit, 1000)
	if credit := q.counts(); stock.dropped < 1000 || credit.dropped != stock.dropped {
		t.Fatalf("stock: %+v; then on credit: %+v", stock, credit)
	}
	flood(frameOnCredit, 5000)
	full := q.counts()
	if full.droppedOnCredit == 0 || full.bytes > (creditRoom+1)*limit {
		t.Fatalf("the queue is not bounded: %+v", full)
	}
	kept := 0
	for _, p := range q.take(nil, 8000) {
		kept += len(p.frames)
	}
	if uint64(kept)+full.dropped != 8000 || q.counts().bytes != 0 {
		t.Fatalf("kept %d, %+v", kept, q.counts())
	}
}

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
		r.offer(filter.Message{Payload: []byte{byte(i / 50_000)}})
	}
	late := 0
	for _, m := range r.messages {
		late += int(m.Payload[0])
	}
	if len(r.messages) != maxSamples || late < maxSamples/4 || late > maxSamples*3/4 {
		t.Errorf("%d of %d samples are from the second half", late, len(r.messages))
	}
	r = reservoir{}
	for range 50 {
		r.offer(filter.Message{Payload: make([]byte, 1<<20)})
	}
	if r.bytes > maxSampleBytes {
		t.Errorf("the samples take %d bytes", r.bytes)
	}
}
