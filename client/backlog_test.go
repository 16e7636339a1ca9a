package client

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestAFullBacklogLeavesAGapWhereItDropped(t *testing.T) {
	b, large := newBacklog(), &nats.Msg{Data: make([]byte, maxBacklogBytes/2)}
	for range 5 {
		b.push(event{msg: large})
	}
	b.push(event{gap: &Gap{Lost: 10}})
	next := func() event {
		e, err := b.pop(t.Context(), t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return e
	}
	first := next()
	small := &nats.Msg{Data: []byte("after")}
	b.push(event{msg: small})
	b.end(ErrClosed)
	second, gap, last := next(), next(), next()
	if first.msg != large || second.msg != large || gap.gap == nil || gap.gap.Lost != 13 || last.msg != small {
		t.Fatalf("the gap is %+v, and the last event %+v", gap.gap, last)
	}
	if _, err := b.pop(t.Context(), t.Context()); !errors.Is(err, ErrClosed) || b.bytes != 0 {
		t.Fatalf("got %v, with %d bytes held", err, b.bytes)
	}
}
