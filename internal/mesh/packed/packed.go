// Package packed writes and reads the compact binary fields of what crosses a
// link: unsigned varints and length-prefixed bytes.
package packed

import (
	"encoding/binary"
	"errors"
)

// ErrTruncated reports a field that runs past the end of its message.
var ErrTruncated = errors.New("a field runs past the end of the message")

// Uint appends v.
func Uint(b []byte, v uint64) []byte { return binary.AppendUvarint(b, v) }

// Int appends a count or size, which must not be negative.
func Int(b []byte, v int) []byte { return Uint(b, uint64(max(v, 0))) }

// Bytes appends v behind its length.
func Bytes[T ~string | ~[]byte](b []byte, v T) []byte { return append(Int(b, len(v)), v...) }

// Reader reads fields from untrusted input. After the first fault every read
// returns a zero value, so callers check Err once, at the end.
type Reader struct {
	rest []byte
	err  error
}

// NewReader reads from b. The slices that it returns alias b.
func NewReader(b []byte) Reader { return Reader{rest: b} }

// Uint reads a number.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Count reads the number of items that follow. Each takes at least a byte, so
// a count beyond the bytes that are left is a fault and never an allocation.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.fail()
		return 0
	}
	return int(n)
}

// Bytes reads what [Bytes] wrote.
func (r *Reader) Bytes() []byte {
	n := r.Count()
	v := r.rest[:n:n]
	r.rest = r.rest[n:]
	return v
}

// Text reads what [Bytes] wrote, as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Rest returns what has not been read.
func (r *Reader) Rest() []byte { return r.rest }

// Err returns the first fault.
func (r *Reader) Err() error { return r.err }

func (r *Reader) fail() { r.rest, r.err = nil, ErrTruncated }
