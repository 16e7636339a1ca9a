package sorter

import (
	"bytes"
	"iter"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// Subscription IDs. The sources follow sidSources.
const (
	sidInbox = iota
	sidCredit
	sidSources
)

// subjects yields the intake's subjects by subscription ID.
func (in Intake) subjects() iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for sid, subject := range append([]string{sidInbox: in.Inbox, sidCredit: in.Credit}, in.Sources...) {
			if subject != "" && !yield(sid, subject) {
				return
			}
		}
	}
}

// subscribe starts each connection to the server.
func (s *Sorter) subscribe(conn *raw.Conn, afterBreak bool) {
	s.lock()
	s.out.conn = conn
	s.out.abandonPings()
	for sid, subject := range s.config.subjects() {
		s.out.buffer = raw.AppendSubscribe(s.out.buffer, subject, sid)
	}
	s.unlock()
	if afterBreak {
		s.NotifyAll(wire.Notice{Kind: wire.NoticeReset, Reason: "the sorter lost its connection to the server"})
	}
}

// receive fills the queue, and never waits for the sorting.
func (s *Sorter) receive(_ *raw.Conn, arrived []raw.Frame) {
	deposed := s.config.Deposed != nil && s.config.Deposed()
	s.received = s.received[:0]
	for i := range arrived {
		if f := classify(&arrived[i]); f.kind != frameSource || !deposed {
			s.received = append(s.received, f)
		}
	}
	s.queue.add(s.received)
}

type frameKind uint8

const (
	frameInbox frameKind = iota
	frameOnCredit
	frameSource
	frameCredit
	framePong
)

// A frame is one thing that the server sent.
type frame struct {
	kind                            frameKind
	subject, reply, header, payload []byte
}

func classify(f *raw.Frame) frame {
	switch {
	case f.Verb == raw.VerbPong:
		return frame{kind: framePong}
	case f.Subscription >= sidSources:
		return frame{kind: frameSource, subject: f.Subject, header: f.Header, payload: f.Payload}
	case f.Subscription == sidCredit:
		return frame{kind: frameCredit, reply: f.Reply}
	case bytes.HasSuffix(f.Reply, []byte(wire.CreditSuffix)):
		return frame{kind: frameOnCredit, reply: f.Reply, header: f.Header, payload: f.Payload}
	}
	return frame{kind: frameInbox, reply: f.Reply, header: f.Header, payload: f.Payload}
}

// SetSources replaces the sources of a sorter that has an inbox.
func (s *Sorter) SetSources(sources []string) {
	s.lock()
	defer s.unlock()
	for i := range s.config.Sources {
		s.out.buffer = raw.AppendUnsubscribe(s.out.buffer, sidSources+i)
	}
	s.config.Sources = sources
	for i, subject := range sources {
		s.out.buffer = raw.AppendSubscribe(s.out.buffer, subject, sidSources+i)
	}
}
