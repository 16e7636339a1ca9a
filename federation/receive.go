package federation

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// An intake reads one batch from a peer. It gathers runs of messages, so that each run is sorted in one go.
type intake struct {
	*engine
	from *peer
	way  direction
	run  []batch.Message
}

// receive takes a batch. An error drops the link.
func (e *engine) receive(link *mesh.Link, way direction, data []byte) error {
	e.mu.Lock()
	p := e.peer(link)
	e.mu.Unlock()
	if p == nil {
		return nil
	}
	in := intake{engine: e, from: p, way: way, run: p.runs[way]}
	err := p.readers[way].Read(data, &in)
	in.finishRun()
	p.runs[way] = in.run
	return err
}

// Message implements batch.Visitor.
func (in *intake) Message(m batch.Message) (err error) {
	if in.way != downstream {
		return errors.New("a message going upstream")
	}
	if m.Message, err = clean(m.Message); err != nil {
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
		m.Header, err = sorter.CleanHeader(nil, m)
	}
	return m, err
}

func (in *intake) finishRun() {
	if len(in.run) == 0 {
		return
	}
	p := in.from
	p.meter.received.Add(uint64(len(in.run)))
	in.mu.Lock()
	o := in.origins[in.run[0].Source.Origin]
	in.mu.Unlock()
	if o != nil {
		o.sorting.Lock()
		if o.supply != nil && o.supply.peer == p {
			in.sort(o, in.run)
		} else if o.move != nil && o.move.to.peer == p {
			o.move.keep(in.run)
		}
		o.sorting.Unlock()
	}
	if slices.ContainsFunc(in.run, func(m batch.Message) bool { return m.Feed != 0 }) {
		in.checkRates()
	}
	clear(in.run)
	in.run = in.run[:0]
}

func (in *intake) checkRates() {
	counts := map[uint64]uint64{}
	for _, m := range in.run {
		counts[m.Feed]++
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for id, count := range counts {
		if f := in.from.feeds[id]; f != nil && f.item.kind == thinned {
			in.checkRate(f, count)
		}
	}
}

// Note implements batch.Visitor.
func (in *intake) Note(text []byte, attached []filter.Message) error {
	in.finishRun()
	var n note
	if len(text) > maxNote {
		return fmt.Errorf("an oversized note, of %d bytes", len(text))
	}
	err := json.Unmarshal(text, &n)
	for i := 0; i < len(attached) && err == nil; i++ {
		attached[i], err = clean(cloneMessage(attached[i]))
	}
	if err != nil {
		return fmt.Errorf("an unreadable note: %w", err)
	}
	in.mu.Lock()
	defer in.unlock()
	switch {
	case in.from.gone:
		return nil
	case in.way == upstream:
		return in.fromConsumer(in.from, n)
	}
	return in.fromProvider(in.from, n, attached)
}

var errUnknownNote = errors.New("a note of no known kind")

func (e *engine) fromConsumer(p *peer, n note) error {
	switch {
	case n.Propose != nil:
		e.catchUp() // the peer may have heard of the origin first
		return e.hear(p, n.Propose)
	case n.Lower != nil:
		return e.lowerGrant(p, n.Lower)
	case n.Release != 0:
		if g := p.grants[n.Release]; g != nil {
			e.end(g)
		}
	case n.Pull != nil:
		e.takePull(p, *n.Pull)
	case n.Mark != nil && (len(n.Mark.Below) == 0 || soundPath(n.Mark.Below)):
		e.passMarkUp(p, *n.Mark)
	default:
		return errUnknownNote
	}
	return nil
}

func (e *engine) fromProvider(p *peer, n note, attached []filter.Message) error {
	switch {
	case n.Answer != nil:
		n.Answer.Reason = wire.HeaderValue(n.Answer.Reason)
		return e.fromAbove(p, *n.Answer)
	case n.Gap != nil:
		if f := p.feeds[n.Gap.Feed]; f != nil {
			n.Gap.Reason = wire.HeaderValue(n.Gap.Reason)
			e.lose(f, *n.Gap)
		}
	case n.Moved != nil && soundPath(n.Moved.Path):
		if o := e.suppliedBy(p, n.Moved.Origin); o != nil {
			e.setPath(o, n.Moved.Path)
		}
	case n.Page != nil:
		if o := e.suppliedBy(p, n.Page.Origin); o != nil {
			n.Page.Messages = attached
			e.takePage(o, *n.Page)
		}
	case n.Marked != nil:
		if o := e.suppliedBy(p, n.Marked.Origin); o != nil {
			e.passMarkDown(o, *n.Marked)
		}
	default:
		return errUnknownNote
	}
	return nil
}

// suppliedBy returns the named origin, if its messages come through this peer.
func (e *engine) suppliedBy(p *peer, name string) *origin {
	if o := e.origins[name]; o != nil && o.supply != nil && o.supply.peer == p {
		return o
	}
	return nil
}
