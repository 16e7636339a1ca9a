package federation

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// An intake reads the batches that come one way on a link. It gathers runs of messages, so that each is sorted in one go.
type intake struct {
	*engine
	from   *link
	way    core.Direction
	reader batch.Reader
	run    []batch.Message
}

// receive takes a batch. An error drops the link.
func (e *engine) receive(from *mesh.Link, way core.Direction, data []byte) error {
	e.mu.Lock()
	l := e.links[e.numbers[from]]
	e.mu.Unlock()
	if l == nil {
		e.step(func() { l = e.link(from) })
	}
	if l == nil {
		return nil
	}
	in := &l.intakes[way]
	defer in.finishRun()
	return in.reader.Read(data, in)
}

// Message implements batch.Visitor.
func (in *intake) Message(m batch.Message) (err error) {
	if in.way != core.Downstream {
		return errors.New("a message going upstream")
	}
	m.Message, err = clean(m.Message)
	if err != nil {
		return err
	}
	if len(in.run) > 0 && *in.run[0].Source != *m.Source {
		in.finishRun()
	}
	in.run = append(in.run, m)
	return nil
}

// clean makes sure that a peer's message cannot pass for a notice, or break the protocol of the connection that delivers it.
func clean(m filter.Message) (_ filter.Message, err error) {
	if m.Subject != wire.Inbox && (len(m.Subject) > wire.MaxSubject || strings.ContainsAny(m.Subject, " \t\r\n")) {
		return m, fmt.Errorf("a message with the subject %.80q", m.Subject)
	}
	if len(m.Header) > 0 || m.Subject != wire.Inbox {
		sent := m.Header
		if m.Header, err = sorter.CleanHeader(nil, m); err == nil {
			m.Header = sorter.KeepMarks(m.Header, sent)
		}
	}
	return m, err
}

func (in *intake) finishRun() {
	if len(in.run) == 0 {
		return
	}
	origin := in.run[0].Source.Origin
	in.from.traffic.received.Add(uint64(len(in.run)))
	in.mu.Lock()
	inlet := in.inlets[origin]
	in.mu.Unlock()
	if inlet != nil && inlet.take(in.from.number, in.run) {
		in.step(func() { in.site.KeptTooMuch(origin) })
	}
	turns := map[uint64]uint64{}
	for _, m := range in.run {
		if m.Feed != 0 {
			turns[m.Feed]++
		}
	}
	if len(turns) > 0 {
		in.step(func() {
			for feed, count := range turns {
				in.site.Brought(in.from.number, feed, count, in.keysSeen)
			}
		})
	}
	clear(in.run)
	in.run = in.run[:0]
}

// keysSeen returns the number of an origin's keys that a thinned interest or grant has seen.
func (e *engine) keysSeen(origin, name string) int {
	keys, _ := e.outlet.counts(name)
	return max(keys, e.inlet(origin).keysSeen(name))
}

// Note implements batch.Visitor.
func (in *intake) Note(text []byte, attached []filter.Message) error {
	in.finishRun()
	if len(text) > core.MaxNote {
		return fmt.Errorf("an oversized note, of %d bytes", len(text))
	}
	var n core.Note
	err := json.Unmarshal(text, &n)
	for i := 0; i < len(attached) && err == nil; i++ {
		attached[i], err = clean(attached[i].Clone())
	}
	if err != nil {
		return fmt.Errorf("an unreadable note: %w", err)
	}
	if n.Page != nil {
		n.Page.Messages = attached
		in.from.traffic.received.Add(uint64(len(attached)))
	}
	in.step(func() { err = in.site.Receive(in.from.number, in.way, n) })
	return err
}
