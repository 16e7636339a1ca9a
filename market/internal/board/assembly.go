package board

import (
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/rowset"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// An Assembly is how the rows of a deal's parts become its answer. Each input is joined to those before it, into rows
// that have the columns of all, and the query runs over those.
type Assembly struct {
	Inputs  []Input
	Columns []rowset.Column
	Query   mql.Select[int]
}

// An Input is the rows of some parts, one after another. Its columns start at Offset, and end with any part's label.
type Input struct {
	Parts  []Part
	Offset int
	On     []Pairing
}

// A Pairing says that one of an input's columns equals an earlier one. Both count from the start of a joined row.
type Pairing struct {
	Own, Earlier int
	Type         *value.Type
}

func (d *Deal) assembly() Assembly {
	var a Assembly
	offsets := map[int]int{}
	at := func(cell Cell) int { return offsets[cell.Part] + cell.Column }
	for i, part := range d.Parts {
		if part.Unites {
			last := &a.Inputs[len(a.Inputs)-1]
			last.Parts = append(last.Parts, part)
			continue
		}
		offsets[i] = len(a.Columns)
		input := Input{Parts: []Part{part}, Offset: offsets[i]}
		for _, on := range part.On {
			pairing := Pairing{input.Offset + on.Column, at(on.Equals), on.Type}
			if on.Type == nil {
				pairing.Type = value.Unknown
			}
			input.On = append(input.On, pairing)
		}
		a.Inputs, a.Columns = append(a.Inputs, input), append(a.Columns, part.Columns...)
		for _, field := range part.Job.Columns[len(part.Columns):] {
			a.Columns = append(a.Columns, rowset.Column{Name: field.Column, Type: value.Unknown})
		}
		if part.Label != "" {
			a.Columns = append(a.Columns, rowset.Column{Name: mql.Seller, Type: value.Text})
		}
	}
	if d.Finish != nil {
		a.Query = mql.Rename(*d.Finish, at)
	}
	for _, output := range d.Outputs {
		a.Query.Outputs = append(a.Query.Outputs, mql.Output[int]{Column: at(output)})
	}
	return a
}

// check refuses, before anyone is put to work, a deal whose parts cannot be put together exactly.
func (d *Deal) check() error {
	a := d.assembly()
	for _, input := range a.Inputs {
		for _, on := range input.On {
			if err := on.Type.Keys(); err != nil {
				return a.Columns[on.Own].Refuse(err)
			}
		}
	}
	_, err := rowset.Prepare(a.Query, a.Columns)
	return err
}
