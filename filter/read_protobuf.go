package filter

import (
	"errors"
	"math"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/coppice-mq/coppice/filter/internal/protoscan"
)

// One pass validates Protobuf and notes where its fields lie. Only those in use become values.
//
// A message is an Object whose text is its bytes and whose bits is its type's ID. A repeated field or a map has the field's
// span as its text, and its ID with ofField as its bits.
const ofField = 1 << 32

// isMessage reports whether v is a Protobuf message.
func (v Value) isMessage() bool { return v.in == inProtobuf && v.kind == Object && v.bits < ofField }

func (r *reader) readProtobuf(text string, m *protoscan.Message) (err error) {
	if text, err = r.protobuf.Check(r.typed.schema, m, text, r.limits.Nesting); err != nil {
		return pick(errors.Is(err, protoscan.ErrTooDeep), r.tooDeep("Protobuf"), err)
	}
	r.implied = 2 * (len(text) + r.protobuf.Members)
	if root := r.fields.roots[inPayload]; m.Form == protoscan.Plain {
		r.fillMessage(root, m, text, r.protobuf.Spans)
	} else {
		r.fillFromProtobuf(root, r.message(m, text))
	}
	return nil
}

// fillMessage sets a place, and those beneath it, from a plain message whose spans are known.
func (r *reader) fillMessage(p *place, m *protoscan.Message, text string, spans []protoscan.Span) {
	s := r.open(p)
	s.Value = Value{kind: Object, in: inProtobuf, bits: uint64(m.ID), text: text}
	r.fillFields(p, m, text, spans)
	s.to = int32(len(r.found))
}

func (r *reader) fillFields(p *place, m *protoscan.Message, text string, spans []protoscan.Span) {
	sketch := p.sketch
	if sketch == 0 {
		return
	}
	for i, f := range m.Fields {
		if sketch&f.Sketch == 0 || f.Presence && spans[i].To == 0 {
			continue
		}
		if child := p.child(f.Name); child != nil {
			r.fillField(child, f, text, &spans[i])
		}
		if f.Alias == "" {
			continue
		}
		if child := p.child(f.Alias); child != nil {
			r.fillField(child, f, text, &spans[i])
		}
	}
}

func (r *reader) fillField(p *place, f *protoscan.Field, text string, span *protoscan.Span) {
	switch {
	case f.Message == nil && !f.Repeated:
		r.fieldValue(f, span.Bits, span.In(text), &r.open(p).Value)
	case !f.Repeated && span.Bits != 0 && f.Message.Form == protoscan.Plain:
		r.fillMessage(p, f.Message, span.In(text), r.protobuf.Spans[span.Bits:])
	default:
		r.fillFromProtobuf(p, r.field(f, text, *span))
	}
}

// fillFromProtobuf sets a place, which may be nil, and those beneath it.
func (r *reader) fillFromProtobuf(p *place, v Value) {
	if p == nil || v.kind == Missing {
		return
	}
	s := r.open(p)
	switch s.Value = v; {
	case v.kind == Array && p.indexes != nil:
		r.fillItems(p, v)
	case v.kind != Object || p.sketch == 0:
	case v.isMessage():
		m, text, extra := r.openMessage(v)
		for _, member := range extra {
			r.fillFromProtobuf(p.child(member.key), member.value)
		}
		if m != nil {
			r.fillFields(p, m, text, r.locate(m, text))
			r.forgetSpans(m)
		}
	default:
		r.fillItems(p, v)
	}
	s.to = int32(len(r.found))
}

// locate returns the spans of a message's fields. They last until forgetSpans.
func (r *reader) locate(m *protoscan.Message, text string) []protoscan.Span {
	start := len(r.protobuf.Spans)
	r.protobuf.Spans = m.Locate(r.protobuf.Spans, text)
	return r.protobuf.Spans[start:]
}

func (r *reader) forgetSpans(m *protoscan.Message) {
	r.protobuf.Spans = r.protobuf.Spans[:len(r.protobuf.Spans)-len(m.Fields)]
}

// fillItems fills the places of a repeated field's items, or of a map's keys.
func (r *reader) fillItems(p *place, v Value) {
	made := len(r.scratch)
	for i, c := 0, r.binaryCursor(v); r.next(&c); i, r.scratch = i+1, r.scratch[:made] {
		child := p.indexes[i]
		if v.kind == Object {
			child = p.child(c.key)
		}
		if child != nil {
			r.fillFromProtobuf(child, c.value)
			made = len(r.scratch)
		}
	}
}

