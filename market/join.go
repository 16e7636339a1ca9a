package market

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"strconv"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/board"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

const (
	joinsAtOnce = 2
	// mostJoinBytes bounds the memory of one join, which holds every part but the first.
	mostJoinBytes = 256 << 20
	cellOverhead  = 40
	// A chain's values become parameters of the next seller's query, and travel in one message.
	mostCarried      = 10_000
	mostCarriedBytes = 200 << 10
)

// A join assembles a deal's answer. It holds all parts but the first in hash tables, and streams the first past them.
type join struct {
	board.Errand
	rows   *rowStore
	tables []map[string][]row
	// current holds a row of each part, as far as the join has got.
	current []row

	pager   wire.MarketPager
	paged   int
	result  board.Result
	carried map[string][]string
	seen    map[[2]string]bool
	size    int
}

// assemble returns the stored answer, and the distinct values of each column that the next step needs.
func assemble(ctx context.Context, rows *rowStore, deal string, errand board.Errand) (board.Result, map[string][]string, error) {
	j := &join{
		Errand: errand, rows: rows, tables: make([]map[string][]row, len(errand.Parts)), current: make([]row, len(errand.Parts)),
		result: board.Result{Key: deal + ".joined." + rand.Text()}, carried: map[string][]string{}, seen: map[[2]string]bool{},
	}
	if err := j.loadTables(ctx); err != nil {
		return board.Result{}, nil, err
	}
	err := j.eachRow(ctx, 0, func(r row) error {
		j.current[0] = r
		return j.extend(ctx, 1)
	})
	if err == nil {
		err = j.store(ctx)
	}
	return j.result, j.carried, err
}

func (j *join) eachRow(ctx context.Context, index int, visit func(row) error) error {
	part := j.Parts[index]
	for number := range part.Result.Pages {
		page, err := j.rows.page(ctx, part.Result, number)
		if err != nil {
			return err
		}
		rows, err := parsePage(page, len(part.Job.Columns))
		for i := 0; i < len(rows) && err == nil; i++ {
			err = visit(rows[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *join) loadTables(ctx context.Context) error {
	held := 0
	for i := 1; i < len(j.Parts); i++ {
		j.tables[i] = map[string][]row{}
		err := j.eachRow(ctx, i, func(r row) error {
			for _, cell := range r {
				held += len(cell) + cellOverhead
			}
			if held > mostJoinBytes {
				return wire.Errorf(wire.CodeLimit, "the parts are too large to join; add conditions")
			}
			if key, ok := joinKey(j.Parts[i].On, func(on board.Equality) json.RawMessage { return r[on.Column] }); ok {
				j.tables[i][key] = append(j.tables[i][key], r)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// joinKey is false if a cell is null, which equals nothing. A number equals the text that spells it, since two
// databases may store one key differently.
func joinKey(on []board.Equality, cell func(board.Equality) json.RawMessage) (key string, ok bool) {
	for _, equality := range on {
		text, ok := textOf(cell(equality))
		if !ok {
			return "", false
		}
		key += strconv.Itoa(len(text)) + ":" + text
	}
	return key, true
}

func textOf(cell json.RawMessage) (text string, ok bool) {
	switch {
	case cell[0] == '"':
		return text, json.Unmarshal(cell, &text) == nil
	case mql.IsNumber(string(cell)):
		return mql.NormalNumber(string(cell)), true
	}
	return string(cell), cell[0] != 'n'
}

func (j *join) at(cell board.Cell) json.RawMessage { return j.current[cell.Part][cell.Column] }

func (j *join) extend(ctx context.Context, index int) error {
	if index == len(j.Parts) {
		return j.emit(ctx)
	}
	key, ok := joinKey(j.Parts[index].On, func(on board.Equality) json.RawMessage { return j.at(on.Equals) })
	if !ok {
		return nil
	}
	for _, j.current[index] = range j.tables[index][key] {
		if err := j.extend(ctx, index+1); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (j *join) emit(ctx context.Context) error {
	for name, column := range j.Carries {
		if err := j.carry(name, j.at(j.Outputs[column])); err != nil {
			return err
		}
	}
	line := []byte{'['}
	for _, output := range j.Outputs {
		line = append(append(line, j.at(output)...), ',')
	}
	line[len(line)-1] = ']'
	if j.paged++; j.pager.Add(line) {
		return j.store(ctx)
	}
	return nil
}

func (j *join) carry(name string, cell json.RawMessage) error {
	value, ok := textOf(cell)
	if !ok || j.seen[[2]string{name, value}] {
		return nil
	}
	j.seen[[2]string{name, value}], j.carried[name] = true, append(j.carried[name], value)
	if j.size += len(cell) + 1; len(j.seen) > mostCarried || j.size > mostCarriedBytes {
		return wire.Errorf(wire.CodeLimit, "the next step can take at most %d values for $%s, of %d bytes in all; add conditions to this one",
			mostCarried, name, mostCarriedBytes)
	}
	return nil
}

func (j *join) store(ctx context.Context) (err error) {
	j.result, err = j.rows.add(ctx, j.result, j.pager.Take(), j.paged)
	j.paged = 0
	return err
}
