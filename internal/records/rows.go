package records

import "bytes"

// noDelimiter is that of a table with one column. It equals no byte.
const noDelimiter = 256

// rowReader splits delimited text into cells. It stands in for encoding/csv,
// which has no bound on a row, takes no bare CR for a line end, changes CRLF
// inside a cell, and cannot go on at the line after a quote that never closes.
type rowReader struct {
	*input
	delimiter int  // a byte, or noDelimiter
	padded    bool // a space follows each delimiter, and is no part of the cell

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
		r.start = r.line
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
			i++
		}
	}
	r.text = append(r.text, r.unread()[from:i]...)
	return i
}

func (r *rowReader) quotedCell(i int) (int, string) {
	for i <= r.opts.MaxRecord && r.has(i+1) {
		text, _, closed := bytes.Cut(r.unread()[i:], []byte{'"'})
		r.text = append(r.text, text...)
		if i += len(text); !closed {
			continue
		}
		if r.at(i+1) == '"' {
			r.text = append(r.text, '"')
			i += 2
			continue
		}
		if i = r.pastBlanks(i + 1); r.at(i) != r.delimiter && !isLineEnd(r.at(i)) {
			return i, `a quoted cell does not end at its closing quote; write a quote inside one as "", or use --no-quotes`
		}
		return i, ""
	}
	return i, "a quote opens a cell and is never closed; if quotes are plain text here, use --no-quotes"
}
