package filter

import (
	"strconv"

	"github.com/coppice-mq/coppice/filter/internal/protoscan"
)

// message returns the value of a message. The well-known types read as in Protobuf's JSON mapping, and are null where that fails.
func (r *reader) message(m *protoscan.Message, text string) Value {
	switch m.Form {
	case protoscan.Timestamp:
		at, ok := r.timestamp(int64(m.Fields[0].Find(text).Bits), int32(m.Fields[1].Find(text).Bits))
		return pick(ok, at, Value{kind: Null})
	case protoscan.Duration:
		return r.duration(int64(m.Fields[0].Find(text).Bits), int64(int32(m.Fields[1].Find(text).Bits)))
	case protoscan.FieldMask:
		return r.fieldMask(m.Fields[0], text)
	case protoscan.Wrapper:
		if f := m.Fields[0]; f.Repeated {
			return r.field(f, text, protoscan.Span{To: int32(len(text))})
		}
		return r.lastValue(m.Fields[0], text)
	case protoscan.Value:
		for _, f := range m.Fields {
			if span := f.Find(text); span.To != 0 {
				return r.field(f, text, span)
			}
		}
		return Value{kind: Null}
	default:
		return Value{kind: Object, in: inProtobuf, bits: uint64(m.ID), text: text}
	}
}

func (r *reader) duration(seconds, nanos int64) Value {
	const most = 315_576_000_000 // 10,000 years
	if seconds < -most || seconds > most || nanos <= -1e9 || nanos >= 1e9 || seconds > 0 && nanos < 0 || seconds < 0 && nanos > 0 {
		return Value{kind: Null}
	}
	start := len(r.scratch)
	if seconds < 0 || nanos < 0 {
		r.scratch, seconds, nanos = append(r.scratch, '-'), -seconds, -nanos
	}
	r.scratch = append(appendNanos(strconv.AppendInt(r.scratch, seconds, 10), nanos), 's')
	return r.built(start)
}

// fieldMask joins the paths with commas, in lower camel case.
func (r *reader) fieldMask(paths *protoscan.Field, text string) Value {
	start, first := len(r.scratch), true
	for i, record := 0, (protoscan.Record{}); i < len(text); {
		if i = record.Read(text, i); record.Number != paths.Number {
			continue
		}
		if !first {
			r.scratch = append(r.scratch, ',')
		}
		first = false
		for j, c := range []byte(record.Bytes) {
			if j > 0 && record.Bytes[j-1] == '_' && c-'a' < 26 {
				r.scratch[len(r.scratch)-1] = c - 'a' + 'A'
			} else {
				r.scratch = append(r.scratch, c)
			}
		}
	}
	return r.built(start)
}

// openMessage returns the type and the bytes in which a message's fields lie, and any other members that it has.
// An Any has "@type", and then the fields of what it holds or, if that has none or is not known, "value". Then m is nil.
func (r *reader) openMessage(v Value) (m *protoscan.Message, text string, extra []keyed) {
	m = r.typed.schema.Messages[v.bits]
	if m.Form != protoscan.Any {
		return m, v.text, nil
	}
	url, text := m.Fields[0].Bytes(v.text), m.Fields[1].Bytes(v.text)
	if url == "" && text == "" {
		return nil, "", nil
	}
	extra = []keyed{{"@type", r.validText(url)}}
	switch m = r.typed.schema.Message(url); {
	case m == nil:
		return nil, "", append(extra, keyed{"value", r.base64(text)})
	case m.Form != protoscan.Plain:
		return nil, "", append(extra, keyed{"value", r.message(m, text)})
	}
	return m, text, extra
}
