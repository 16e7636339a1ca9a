package protoscan

import (
	"encoding/binary"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// A Record is one tag with its value, which is Bytes if it has a length and otherwise Bits. A group's has neither.
type Record struct {
	Number protowire.Number
	Wire   protowire.Type
	Bits   uint64
	Bytes  string
}

// The results that stand for a fault.
const (
	truncated = -1 - iota
	malformed
)

// bytesOf returns s for functions that only read it.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) } //nolint:gosec // see above

func varint(text string, i int) (n uint64, end int) {
	n, size := protowire.ConsumeVarint(bytesOf(text[i:]))
	if size >= 0 {
		return n, i + size
	} else if len(text)-i < binary.MaxVarintLen64 {
		return 0, truncated
	}
	return 0, malformed
}

// Read reads the record at i, which is within text, and returns where it ends. That is negative if it is broken.
func (r *Record) Read(text string, i int) int {
	tag := uint64(text[i])
	if tag < 0x80 {
		i++
	} else if tag, i = varint(text, i); i < 0 {
		return i
	}
	if tag>>3-1 >= uint64(protowire.MaxValidNumber) {
		return malformed
	}
	r.Number, r.Wire = protowire.Number(tag>>3), protowire.Type(tag&7)
	if r.Wire != protowire.BytesType && r.Wire != protowire.VarintType {
		return r.ReadValue(text, i)
	}
	if i < len(text) && text[i] < 0x80 {
		r.Bits, i = uint64(text[i]), i+1
	} else if r.Bits, i = varint(text, i); i < 0 {
		return i
	}
	if r.Wire == protowire.VarintType {
		return i
	}
	if r.Bits > uint64(len(text)-i) {
		return truncated
	}
	r.Bytes = text[i : i+int(r.Bits)]
	return i + len(r.Bytes)
}

// ReadValue is Read for a number of r.Wire that has no tag, as in a packed field.
func (r *Record) ReadValue(text string, i int) int {
	switch r.Wire {
	case protowire.VarintType:
		r.Bits, i = varint(text, i)
		return i
	case protowire.Fixed32Type:
		if len(text)-i < 4 {
			return truncated
		}
		r.Bits = uint64(binary.LittleEndian.Uint32(bytesOf(text[i:])))
		return i + 4
	case protowire.Fixed64Type:
		if len(text)-i < 8 {
			return truncated
		}
		r.Bits = binary.LittleEndian.Uint64(bytesOf(text[i:]))
		return i + 8
	case protowire.StartGroupType, protowire.EndGroupType:
		return i
	default:
		return malformed
	}
}

// IsPacked reports whether a record of the field holds a run of values.
func (f *Field) IsPacked(r *Record) bool {
	return r.Wire == protowire.BytesType && f.Repeated && f.Wire != protowire.BytesType && f.Message == nil
}

// A Span says where a field lies in a message. It is zero if the field is absent.
type Span struct {
	// Bits is a number. For a message, unless it is 0, it says where Check has put the spans of that one's fields.
	Bits uint64
	// From and To bound a value that has a length, or a repeated field's records from the first to the last.
	From, To int32
}

// In returns the span's part of text.
func (s *Span) In(text string) string { return text[s.From:s.To] }

// cover takes in a record of the field, which lies between from and to.
func (s *Span) cover(f *Field, r *Record, from, to int) {
	switch {
	case f.Repeated && s.To == 0:
		s.From = int32(from)
	case f.Repeated:
	case r.Wire == protowire.BytesType:
		s.Bits, s.From = 0, int32(to-len(r.Bytes))
	default:
		s.Bits, s.From = r.Bits, int32(to)
	}
	s.To = int32(to)
}

// Locate appends the span of each of m's fields, in a message that Check has returned or one inside it.
func (m *Message) Locate(spans []Span, text string) []Span {
	spans = append(spans, make([]Span, len(m.Fields))...)
	own := spans[len(spans)-len(m.Fields):]
	var r Record
	for i := 0; i < len(text); {
		end := r.Read(text, i)
		if f := m.field(r.Number); f != nil {
			own[f.Index].cover(f, &r, i, end)
		}
		i = end
	}
	return spans
}

// Find is Locate for one field.
func (f *Field) Find(text string) (span Span) {
	var r Record
	for i := 0; i < len(text); {
		end := r.Read(text, i)
		if r.Number == f.Number {
			span.cover(f, &r, i, end)
		}
		i = end
	}
	return span
}

// Bytes returns the value of a field that has a length and is not repeated.
func (f *Field) Bytes(text string) string {
	span := f.Find(text)
	return span.In(text)
}
