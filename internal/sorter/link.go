package sorter

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// The sorter speaks the NATS protocol itself: a client library would allocate for each message and parse each header.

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
	end := bytes.IndexByte(data, '\n') + 1
	if end == 0 {
		return frame{}, len(data) + 1, nil
	}
	line := bytes.TrimSuffix(data[:end-1], []byte("\r"))
	verb, rest, _ := bytes.Cut(line, []byte(" "))
	switch string(verb) {
	case "MSG", "HMSG":
		return parseMessage(data, end, rest, verb[0] == 'H')
	case "PING":
		return frame{kind: framePing}, end, nil
	case "PONG":
		return frame{kind: framePong}, end, nil
	case "-ERR":
		return frame{kind: frameError, payload: rest}, end, nil
	}
	return frame{}, end, nil
}

// parseMessage reads "subject sid [reply] [header size] size", and the body that starts at data[start].
func parseMessage(data []byte, start int, args []byte, hasHeader bool) (frame, int, error) {
	var f frame
	line := args
	args, size := cutNumber(args)
	headerSize := 0
	if hasHeader {
		args, headerSize = cutNumber(args)
	}
	f.subject, args, _ = bytes.Cut(args, []byte(" "))
	args, f.reply, _ = bytes.Cut(args, []byte(" "))
	_, sid := cutNumber(args)
	if sid < 0 || headerSize < 0 || size < headerSize {
		return f, 0, fmt.Errorf("%w: the server sent the message line %q", io.ErrUnexpectedEOF, line)
	}
	length := start + size + len("\r\n")
	if length > len(data) {
		return f, length, nil
	}
	f.header, f.payload = data[start:start+headerSize], data[start+headerSize:start+size]
	switch {
	case sid >= sidSources:
		f.kind, f.reply = frameSource, nil
	case sid == sidCredit:
		f = frame{kind: frameCredit, reply: f.reply}
	case bytes.HasSuffix(f.reply, []byte(wire.CreditSuffix)):
		f.kind, f.subject = frameOnCredit, nil
	default:
		f.kind, f.subject = frameInbox, nil
	}
	return f, length, nil
}

// cutNumber takes the last word off args. The number is negative if that word is not one.
func cutNumber(args []byte) ([]byte, int) {
	space := bytes.LastIndexByte(args, ' ')
	n, err := strconv.Atoi(string(args[space+1:]))
	if err != nil {
		return nil, -1
	}
	return bytes.TrimRight(args[:max(space, 0)], " "), n
}
