package filter

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// A Message is what filters are matched against.
type Message struct {
	Subject string // where the message came in
	Header  Header
	Payload []byte
	Time    time.Time // when the door took it: $time, which is missing if this is zero
}

// Clone returns a copy that shares no memory with m.
func (m Message) Clone() Message {
	return Message{Subject: strings.Clone(m.Subject), Header: slices.Clone(m.Header), Payload: slices.Clone(m.Payload), Time: m.Time}
}

// Header is a NATS header block as it is on the wire, or nil:
// "NATS/1.0\r\nName: value\r\n\r\n".
type Header []byte

var lineBreaks = strings.NewReplacer("\r", " ", "\n", " ")

// NewHeader encodes headers, sorted by name. Line breaks become spaces, so
// that no value can forge another header.
func NewHeader(headers map[string][]string) Header {
	if len(headers) == 0 {
		return nil
	}
	h := append(make(Header, 0, 128), "NATS/1.0\r\n"...)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		for _, value := range headers[name] {
			h = append(append(h, lineBreaks.Replace(name)...), ": "...)
			h = append(append(h, lineBreaks.Replace(value)...), "\r\n"...)
		}
	}
	return append(h, "\r\n"...)
}

// Get returns the last value of the named header, in any case, or "".
func (h Header) Get(name string) string {
	found := ""
	for key, value := range h.all() {
		if strings.EqualFold(key, name) {
			found = value
		}
	}
	return strings.Clone(found)
}

// Map returns a copy of the headers, with names as they were written, or nil
// if there are none.
func (h Header) Map() map[string][]string {
	var headers map[string][]string
	for name, value := range slices.Clone(h).all() {
		if headers == nil {
			headers = map[string][]string{}
		}
		headers[name] = append(headers[name], value)
	}
	return headers
}

// all yields each name and value, sharing h's memory.
func (h Header) all() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		_, rest, _ := strings.Cut(view(h), "\n")
		for rest != "" {
			var line string
			line, rest, _ = strings.Cut(rest, "\n")
			name, value, ok := strings.Cut(line, ":")
			if ok && !yield(name, trimBlanks(value)) {
				return
			}
		}
	}
}

func trimBlanks(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == '\r' || s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}

// appendLower folds ASCII only, as header names are ASCII.
func appendLower(dst []byte, s string) []byte {
	for i := range len(s) {
		c := s[i]
		if c-'A' < 26 {
			c += 'a' - 'A'
		}
		dst = append(dst, c)
	}
	return dst
}

// view returns b as a string without copying. b must not change while the
// string is in use.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) } //nolint:gosec // see above
