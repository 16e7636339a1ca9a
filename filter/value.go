package filter

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"
)

// Kind is the type of a Value.
type Kind uint8

// The kinds of value. Text is what XML, headers and enums hold: it compares as a
// String with a string, and as a Number with a number if it spells or names one.
const (
	Missing Kind = iota
	Null
	Bool
	Number
	String
	Text
	Array
	Object
	Date // $time, and the result of date() and its kin; no payload holds one
)

// String returns the kind's name in lower case.
func (k Kind) String() string {
	return [...]string{"missing", "null", "boolean", "number", "string", "text", "array", "object", "date"}[k]
}

// A Value is what a field holds. The zero Value is Missing.
//
// Scalars of one kind are equal exactly when they are ==, so they serve as map
// keys: 5, 5.0 and 5e0 are one Value. A Value read from a message shares its
// memory; Clone one to keep it.
type Value struct {
	kind  Kind
	form  form     // of a Number
	xml   bool     // bits locates the elements in the reader's document
	in    language // of an array or object that is not JSON or XML; of Text, says that form and bits hold its number
	nanos int32    // of a Date, whose bits holds the seconds
	bits  uint64   // a boolean or a number
	text  string   // a string, or the JSON of an array or object
}

// form says how a Number's bits hold it. Each number takes the first form that fits it.
type form uint8

const (
	signed   form = iota // an int64
	unsigned             // a uint64
	floating             // a float64
)

// BoolValue returns b as a Value.
func BoolValue(b bool) Value {
	if b {
		return Value{kind: Bool, bits: 1}
	}
	return Value{kind: Bool}
}

// IntValue returns n as a Value.
func IntValue(n int64) Value { return Value{kind: Number, bits: uint64(n)} }

// UintValue returns n as a Value.
func UintValue(n uint64) Value {
	return Value{kind: Number, form: pick(n > math.MaxInt64, unsigned, signed), bits: n}
}

// FloatValue returns f as a Value, which is Missing if f is not a number.
func FloatValue(f float64) Value {
	switch {
	case math.IsNaN(f):
		return Value{}
	case f >= -(1<<63) && f < 1<<63 && f == math.Trunc(f):
		return IntValue(int64(f))
	case f >= 1<<63 && f < 1<<64:
		return UintValue(uint64(f))
	}
	return Value{kind: Number, form: floating, bits: math.Float64bits(f)}
}

// StringValue returns s as a Value.
func StringValue(s string) Value { return Value{kind: String, text: s} }

// Kind returns the value's type.
func (v Value) Kind() Kind { return v.kind }

// Bool reports whether the value is true.
func (v Value) Bool() bool { return v.kind == Bool && v.bits == 1 }

// Int returns a Number exactly, if it is an integer that fits.
func (v Value) Int() (int64, bool) { return int64(v.bits), v.kind == Number && v.form == signed }

// Uint returns a Number exactly, if it is an integer that fits and is not negative.
func (v Value) Uint() (uint64, bool) {
	return v.bits, v.kind == Number && (v.form == unsigned || v.form == signed && int64(v.bits) >= 0)
}

// Number returns the float64 nearest to a Number, and 0 for any other kind.
func (v Value) Number() float64 {
	switch {
	case v.kind != Number:
		return 0
	case v.form == signed:
		return float64(int64(v.bits))
	case v.form == floating:
		return math.Float64frombits(v.bits)
	}
	return float64(v.bits)
}

// Time returns a Date in UTC, and the zero time for any other kind.
func (v Value) Time() time.Time {
	if v.kind != Date {
		return time.Time{}
	}
	return time.Unix(int64(v.bits), int64(v.nanos)).UTC()
}

// Text returns a String or Text, or the JSON of an array or object.
func (v Value) Text() string { return v.text }

// Clone returns a copy that shares no memory with a message.
func (v Value) Clone() Value {
	v.text = strings.Clone(v.text)
	return v
}

// As returns the value as a filter reads it when comparing it with one of the
// given kind, or false if that comparison is unknown. Only Text changes kind.
func (v Value) As(kind Kind) (Value, bool) {
	switch {
	case v.kind == kind:
		return v, true
	case v.kind == Text && kind == String:
		return StringValue(v.text), true
	case v.kind == Text && kind == Number && v.in != inText:
		return Value{kind: Number, form: v.form, bits: v.bits}, true
	case v.kind == Text && kind == Number:
		return numberInText(v.text)
	}
	return Value{}, false
}

// Compare orders two scalars exactly, returning -1, 0 or 1. Values of
// different kinds are ordered by kind.
func (v Value) Compare(w Value) int {
	switch {
	case v.kind != w.kind:
		return cmp.Compare(v.kind, w.kind)
	case v.kind == String || v.kind == Text:
		return strings.Compare(v.text, w.text)
	case v.form == floating && w.form == floating:
		return cmp.Compare(v.Number(), w.Number())
	case v.form == floating:
		return -compareIntFloat(w, v.Number())
	case w.form == floating:
		return compareIntFloat(v, w.Number())
	case v.form != w.form:
		return cmp.Compare(v.form, w.form)
	case v.bits == w.bits:
		return cmp.Compare(v.nanos, w.nanos)
	}
	return cmp.Compare(int64(v.bits), int64(w.bits)) // two unsigned numbers both have the top bit, so this orders them too
}

// compareIntFloat relies on f being no integer of 64 bits: it is out of range, or has a
// fraction and so is small enough that rounding n cannot cross it.
func compareIntFloat(n Value, f float64) int {
	if f >= 1<<64 || n.Number() < f {
		return -1
	}
	return 1
}

// String returns a scalar as a filter spells it, and otherwise the kind.
func (v Value) String() string {
	switch v.kind {
	case Null:
		return "nil"
	case Bool:
		return strconv.FormatBool(v.Bool())
	case Number:
		switch v.form {
		case floating:
			return strconv.FormatFloat(v.Number(), 'g', -1, 64)
		case unsigned:
			return strconv.FormatUint(v.bits, 10)
		default:
			return strconv.FormatInt(int64(v.bits), 10)
		}
	case String, Text:
		return strconv.Quote(v.text)
	case Date:
		return `date("` + v.Time().Format(time.RFC3339Nano) + `")`
	default:
		return v.kind.String()
	}
}

func (v Value) isNil() bool { return v.kind <= Null }

func (v Value) isText() bool { return v.kind == String || v.kind == Text }

// detached drops what only the reader that produced v can interpret.
func (v Value) detached() Value {
	if v.xml {
		return Value{kind: v.kind, text: v.text}
	}
	return v
}
