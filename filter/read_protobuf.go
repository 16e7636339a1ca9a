package filter

import (
	"errors"
	"math"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/coppice-mq/coppice/filter/internal/protoscan"
)

// One pass validates Protobuf. Then only the messages on the way to a field in use are gone through again, a record at a time.
//
// A message is an Object whose text is its bytes and whose bits is its type's ID. A repeated field or a map has the field's
// span as its text, and its ID with ofField as its bits.
const ofField = 1 << 32

// isMessage reports whether v is a Protobuf message.
func (v Value) isMessage() bool { return v.in == inProtobuf && v.kind == Object && v.bits < ofField }

func (r *reader) readProtobuf(text string, m *protoscan.Message) (err error) {
	text, r.spans, err = r.protobuf.Check(r.typed.schema, m, text, r.limits.Nesting, r.spans)
	if err != nil {
		return pick(errors.Is(err, protoscan.ErrTooDeep), r.tooDeep("Protobuf"), err)
	}
	r.implied = 2 * (len(text) + r.protobuf.Members)
	root, v := r.fields.roots[inPayload], r.message(m, text)
	if m.Form != protoscan.Plain {
		r.fillFromProtobuf(root, v)
		return nil
	}
	r.set(root, v)
	if root.sketch != 0 {
		r.fillFields(root, m, text, r.spans)
	}
	return nil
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
		if start := len(r.spans); m != nil {
			r.spans = m.Locate(r.spans, text)
			r.fillFields(p, m, text, r.spans[start:])
			r.spans = r.spans[:start]
		}
	default:
		r.fillItems(p, v)
	}
	s.to = int32(len(r.found))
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

func (r *reader) fillFields(p *place, m *protoscan.Message, text string, spans []protoscan.Span) {
	for i, f := range m.Fields {
		if p.sketch&f.Sketch == 0 {
			continue
		}
		if child := p.child(f.Name); child != nil {
			r.fillFromProtobuf(child, r.field(f, spans[i].In(text)))
		}
		if f.Alias == "" {
			continue
		}
		if child := p.child(f.Alias); child != nil {
			r.fillFromProtobuf(child, r.field(f, spans[i].In(text)))
		}
	}
}

// field returns the value of a field, given its span.
func (r *reader) field(f *protoscan.Field, span string) Value {
	var record protoscan.Record
	switch {
	case f.Repeated:
		return Value{kind: pick(f.Map, Object, Array), in: inProtobuf, bits: ofField | uint64(f.ID), text: span}
	case span != "":
		record.Read(span, 0)
	case f.Presence:
		return Value{}
	}
	return r.recordValue(f, &record)
}

// recordValue returns one value of a field. The zero record holds the default.
func (r *reader) recordValue(f *protoscan.Field, record *protoscan.Record) Value {
	switch bits := record.Bits; f.Kind {
	case protoreflect.StringKind:
		return r.validText(record.Bytes)
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind:
		return IntValue(int64(int32(bits)))
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		return IntValue(int64(bits))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return IntValue(int64(uint32(bits)))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return UintValue(bits)
	case protoreflect.Sint32Kind:
		return IntValue(protowire.DecodeZigZag(bits & math.MaxUint32))
	case protoreflect.Sint64Kind:
		return IntValue(protowire.DecodeZigZag(bits))
	case protoreflect.BoolKind:
		return BoolValue(bits != 0)
	case protoreflect.FloatKind:
		return shortestFloat(uint32(bits))
	case protoreflect.DoubleKind:
		return floatOrNull(math.Float64frombits(bits))
	case protoreflect.BytesKind:
		return r.base64(record.Bytes)
	case protoreflect.EnumKind:
		return r.enum(f, int32(bits))
	default:
		return r.message(f.Message, record.Bytes)
	}
}

// enum gives a number that has no name its digits for one, so that it differs from every name.
func (r *reader) enum(f *protoscan.Field, number int32) Value {
	if f.Null {
		return Value{kind: Null}
	}
	name, known := f.Enum[number]
	if start := len(r.scratch); !known {
		r.scratch = strconv.AppendInt(r.scratch, int64(number), 10)
		name = r.built(start).text
	}
	return named(name, IntValue(int64(number)))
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
	return r.field(f, f.Find(text))
}

// protobufMembers returns all that a message has, by the names in its .proto file.
func (r *reader) protobufMembers(v Value) []keyed {
	m, text, members := r.openMessage(v)
	if m == nil {
		return members
	}
	start := len(r.spans)
	r.spans = m.Locate(r.spans, text)
	members = append(make([]keyed, 0, len(members)+len(m.Fields)), members...)
	for i, f := range m.Fields {
		if value := r.field(f, r.spans[start+i].In(text)); value.kind != Missing {
			members = append(members, keyed{f.Name, value})
		}
	}
	r.spans = r.spans[:start]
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
			c.value = r.recordValue(f, &record)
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

func (r *reader) lastValue(f *protoscan.Field, text string) Value {
	record := f.Last(text)
	return r.recordValue(f, &record)
}
