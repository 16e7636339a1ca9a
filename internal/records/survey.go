package records

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// readHeader goes to the table's first line, and reads past the header if there is one.
func (t *Table) readHeader(line int) error {
	t.skipToLine(line)
	if t.opts.Columns != nil {
		t.width = len(t.opts.Columns)
		return nil
	}
	var bad *BadRecord
	switch err := t.nextRow(); {
	case errors.As(err, &bad):
		return t.stop(bad.Line, "in the header (--header-line chooses another), %s", bad.Reason)
	case errors.Is(err, io.EOF) && t.opts.HeaderLine > 1:
		return fmt.Errorf("%s has nothing on or after line %d, which --header-line names", t.name, line)
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return err
	}
	t.header = t.header[:0]
	for i, cell := range t.cells {
		t.header = append(t.header, bytes.Clone(cell))
		if len(bytes.TrimSpace(cell)) > 0 {
			t.width = i + 1
		}
	}
	return nil
}

// encodingCounts counts the cells that speak for and against UTF-8.
type encodingCounts struct{ valid, invalid int }

// see returns the cell as UTF-8, taking it for Windows-1252 if it is not that already.
func (e *encodingCounts) see(cell []byte) []byte {
	switch {
	case isASCII(cell):
	case utf8.Valid(cell):
		e.valid++
	default:
		e.invalid++
		return fromWindows1252(cell)
	}
	return cell
}

var totalLabel = regexp.MustCompile(`(?i)^\s*((grand |sub-?)?totals?|sum|summe|gesamt)\s*:?\s*$`)

// survey is the first reading: it settles the encoding and the columns.
func (t *Table) survey() error {
	t.columns = make([]column, max(len(t.header), t.width))
	var counts encodingCounts
	for _, cell := range t.header {
		counts.see(cell)
	}
	var last example // the first cell of the last row
	var label []byte
	rows := 0
	for ; t.opts.GuessRows == 0 || rows < t.opts.GuessRows; rows++ {
		if err := t.nextDataRow(); isBad(err) {
			continue // the second reading reports it
		} else if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		for i, cell := range t.cells[:min(len(t.cells), len(t.columns))] {
			cell = counts.see(cell)
			if text := bytes.TrimSpace(cell); len(text) > 0 && !t.isNamedNull(text) {
				t.columns[i].see(t.start, cell, text)
			}
		}
		last.line, label = t.start, append(label[:0], t.cells[0]...)
	}

	// Where most text is UTF-8 the rest is damage, to be reported row by row.
	if t.legacy = !t.encodingKnown && counts.invalid > counts.valid; t.legacy {
		t.note("it is not UTF-8, and is read as Windows-1252; --encoding names another")
	}
	if last.text = string(label); rows == 0 {
		t.note("the table has no rows")
	} else if totalLabel.Match(label) {
		t.note("the last row looks like a total (%v); --skip-lines %d leaves it out", last, last.line)
	}
	if err := t.nameColumns(); err != nil {
		return err
	}
	return t.typeColumns()
}

// nameColumns gives each column a name of its own, and drops those with neither name nor values.
func (t *Table) nameColumns() error {
	given := slices.Clone(t.opts.Columns)
	for _, cell := range t.header {
		if t.legacy {
			cell = fromWindows1252(cell)
		}
		given = append(given, string(bytes.TrimSpace(cell)))
	}
	reserved, taken := map[string]bool{}, map[string]int{}
	for _, name := range given {
		if reserved[name] = true; !utf8.ValidString(name) {
			return t.stop(1, "in the header, %s", notUTF8)
		}
	}
	kept := t.columns[:0]
	for i, c := range t.columns {
		c.index, c.Name = i, given[i]
		switch taken[c.Name]++; {
		case c.Name == "" && c.values == 0 && t.opts.GuessRows == 0:
			continue
		case c.Name == "":
			c.Name = unusedName(fmt.Sprintf("column%d", i+1), reserved)
			t.note("column %d has no name, and is called %q", i+1, c.Name)
		case taken[c.Name] > 1:
			c.Name = unusedName(fmt.Sprintf("%s_%d", c.Name, taken[c.Name]), reserved)
			t.note("column %d repeats the name %q, and is called %q", i+1, given[i], c.Name)
		}
		c.key = append(appendJSONString(nil, []byte(c.Name)), ':')
		kept = append(kept, c)
	}
	t.columns = kept
	return nil
}

func unusedName(name string, reserved map[string]bool) string {
	for reserved[name] {
		name += "_"
	}
	reserved[name] = true
	return name
}

func (t *Table) typeColumns() error {
	t.chooseMarks()
	var names []string
	for i := range t.columns {
		c := &t.columns[i]
		names = append(names, c.Name)
		var chosen bool
		if c.Type, chosen = t.chosenType(c.Name); !chosen {
			c.Type = t.guessType(c)
		} else if c.Type == Number || c.Type == Integer {
			t.noteMark(c)
		}
		if !chosen && c.Type == Integer && t.opts.GuessRows > 0 {
			c.Type = Number // a later row may have a fraction
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.opts.Types)) {
		if name != "*" && !slices.Contains(names, name) {
			return fmt.Errorf("%s has no column %q for --type; its columns are %s", t.name, name, strings.Join(names, ", "))
		}
	}
	return nil
}

func (t *Table) chosenType(name string) (Type, bool) {
	if chosen, ok := t.opts.Types[name]; ok {
		return chosen, true
	}
	chosen, ok := t.opts.Types["*"]
	return chosen, ok
}
