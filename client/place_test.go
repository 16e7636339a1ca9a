package client

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

func TestASubscriptionThatResumesInAClusterGetsEachMessageOnce(t *testing.T) {
	c, s := new(Client), &Subscription{place: &place{Position: wire.Position{Sequence: 2}}}
	s.session = &session{subscription: s}
	var out []delivery
	arrive := func(sequences ...int) {
		for _, sequence := range sequences {
			out = c.admit(s, &nats.Msg{Header: nats.Header{wire.HeaderSequence: {fmt.Sprint(sequence)}}}, out)
		}
	}
	arrive(6, 3, 4)
	(&mark{position: wire.Position{Sequence: 4}, sessions: []*session{s.session}}).reach()
	arrive(9)
	if after := s.resumeFrom(); *after != 4 || s.unmended != "" {
		t.Fatalf("it resumes after %d: %s", *after, s.unmended)
	}
	s.session = &session{subscription: s, phase: replaying}
	arrive(5, 6, 7)
	s.session.phase = joining
	arrive(10, 8, 12, 9, 10, 11)
	out = c.caughtUp(s.session, 11, out)
	arrive(11, 14, 13)
	var got []uint64
	for _, d := range out {
		got = append(got, Message{Header: d.msg.Header}.Sequence())
	}
	if want := "[6 3 4 9 5 7 8 10 11 12 14 13]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
