package client

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

func numbered(sequence int) *nats.Msg {
	return &nats.Msg{Header: nats.Header{wire.HeaderSequence: {fmt.Sprint(sequence)}}}
}

func TestASubscriptionThatResumesInAClusterGetsEachMessageOnce(t *testing.T) {
	c, s := new(Client), &Subscription{place: &place{Position: wire.Position{Sequence: 2}, notedAt: time.Now().Add(time.Hour)}}
	s.session = &session{subscription: s}
	var out []delivery
	arrive := func(sequences ...int) {
		for _, sequence := range sequences {
			out = c.admit(s, numbered(sequence), out)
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

func TestAMessageThatAHungNodeHeldUpIsReplayedBehindAGap(t *testing.T) {
	const ms = time.Millisecond
	// Message 3 is held up. The others come live, each after its pause.
	order := []int{1, 2, 4, 5}
	for name, tc := range map[string]struct {
		pauses []time.Duration
		gap    bool
	}{
		"a kill":                           {[]time.Duration{600 * ms, 600 * ms, 20 * ms, 20 * ms}, false},
		"a hang beside other traffic":      {[]time.Duration{0, 0, 600 * ms, 600 * ms}, true},
		"a hang that stops all traffic":    {[]time.Duration{0, 0, 0, 4000 * ms}, true},
		"an older message comes out first": {[]time.Duration{0, 4000 * ms, 20 * ms, 20 * ms}, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, s := new(Client), &Subscription{place: &place{notedAt: time.Now()}}
			s.session = &session{subscription: s}
			for i, pause := range tc.pauses {
				time.Sleep(pause)
				c.admit(s, numbered(order[i]), nil)
			}
			s.resumeFrom()
			s.session = &session{subscription: s, phase: replaying}
			if out := c.admit(s, numbered(3), nil); (out[0].gap != nil) != tc.gap || out[len(out)-1].msg == nil {
				t.Errorf("%s: got %+v, want a gap first: %v", name, out, tc.gap)
			}
		})
	}
}
