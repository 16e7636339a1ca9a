package filter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/coppice-mq/coppice/filter/internal/jsonscan"
)

// MostSelected bounds the fields of a Selection.
const MostSelected = 128

// A Selection cuts payloads down to some of their fields. It is for one goroutine at a time.
type Selection struct {
	reader reader
	root   selected
}

// A selected is what is selected of one value: all of it, or some of its members and items.
type selected struct {
	whole bool
	slot  int32
	// keys are in the order in which they were selected.
	keys    []string
	members map[string]*selected
	items   map[int]*selected
}

// InPayload reports whether a field is part of the payload, and not a header, an attribute, the subject or the time.
func (f Field) InPayload() bool {
	p, err := parsePath(f.name)
	return err == nil && p.origin == inPayload
}

// Select returns a Selection of fields of the payload, spelled as in a filter.
func (l Limits) Select(fields ...string) (*Selection, error) {
	if len(fields) > MostSelected {
		return nil, fmt.Errorf("%d fields are selected, and the limit is %d; select the objects that hold them", len(fields), MostSelected)
	}
	s := &Selection{reader: reader{fields: newFieldTable(), limits: l.withDefaults()}}
	for _, field := range fields {
		p, err := parsePath(field)
		if err != nil {
			return nil, fmt.Errorf("cannot select %q: %w", field, err)
		}
		if p.origin != inPayload {
			return nil, fmt.Errorf("cannot select %s, which is no part of the payload; headers are sent anyway", field)
		}
		c := &s.root
		for _, step := range p.steps {
			c = c.child(step)
		}
		c.whole, c.slot = true, s.reader.fields.acquire(p)
	}
	return s, nil
}

func (c *selected) child(s step) *selected {
	if c.members == nil {
		c.members, c.items = map[string]*selected{}, map[int]*selected{}
	}
	if s.index >= 0 {
		if c.items[s.index] == nil {
			c.items[s.index] = new(selected)
		}
		return c.items[s.index]
	}
	if c.members[s.key] == nil {
		c.keys, c.members[s.key] = append(c.keys, s.key), new(selected)
	}
	return c.members[s.key]
}

// Append appends JSON that has the selected fields of m where m has them, and no others, so a filter on those reads it as
// it does m. The items before a selected one are null. What was JSON is spelled as it was. With no such field it is {}.
func (s *Selection) Append(dst []byte, m Message) []byte {
	r, found := &s.reader, false
	defer r.reset()
	if r.read(m) == nil {
		dst, found = s.append(dst, &s.root, r.jsonText[jsonscan.Space(r.jsonText, 0):])
	}
	if !found {
		dst = append(dst, "{}"...)
	}
	return dst
}

// append appends nothing and reports false if the value has nothing that is selected. text is the value, if the payload is JSON.
func (s *Selection) append(dst []byte, c *selected, text string) ([]byte, bool) {
	isJSON := s.reader.jsonText != ""
	switch {
	case isJSON && text == "":
		return dst, false
	case isJSON && c.whole:
		return append(dst, text...), true
	case c.whole:
		v := s.reader.slots[c.slot].Value
		if v.kind == Missing {
			return dst, false
		}
		return s.appendValue(dst, v), true
	}
	members, items := c.split(text)
	start := len(dst)
	for i, key := range c.keys {
		before, found := len(dst), false
		dst = append(appendQuoted(append(dst, pick[byte](before == start, '{', ',')), key), ':')
		if dst, found = s.append(dst, c.members[key], members[i]); !found {
			dst = dst[:before]
		}
	}
	if len(dst) > start {
		return append(dst, '}'), true
	}
	written := 0
	for _, index := range slices.Sorted(maps.Keys(c.items)) {
		if item, found := s.append(nil, c.items[index], items[index]); found {
			dst = append(append(append(dst, pick[byte](written == 0, '[', ',')), strings.Repeat("null,", index-written)...), item...)
			written = index + 1
		}
	}
	if written > 0 {
		dst = append(dst, ']')
	}
	return dst, written > 0
}

// split finds the chosen members and items of valid JSON. Unlike a path of gjson's, it takes the last of two equal keys.
func (c *selected) split(text string) (members []string, items map[int]string) {
	members = make([]string, len(c.keys))
	switch {
	case strings.HasPrefix(text, "{") && len(c.keys) > 0:
		gjson.Parse(text).ForEach(func(key, value gjson.Result) bool {
			if c.members[key.Str] != nil {
				members[slices.Index(c.keys, key.Str)] = value.Raw
			}
			return true
		})
	case strings.HasPrefix(text, "[") && len(c.items) > 0:
		items = map[int]string{}
		gjson.Parse(text).ForEach(func(index, value gjson.Result) bool {
			if c.items[int(index.Num)] != nil {
				items[int(index.Num)] = value.Raw
			}
			return len(items) < len(c.items)
		})
	}
	return members, items
}

// appendValue writes a value of XML or of a binary payload.
func (s *Selection) appendValue(dst []byte, v Value) []byte {
	r := &s.reader
	if !v.xml || v.kind != Array && v.kind != Object {
		w := jsonWriter{reader: r, out: dst, most: len(dst) + jsonGrowth*r.limits.PayloadBytes}
		if w.value(v); len(w.out) > w.most {
			return append(dst, "null"...)
		}
		return w.out
	}
	c, brackets := r.members(v), "{}"
	if v.kind == Array {
		c, brackets = r.items(v), "[]"
	}
	dst = append(dst, brackets[0])
	for first := true; r.next(&c); {
		if c.alias {
			continue
		}
		if !first {
			dst = append(dst, ',')
		}
		if first = false; v.kind == Object {
			dst = append(appendQuoted(dst, c.key), ':')
		}
		dst = s.appendValue(dst, c.value)
	}
	return append(dst, brackets[1])
}

// ForJSON returns the headers for a message whose payload has been made into JSON: all but those that say how to read it.
func (h Header) ForJSON() Header {
	status, lines, _ := strings.Cut(view(h), "\n")
	kept := make(Header, 0, len(h))
	for line := range strings.Lines(lines) {
		var l labels
		if name, _, named := strings.Cut(line, ":"); named {
			if l.note(name, "?"); l == (labels{}) {
				kept = append(kept, line...)
			}
		}
	}
	if len(kept) == 0 {
		return nil
	}
	return slices.Concat(Header(status+"\n"), kept, Header("\r\n"))
}

// ParseNumber reads text as the function number() does, and reports whether it could.
func ParseNumber(text string) (Value, bool) { return numberInText(text) }
