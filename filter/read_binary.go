package filter

import (
	"errors"
	"math"

	"github.com/coppice-mq/coppice/filter/internal/binscan"
)

// The functions here follow the field table down MessagePack or CBOR, as those for JSON do.

// language is what a Value was read from.
type language uint8

const (
	inText language = iota
	inMessagePack
	inCBOR
	inProtobuf
)

// isBinary reports whether v is an array or an object whose text is not JSON, but its bytes in the payload.
func (v Value) isBinary() bool { return v.in != inText && v.kind != Text }

func (r *reader) binaryLanguage() language { return pick(r.binary.CBOR, inCBOR, inMessagePack) }

func (r *reader) readBinary(doc string, in language) error {
	r.binary.CBOR, r.implied = in == inCBOR, 2*len(doc)
	end := r.binaryValue(doc, 0, r.fields.roots[inPayload], r.limits.Nesting)
	if end == len(doc) {
		return nil
	} else if end >= 0 {
		r.binary.Fail(end, "there is more after the document; send one document a message, and check its Content-Type")
	}
	if err := r.binary.Err(doc); !errors.Is(err, binscan.ErrTooDeep) {
		return err
	}
	return r.tooDeep(r.binary.Language())
}

// binaryValue reads the value of p, or skips it if p is nil. It may nest room levels deep.
func (r *reader) binaryValue(doc string, i int, p *place, room int) int {
	if p == nil {
		return r.binary.Skip(doc, i, room)
	}
	var h binscan.Head
	end := r.binary.Head(doc, i, room, &h)
	if end < 0 {
		return end
	}
	s := r.open(p)
	switch {
	case h.Kind < binscan.Array:
		s.Value = r.binaryScalar(&h)
		return end
	case h.Kind == binscan.Map && p.sketch != 0, h.Kind == binscan.Array && p.indexes != nil:
		end = r.binaryInside(doc, end, &h, p, room-1)
	default:
		end = r.binary.SkipInside(doc, end, room, &h)
	}
	if end >= 0 {
		s.Value, s.to = r.binaryContainer(&h, doc[i:end]), int32(len(r.found))
	}
	return end
}

func (r *reader) binaryInside(doc string, i int, h *binscan.Head, p *place, room int) int {
	for index, count, more := 0, h.Count, false; ; index++ {
		if i, more = binscan.More(doc, i, &count); !more {
			return i
		}
		if h.Kind == binscan.Array {
			i = r.binaryValue(doc, i, p.indexes[index], room)
			continue
		}
		made := len(r.scratch)
		var key string
		if key, i = r.binaryKey(doc, i, room); i >= 0 {
			child := p.child(key)
			r.scratch = r.scratch[:made]
			i = r.binaryValue(doc, i, child, room)
		}
	}
}

// binaryKey reads a key of any type as text: a scalar as JSON spells it, and an array or a map as its bytes.
func (r *reader) binaryKey(doc string, i, room int) (key string, end int) {
	if key, end = r.binary.ShortText(doc, i); end >= 0 {
		return key, end
	}
	var v Value
	if end = r.binaryWhole(doc, i, room, &v); end < 0 {
		return "", end
	}
	switch start := len(r.scratch); {
	case v.isText():
		return v.text, end
	case v.isBinary():
		return r.base64(v.text).text, end
	default:
		r.scratch = appendScalar(r.scratch, v)
		return view(r.scratch[start:]), end
	}
}

// binaryWhole reads a value into v without looking inside it.
func (r *reader) binaryWhole(doc string, i, room int, v *Value) int {
	var h binscan.Head
	end := r.binary.Head(doc, i, room, &h)
	if end >= 0 && h.Kind < binscan.Array {
		*v = r.binaryScalar(&h)
	} else if end >= 0 {
		if end = r.binary.SkipInside(doc, end, room, &h); end >= 0 {
			*v = r.binaryContainer(&h, doc[i:end])
		}
	}
	return end
}

