package door

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// Three nodes' flights together stay well within JetStream's queue, which drops what it has no room for.
	mostFlights     = 2500
	mostFlightBytes = 16 << 20
	// A flight is given up once JetStream has answered nothing for so long. In a cluster that is an election.
	silentAlone     = 15 * time.Second
	silentInCluster = 2 * time.Second
)

// A receipt is what the door keeps of a message until it is known to be stored.
type receipt struct {
	// silent says that its publisher waits for no answer.
	silent bool
	mqtt   uint64
	id     idKey
	sent   time.Time
}

type flight struct {
	receipt
	bytes  int
	landed bool
}

// A pipe sends messages to the stream one by one, and passes each answer on. JetStream answers on a subject of the pipe's
// own that ends in the publisher's, so even a late answer finds its way.
type pipe struct {
	conn *raw.Conn
	// answers begins those subjects.
	answers string
	silence time.Duration
	settle  func(r receipt, answer []byte)
	// out and header are the room of send, and passed that of receive.
	out, line, header, passed []byte

	mu sync.Mutex
	// flights are numbered from first.
	first   uint64
	flights []flight
	bytes   int
	heard   time.Time
	// moved, if set, is closed when flights have landed.
	moved  chan struct{}
	closed bool
}

func openPipe(server *natsd.Server, log *slog.Logger, settle func(receipt, []byte)) (p *pipe, err error) {
	p = &pipe{answers: wire.SystemPrefix + "ack." + rand.Text()[:8] + ".", silence: silentAlone, settle: settle}
	if server.Clustered() {
		p.silence = silentInCluster
	}
	p.conn, err = raw.Open(raw.Config{
		Name: "door's publishes", Dial: server.Dial, Log: log, Receive: p.receive,
		Connected: func(conn *raw.Conn, _ bool) {
			_ = conn.Write(raw.AppendSubscribe(nil, p.answers+">", 0)) // after a failure this is called again
		},
	})
	return p, err
}

func (p *pipe) close() {
	p.conn.Close()
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.expire()
}

func (p *pipe) write(commands []byte) {
	if len(commands) > 0 {
		_ = p.conn.Write(commands) // what is lost with the connection goes unanswered
	}
}

// send returns once the entries are on their way. It is for one goroutine at a time.
func (p *pipe) send(entries []entry) {
	for len(entries) > 0 {
		p.await(context.Background(), p.hasRoom)
		p.mu.Lock()
		now := time.Now()
		if len(p.flights) == 0 {
			p.heard = now
		}
		for p.out = p.out[:0]; len(entries) > 0 && p.hasRoom(); entries = entries[1:] {
			e := &entries[0]
			p.appendPublish(e, p.first+uint64(len(p.flights)))
			e.sent = now
			p.flights = append(p.flights, flight{receipt: e.receipt, bytes: len(e.lines) + len(e.payload)})
			p.bytes += len(e.lines) + len(e.payload)
		}
		p.mu.Unlock()
		p.write(p.out)
	}
}

func (p *pipe) hasRoom() bool { return len(p.flights) < mostFlights && p.bytes < mostFlightBytes }

func (p *pipe) appendPublish(e *entry, number uint64) {
	p.line = append(append(append(p.line[:0], e.subject...), ' '), p.answers...)
	if p.line = strconv.AppendUint(p.line, number, 10); !e.silent {
		p.line = append(append(p.line, '.'), e.reply...)
	}
	if p.header = p.header[:0]; len(e.lines) > 0 {
		p.header = append(append(append(p.header, raw.HeaderStart...), e.lines...), raw.HeaderEnd...)
	}
	p.out = raw.AppendPublish(p.out, p.line, p.header, e.payload)
}

func (p *pipe) receive(conn *raw.Conn, frames []raw.Frame) {
	p.passed = p.passed[:0]
	for i := range frames {
		if _, reply, waits := bytes.Cut(frames[i].Subject[len(p.answers):], []byte(".")); waits {
			p.passed = raw.AppendPublish(p.passed, reply, frames[i].Header, frames[i].Payload)
		}
	}
	if len(p.passed) > 0 {
		_ = conn.Write(p.passed) // as in write
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range frames {
		digits, _, _ := bytes.Cut(frames[i].Subject[len(p.answers):], []byte("."))
		if number, err := strconv.ParseUint(string(digits), 10, 64); err == nil && number-p.first < uint64(len(p.flights)) {
			p.land(&p.flights[number-p.first], frames[i].Payload)
		}
	}
	p.heard = time.Now()
	p.advance()
}

func (p *pipe) land(f *flight, answer []byte) {
	if !f.landed {
		f.landed, p.bytes = true, p.bytes-f.bytes
		p.settle(f.receipt, answer)
	}
}

func (p *pipe) advance() {
	for len(p.flights) > 0 && p.flights[0].landed {
		p.first, p.flights = p.first+1, p.flights[1:]
	}
	if p.moved != nil {
		close(p.moved)
		p.moved = nil
	}
}

// expire gives up the flights that will not be answered: the old ones, if JetStream has fallen silent or gone on without them.
func (p *pipe) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	overtaken := time.Since(p.heard) > p.silence
	for i := len(p.flights) - 1; i >= 0; i-- {
		f := &p.flights[i]
		if overtaken = overtaken || f.landed; p.closed || overtaken && time.Since(f.sent) > p.silence {
			p.land(f, nil)
		}
	}
	p.advance()
}

// await waits until done, which runs under the lock, reports true.
func (p *pipe) await(ctx context.Context, done func() bool) {
	for ctx.Err() == nil {
		p.mu.Lock()
		if done() {
			p.mu.Unlock()
			return
		}
		if p.moved == nil {
			p.moved = make(chan struct{})
		}
		moved, closed := p.moved, p.closed
		p.mu.Unlock()
		if closed {
			p.expire()
		}
		select {
		case <-moved:
		case <-ctx.Done():
		}
	}
}

// awaitSent returns once all that has been sent is answered or given up.
func (p *pipe) awaitSent(ctx context.Context) {
	p.mu.Lock()
	end := p.first + uint64(len(p.flights))
	p.mu.Unlock()
	p.await(ctx, func() bool { return p.first >= end })
}
