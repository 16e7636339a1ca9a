package rowset

import (
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// MostBytes bounds the rows that one question holds in memory to group, sort or join them.
const MostBytes = 256 << 20

// Rows yields rows, and stops after an error. A row may be used again for the next.
type Rows = iter.Seq2[Row, error]

// A Budget counts what is held in memory.
type Budget int

// Hold counts a row, and fails once there is too much.
func (b *Budget) Hold(row Row) error {
	const perRow, perCell = 96, 48
	*b += perRow
	for _, cell := range row {
		*b += Budget(perCell + len(value.Spell(cell)))
	}
	if *b > MostBytes {
		return wire.Errorf(wire.CodeLimit, "there are too many rows to join, group or sort in %d MiB; add conditions", MostBytes>>20)
	}
	return nil
}

// A Query is a question that suits its columns.
type Query struct {
	mql.Select[int]
	columns []Column
	filter  Filter
	// computed is the outputs and then the keys of the order, and results has their types.
	computed []mql.Output[int]
	results  []Column
}

// Prepare refuses a question that cannot be answered exactly from such columns.
func Prepare(s mql.Select[int], columns []Column) (*Query, error) {
	q := &Query{Select: s, columns: columns, computed: s.Computed()}
	var err error
	if q.filter, err = NewFilter(s.Where, columns); err != nil {
		return nil, err
	}
	for i, o := range q.computed {
		result, err := resultOf(o, columns)
		if err == nil && i >= len(s.Outputs) {
			err = result.Refuse(result.Type.Sorts())
		}
		if err == nil && s.Distinct {
			err = result.Refuse(result.Type.Keys())
		}
		if err != nil {
			return nil, err
		}
		q.results = append(q.results, result)
	}
	for _, column := range s.Group {
		if err := columns[column].Refuse(columns[column].Type.Keys()); err != nil {
			return nil, err
		}
	}
	return q, nil
}

func resultOf(o mql.Output[int], columns []Column) (Column, error) {
	column := columns[o.Column]
	number := Column{column.Name, value.Number}
	switch o.Func {
	case "":
		return column, nil
	case mql.Min, mql.Max:
		return column, column.Refuse(column.Type.Sorts())
	case mql.Sum, mql.Avg:
		return number, column.Refuse(column.Type.Adds())
	case mql.Count, mql.CountRows:
		return number, nil
	}
	return column, wire.Errorf(wire.CodeBadRequest, "there is no function %.40q", o.Func)
}

// Run yields the answer. Each of its rows is a new one.
func (q *Query) Run(rows Rows) Rows {
	return func(yield func(Row, error) bool) {
		out := &sink{Query: q, yield: yield, seen: map[string]bool{}}
		err := q.compute(rows, out)
		if err == nil {
			out.flush()
		} else {
			yield(nil, err)
		}
	}
}

// compute gives the sink the computed cells of each row or group, until it has enough.
func (q *Query) compute(rows Rows, out *sink) error {
	var groups *grouping
	if q.Aggregates() {
		groups = newGrouping(q)
	}
	for row, err := range rows {
		wanted := false
		if err == nil {
			wanted, err = q.filter(row)
		}
		switch {
		case err != nil || !wanted:
		case groups != nil:
			err = groups.add(row)
		default:
			cells := make(Row, len(q.computed))
			for i, o := range q.computed {
				cells[i] = row[o.Column]
			}
			err = out.add(cells)
		}
		if err != nil || out.done {
			return err
		}
	}
	for i := 0; groups != nil && i < len(groups.all) && !out.done; i++ {
		if err := out.add(groups.result(i)); err != nil {
			return err
		}
	}
	return nil
}

// appendKey adds a cell to a key that tells rows apart. Null equals null here, as in SQL's groups.
func appendKey(key []byte, column Column, cell any) ([]byte, error) {
	if cell == nil {
		return append(key, 0), nil
	}
	own, err := column.Type.Key(cell)
	return append(binary.AppendUvarint(key, uint64(len(own)+1)), own...), column.Refuse(err)
}

// A sink drops repeats, sorts, and passes on the first rows.
type sink struct {
	*Query
	yield func(Row, error) bool
	seen  map[string]bool
	// waiting is to be sorted. The two budgets are for it and for seen.
	waiting               []sortedRow
	waitingSize, seenSize Budget
	sent                  int
	done                  bool
}

type sortedRow struct {
	cells Row
	// keys is "" for null, and otherwise has a byte before the value's key.
	keys []string
}

func (s *sink) add(cells Row) error {
	outputs := len(s.Outputs)
	if s.Distinct {
		if repeat, err := s.repeats(cells[:outputs]); repeat || err != nil {
			return err
		}
	}
	if len(s.Order) == 0 {
		s.send(cells)
		return nil
	}
	row := sortedRow{cells[:outputs], make([]string, len(s.Order))}
	for i, cell := range cells[outputs:] {
		if cell != nil {
			key, err := s.results[outputs+i].Type.Key(cell)
			if err != nil {
				return s.results[outputs+i].Refuse(err)
			}
			row.keys[i] = "v" + key
		}
	}
	s.waiting = append(s.waiting, row)
	if s.First > 0 && len(s.waiting) >= 2*s.First+1024 {
		s.sort()
		s.waitingSize = s.waitingSize / Budget(len(s.waiting)) * Budget(s.First)
		s.waiting = s.waiting[:s.First]
	}
	return s.waitingSize.Hold(cells)
}

func (s *sink) repeats(outputs Row) (bool, error) {
	var key []byte
	for i, cell := range outputs {
		var err error
		if key, err = appendKey(key, s.results[i], cell); err != nil {
			return false, err
		}
	}
	if s.seen[string(key)] {
		return true, nil
	}
	s.seen[string(key)] = true
	return false, s.seenSize.Hold(outputs)
}

func (s *sink) sort() {
	slices.SortFunc(s.waiting, func(x, y sortedRow) int {
		for i, key := range s.Order {
			switch a, b := x.keys[i], y.keys[i]; {
			case a == b:
			case a == "" || b == "":
				return cmp.Compare(len(b), len(a))
			case key.Desc:
				return strings.Compare(b, a)
			default:
				return strings.Compare(a, b)
			}
		}
		return 0
	})
}

func (s *sink) send(row Row) {
	s.sent++
	s.done = !s.yield(row, nil) || s.sent == s.First
}

func (s *sink) flush() {
	s.sort()
	for i := 0; i < len(s.waiting) && !s.done; i++ {
		s.send(s.waiting[i].cells)
	}
}