func (r *reader) binaryContainer(h *binscan.Head, bytes string) Value {
	return Value{kind: pick(h.Kind == binscan.Map, Object, Array), in: r.binaryLanguage(), text: bytes}
}

func (r *reader) binaryScalar(h *binscan.Head) (v Value) {
	switch h.Kind {
	case binscan.Bool:
		return BoolValue(h.Bits == 1)
	case binscan.Int:
		v = IntValue(int64(h.Bits))
	case binscan.Uint:
		v = UintValue(h.Bits)
	case binscan.Float:
		v.setFloat(math.Float64frombits(h.Bits))
	case binscan.Float32:
		// Some encoders write any whole number as a float if it fits.
		if f := float64(math.Float32frombits(uint32(h.Bits))); f == math.Trunc(f) && math.Abs(f) <= 1<<64 {
			return FloatValue(f)
		}
		v.setFloat(shortestFloat(uint32(h.Bits)))
	case binscan.Numeral:
		return decimal(h.Numeral())
	case binscan.String, binscan.Bytes:
		return r.binaryString(h)
	case binscan.Time:
		if at, ok := r.timestamp(int64(h.Bits), h.Nanos); ok {
			return at
		}
		return IntValue(int64(h.Bits))
	default:
		return Value{kind: Null}
	}
	if h.Epoch {
		return r.epochTime(v)
	}
	return v
}

func (r *reader) binaryString(h *binscan.Head) Value {
	text := h.Text
	if start := len(r.scratch); h.Chunked {
		r.scratch = h.AppendChunks(r.scratch)
		text = view(r.scratch[start:])
	}
	switch {
	case h.Kind == binscan.Bytes:
		return r.base64(text)
	case r.binary.CBOR: // which has been checked
		return StringValue(text)
	}
	return r.validText(text)
}

// epochTime makes a number of seconds equal its time in RFC 3339 too.
func (r *reader) epochTime(seconds Value) Value {
	const beyondAnyYear = 1e12
	if seconds.kind != Number || math.Abs(seconds.Number()) > beyondAnyYear {
		return seconds
	}
	// A float64 holds today's time to less than a microsecond, and further digits would be noise.
	whole := math.Floor(seconds.Number())
	micros := int64(math.Round((seconds.Number() - whole) * 1e6))
	at, ok := r.timestamp(int64(whole)+micros/1e6, int32(micros%1e6*1e3))
	return pick(ok, Value{kind: Text, in: inCBOR, form: seconds.form, bits: seconds.bits, text: at.text}, seconds)
}

// binaryCursor is a cursor's place in a binary array or object.
type binaryCursor struct {
	of Value
	// left counts the items of MessagePack or CBOR, as binscan.More does.
	left int
	// packedEnd is where the run of Protobuf's packed values ends in which the cursor is.
	packedEnd int
	// listed has the members of a Protobuf message.
	listed []keyed
}

type keyed struct {
	key   string
	value Value
}

func (r *reader) binaryCursor(v Value) cursor {
	c := cursor{binary: binaryCursor{of: v}, end: len(v.text)}
	if v.isMessage() {
		c.binary.listed = r.protobufMembers(v)
		c.end = len(c.binary.listed)
	} else if v.in != inProtobuf {
		var h binscan.Head
		c.at = r.binary.Head(v.text, 0, deepestNesting, &h)
		c.binary.left = h.Count
	}
	return c
}

func (r *reader) nextInBinary(c *cursor) (more bool) {
	doc := c.binary.of.text
	if c.at, more = binscan.More(doc, c.at, &c.binary.left); !more {
		return false
	}
	if c.binary.of.kind == Object {
		c.key, c.at = r.binaryKey(doc, c.at, deepestNesting)
	}
	c.at = r.binaryWhole(doc, c.at, deepestNesting, &c.value)
	return true
}
