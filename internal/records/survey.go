package records

import (
	"bytes"
	"cmp"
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
func (t *Table) readHeader() error {
	t.skipToLine(t.firstLine)
	if t.opts.Columns != nil {
		t.width = len(t.opts.Columns)
		return nil
	}
	var bad *BadRecord
	switch err := t.nextRow(); {
	case errors.As(err, &bad):
		return t.stop(bad.Line, "in the header (--header-line chooses another), %s", bad.Reason)
	case errors.Is(err, io.EOF) && t.opts.HeaderLine > 1:
		return fmt.Errorf("%s has nothing on or after line %d, which --header-line names", t.name, t.firstLine)
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return err
	}
	t.header = t.header[:0]
	for i, cell := range t.cells {
		if t.header = append(t.header, bytes.Clone(cell)); !utf8.Valid(cell) {
			return t.refuseEncoding()
		}
		if len(bytes.TrimSpace(cell)) > 0 {
			t.width = i + 1
		}
	}
	return nil
}

// refuseEncoding refuses all of a table, so that its plain rows are not published twice once the encoding is named.
func (t *Table) refuseEncoding() error {
	return fmt.Errorf("%s:%d: %s; no row was read", t.name, t.start, notUTF8)
}

var totalLabel = regexp.MustCompile(`(?i)^\s*((grand |sub-?)?totals?|sum|summe|gesamt)\s*:?\s*$`)

// survey is the first reading: it settles the columns.
func (t *Table) survey() error {
	t.columns = make([]column, max(len(t.header), t.width))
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
			if t.opts.Encoding == "" && !utf8.Valid(cell) {
				return t.refuseEncoding()
			}
			if text := bytes.TrimSpace(cell); len(text) > 0 && !t.isNamedNull(text) {
				t.columns[i].see(t.start, cell, text)
			}
		}
		last.line, label = t.start, append(label[:0], t.cells[0]...)
	}

	if last.text = string(label); rows == 0 {
		t.note("the table has no rows")
	} else if totalLabel.Match(label) {
		t.note("the last row looks like a total (%v); --skip-lines %d leaves it out", last, last.line)
	}
	t.nameColumns()
	return t.typeColumns()
}

// nameColumns gives each column a name of its own, and drops those with neither name nor values.
func (t *Table) nameColumns() {
	given := slices.Clone(t.opts.Columns)
	for _, cell := range t.header {
		given = append(given, string(bytes.TrimSpace(cell)))
	}
	reserved, taken := map[string]bool{}, map[string]int{}
	for _, name := range given {
		reserved[name] = true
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
	chosen := cmp.Or(t.opts.Types[name], t.opts.Types["*"])
	return chosen, chosen != ""
}
