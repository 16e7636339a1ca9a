package filter

import (
	"encoding/base64"
	"math"
	"strconv"
	"time"
	"unicode/utf8"
	"unsafe"
)

// What JSON lacks reads the same in every binary payload. Text that has to be built lies in the reader's scratch.

// setFloat makes v a float, or null if that is not a number.
func (v *Value) setFloat(f float64) {
	switch {
	case math.IsNaN(f):
		*v = Value{kind: Null}
	case f != math.Trunc(f): // as FloatValue would, but without a copy
		*v = Value{kind: Number, form: floating, bits: math.Float64bits(f)}
	default:
		*v = FloatValue(f)
	}
}

// shortestFloat reads a float32 as the shortest decimal that spells it, which is what its publisher would print.
func shortestFloat(bits uint32) float64 {
	narrow := math.Float32frombits(bits)
	f := float64(narrow)
	if math.IsNaN(f) || math.IsInf(f, 0) || f == 0 {
		return f
	}
	// In this range the products are exact, and the first number of places that gives the float back is the shortest.
	// Below a power of two the floats lie closer than above it, so there the nearest decimal need not be the one.
	if size := math.Abs(f); size >= 1e-3 && size < 1<<23 && bits<<9 != 0 {
		for _, scale := range powersOfTen[:13] {
			if short := math.RoundToEven(f*scale) / scale; float32(short) == narrow {
				return short
			}
		}
	}
	var room [32]byte
	f, _ = strconv.ParseFloat(view(strconv.AppendFloat(room[:0], f, 'e', -1, 32)), 64)
	return f
}

// built returns what has been added to scratch since start.
func (r *reader) built(start int) Value { return StringValue(view(r.scratch[start:])) }

func (r *reader) base64(bytes string) Value {
	start := len(r.scratch)
	r.scratch = base64.StdEncoding.AppendEncode(r.scratch, unsafe.Slice(unsafe.StringData(bytes), len(bytes))) //nolint:gosec // only read
	return r.built(start)
}

// validText reads a string of a format that allows any bytes in one. Each that is not UTF-8 becomes U+FFFD.
func (r *reader) validText(text string) Value {
	if utf8.ValidString(text) {
		return StringValue(text)
	}
	start := len(r.scratch)
	for _, c := range text {
		r.scratch = utf8.AppendRune(r.scratch, c)
	}
	return r.built(start)
}

// timestamp spells a time in RFC 3339 as Protobuf's JSON mapping does, unless that cannot hold its year.
func (r *reader) timestamp(seconds int64, nanos int32) (Value, bool) {
	if seconds < firstSecond || seconds > lastSecond || nanos < 0 || nanos >= 1e9 {
		return Value{}, false
	}
	start := len(r.scratch)
	r.scratch = time.Unix(seconds, 0).UTC().AppendFormat(r.scratch, time.RFC3339)
	r.scratch = append(appendNanos(r.scratch[:len(r.scratch)-1], int64(nanos)), 'Z')
	return r.built(start), true
}

// appendNanos appends a fraction of a second, with 0, 3, 6 or 9 digits.
func appendNanos(dst []byte, nanos int64) []byte {
	if nanos == 0 {
		return dst
	}
	start := len(dst)
	dst = strconv.AppendInt(dst, 1e9+nanos, 10)
	for dst[start] = '.'; nanos%1000 == 0; nanos /= 1000 {
		dst = dst[:len(dst)-3]
	}
	return dst
}
