package raw

import (
	"bytes"
	"iter"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A header block is HeaderStart, a line for each header, and HeaderEnd.
const (
	HeaderStart = "NATS/1.0\r\n"
	HeaderEnd   = "\r\n"
)

// HeaderLines yields the name of each header in a block, and its line with the line end.
func HeaderLines(block []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, line []byte) bool) {
		_, lines, _ := bytes.Cut(block, []byte("\n"))
		for line := range bytes.Lines(lines) {
			if name, _, named := bytes.Cut(line, []byte(":")); named && !yield(bytes.TrimSpace(name), line) {
				return
			}
		}
	}
}

// AppendHeader appends the line of one header. The value must hold no line break.
func AppendHeader(lines []byte, name, value string) []byte {
	lines = append(append(lines, name...), ": "...)
	return append(append(lines, value...), "\r\n"...)
}

// NameHasPrefix reports whether a header's name begins with prefix, in any letter case.
func NameHasPrefix(name []byte, prefix string) bool {
	return len(name) >= len(prefix) && bytes.EqualFold(name[:len(prefix)], []byte(prefix))
}

// Refusal returns the header block and the payload of wire.Refuse.
func Refusal(err error) (header, payload []byte) {
	refusal := wire.Refuse("", err)
	header = []byte(HeaderStart)
	for name := range refusal.Header {
		header = AppendHeader(header, name, refusal.Header.Get(name))
	}
	return append(header, HeaderEnd...), refusal.Data
}
