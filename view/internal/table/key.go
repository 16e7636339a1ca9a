package table

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/filter"
)

// MostKeyBytes bounds a key, and a text by which records are ordered.
const MostKeyBytes = 1024

// AppendValue appends a value as JSON that fits any header, and is the same for equal values. It reports false for
// one that cannot tell keys apart: null, a list, an object, broken text, or a whole number too large to be exact.
func AppendValue(to []byte, v filter.Value) ([]byte, bool) {
	if text, is := v.As(filter.String); is {
		return appendASCII(to, text.Text()), utf8.ValidString(text.Text())
	}
	switch v.Kind() {
	case filter.Bool:
		return strconv.AppendBool(to, v.Bool()), true
	case filter.Number:
		if n, exact := v.Int(); exact {
			return strconv.AppendInt(to, n, 10), true
		}
		_, exact := v.Uint()
		return append(to, v.String()...), exact || math.Abs(v.Number()) < 1<<63
	}
	return to, false
}

// appendASCII escapes what is not ASCII too, since NATS clients disagree on how other bytes in a header are read.
func appendASCII(to []byte, text string) []byte {
	to = append(to, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			to = append(to, '\\', byte(r))
		case r >= ' ' && r < 0x7f:
			to = append(to, byte(r))
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				to = fmt.Appendf(to, `\u%04x`, unit)
			}
		}
	}
	return append(to, '"')
}

// The first byte of an order says what it is. Orders of different kinds cannot be compared.
const (
	orderNumber = 'n'
	orderTime   = 't'
	orderText   = 's'
)

// appendOrder appends bytes that sort as the value does, or nothing if it has no order. Text that spells a number or a
// time sorts as that, so "10" follows "9", and a time in another zone has its place.
func appendOrder(to []byte, v filter.Value) []byte {
	if v.Kind() == filter.Date {
		return appendTime(to, v.Time())
	}
	if number, is := asNumber(v); is {
		// Whole numbers beyond 2^53 share a float, and differ by what is left over.
		f, over := number.Number(), int64(0)
		if n, exact := number.Uint(); exact && f >= 1<<64 {
			over = int64(n)
		} else if exact {
			over = int64(n - uint64(f))
		} else if n, exact := number.Int(); exact {
			over = n - int64(f)
		}
		return appendSigned(binary.BigEndian.AppendUint64(append(to, orderNumber), sortable(f)), over)
	}
	text, is := v.As(filter.String)
	if !is || text.Text() == "" || len(text.Text()) > MostKeyBytes {
		return to
	}
	if at, is := filter.ParseTime(text.Text()); is {
		return appendTime(to, at)
	}
	return append(append(to, orderText), text.Text()...)
}

func appendTime(to []byte, at time.Time) []byte {
	return binary.BigEndian.AppendUint32(appendSigned(append(to, orderTime), at.Unix()), uint32(at.Nanosecond()))
}

func asNumber(v filter.Value) (filter.Value, bool) {
	if v.Kind() == filter.String {
		return filter.ParseNumber(v.Text())
	}
	return v.As(filter.Number)
}

func appendSigned(to []byte, n int64) []byte {
	return binary.BigEndian.AppendUint64(to, uint64(n)^1<<63)
}

// sortable returns bits that compare as the numbers do.
func sortable(f float64) uint64 {
	if f < 0 {
		return ^math.Float64bits(f)
	}
	return math.Float64bits(f) | 1<<63
}
