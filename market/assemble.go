package market

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/board"
	"github.com/coppice-mq/coppice/market/internal/rowset"
	"github.com/coppice-mq/coppice/market/internal/value"
)

const (
	joinsAtOnce = 2
	// mostJoined bounds the work of a join whose rows are aggregated, and so pass no limit on pages.
	mostJoined = 100_000_000
	// A chain's values become parameters of the next seller's query, and travel in one message.
	mostCarried      = 10_000
	mostCarriedBytes = 200 << 10
)

// assemble returns a deal's stored answer, and the distinct values of each column that the next step needs.
func assemble(ctx context.Context, rows *rowStore, deal string, errand board.Errand) (board.Result, map[string][]string, error) {
	result, carried := board.Result{Key: deal + ".joined." + rand.Text()}, &carried{values: map[string][]string{}, seen: map[[2]string]bool{}}
	query, err := rowset.Prepare(errand.Assembly.Query, errand.Assembly.Columns)
	if err != nil {
		return result, nil, err
	}
	j := &join{Assembly: errand.Assembly, ctx: ctx, store: rows}
	var pager wire.MarketPager
	paged := 0
	for row, err := range query.Run(j.rows) {
		if err == nil {
			err = carried.add(errand.Carries, row)
		}
		if err != nil {
			return result, nil, err
		}
		line, _ := json.Marshal(row) // Its cells came as JSON.
		paged++
		if pager.Add(line) {
			if result, err = rows.add(ctx, result, pager.Take(), paged); err != nil {
				return result, nil, err
			}
			paged = 0
		}
	}
	result, err = rows.add(ctx, result, pager.Take(), paged)
	return result, carried.values, err
}

// A join holds all inputs but the first in hash tables, and streams the first past them.
type join struct {
	*board.Assembly
	ctx    context.Context
	store  *rowStore
	tables []map[string][]rowset.Row
	// current holds a row of each input, as far as the join has got.
	current rowset.Row
	joined  int
}

var errEnough = errors.New("no more rows are wanted")

func (j *join) rows(yield func(rowset.Row, error) bool) {
	j.current, j.tables = make(rowset.Row, len(j.Columns)), make([]map[string][]rowset.Row, len(j.Inputs))
	err := j.loadTables()
	if err == nil {
		err = j.eachRow(j.Inputs[0], func(rowset.Row) error { return j.extend(1, yield) })
	}
	if err != nil && !errors.Is(err, errEnough) {
		yield(nil, err)
	}
}

// eachRow visits an input's rows, each once it is in its place in current.
func (j *join) eachRow(input board.Input, visit func(rowset.Row) error) error {
	for _, part := range input.Parts {
		for number := range part.Result.Pages {
			page, err := j.store.page(j.ctx, part.Result, number)
			if err != nil {
				return err
			}
			rows, err := parsePage(page, len(part.Job.Columns))
			if err != nil {
				return err
			}
			for _, row := range rows {
				if part.Label != "" {
					row = append(row, part.Label)
				}
				copy(j.current[input.Offset:], row)
				if err := visit(row); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (j *join) loadTables() error {
	var held rowset.Budget
	for i := 1; i < len(j.Inputs); i++ {
		j.tables[i] = map[string][]rowset.Row{}
		err := j.eachRow(j.Inputs[i], func(row rowset.Row) error {
			key, err := j.key(i, func(on board.Pairing) int { return on.Own })
			if err != nil || key == "" {
				return err
			}
			j.tables[i][key] = append(j.tables[i][key], row)
			return held.Hold(row)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// key is empty if a cell is null, which equals nothing.
func (j *join) key(input int, side func(board.Pairing) int) (string, error) {
	var key []byte
	for _, on := range j.Inputs[input].On {
		cell := j.current[side(on)]
		if cell == nil {
			return "", nil
		}
		own, err := on.Type.JoinKey(cell)
		if err != nil {
			return "", j.Columns[side(on)].Refuse(err)
		}
		key = append(binary.AppendUvarint(key, uint64(len(own))), own...)
	}
	return string(key), nil
}

func (j *join) extend(input int, yield func(rowset.Row, error) bool) error {
	j.joined++
	switch {
	case j.joined > mostJoined:
		return wire.Errorf(wire.CodeLimit, "the join has more than %d rows; add conditions", mostJoined)
	case input == len(j.Inputs) && !yield(j.current, nil):
		return errEnough
	case input == len(j.Inputs):
		return nil
	}
	key, err := j.key(input, func(on board.Pairing) int { return on.Earlier })
	if err != nil {
		return err
	}
	for _, row := range j.tables[input][key] {
		copy(j.current[j.Inputs[input].Offset:], row)
		if err := j.extend(input+1, yield); err != nil {
			return err
		}
	}
	return j.ctx.Err()
}

// carried gathers the values for the next step of a chain.
type carried struct {
	values map[string][]string
	seen   map[[2]string]bool
	size   int
}

func (c *carried) add(columns map[string]int, row rowset.Row) error {
	for name, column := range columns {
		text := value.Spell(row[column])
		if row[column] == nil || c.seen[[2]string{name, text}] {
			continue
		}
		c.seen[[2]string{name, text}], c.values[name] = true, append(c.values[name], text)
		c.size += len(text) + len(`"",`)
		if len(c.seen) > mostCarried || c.size > mostCarriedBytes {
			return wire.Errorf(wire.CodeLimit, "the next step can take at most %d values for $%s, of %d bytes in all; add conditions to this one",
				mostCarried, name, mostCarriedBytes)
		}
	}
	return nil
}
