package records

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Column is a column of a table.
type Column struct {
	Name string
	Type Type
}

type column struct {
	Column
	profile
	index    int    // in the file's rows
	key      []byte // the name as JSON, and a colon
	mark     byte   // the decimal mark
	doubtful bool   // the mark is a guess that changes values
}

// Table reads CSV or TSV. It reads its input twice, first to decide each
// column's type from all its values, so that a late 01234 cannot be misread.
type Table struct {
	rowReader
	columns []column
	header  [][]byte // as in the file; nil if it has none
	width   int      // the cells that a row must have

	values  [][]byte // of the last row: JSON for a number or boolean, nil for null
	scratch []byte
	record  []byte
}

// OpenTable reads r as a table, whatever its name. Closing the Table does not close r.
func OpenTable(name string, r io.Reader, opts Options) (*Table, error) {
	opts.Format = CSV
	in, err := openInput(name, r, opts)
	if err != nil {
		return nil, err
	}
	t, err := newTable(in)
	if err != nil {
		_ = in.close()
	}
	return t, err
}

func newTable(in *input) (*Table, error) {
	rewind, err := in.remember()
	if err != nil {
		return nil, err
	}
	l, err := in.guessLayout()
	if err != nil {
		return nil, err
	}
	t := &Table{rowReader: rowReader{input: in, layout: l}}
	if err := t.readHeader(); err != nil {
		return nil, err
	}
	if err := t.survey(); err != nil {
		return nil, err
	}
	if err := rewind(); err != nil {
		return nil, err
	}
	return t, t.readHeader()
}

// Columns returns the table's columns, in the order of a row's values.
func (t *Table) Columns() []Column {
	columns := make([]Column, len(t.columns))
	for i := range columns {
		columns[i] = t.columns[i].Column
	}
	return columns
}

// Next returns the next row, a *BadRecord, or io.EOF after the last. A value is
// nil for an empty cell, else a string, int64, json.Number or bool by its column's Type.
func (t *Table) Next() ([]any, error) {
	if err := t.nextValues(); err != nil {
		return nil, err
	}
	row := make([]any, len(t.values))
	for i, v := range t.values {
		switch kind := t.columns[i].Type; { // nextValues has checked the syntax
		case v == nil:
		case kind == Text:
			row[i] = string(v)
		case kind == Integer:
			row[i], _ = strconv.ParseInt(string(v), 10, 64)
		case kind == Number:
			row[i] = json.Number(v)
		case kind == Boolean:
			row[i] = v[0] == 't'
		}
	}
	return row, nil
}

// Close releases the temporary copy of a table that came through a pipe.
func (t *Table) Close() error { return t.close() }

// nextRecord returns the next row as a JSON object.
func (t *Table) nextRecord() (Record, error) {
	if err := t.nextValues(); err != nil {
		return Record{}, err
	}
	b := append(t.record[:0], '{') //nolint:gocritic // it goes back to t.record
	for i, v := range t.values {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(b, t.columns[i].key...)
		switch {
		case v == nil:
			b = append(b, "null"...)
		case t.columns[i].Type == Text:
			b = appendJSONString(b, v)
		default:
			b = append(b, v...)
		}
	}
	b = append(b, '}')
	if t.record = b; len(b) > t.opts.MaxRecord {
		return Record{}, t.tooLarge(t.start, "")
	}
	return Record{t.record, t.start}, nil
}

// nextDataRow reads a row that has the table's shape and is not the header again.
func (t *Table) nextDataRow() error {
	for skip := true; skip; {
		if err := t.nextRow(); err != nil {
			return err
		}
		skip = len(t.header) > 1 && slices.EqualFunc(t.cells, t.header, bytes.Equal) || slices.Contains(t.opts.SkipLines, t.start)
	}
	cells := len(t.cells)
	for cells > max(len(t.header), t.width) && len(bytes.TrimSpace(t.cells[cells-1])) == 0 {
		cells--
	}
	switch {
	case cells > max(len(t.header), t.width):
		return t.bad(t.start, "the row has %d cells for %d columns; a cell that holds %q needs quotes around it", cells, t.width, rune(t.delimiter))
	case cells < t.width && !t.opts.Ragged:
		return t.bad(t.start, "the row has cells for only %d of %d columns; --ragged takes the rest for null", cells, t.width)
	}
	return nil
}

func (t *Table) nextValues() error {
	if err := t.nextDataRow(); err != nil {
		return err
	}
	t.values, t.scratch = t.values[:0], t.scratch[:0]
	for i := range t.columns {
		c := &t.columns[i]
		var value []byte
		if c.index < len(t.cells) {
			var err error
			if value, err = t.value(c, t.cells[c.index]); err != nil {
				return err
			}
		}
		t.values = append(t.values, value)
	}
	return nil
}

func (t *Table) value(c *column, cell []byte) ([]byte, error) {
	if !utf8.Valid(cell) {
		return nil, t.bad(t.start, notUTF8)
	}
	text := bytes.TrimSpace(cell)
	if c.Type == Text && !t.opts.Trim && len(cell) > 0 && !t.isNamedNull(text) {
		return cell, nil
	}
	if len(text) == 0 || t.isNamedNull(text) || c.Type != Text && marksMissing(text) {
		return nil, nil
	}
	from, fits := len(t.scratch), false
	switch c.Type {
	case Text:
		return text, nil
	case Boolean:
		t.scratch = append(t.scratch, boolean(text)...)
		fits = len(t.scratch) > from
	default:
		var s spelling
		t.scratch, s = appendNumber(t.scratch, text, c.mark)
		_, chosen := t.chosenType(c.Name)
		fits = s != 0 && (chosen || s&zeroLed == 0) && (c.Type == Number || s&(fraction|exponent|unsigned|huge) == 0)
	}
	if !fits {
		return nil, t.bad(t.start, "column %q is of type %s, and %s is not; see --type and --null", c.Name, c.Type, excerpt(text))
	}
	return t.scratch[from:], nil
}

func (t *Table) isNamedNull(text []byte) bool {
	return len(t.opts.Nulls) > 0 && slices.Contains(t.opts.Nulls, string(text))
}

// appendJSONString quotes valid UTF-8, escaping only what JSON requires.
func appendJSONString(b, text []byte) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	plain := 0
	for plain < len(text) && text[plain] >= ' ' && text[plain] != '"' && text[plain] != '\\' {
		plain++
	}
	b = append(b, text[:plain]...)
	for _, c := range text[plain:] {
		switch {
		case c == '"' || c == '\\':
			b = append(b, '\\', c)
		case c >= ' ':
			b = append(b, c)
		case c == '\n' || c == '\r' || c == '\t':
			b = append(b, '\\', "nrt"[strings.IndexByte("\n\r\t", c)])
		default:
			b = append(b, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(b, '"')
}

func isBad(err error) bool { return errors.As(err, new(*BadRecord)) }
