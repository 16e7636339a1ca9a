package door

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// Config is what a Door subscribes to. A subject that is empty is left out.
type Config struct {
	Inbox, Credit string
	Sources       []string
	Retained      bool
	AckTimeout    time.Duration
	Hold          <-chan struct{}
	Deposed       func() bool
}

// A Door reads what is published, and has it sorted.
type Door struct {
	config Config
	events *sorter.Sorter
	queue  *queue
	conn   *raw.Conn
	stop   func()
	mu     sync.Mutex
	syncs  chan chan struct{}
}

type frameKind uint8

const (
	frameInbox frameKind = iota
	frameOnCredit
	frameSource
	frameCredit
)

type frame struct {
	kind                            frameKind
	subject, reply, header, payload []byte
}

// Open starts a Door.
func Open(ctx context.Context, config Config, server *natsd.Server, events *sorter.Sorter, queueBytes int, before func(), log *slog.Logger) (*Door, error) {
	d := &Door{config: config, events: events, queue: newQueue(queueBytes), syncs: make(chan chan struct{})}
	conn, err := raw.Open(raw.Config{Name: "door", Dial: server.Dial, Log: log, Connected: d.subscribe, Receive: d.receive, Buffer: server.MaxPayload()})
	if err != nil {
		return nil, err
	}
	d.conn, d.stop = conn, loop.Background(func(ctx context.Context) { d.run(ctx, before) })
	return d, conn.Flush(ctx)
}

// Close stops the door.
func (d *Door) Close() { d.conn.Close(); d.stop() }

func (d *Door) subscribe(conn *raw.Conn, _ bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for sid, subject := range append([]string{d.config.Inbox, d.config.Credit}, d.config.Sources...) {
		if subject != "" {
			_ = conn.Write(raw.AppendSubscribe(nil, subject, sid))
		}
	}
}

// SetSources replaces the sources.
func (d *Door) SetSources(sources []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range d.config.Sources {
		_ = d.conn.Write(raw.AppendUnsubscribe(nil, 2+i))
	}
	d.config.Sources = sources
	for i, subject := range sources {
		_ = d.conn.Write(raw.AppendSubscribe(nil, subject, 2+i))
	}
}

// Sync returns once all that the server had for the door is sorted.
func (d *Door) Sync(ctx context.Context) error {
	if err := d.conn.Flush(ctx); err != nil {
		return err
	}
	select {
	case d.syncs <- nil:
		return d.events.Sync(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Drain stops the intake, and syncs.
func (d *Door) Drain(ctx context.Context) error {
	d.SetSources(nil)
	_ = d.conn.Write(raw.AppendUnsubscribe(raw.AppendUnsubscribe(nil, 0), 1))
	return d.Sync(ctx)
}

func (d *Door) receive(_ *raw.Conn, arrived []raw.Frame) {
	deposed := d.config.Deposed != nil && d.config.Deposed()
	frames := make([]frame, 0, len(arrived))
	for _, f := range arrived {
		switch {
		case f.Subscription >= 2 && deposed:
		case f.Subscription >= 2:
			frames = append(frames, frame{kind: frameSource, subject: f.Subject, header: f.Header, payload: f.Payload})
		case f.Subscription == 1:
			frames = append(frames, frame{kind: frameCredit, reply: f.Reply})
		case bytes.HasSuffix(f.Reply, []byte(wire.CreditSuffix)):
			frames = append(frames, frame{kind: frameOnCredit, reply: f.Reply, header: f.Header, payload: f.Payload})
		default:
			frames = append(frames, frame{kind: frameInbox, reply: f.Reply, header: f.Header, payload: f.Payload})
		}
	}
	d.queue.add(frames)
}

var notStored = wire.Failure{Error: wire.Errorf(wire.CodeUnavailable,
	"sorted, but not stored: start the broker with --retain for acknowledgements, or publish without a reply subject")}

func (d *Door) run(ctx context.Context, before func()) {
	if d.config.Hold != nil {
		select {
		case <-d.config.Hold:
		case <-ctx.Done():
		}
	}
	var pages []*page
	var messages []interest.Message
	var answers []byte
	var dropped uint64
	answer := func(reply []byte, body any) {
		if wire.SafeReply(string(reply)) {
			payload, _ := json.Marshal(body)
			answers = raw.AppendPublish(answers, reply, nil, payload)
		}
	}
	for ctx.Err() == nil {
		if pages = d.queue.take(pages[:0], 5); len(pages) == 0 {
			select {
			case <-d.queue.ready:
			case <-d.syncs:
			case <-ctx.Done():
			}
			continue
		}
		before()
		messages, answers = messages[:0], answers[:0]
		for _, p := range pages {
			for _, f := range p.frames {
				m := filter.Message{Subject: wire.Inbox, Header: f.header, Payload: f.payload}
				if f.kind == frameSource {
					m.Subject = string(f.subject)
				}
				if f.kind != frameCredit {
					messages = append(messages, interest.Message{Message: m, Published: true})
				}
			}
		}
		d.events.Sort(messages...)
		i, queued := 0, d.queue.counts()
		for _, p := range pages {
			for _, f := range p.frames {
				if f.kind == frameCredit {
					answer(f.reply, wire.Granted{
						Sorter: d.events.Name(), Retained: d.config.Retained, AckTimeout: wire.Duration(d.config.AckTimeout),
						Busy: queued.bytes > d.queue.limit/4, Dropped: queued.droppedOnCredit,
					})
					continue
				}
				if i++; messages[i-1].Rejected != nil {
					answer(f.reply, wire.Failure{Error: wire.Errorf(wire.CodeBadRequest, "rejected: %v", messages[i-1].Rejected)})
				} else if f.kind == frameInbox {
					answer(f.reply, notStored)
				}
			}
		}
		if queued.dropped > dropped {
			d.events.Missed(queued.dropped-dropped, "publishers outran the sorter and its queue was full; publish on credit, or raise limits.queue")
			dropped = queued.dropped
		}
		d.events.Send(answers)
		d.queue.recycle(pages)
	}
}
