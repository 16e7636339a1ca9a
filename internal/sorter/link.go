package sorter

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"iter"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/protocol"
	"github.com/coppice-mq/coppice/internal/wire"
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

// A link is the sorter's current connection.
type link struct {
	mu     sync.Mutex
	conn   net.Conn
	closed bool
}

func (l *link) set(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn = conn; l.closed {
		conn.Close()
	}
}

// write sends data. On failure it closes the connection, so that the reader finds out, reconnects and reports the gap.
func (l *link) write(data []byte) {
	l.mu.Lock()
	conn := l.conn
	l.mu.Unlock()
	if _, err := conn.Write(data); err != nil {
		conn.Close()
	}
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.conn.Close()
}

// connect dials the server and subscribes to the intake.
func (s *Sorter) connect() (net.Conn, error) {
	conn, err := s.config.Dial()
	if err != nil {
		return nil, err
	}
	s.lock()
	defer s.unlock()
	s.link.set(conn)
	s.out.abandonPings()
	for sid, subject := range s.config.subjects() {
		s.out.buffer = fmt.Appendf(s.out.buffer, "SUB %s %d\r\n", subject, sid)
	}
	return conn, nil
}

// receive fills the queue. It never waits for the sorting, since the server cuts off a connection that reads slowly.
func (s *Sorter) receive(ctx context.Context, conn net.Conn) {
	for {
		err := s.read(conn)
		conn.Close()
		for ctx.Err() == nil && err != nil {
			s.config.Log.Error("the sorter has no connection to the server; reconnecting", "space", s.config.Space, "error", err)
			if conn, err = s.connect(); err != nil {
				select {
				case <-time.After(250 * time.Millisecond):
				case <-ctx.Done():
				}
			}
		}
		if ctx.Err() != nil {
			return
		}
		s.NotifyAll(wire.Notice{Kind: wire.NoticeReset, Reason: "the sorter lost its connection to the server"})
	}
}

func (s *Sorter) read(conn net.Conn) error {
	const readAhead = 256 << 10
	// The buffer holds the largest message whole, so that the queue copies straight out of it.
	size := 2 * wire.MaxSubject
	if s.config.Inbox != "" || len(s.config.Sources) > 0 {
		size += s.config.MaxPayload
	}
	in := bufio.NewReaderSize(conn, size+readAhead)
	batch := make([]frame, 0, 256)
	for {
		if _, err := in.Peek(1); err != nil {
			return err
		}
		data, _ := in.Peek(in.Buffered()) // no more than is buffered, so it cannot fail
		used, need := 0, 0
		for batch = batch[:0]; need == 0 && used < len(data) && len(batch) < cap(batch); {
			f, n, err := parseFrame(data[used:])
			if err != nil {
				return err
			}
			if n > len(data)-used {
				need = n
			} else if used += n; f.kind != frameIgnored {
				batch = append(batch, f)
			}
		}
		if s.config.Deposed != nil && s.config.Deposed() {
			batch = slices.DeleteFunc(batch, func(f frame) bool { return f.kind == frameSource })
		}
		s.queue.add(batch)
		if _, err := in.Discard(used); err != nil {
			return err
		}
		if _, err := in.Peek(need); err != nil {
			return err
		}
	}
}

type frameKind uint8

const (
	frameIgnored frameKind = iota
	frameInbox
	frameOnCredit
	frameSource
	frameCredit
	framePing
	framePong
	frameError
)

// A frame is one thing that the server sent.
type frame struct {
	kind                            frameKind
	subject, reply, header, payload []byte
}

// parseFrame reads the frame at the start of data, and returns its length. If that exceeds len(data), the frame is
// incomplete, and at least that much is needed.
func parseFrame(data []byte) (frame, int, error) {
	var f protocol.Frame
	n, err := f.Parse(data)
	switch {
	case f.Verb == protocol.Ping:
		return frame{kind: framePing}, n, err
	case f.Verb == protocol.Pong:
		return frame{kind: framePong}, n, err
	case f.Verb == protocol.Error:
		return frame{kind: frameError, payload: f.Payload}, n, err
	case f.Verb != protocol.Message:
		return frame{}, n, err
	case f.Subscription >= sidSources:
		return frame{kind: frameSource, subject: f.Subject, header: f.Header, payload: f.Payload}, n, err
	case f.Subscription == sidCredit:
		return frame{kind: frameCredit, reply: f.Reply}, n, err
	case bytes.HasSuffix(f.Reply, []byte(wire.CreditSuffix)):
		return frame{kind: frameOnCredit, reply: f.Reply, header: f.Header, payload: f.Payload}, n, err
	}
	return frame{kind: frameInbox, reply: f.Reply, header: f.Header, payload: f.Payload}, n, err
}
