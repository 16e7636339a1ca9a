package door

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// Three nodes' messages in flight together stay well within JetStream's queue, which drops what it has no room for.
	mostFlights     = 2500
	mostFlightBytes = 16 << 20
	// A probe follows the messages that JetStream answers directly, once there are so many or they take so much.
	unwatchedAlone, unwatchedInCluster = 8, 256
	unwatchedBytes                     = 1 << 20
	// probeHeader has JetStream refuse a message, when its turn comes.
	probeHeader = jetstream.ExpectedStreamHeader + ": none\r\n"
	// A flight is given up once JetStream has answered nothing for so long, or in a cluster for ackTimeout.
	silentAlone = 15 * time.Second
)

// A receipt is what the door keeps of a message until it is known to be stored.
type receipt struct {
	// silent says that its publisher waits for no answer.
	silent bool
	mqtt   uint64
}

// A flight is a message whose answer the pipe waits for, and the unwatched ones that went before it.
type flight struct {
	receipt
	load
	sent   time.Time
	landed bool
}

type load struct{ messages, bytes int }

func (l *load) add(other load, sign int) {
	l.messages, l.bytes = l.messages+sign*other.messages, l.bytes+sign*other.bytes
}

// A pipe sends messages to the stream one by one, with a bound on those in flight. Most publishers that wait are answered by
// JetStream directly, which is quickest, and a probe shows how far it has come with theirs. For any other message it answers
// on a subject of the pipe's own, which ends in the publisher's if there is one, so even a late answer is passed on.
type pipe struct {
	conn *raw.Conn
	// answers begins those subjects.
	answers string
	silence time.Duration
	// inbox is where probes go, after mostUnwatched messages.
	inbox         string
	mostUnwatched int
	settle        func(r receipt, answer []byte)
	// sending lets one goroutine send at a time. out, line and header are its room, and passed is that of receive.
	sending                   sync.Mutex
	out, line, header, passed []byte

	mu sync.Mutex
	// flights are numbered from first.
	first   uint64
	flights []flight
	// flying includes unwatched, which is what has been sent since the last flight.
	flying, unwatched load
	heard             time.Time
	// moved, if set, is closed when flights have landed.
	moved  chan struct{}
	closed bool
}

func openPipe(server *natsd.Server, inbox string, log *slog.Logger, settle func(receipt, []byte)) (p *pipe, err error) {
	p = &pipe{answers: wire.SystemPrefix + "ack." + rand.Text()[:8] + ".", inbox: inbox, silence: silentAlone, mostUnwatched: unwatchedAlone, settle: settle}
	if server.Clustered() {
		p.silence, p.mostUnwatched = ackTimeout, unwatchedInCluster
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

// send returns once the entries are on their way.
func (p *pipe) send(entries []entry) {
	p.sending.Lock()
	defer p.sending.Unlock()
	for len(entries) > 0 {
		p.await(context.Background(), p.hasRoom)
		p.mu.Lock()
		for p.out = p.out[:0]; len(entries) > 0 && p.hasRoom(); entries = entries[1:] {
			p.add(&entries[0])
			if p.unwatched.messages >= p.mostUnwatched || p.unwatched.bytes >= unwatchedBytes {
				p.addProbe()
			}
		}
		p.mu.Unlock()
		p.write(p.out)
	}
}

// probe makes a flight of all that is unwatched.
func (p *pipe) probe() {
	p.sending.Lock()
	defer p.sending.Unlock()
	p.mu.Lock()
	if p.out = p.out[:0]; p.unwatched.messages > 0 {
		p.addProbe()
	}
	p.mu.Unlock()
	p.write(p.out)
}

func (p *pipe) addProbe() { p.add(&entry{subject: p.inbox, lines: []byte(probeHeader)}) }

func (p *pipe) hasRoom() bool {
	return p.flying.messages < mostFlights && p.flying.bytes < mostFlightBytes
}

// add appends the command that publishes an entry.
func (p *pipe) add(e *entry) {
	own := load{1, len(e.lines) + len(e.payload)}
	p.flying.add(own, 1)
	p.unwatched.add(own, 1)
	p.line = append(append(p.line[:0], e.subject...), ' ')
	if len(e.reply) > 0 && e.mqtt == 0 && !bytes.HasPrefix(e.reply, []byte(wire.ServiceReply)) {
		p.line = append(p.line, e.reply...)
	} else {
		p.line = strconv.AppendUint(append(p.line, p.answers...), p.first+uint64(len(p.flights)), 10)
		if len(e.reply) > 0 {
			p.line = append(append(p.line, '.'), e.reply...)
		}
		now := time.Now()
		if len(p.flights) == 0 {
			p.heard = now
		}
		p.flights, p.unwatched = append(p.flights, flight{receipt: e.receipt, load: p.unwatched, sent: now}), load{}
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
		f.landed = true
		p.flying.add(f.load, -1)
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

// expire gives up the flights that will not be answered: the old ones, if JetStream has fallen silent or gone on without
// them. A probe says nothing of a message before it, which a cluster may have yet to commit.
func (p *pipe) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	passed, probed := time.Since(p.heard) > p.silence, false
	for i := len(p.flights) - 1; i >= 0; i-- {
		f := &p.flights[i]
		if f.landed {
			passed, probed = passed || f.silent, true
		} else if p.closed || (passed || probed && !f.silent) && time.Since(f.sent) > p.silence {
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

// awaitSent returns once JetStream has come past all that has been sent, or that is given up.
func (p *pipe) awaitSent(ctx context.Context) {
	p.probe()
	p.awaitFlights(ctx)
}

// awaitFlights is awaitSent, but for the few messages that are unwatched.
func (p *pipe) awaitFlights(ctx context.Context) {
	p.mu.Lock()
	end := p.first + uint64(len(p.flights))
	p.mu.Unlock()
	p.await(ctx, func() bool { return p.first >= end })
}
