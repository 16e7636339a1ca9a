package protoscan

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

// A tidier rewrites the rare message that cannot be read where it lies. In what it writes, a message field that is not
// repeated has one record, a oneof has one field, a group has a length instead, and no record has the wrong wire type.
type tidier struct {
	schema *Schema
	out    []byte
}

// pending is a field that a later record may replace or add to.
type pending struct {
	field *Field
	// parts are those of a message, and record is the whole of any other value.
	parts  []string
	record string
}

// tidy writes the message that parts make when they are merged. Its result is negative for a fault.
func (t *tidier) tidy(m *Message, parts []string, room int) int {
	if room <= 0 {
		return tooDeep
	}
	places := map[int]pending{}
	for _, text := range parts {
		for i, end := 0, 0; i < len(text); i = end {
			var r Record
			if end = r.readWithGroup(text, i); end < 0 {
				return end
			}
			switch f := m.field(r.Number); {
			case f == nil || r.Wire != f.Wire && !f.IsPacked(&r):
			case !f.Repeated:
				places[f.place] = places[f.place].with(f, text[i:end], r.Bytes)
			case f.Message == nil:
				t.out = append(t.out, text[i:end]...)
			default:
				if fault := t.nest(f.Number, f.Message, []string{r.Bytes}, room); fault < 0 {
					return fault
				}
			}
		}
	}
	return t.finish(m, places, room)
}

func (p pending) with(f *Field, record, inside string) pending {
	if p.field != f {
		p = pending{field: f}
	}
	if p.record = record; f.Message == nil {
		p.parts = append(p.parts[:0], inside)
	} else if inside != "" {
		p.parts = append(p.parts, inside)
	}
	return p
}

func (t *tidier) finish(m *Message, places map[int]pending, room int) int {
	for place, p := range places {
		inner := p.field.Message
		if m.Form == Any && place == 1 && places[0].field != nil {
			inner = t.schema.Message(places[0].parts[0])
		}
		if inner == nil {
			t.out = append(t.out, p.record...)
		} else if fault := t.nest(p.field.Number, inner, p.parts, room); fault < 0 {
			return fault
		}
	}
	return 0
}

// nest writes a message as a field. Its length is padded, so that it can be filled in afterwards.
func (t *tidier) nest(number protowire.Number, m *Message, parts []string, room int) int {
	t.out = append(protowire.AppendTag(t.out, number, protowire.BytesType), make([]byte, binary.MaxVarintLen32)...)
	start := len(t.out)
	fault := t.tidy(m, parts, room-1)
	length := t.out[start-binary.MaxVarintLen32 : start]
	for i := range length {
		length[i] = byte((len(t.out)-start)>>(7*i)) | 0x80
	}
	length[len(length)-1] &^= 0x80
	return fault
}

// readWithGroup is Read, but takes a whole group as Bytes.
func (r *Record) readWithGroup(text string, i int) int {
	if i = r.Read(text, i); i >= 0 && r.Wire == protowire.EndGroupType {
		return malformed
	}
	if i < 0 || r.Wire != protowire.StartGroupType {
		return i
	}
	inside, size := protowire.ConsumeGroup(r.Number, bytesOf(text[i:]))
	if size < 0 {
		return malformed
	}
	r.Bytes = text[i : i+len(inside)]
	return i + size
}
