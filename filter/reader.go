package filter

import (
	"fmt"

	"github.com/coppice-mq/coppice/filter/internal/binscan"
	"github.com/coppice-mq/coppice/filter/internal/jsonscan"
	"github.com/coppice-mq/coppice/filter/internal/protoscan"
	"github.com/coppice-mq/coppice/filter/internal/xmldoc"
)

// reader validates a message and picks out the fields of a table. Its values
// point into the message and into scratch, so they last until the next read.
type reader struct {
	fields *fieldTable
	limits Limits

	slots []slot
	// found lists the slots that the message filled, in order, so that nothing
	// costs by the number of fields in use. Those withdrawn are -1.
	found   []int32
	size    int    // of the message, in bytes, unpacked
	implied int    // how much more a filter may have to go through, since binary payloads say more in a byte
	scratch []byte // strings that had to be built

	typed    payloadType
	unpacked []byte
	jsonText string // the payload, if it is JSON
	json     jsonscan.Scanner
	xml      []xmldoc.Node
	binary   binscan.Scanner
	protobuf protoscan.Checker
	// spelled has the JSON of the binary arrays and objects that a caller has asked for, by slot.
	spelled map[Slot]string
}

type slot struct {
	Value
	// found[from:to] is this slot and those beneath it.
	from, to int32
}

// keptScratch bounds what one large message leaves behind.
const keptScratch = 64 << 10

func (r *reader) read(m Message) error {
	r.reset()
	if len(m.Payload) > r.limits.PayloadBytes {
		return fmt.Errorf("the payload is %d bytes, over the limit of %d; send less, or raise limits.payload",
			len(m.Payload), r.limits.PayloadBytes)
	}
	r.size = len(m.Header) + len(m.Payload)
	if subject := r.fields.roots[inSubject]; subject.uses > 0 {
		r.set(subject, StringValue(m.Subject))
	}
	if taken := r.fields.roots[inTime]; taken.uses > 0 && !m.Time.IsZero() {
		r.set(taken, dateValue(m.Time))
	}
	var l labels
	if len(m.Header) > 0 {
		l.read(m.Header)
		if wanted := r.fields.roots[inHeader]; wanted.uses > 0 {
			r.readHeader(m.Header, wanted)
		}
	}
	if err := r.readPayload(m.Payload, &l); err != nil {
		r.reset()
		return err
	}
	if len(r.fields.events) > 0 {
		r.readEvent(l.own)
	}
	return nil
}

func (r *reader) reset() {
	r.withdraw(r.found)
	r.found, r.scratch, r.xml = r.found[:0], r.scratch[:0], nil
	if cap(r.scratch) > keptScratch || cap(r.found) > keptScratch {
		r.scratch, r.found = nil, nil
	}
	if r.implied, r.jsonText, r.spelled = 0, "", nil; cap(r.unpacked) > keptScratch {
		r.unpacked = nil
	}
	if n := len(r.fields.places); n > len(r.slots) || n < len(r.slots)/8 {
		r.slots = make([]slot, 2*n)
	}
}

func (r *reader) withdraw(found []int32) {
	for i, s := range found {
		if s >= 0 {
			r.slots[s].Value, found[i] = Value{}, -1
		}
	}
}

// open starts to fill a place. If it is filled already, this is a duplicate
// key, and all that the earlier one held is withdrawn.
func (r *reader) open(p *place) *slot {
	s := &r.slots[p.slot]
	if s.kind != Missing {
		r.withdraw(r.found[s.from:s.to])
	}
	s.from = int32(len(r.found))
	s.to = s.from + 1
	r.found = append(r.found, p.slot)
	return s
}

// root returns the whole of the last payload.
func (r *reader) root() Value { return r.slots[r.fields.roots[inPayload].slot].Value }

func (r *reader) set(p *place, v Value) { r.open(p).Value = v }

func (r *reader) readHeader(h Header, wanted *place) {
	for name, value := range h.all() {
		r.scratch = appendLower(r.scratch[:0], name)
		if p := wanted.child(view(r.scratch)); p != nil {
			r.set(p, Value{kind: Text, text: value})
		}
	}
}