// field returns the value of a field of the message in text.
func (r *reader) field(f *protoscan.Field, text string, span protoscan.Span) (v Value) {
	if f.Repeated {
		return Value{kind: pick(f.Map, Object, Array), in: inProtobuf, bits: ofField | uint64(f.ID), text: span.In(text)}
	}
	if span.To != 0 || !f.Presence {
		r.fieldValue(f, span.Bits, span.In(text), &v)
	}
	return v
}

// fieldValue reads one value of a field into v, from its number or its bytes. Without either it is the default.
func (r *reader) fieldValue(f *protoscan.Field, bits uint64, bytes string, v *Value) {
	switch f.Kind {
	case protoreflect.StringKind:
		if f.UTF8 || utf8.ValidString(bytes) {
			*v = StringValue(bytes)
		} else {
			*v = r.validText(bytes)
		}
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind:
		*v = IntValue(int64(int32(bits)))
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		*v = IntValue(int64(bits))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		*v = IntValue(int64(uint32(bits)))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		*v = UintValue(bits)
	case protoreflect.Sint32Kind:
		*v = IntValue(protowire.DecodeZigZag(bits & math.MaxUint32))
	case protoreflect.Sint64Kind:
		*v = IntValue(protowire.DecodeZigZag(bits))
	case protoreflect.BoolKind:
		*v = BoolValue(bits != 0)
	case protoreflect.FloatKind:
		v.setFloat(shortestFloat(uint32(bits)))
	case protoreflect.DoubleKind:
		v.setFloat(math.Float64frombits(bits))
	case protoreflect.BytesKind:
		*v = r.base64(bytes)
	case protoreflect.EnumKind:
		r.enum(f.Enum, int32(bits), v)
	default:
		*v = r.message(f.Message, bytes)
	}
}

// enum gives a number that has no name its digits for one, so that it differs from every name.
func (r *reader) enum(e *protoscan.Enum, number int32, v *Value) {
	name := e.Name(number)
	if start := len(r.scratch); name == "" {
		r.scratch = strconv.AppendInt(r.scratch, int64(number), 10)
		name = view(r.scratch[start:])
	}
	if *v = (Value{kind: Text, in: inProtobuf, bits: uint64(number), text: name}); e.Null {
		*v = Value{kind: Null}
	}
}

// protobufMember returns one field of a message.
func (r *reader) protobufMember(v Value, key string) Value {
	m, text, extra := r.openMessage(v)
	for _, member := range extra {
		if member.key == key {
			return member.value
		}
	}
	if m == nil || m.ByName[key] == nil {
		return Value{}
	}
	f := m.ByName[key]
	return r.field(f, text, f.Find(text))
}

// protobufMembers returns all that a message has, by the names in its .proto file.
func (r *reader) protobufMembers(v Value) []keyed {
	m, text, members := r.openMessage(v)
	if m == nil {
		return members
	}
	spans := r.locate(m, text)
	defer r.forgetSpans(m)
	members = append(make([]keyed, 0, len(members)+len(m.Fields)), members...)
	for i, f := range m.Fields {
		if value := r.field(f, text, spans[i]); value.kind != Missing {
			members = append(members, keyed{f.Name, value})
		}
	}
	return members
}

func (r *reader) nextInProtobuf(c *cursor) bool {
	of := &c.binary.of
	if of.isMessage() {
		member := &c.binary.listed[c.at]
		c.key, c.value = member.key, member.value
		c.at++
		return true
	}
	f := r.typed.schema.Fields[of.bits&^ofField]
	for record := (protoscan.Record{}); c.at < c.end; {
		if c.at < c.binary.packedEnd {
			record.Wire = f.Wire
			c.at = record.ReadValue(of.text, c.at)
		} else if c.at = record.Read(of.text, c.at); record.Number != f.Number {
			continue
		} else if f.IsPacked(&record) {
			c.at, c.binary.packedEnd = c.at-len(record.Bytes), c.at
			continue
		}
		if f.Map {
			c.key, c.value = r.mapEntry(f.Message, record.Bytes)
		} else {
			r.fieldValue(f, record.Bits, record.Bytes, &c.value)
		}
		return true
	}
	return false
}

// mapEntry spells the key as JSON would. A part that is absent has its default.
func (r *reader) mapEntry(entry *protoscan.Message, text string) (string, Value) {
	key := r.lastValue(entry.Fields[0], text)
	if start := len(r.scratch); !key.isText() {
		r.scratch = appendScalar(r.scratch, key)
		key = r.built(start)
	}
	return key.text, r.lastValue(entry.Fields[1], text)
}

// lastValue returns a field that is not repeated, or its default.
func (r *reader) lastValue(f *protoscan.Field, text string) (v Value) {
	span := f.Find(text)
	r.fieldValue(f, span.Bits, span.In(text), &v)
	return v
}
