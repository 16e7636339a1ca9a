package records

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// recordSeparator comes before each record of a JSON text sequence (RFC 7464).
const recordSeparator = 0x1e

// jsonReader yields each value at the top of the input, or each item of the
// arrays there, with its bytes unchanged.
type jsonReader struct {
	*input
	arrays    string // SplitArrays or KeepArrays, once it is decided
	arrayLine int    // where the open array began; 0 outside one
	items     int    // read from the open array
	oneLiners bool   // the last good record stood on one line
}

// splitsArrays decides, at an array that comes before any record, whether arrays
// at the top are lists of records.
func (r *jsonReader) splitsArrays() bool {
	if r.arrays == "" {
		if r.arrays = SplitArrays; r.linesOfArrays() {
			r.arrays = KeepArrays
		}
	}
	return r.arrays == SplitArrays
}

// linesOfArrays reports whether the array at the start is only the first of
// several lines, and so a record in its own right.
func (r *jsonReader) linesOfArrays() bool {
	end := r.lineEnd(0, r.opts.MaxRecord)
	if r.at(r.pastSpace(end, end+windowSize)) == endOfInput || !json.Valid(r.unread()[:end]) {
		return false
	}
	r.note("each line is an array, and is taken as one record; --arrays split takes their items instead")
	return true
}

func (r *jsonReader) next() (Record, error) {
	for {
		c := r.skipSpace()
		switch {
		case r.arrayLine > 0 && c == ']':
			r.take(1)
			r.arrayLine = 0
		case r.arrayLine > 0:
			return r.item()
		case c == endOfInput:
			return Record{}, r.end()
		case c == recordSeparator:
			r.take(1)
		case r.hasPrefix(byteOrderMark): // files joined with cat
			r.take(len(byteOrderMark))
		case c == '[' && r.splitsArrays():
			r.arrayLine, r.items = r.line, 0
			r.take(1)
		default:
			return r.document()
		}
	}
}

// item reads the open array's next item. It can go on after a bad one only if
// the quotes and brackets still show where that ends.
func (r *jsonReader) item() (Record, error) {
	if r.items > 0 && r.at(0) != endOfInput {
		if r.at(0) != ',' {
			return Record{}, r.stop(r.line, "broken JSON: a comma or ] should follow item %d of the array", r.items)
		}
		line := r.line
		r.take(1)
		if r.skipSpace() == ']' {
			return Record{}, r.bad(line, "broken JSON: a comma follows the array's last item")
		}
	}
	r.items++
	line := r.line
	n, outcome := r.measure()
	switch {
	case outcome == ended && r.failed():
		return Record{}, r.end()
	case outcome == ended || outcome == complete && r.at(n) == endOfInput && !isCloser(r.at(n-1)):
		return Record{}, fmt.Errorf("%s:%d: the input ends inside the array that began on line %d", r.name, line, r.arrayLine)
	case outcome == oversize:
		return Record{}, r.tooLarge(line, "")
	}
	below, reason := faultIn(r.unread()[:n])
	if outcome == broken {
		return Record{}, r.stop(line+below, "%s", reason)
	}
	data := r.take(n)
	if reason != "" {
		return Record{}, r.bad(line+below, "%s", reason)
	}
	return Record{data, line}, nil
}

// document reads a value at the top: a line of JSON Lines, or a document of many lines.
func (r *jsonReader) document() (Record, error) {
	line := r.line
	n, outcome := r.measure()
	if outcome == oversize {
		return Record{}, r.tooLarge(line, `; if it wraps a list of records, take that out, as with jq -c '.items[]'`)
	}
	if outcome == complete {
		n += r.trailingText(n)
	}
	if r.failed() && !r.has(n+1) && (outcome != complete || !isCloser(r.at(n-1))) {
		return Record{}, r.end()
	}
	below, reason := faultIn(r.unread()[:n])
	if reason != "" {
		return Record{}, r.skipBroken(below, reason)
	}
	data := r.take(n)
	r.oneLiners, r.arrays = r.line == line, cmp.Or(r.arrays, KeepArrays)
	return Record{data, line}, nil
}

// trailingText returns how far past a value something begins on the same line
// that is not another record. Counting that into the value makes it invalid.
func (r *jsonReader) trailingText(end int) int {
	i := end
	for i < end+windowSize && (r.at(i) == ' ' || r.at(i) == '\t') {
		i++
	}
	c := r.at(i)
	if isLineEnd(c) || isCloser(r.at(end-1)) && (c == '{' || c == '[' || c == int(byteOrderMark[0])) {
		return 0
	}
	return i + 1 - end
}

// skipBroken steps over a broken value. In JSON Lines that is one line. In a
// document of many lines it is all up to the next that could begin a document,
// so that no fragment is mistaken for a record.
func (r *jsonReader) skipBroken(below int, reason string) error {
	first := r.line
	end := r.lineEnd(0, r.opts.MaxRecord)
	_, alone := faultIn(r.unread()[:end])
	r.skipLine()
	last := first
	for !r.oneLiners && r.has(1) && r.at(0) != '{' && r.at(0) != '[' {
		if !isLineEnd(r.at(0)) {
			last = r.line
		}
		r.skipLine()
	}
	if last == first {
		if alone != "" {
			reason = alone
		}
		return r.bad(first, "%s", reason)
	}
	return r.bad(min(first+below, last), "%s (lines %d to %d were skipped)", reason, first, last)
}

// faultIn says why data is not a JSON text and how many lines down, or "" if it is one.
func faultIn(data []byte) (below int, reason string) {
	if gjson.ValidBytes(data) {
		if !utf8.Valid(data) {
			return 0, notUTF8
		}
		return 0, ""
	}
	var syntax *json.SyntaxError
	if !errors.As(json.Unmarshal(data, new(json.RawMessage)), &syntax) {
		return 0, "broken JSON"
	}
	at := max(int(syntax.Offset)-1, 0)
	if syntax.Error() == "unexpected end of JSON input" {
		return countLines(bytes.TrimSpace(data)), "broken JSON: the record is cut short"
	}
	near := data[bytes.LastIndexAny(data[:at], "\r\n")+1:]
	near = near[max(0, len(near)-len(data[at:])-20):]
	near, _, _ = bytes.Cut(near, []byte("\n"))
	return countLines(data[:at]), fmt.Sprintf("broken JSON: %v, near %s", syntax, excerpt(bytes.TrimSpace(near)))
}
