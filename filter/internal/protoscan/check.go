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
	// Spans are those of its fields, and of its first few messages that are not repeated. A caller may append to them.
	Spans []Span

	schema *Schema
	// untidy says that the message has something which only tidy can read, and tidied that it is what tidy made.
	untidy, tidied bool
	// within names the fields that lead to a fault, the innermost first.
	within []string
}

// nestedSpans is the room that Check has for the spans of nested messages.
const nestedSpans = 256

// Check validates a message of type m, whose messages may nest room levels deep. It returns the message, or an equal one,
// in the shape that the rest of the package needs: see tidy. Spans then starts with those of its fields.
func (c *Checker) Check(schema *Schema, m *Message, text string, room int) (string, error) {
	c.schema, c.untidy, c.tidied = schema, false, false
	end := c.top(m, text, room)
	if end >= 0 && c.untidy {
		t := tidier{schema: schema}
		if end = t.tidy(m, []string{text}, room); end >= 0 {
			// Merging can give an Any's bytes another type than the one that they were checked against.
			text, c.tidied = string(t.out), true
			end = c.top(m, text, room)
		}
	}
	if end < 0 {
		return "", c.describe(m, end)
	}
	return text, nil
}

func (c *Checker) top(m *Message, text string, room int) int {
	if cap(c.Spans) < nestedSpans+len(m.Fields) {
		c.Spans = make([]Span, 0, nestedSpans+len(m.Fields))
	}
	c.Members, c.Spans = 0, c.Spans[:0]
	return c.message(m, text, 0, 0, room, c.newSpans(m))
}

// newSpans returns room for those of a message, or nil if there is none. Spans never moves during a check.
func (c *Checker) newSpans(m *Message) []Span {
	start, end := len(c.Spans), len(c.Spans)+len(m.Fields)
	if end > cap(c.Spans) {
		return nil
	}
	c.Spans = c.Spans[:end]
	clear(c.Spans[start:])
	return c.Spans[start:]
}

func (c *Checker) describe(m *Message, fault int) error {
	const mostNamed = 8
	where := m.Name
	if slices.Reverse(c.within); len(c.within) > 0 {
		where = strings.Join(c.within[:min(len(c.within), mostNamed)], ".") + " of " + where
	}
	c.within = nil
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
	for {
		if i = m.skipScalars(text, i, spans); i >= len(text) {
			break
		}
		end := r.Read(text, i)
		if end < 0 {
			return end
		}
		f := m.field(r.Number)
		if f == nil || r.Wire != f.Wire || r.Wire == protowire.StartGroupType {
			if r.Wire == protowire.EndGroupType {
				return pick(r.Number == group, end, malformed)
			}
			if f != nil && r.Wire != f.Wire && !f.IsPacked(&r) && !c.tidied {
				f, c.untidy = nil, true // Protobuf takes it for an unknown field
			}
			if r.Wire == protowire.StartGroupType {
				c.untidy, end = true, c.group(f, text, end, r.Number, room)
			}
			if end < 0 {
				return end
			} else if f == nil {
				i = end
				continue
			}
		}
		if marks&f.mark != 0 {
			c.untidy = true
		}
		marks |= f.mark
		var inner []Span
		if spans != nil {
			spans[f.Index].cover(f, &r, i, end)
			if start := len(c.Spans); f.Message != nil && !f.Repeated {
				if inner = c.newSpans(f.Message); inner != nil {
					spans[f.Index].Bits = uint64(start)
				}
			}
		}
		if i = end; r.Wire != protowire.BytesType {
			continue
		}
		if f.Message != nil {
			end = c.message(f.Message, r.Bytes, 0, 0, room-1, inner)
		} else {
			end, held[f.Index&1] = f.check(r.Bytes), r.Bytes
		}
		if end < 0 {
			c.within = append(c.within, f.Name)
			return end
		}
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

// check checks a value that has a length and is no message. Its result is negative for a fault.
func (f *Field) check(text string) int {
	switch {
	case f.UTF8:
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
