package records

import (
	"bytes"
	"errors"
	"io"
)

const windowSize = 64 << 10

// window is a buffered reader that can look ahead any distance and knows its
// line. It reads only when asked for a byte that it lacks, so a record that has
// come through a pipe is not held back by the next. Offsets count from the first
// unread byte; slices of it are valid until it next looks ahead.
type window struct {
	src     io.Reader
	buf     []byte
	pos     int
	err     error // why src has no more
	line    int   // of the first unread byte
	afterCR bool
}

func newWindow(src io.Reader) window { return window{src: src, line: 1} }

func (w *window) unread() []byte { return w.buf[w.pos:] }

// has reports whether n more bytes are there, reading as far as that needs.
func (w *window) has(n int) bool { return len(w.buf)-w.pos >= n || w.fill(n) }

func (w *window) fill(n int) bool {
	for len(w.buf)-w.pos < n && w.err == nil {
		if len(w.buf) == cap(w.buf) {
			room := w.buf[:0]
			if size := max(windowSize, 2*len(w.unread())); size > cap(room) {
				room = make([]byte, 0, size)
			}
			room = append(room, w.unread()...)
			w.buf, w.pos = room, 0
		}
		var got int
		got, w.err = w.src.Read(w.buf[len(w.buf):cap(w.buf)])
		w.buf = w.buf[:len(w.buf)+got]
	}
	return len(w.buf)-w.pos >= n
}

// failed reports whether the input broke off, as against ending.
func (w *window) failed() bool { return w.err != nil && !errors.Is(w.err, io.EOF) }

const endOfInput = -1

// at returns the byte at an offset, or endOfInput.
func (w *window) at(i int) int {
	if !w.has(i + 1) {
		return endOfInput
	}
	return int(w.buf[w.pos+i])
}

func (w *window) hasPrefix(prefix string) bool {
	for i := range len(prefix) {
		if w.at(i) != int(prefix[i]) {
			return false
		}
	}
	return true
}

// take consumes n bytes that are already in the window.
func (w *window) take(n int) []byte {
	b := w.buf[w.pos : w.pos+n]
	w.pos += n
	if n > 0 {
		w.line += countLines(b)
		if w.afterCR && b[0] == '\n' {
			w.line--
		}
		w.afterCR = b[n-1] == '\r'
	}
	return b
}

// countLines counts line ends of all three kinds: LF, CRLF and CR.
func countLines(b []byte) int {
	n := bytes.Count(b, []byte{'\n'})
	if cr := bytes.Count(b, []byte{'\r'}); cr > 0 {
		n += cr - bytes.Count(b, []byte("\r\n"))
	}
	return n
}

func isLineEnd(c int) bool { return c == '\n' || c == '\r' || c == endOfInput }

func isSpace(c int) bool { return c == ' ' || c == '\t' || c == '\n' || c == '\r' }

// lineEnd returns the offset of the first line end at or after from, or limit if that is sooner.
func (w *window) lineEnd(from, limit int) int {
	for from < limit && !isLineEnd(w.at(from)) {
		from++
	}
	return from
}

// pastSpace returns the offset of the first byte at or after from that is not
// white space, or limit if that is sooner.
func (w *window) pastSpace(from, limit int) int {
	for from < limit && isSpace(w.at(from)) {
		from++
	}
	return from
}

// skipSpace consumes white space and returns the byte after it.
func (w *window) skipSpace() int {
	for isSpace(w.at(0)) {
		w.take(1)
	}
	return w.at(0)
}

// skipLine consumes the rest of the line, however long, and its end.
func (w *window) skipLine() {
	for line := w.line; w.line == line && w.has(1); {
		n := w.lineEnd(0, windowSize)
		if w.has(n + 1) {
			n++
		}
		w.take(n)
	}
	if w.afterCR && w.at(0) == '\n' {
		w.take(1)
	}
}

// Read consumes bytes, so that a decoder can be stacked on what was sniffed.
func (w *window) Read(p []byte) (int, error) {
	if !w.has(1) {
		return 0, w.err
	}
	n := copy(p, w.unread())
	w.pos += n
	return n, nil
}
