package table

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

// A column is eight bytes for each record, which say roughly what one field holds. A scan goes through those, and reads
// only the records that they do not rule out. Columns are made for the fields that watches compare, and are not stored.
type column struct {
	field filter.Field
	slot  filter.Slot
	// filled is how many chunks have been seen to, and wanted when a watch last compared the field.
	filled int
	wanted time.Time
}

type cells struct {
	field  filter.Field
	values [chunkSlots]uint64
}

const (
	mostColumns = 8
	// A column that no watch has wanted for so long gives way to another.
	columnIdle = 10 * time.Minute
)

// The cell of a value that no comparison finds, and of one that is both a number and a string. Others hold the sortable
// bits of a number, or the hash of a string or a boolean.
const (
	cellNothing uint64 = iota
	cellAnything
)

var cellSeed = maphash.MakeSeed()

func cellOf(v filter.Value) uint64 {
	number, isNumber := v.As(filter.Number)
	text, isText := v.As(filter.String)
	switch {
	case isNumber && isText:
		return cellAnything
	case isNumber:
		return sortable(number.Number())
	case isText:
		return maphash.String(cellSeed, text.Text())
	case v.Kind() == filter.Bool:
		return maphash.Comparable(cellSeed, v.Bool())
	}
	return cellNothing
}

// A test is the cells that a field must have for a filter to match.
type test struct {
	field filter.Field
	// spans are sorted by both ends.
	spans []span
}

type span struct{ low, high uint64 }

func (t test) admits(cell uint64) bool {
	if cell < t.spans[0].low || cell > t.spans[len(t.spans)-1].high {
		return cell == cellAnything
	}
	i := sort.Search(len(t.spans), func(i int) bool { return t.spans[i].high >= cell })
	return cell >= t.spans[i].low || cell == cellAnything
}

// testsOf returns what must all hold of a record that matches a filter, as far as columns can tell.
func testsOf(f *filter.Filter) []test {
	terms := []filter.Term{f.Terms()}
	if terms[0].Op == filter.OpAnd {
		terms = terms[0].Terms
	}
	var tests []test
	for _, term := range terms {
		if spans := spansOf(term); len(spans) > 0 && len(tests) < mostColumns {
			tests = append(tests, test{term.Field, spans})
		}
	}
	return tests
}

func spansOf(term filter.Term) []span {
	if term.Op != filter.OpIn {
		return nil
	}
	var spans []span
	for _, r := range term.Ranges {
		if value, single := r.Single(); single && term.Kind != filter.Date {
			spans = append(spans, span{cellOf(value), cellOf(value)})
		} else if term.Kind == filter.Number {
			spans = append(spans, span{endOf(r.Low, math.Inf(-1)), endOf(r.High, math.Inf(1))})
		} else {
			return nil
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.low, b.low), cmp.Compare(a.high, b.high)) })
	return spans
}

func endOf(end filter.Value, unbounded float64) uint64 {
	if end.Kind() == filter.Missing {
		return sortable(unbounded)
	}
	return sortable(end.Number())
}

// Index has columns made for the fields that a filter compares, if there is room. Fill does the work.
func (t *Table) Index(now time.Time, f *filter.Filter) {
	for _, test := range testsOf(f) {
		if i := slices.IndexFunc(t.columns, func(c *column) bool { return c.field == test.field }); i >= 0 {
			t.columns[i].wanted = now
			continue
		}
		if len(t.columns) == mostColumns {
			oldest := slices.MinFunc(t.columns, func(a, b *column) int { return a.wanted.Compare(b.wanted) })
			if now.Sub(oldest.wanted) < columnIdle {
				continue
			}
			t.dropColumns(func(field filter.Field) bool { return field == oldest.field })
		}
		t.columns = append(t.columns, &column{field: test.field, wanted: now})
		t.openIntake()
	}
}

// ForgetColumns is for when the records no longer read as they did.
func (t *Table) ForgetColumns() { t.dropColumns(func(filter.Field) bool { return true }) }

func (t *Table) dropColumns(concerned func(filter.Field) bool) {
	t.columns = slices.DeleteFunc(t.columns, func(c *column) bool { return concerned(c.field) })
	for i := range t.slots.chunks {
		c := t.slots.writable(i)
		c.cells = slices.DeleteFunc(c.cells, func(cells cells) bool { return concerned(cells.field) })
	}
	t.openIntake()
}

// Fill goes on with the columns that are being made, for one chunk. It reports false if there was nothing to do.
func (t *Table) Fill() bool {
	next := len(t.slots.chunks)
	for _, of := range t.columns {
		next = min(next, of.filled)
	}
	if next == len(t.slots.chunks) {
		return false
	}
	c, lacked := t.slots.writable(next), false
	for _, of := range t.columns {
		if of.filled = max(of.filled, next+1); c.cellsOf(of.field) == nil {
			c.cells, lacked = append(c.cells, cells{field: of.field}), true
		}
	}
	for i := 0; lacked && i < chunkSlots; i++ {
		if r := c.records[i]; r.isLive() && t.matcher.Read(r.Message()) == nil {
			t.fillColumns(int32(next*chunkSlots + i))
		}
	}
	return true
}

// fillColumns notes the message that the intake has just read, in a slot that has just been written.
func (t *Table) fillColumns(slot int32) {
	c := t.slots.chunks[slot/chunkSlots]
	for _, of := range t.columns {
		if cells := c.cellsOf(of.field); cells != nil {
			cells.values[slot%chunkSlots] = cellOf(t.matcher.Value(of.slot))
		}
	}
}

func (c *chunk) cellsOf(field filter.Field) *cells {
	for i := range c.cells {
		if c.cells[i].field == field {
			return &c.cells[i]
		}
	}
	return nil
}

// A Scan goes through the records of an Image that may match a filter.
type Scan struct {
	chunks []*chunk
	tests  []test
	found  []*Record
}

// Scan begins at the image's first record.
func (image *Image) Scan(f *filter.Filter) *Scan {
	return &Scan{chunks: image.chunks, tests: testsOf(f)}
}

// Next returns the next few records, or perhaps none, in a slice that lasts until the next call. It reports false at the end.
func (s *Scan) Next() ([]*Record, bool) {
	if len(s.chunks) == 0 {
		return nil, false
	}
	c := s.chunks[0]
	s.chunks, s.found = s.chunks[1:], s.found[:0]
	var room [chunkSlots]uint8
	var left []uint8 // the slots that no test has ruled out
	tested := false
	for _, test := range s.tests {
		cells := c.cellsOf(test.field)
		switch {
		case cells == nil:
		case tested:
			left = slices.DeleteFunc(left, func(i uint8) bool { return !test.admits(cells.values[i]) })
		default:
			left, tested = room[:0], true
			low, high := test.spans[0].low, test.spans[len(test.spans)-1].high
			for i, cell := range &cells.values {
				if (cell-low <= high-low || cell == cellAnything) && test.admits(cell) {
					left = append(left, uint8(i))
				}
			}
		}
	}
	for i := 0; !tested && i < chunkSlots; i++ {
		room[i], left = uint8(i), room[:i+1]
	}
	for _, i := range left {
		if r := c.records[i]; r.isLive() {
			s.found = append(s.found, r)
		}
	}
	return s.found, true
}
