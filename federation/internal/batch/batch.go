// Package batch is the form in which feeds cross a link: a run of records,
// compressed together. A link loses and reorders nothing while it lives, so
// its two ends can keep state in step.
package batch

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// Full is the size at which a batch takes no more records.
	Full = 128 << 10
	// MaxRecord is the most that one record may hold, so that any batch fits a link.
	MaxRecord = mesh.MaxMessage - 2*Full
	// MaxAttached bounds the messages attached to one note.
	MaxAttached = 1000
)

// The kinds of record.
const (
	recordSource  = iota // the origin and epoch of the messages that follow
	recordLive           // a message of a complete feed
	recordThinned        // a message that only thinned feeds may use
	recordNote           // a control message, with any messages attached to it
	recordPlace          // the place of the next message
	recordTime           // the time of the messages that follow
	recordTimes          // those of the messages attached to the next note
)

// A Source is one run of an origin. Its messages are numbered from 1.
type Source struct{ Origin, Epoch string }

// A Message is a message with its identity.
type Message struct {
	filter.Message
	Source   *Source
	Sequence uint64
	// Live says that it is part of the unbroken, ordered flow of the complete feeds.
	Live bool
	// Feed is the thinned feed whose turn it used, or 0.
	Feed uint64
	// Place is its sequence in the origin's retained stream, or 0.
	Place uint64
}

// Size is about the bytes that m takes in a batch.
func Size(m filter.Message) int { return len(m.Subject) + len(m.Header) + len(m.Payload) }

// A Writer builds one batch.
type Writer struct {
	data   []byte
	source *Source
	last   uint64 // the sequence of the last message, from which the next is a step
	place  uint64 // likewise
	clock  clock
}

// Len returns the size so far.
func (w *Writer) Len() int { return len(w.data) }

// Reset empties the writer, and keeps its room.
func (w *Writer) Reset() { *w = Writer{data: w.data[:0]} }

func (w *Writer) begin(kind byte) { w.data = append(w.data, kind) }

// Message adds a message. With a Memory, one that crossed lately is only referred to.
func (w *Writer) Message(m *Message, memory *Memory) {
	if m.Source != w.source {
		w.begin(recordSource)
		w.data, w.source = packed.Bytes(packed.Bytes(w.data, m.Source.Origin), m.Source.Epoch), m.Source
	}
	if m.Place != 0 {
		w.begin(recordPlace)
		w.data, w.place = packed.Uint(w.data, m.Place-w.place), m.Place
	}
	if clockAt(m.Time) != w.clock {
		w.begin(recordTime)
		w.data = w.clock.write(w.data, m.Time)
	}
	if m.Live {
		w.begin(recordLive)
	} else {
		w.begin(recordThinned)
		w.data = packed.Uint(w.data, m.Feed)
	}
	w.data, w.last = memory.write(packed.Uint(w.data, m.Sequence-w.last), m.Message), m.Sequence
}

// Note adds a control message.
func (w *Writer) Note(note []byte, attached []filter.Message, memory *Memory) {
	if slices.ContainsFunc(attached, func(m filter.Message) bool { return !m.Time.IsZero() }) {
		w.begin(recordTimes)
		w.data = packed.Int(w.data, len(attached))
		for _, m := range attached {
			w.data = w.clock.write(w.data, m.Time)
		}
	}
	w.begin(recordNote)
	w.data = packed.Int(packed.Bytes(w.data, note), len(attached))
	for _, m := range attached {
		w.data = memory.write(w.data, m)
	}
}

// A Visitor takes a batch's records in order. They are valid until the next Read.
type Visitor interface {
	Message(Message) error
	Note(note []byte, attached []filter.Message) error
}

// A Reader reads the batches of one class of one link.
type Reader struct {
	memory Memory
	opener
}

// Read visits the records of a batch.
func (r *Reader) Read(data []byte, visit Visitor) error {
	data, err := r.open(data)
	var source *Source
	var last, place uint64
	var taken clock
	var times []time.Time
	placed := false
	for in := packed.NewReader(data); err == nil && len(in.Rest()) > 0; err = errors.Join(err, in.Err()) {
		switch kind := in.Uint(); {
		case kind == recordSource:
			source = &Source{in.Text(), in.Text()}
		case kind == recordNote:
			err, times = r.note(&in, times, visit), nil
		case kind == recordTime:
			taken.read(&in)
		case kind == recordTimes:
			times = make([]time.Time, min(in.Count(), MaxAttached))
			for i := range times {
				times[i] = taken.read(&in)
			}
		case kind == recordPlace:
			place, placed = place+in.Uint(), true
		case kind > recordTimes || source == nil:
			err = fmt.Errorf("a record of kind %d is out of place", kind)
		default:
			m := Message{Source: source, Live: kind == recordLive}
			if !m.Live {
				m.Feed = in.Uint()
			}
			if placed {
				m.Place, placed = place, false
			}
			last += in.Uint()
			m.Sequence = last
			m.Message, err = r.memory.read(&in)
			if m.Time = taken.time(); err == nil {
				err = visit.Message(m)
			}
		}
	}
	return err
}

func (r *Reader) note(in *packed.Reader, times []time.Time, visit Visitor) error {
	note, count := in.Bytes(), in.Count()
	if in.Err() != nil || count > MaxAttached {
		return errors.New("a note is cut short, or has too much attached")
	}
	attached := make([]filter.Message, count)
	for i := range attached {
		m, err := r.memory.read(in)
		if err != nil {
			return err
		}
		if attached[i] = m; i < len(times) {
			attached[i].Time = times[i]
		}
	}
	return visit.Note(note, attached)
}

// AppendBody appends a message's subject, headers and payload.
func AppendBody(b []byte, m filter.Message) []byte {
	if m.Subject == wire.Inbox {
		m.Subject = ""
	}
	return packed.Bytes(packed.Bytes(packed.Bytes(b, m.Subject), m.Header), m.Payload)
}

// ReadBody reads what AppendBody wrote.
func ReadBody(in *packed.Reader) filter.Message {
	m := filter.Message{Subject: in.Text(), Header: in.Bytes(), Payload: in.Bytes()}
	if m.Subject == "" {
		m.Subject = wire.Inbox
	}
	return m
}
