package filter

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"unsafe"

	"github.com/coppice-mq/coppice/filter/internal/binscan"
)

// ErrNoJSON says that a payload is XML, opaque or empty.
var ErrNoJSON = errors.New("the payload is not JSON, MessagePack, CBOR or Protobuf of a known type")

// jsonGrowth is how many times the payload limit a payload may take as JSON. Only Protobuf's defaults and names come near it.
const jsonGrowth = 16

var (
	noFields    = newFieldTable()
	jsonReaders = sync.Pool{New: func() any { return &reader{fields: noFields} }}
)

// JSON returns a message's payload as JSON text, unpacked, with the values that a filter finds in it. An enum has its name.
// JSON stays as it is, and may share the message's memory. The error is ErrNoJSON, or says why the message would be rejected.
func (l Limits) JSON(m Message) ([]byte, error) {
	r := jsonReaders.Get().(*reader) //nolint:forcetypeassert,errcheck // the pool has nothing else
	defer jsonReaders.Put(r)
	defer r.reset()
	r.limits = l.withDefaults()
	if err := r.read(m); err != nil {
		return nil, err
	}
	switch root := r.root(); {
	case root.kind == Missing || root.xml:
		return nil, ErrNoJSON
	case r.jsonText == "":
		return r.toJSON(root)
	case unsafe.StringData(r.jsonText) == unsafe.SliceData(m.Payload): //nolint:gosec // only compared
		return m.Payload, nil
	}
	return []byte(r.jsonText), nil
}

// spell returns the value of a slot that holds a binary array or object, with JSON for its text.
func (r *reader) spell(s Slot, v Value) Value {
	if _, done := r.spelled[s]; !done {
		if r.spelled == nil {
			r.spelled = map[Slot]string{}
		}
		text, _ := r.toJSON(v) // what is too large has no text, as in XML
		r.spelled[s] = view(text)
	}
	return Value{kind: v.kind, text: r.spelled[s]}
}

func (r *reader) toJSON(v Value) ([]byte, error) {
	w := jsonWriter{reader: r, out: make([]byte, 0, 64+2*len(v.text)), most: jsonGrowth * r.limits.PayloadBytes}
	if w.value(v); len(w.out) > w.most {
		return nil, fmt.Errorf("as JSON the payload has over %d bytes; send less, or raise limits.payload", w.most)
	}
	return w.out, nil
}

type jsonWriter struct {
	*reader
	out  []byte
	most int
}

func (w *jsonWriter) value(v Value) {
	switch {
	case !v.isBinary():
		w.out = appendScalar(w.out, v)
	case v.in != inProtobuf:
		w.binaryItem(v.text, 0)
	default:
		w.out = append(w.out, pick[byte](v.kind == Object, '{', '['))
		c := w.binaryCursor(v)
		for made, first := len(w.scratch), true; len(w.out) <= w.most && w.next(&c); w.scratch, first = w.scratch[:made], false {
			w.separate(first, v.kind == Object, c.key)
			w.value(c.value)
		}
		w.out = append(w.out, pick[byte](v.kind == Object, '}', ']'))
	}
}

// binaryItem writes MessagePack or CBOR in one pass, where cursors would go through it again for each level.
func (w *jsonWriter) binaryItem(doc string, i int) int {
	var h binscan.Head
	made := len(w.scratch)
	if i = w.binary.Head(doc, i, deepestNesting, &h); h.Kind < binscan.Array {
		w.out = appendScalar(w.out, w.binaryScalar(&h))
		w.scratch = w.scratch[:made]
		return i
	}
	isMap := h.Kind == binscan.Map
	w.out = append(w.out, pick[byte](isMap, '{', '['))
	for first, more := true, false; ; first = false {
		if i, more = binscan.More(doc, i, &h.Count); !more {
			w.out = append(w.out, pick[byte](isMap, '}', ']'))
			return i
		}
		var key string
		if isMap {
			key, i = w.binaryKey(doc, i, deepestNesting)
		}
		w.separate(first, isMap, key)
		w.scratch = w.scratch[:made]
		i = w.binaryItem(doc, i)
	}
}

// separate writes what comes before an item or a member's value.
func (w *jsonWriter) separate(first, keyed bool, key string) {
	if !first {
		w.out = append(w.out, ',')
	}
	if keyed {
		w.out = append(appendQuoted(w.out, key), ':')
	}
}

func appendScalar(dst []byte, v Value) []byte {
	switch {
	case v.kind == Text && v.in != inText && v.text != "" && isDigit(v.text[len(v.text)-1]) && (v.text[0] == '-' || isDigit(v.text[0])):
		return append(dst, v.text...) // an enum's number that has no name
	case v.isText():
		return appendQuoted(dst, v.text)
	case v.kind == Bool:
		return strconv.AppendBool(dst, v.Bool())
	case v.kind != Number:
		return append(dst, "null"...)
	case v.form == signed:
		return strconv.AppendInt(dst, int64(v.bits), 10)
	case v.form == unsigned:
		return strconv.AppendUint(dst, v.bits, 10)
	}
	f := v.Number()
	if math.IsInf(f, 0) { // JSON has no word for it, and reads a number that is too large so
		return append(dst, pick(f < 0, "-1e999", "1e999")...)
	}
	return strconv.AppendFloat(dst, f, pick[byte](math.Abs(f) < 1e-6 || math.Abs(f) >= 1<<63, 'e', 'f'), -1, 64)
}

// appendQuoted quotes UTF-8.
func appendQuoted(dst []byte, text string) []byte {
	const digits = "0123456789abcdef"
	dst = append(dst, '"')
	for _, c := range []byte(text) {
		switch {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c < ' ':
			dst = append(dst, '\\', 'u', '0', '0', digits[c>>4], digits[c&15])
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}
