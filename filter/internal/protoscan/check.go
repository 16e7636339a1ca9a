package protoscan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// ErrTooDeep is the fault of a message that nests too far.
var ErrTooDeep = errors.New("nested too deep")

// More results that stand for a fault.
const (
	tooDeep = malformed - 1 - iota
	notUTF8
)

// A Checker validates messages. Its zero value is ready to use.
type Checker struct {
	// Members counts the fields that the last message's types have, present or not.
	Members int

	schema *Schema
	// untidy says that the message has something which only tidy can read, and tidied that it is what tidy made.
	untidy, tidied bool
	// within names the fields that lead to a fault, the innermost first.
	within []string
}

// Check validates a message of type m, whose messages may nest room levels deep. It returns the message, or an equal one,
// in the shape that the rest of the package needs: see tidy. In the room of spans it returns what Locate would.
func (c *Checker) Check(schema *Schema, m *Message, text string, room int, spans []Span) (string, []Span, error) {
	c.schema, c.Members, c.untidy, c.tidied, c.within = schema, 0, false, false, c.within[:0]
	spans = append(spans[:0], make([]Span, len(m.Fields))...)
	end := c.message(m, text, 0, 0, room, spans)
	if end >= 0 && c.untidy {
		t := tidier{schema: schema}
		if end = t.tidy(m, []string{text}, room); end >= 0 {
			// Merging can give an Any's bytes another type than the one that they were checked against.
			text, c.Members, c.tidied = string(t.out), 0, true
			clear(spans)
			end = c.message(m, text, 0, 0, room, spans)
		}
	}
	if end < 0 {
		return "", spans, c.describe(m, end)
	}
	return text, spans, nil
}

func (c *Checker) describe(m *Message, fault int) error {
	const mostNamed = 8
	where := m.Name
	if slices.Reverse(c.within); len(c.within) > 0 {
		where = strings.Join(c.within[:min(len(c.within), mostNamed)], ".") + " of " + where
	}
	switch fault {
	case tooDeep:
		return ErrTooDeep
	case notUTF8:
		return fmt.Errorf("broken Protobuf: %s is not UTF-8; convert the text, or declare the field as bytes", where)
	case truncated:
		return fmt.Errorf("broken Protobuf: %s ends too soon; send the whole message, with no length before it, and check its type", where)
	default:
		return fmt.Errorf("broken Protobuf: %s has a malformed tag or number; send the message with nothing around it, and check its type", where)
	}
}

// unknownGroup is the type of a group that no field describes.
var unknownGroup = new(Message)

// message checks from i to the end of text or, if group is not 0, to the end of that group. It fills spans, unless that is nil.
func (c *Checker) message(m *Message, text string, i int, group protowire.Number, room int, spans []Span) int {
	if room <= 0 {
		return tooDeep
	}
	c.Members += len(m.Fields)
	var r Record
	var marks uint64
	var held [2]string // by an Any: its type and its bytes
	for i < len(text) {
		end := r.Read(text, i)
		if end < 0 {
			return end
		}
		if r.Wire == protowire.EndGroupType {
			return pick(r.Number == group, end, malformed)
		}
		f := m.field(r.Number)
		if f != nil && r.Wire != f.Wire && !f.IsPacked(&r) && !c.tidied {
			f, c.untidy = nil, true // Protobuf takes it for an unknown field
		}
		if r.Wire == protowire.StartGroupType {
			c.untidy = true
			if end = c.group(f, text, end, r.Number, room); end < 0 {
				return end
			}
		}
		if f != nil {
			if r.Wire == protowire.BytesType {
				if fault := c.bytes(f, r.Bytes, room); fault < 0 {
					c.within = append(c.within, f.Name)
					return fault
				}
				held[f.Index&1] = r.Bytes
			}
			if marks&f.mark != 0 {
				c.untidy = true
			}
			if marks |= f.mark; spans != nil {
				spans[f.Index].cover(f, i, end)
			}
		}
		i = end
	}
	if group != 0 {
		return truncated
	}
	if m.Form == Any {
		if inner := c.schema.Message(held[0]); inner != nil {
			if fault := c.message(inner, held[1], 0, 0, room-1, nil); fault < 0 {
				return fault
			}
		}
	}
	return i
}

func (c *Checker) group(f *Field, text string, i int, number protowire.Number, room int) int {
	if f == nil {
		return c.message(unknownGroup, text, i, number, room-1, nil)
	}
	return c.message(f.Message, text, i, number, room-1, nil)
}

// bytes checks a value that has a length. Its result is negative for a fault.
func (c *Checker) bytes(f *Field, text string, room int) int {
	switch {
	case f.Message != nil:
		return c.message(f.Message, text, 0, 0, room-1, nil)
	case f.utf8:
		return pick(utf8.ValidString(text), 0, notUTF8)
	case f.Wire == protowire.BytesType:
		return 0
	}
	i := 0
	for r := (Record{Wire: f.Wire}); i >= 0 && i < len(text); {
		i = r.ReadValue(text, i)
	}
	return i
}

func pick[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}
