package filter

import "github.com/coppice-mq/coppice/filter/internal/jsonscan"

// The functions here follow the field table down a JSON document, and hand all
// else to the scanner to check and skip. Each takes the position of a value
// and returns the position after it, which is negative after a fault.

func (r *reader) readJSON(text string) int {
	end := r.jsonValue(text, jsonscan.Space(text, 0), r.fields.roots[inPayload], r.limits.Nesting)
	if end < 0 {
		return end
	}
	end = jsonscan.Space(text, end)
	return pick(end == len(text), end, jsonscan.Fault(end))
}

// jsonValue reads the value of p, which may nest room levels deep.
func (r *reader) jsonValue(text string, i int, p *place, room int) int {
	s := r.open(p)
	var end int
	switch c := jsonscan.At(text, i); {
	case c == '{' && p.sketch != 0 && room > 0:
		s.kind, end = Object, r.jsonObject(text, i, p, room-1)
	case c == '[' && p.indexes != nil && room > 0:
		s.kind, end = Array, r.jsonArray(text, i, p, room-1)
	default:
		return r.jsonWhole(text, i, room, &s.Value)
	}
	if end >= 0 {
		s.text, s.to = text[i:end], int32(len(r.found))
	}
	return end
}

// jsonWhole reads a value into v without looking inside it.
func (r *reader) jsonWhole(text string, i, room int, v *Value) int {
	c := jsonscan.At(text, i)
	if c == '"' {
		s, end := r.jsonString(text, i)
		*v = StringValue(s)
		return end
	}
	end := r.json.Skip(text, i, room)
	if end < 0 {
		return end
	}
	switch c {
	case '{', '[':
		*v = Value{kind: pick(c == '{', Object, Array), text: text[i:end]}
	case 't', 'f':
		*v = BoolValue(c == 't')
	case 'n':
		*v = Value{kind: Null}
	default:
		*v = decimal(text[i:end])
	}
	return end
}

func (r *reader) jsonString(text string, i int) (s string, end int) {
	if s, end = jsonscan.Plain(text, i); end > 0 {
		return s, end
	}
	end, escaped := jsonscan.String(text, i)
	switch {
	case end < 0:
		return "", end
	case escaped:
		return r.unescape(text[i+1 : end-1]), end
	}
	return text[i+1 : end-1], end
}

func (r *reader) unescape(s string) string {
	start := len(r.scratch)
	r.scratch = jsonscan.AppendUnescaped(r.scratch, s)
	return view(r.scratch[start:])
}

func (r *reader) jsonObject(text string, i int, p *place, room int) int {
	if i = jsonscan.Space(text, i+1); jsonscan.At(text, i) == '}' {
		return i + 1
	}
	for more := true; more; {
		var key string
		var escaped bool
		if key, escaped, i = r.json.Seek(text, i, room, p.sketch); key == "" {
			break
		}
		if key = key[1 : len(key)-1]; escaped {
			key = r.unescape(key)
		}
		i, more = r.jsonItem(text, i, p.child(key), room, '}')
	}
	return i
}

func (r *reader) jsonArray(text string, i int, p *place, room int) int {
	if i = jsonscan.Space(text, i+1); jsonscan.At(text, i) == ']' {
		return i + 1
	}
	for index, more := 0, true; more; index++ {
		i, more = r.jsonItem(text, i, p.indexes[index], room, ']')
	}
	return i
}

// jsonItem reads a value into p, or skips it if p is nil, and then the comma
// or the closing bracket.
func (r *reader) jsonItem(text string, i int, p *place, room int, closing byte) (end int, more bool) {
	if i = jsonscan.Space(text, i); p != nil {
		i = r.jsonValue(text, i, p, room)
	} else {
		i = r.json.Skip(text, i, room)
	}
	if i < 0 {
		return i, false
	}
	switch i = jsonscan.Space(text, i); jsonscan.At(text, i) {
	case ',':
		return jsonscan.Space(text, i+1), true
	case closing:
		return i + 1, false
	}
	return jsonscan.Fault(i), false
}

// jsonMember reads the last value of a key into v, from the valid object at i.
func (r *reader) jsonMember(text string, i int, wanted string, v *Value) int {
	for i = jsonscan.Space(text, i+1); text[i] != '}'; {
		key, end := r.jsonString(text, i)
		if i = jsonscan.Space(text, jsonscan.Space(text, end)+1); key == wanted {
			i = r.jsonWhole(text, i, deepestNesting, v)
		} else {
			i = r.json.Skip(text, i, deepestNesting)
		}
		if i = jsonscan.Space(text, i); text[i] == ',' {
			i = jsonscan.Space(text, i+1)
		}
	}
	return i + 1
}
