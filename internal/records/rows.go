package records

import (
	"bytes"
	"strings"
)

// noDelimiter is that of a table with one column. It equals no byte.
const noDelimiter = 256

// rowReader splits delimited text into cells. It stands in for encoding/csv,
// which has no bound on a row, takes no bare CR for a line end, changes CRLF
// inside a cell, and cannot go on at the line after a quote that never closes.
type rowReader struct {
	*input
	layout

	cells [][]byte // of the last row
	start int      // its line
	text  []byte
	ends  []int
}

// nextRow reads the next row that holds anything into cells.
func (r *rowReader) nextRow() error {
	for r.has(1) {
		if r.hasPrefix(byteOrderMark) { // files joined with cat
			r.take(len(byteOrderMark))
		}
		if r.start = r.line; r.start > r.firstLine && r.at(0) == '#' && r.comments[r.firstWord()] {
			r.skipLine()
			continue
		}
		n, fault := r.split()
		switch {
		case r.failed() && !r.has(n+1):
			return r.end()
		case fault != "":
			r.skipLine()
			return r.bad(r.start, "%s", fault)
		case n > r.opts.MaxRecord:
			r.skipLine()
			return r.tooLarge(r.start, "")
		}
		if r.has(n + 1) {
			n++
		}
		r.take(n)
		if len(bytes.TrimSpace(r.text)) > 0 {
			r.cells = r.cells[:0]
			from := 0
			for _, end := range r.ends {
				r.cells, from = append(r.cells, r.text[from:end:end]), end
			}
			return nil
		}
	}
	return r.end()
}

// split copies the cells of the row ahead, and returns the offset of its line end.
func (r *rowReader) split() (n int, fault string) {
	r.text, r.ends = r.text[:0], r.ends[:0]
	for {
		if r.padded && n > 0 && r.at(n) == ' ' {
			n++
		}
		if quote := r.pastBlanks(n); r.at(quote) == '"' && !r.opts.NoQuotes {
			if n, fault = r.quotedCell(quote + 1); fault != "" {
				return n, fault
			}
		} else {
			n = r.plainCell(n)
		}
		r.ends = append(r.ends, len(r.text))
		if n > r.opts.MaxRecord || r.at(n) != r.delimiter {
			return n, ""
		}
		n++
	}
}

func (r *rowReader) pastBlanks(i int) int {
	for r.delimiter != ' ' && i <= r.opts.MaxRecord && r.at(i) == ' ' {
		i++
	}
	return i
}

// plainCell takes a quote inside the cell, as in 5" disk, for itself.
func (r *rowReader) plainCell(from int) int {
	i := from
search:
	for i <= r.opts.MaxRecord && r.has(i+1) {
		for _, c := range r.unread()[i:] {
			if int(c) == r.delimiter || c == '\n' || c == '\r' {
				break search
			}
			if c == '\\' && r.opts.Backslash {
				r.text = append(r.text, r.unread()[from:i]...)
				i = r.unescape(i)
				from = i
				continue search
			}
			i++
		}
	}
	r.text = append(r.text, r.unread()[from:i]...)
	return i
}

func (r *rowReader) quotedCell(i int) (int, string) {
	const advice = `write a quote inside a cell as "", or use --backslash if it is written \", or --no-quotes if quotes are plain text`
	for i <= r.opts.MaxRecord && r.has(i+1) {
		c := r.unread()[i]
		switch {
		case c == '\\' && r.opts.Backslash:
			i = r.unescape(i)
		case c != '"':
			run := r.unread()[i:min(len(r.unread()), r.opts.MaxRecord+1)]
			n := 1
			for n < len(run) && run[n] != '"' && run[n] != '\\' {
				n++
			}
			r.text, i = append(r.text, run[:n]...), i+n
		case r.at(i+1) == '"':
			r.text, i = append(r.text, c), i+2
		default:
			if i = r.pastBlanks(i + 1); r.at(i) != r.delimiter && !isLineEnd(r.at(i)) {
				return i, "a quoted cell does not end at its closing quote; " + advice
			}
			return i, ""
		}
	}
	return i, "a quote opens a cell and is never closed; " + advice
}

// unescape copies what the backslash at i stands for, and returns the offset after it. An escape that is not known stays, as \N must.
func (r *rowReader) unescape(i int) int {
	c := r.at(i + 1)
	if control := strings.IndexRune("nrt", rune(c)); control >= 0 {
		c = int("\n\r\t"[control])
	} else if c != r.delimiter && !strings.ContainsRune("\"'\\\n", rune(c)) {
		c, i = '\\', i-1
	}
	r.text = append(r.text, byte(c))
	return i + 2
}
