package proxy

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/market/internal/mql"
)

// What a view says of its rows lets the market add parts up, so it is found out here, and kept true.

// glance bounds the look at whether a table is empty. A view that takes longer is taken to have rows.
const glance = 500 * time.Millisecond

func hasRow(ctx context.Context, tx *sql.Tx, t *table, where string) (bool, error) {
	err := tx.QueryRowContext(ctx, "select 1 from "+t.sql+" where "+where+" limit 1").Scan(new(int))
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// isEmpty returns an error if it cannot tell at a glance.
func (p *publication) isEmpty(ctx context.Context, t *shownTable) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, glance)
	defer cancel()
	// Reading a view can have effects, which a read-only transaction forbids.
	tx, err := p.source.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }() // Nothing was written.
	found, err := hasRow(ctx, tx, t.table, "true")
	return err == nil && !found, err
}

// examine looks at the data for what the schema does not say: whether a table has any rows, and whether the columns
// that divide it hold nulls or fractions.
func (p *publication) examine(ctx context.Context, t *shownTable, limit time.Duration) error {
	if len(t.where) == 0 {
		t.empty, _ = p.isEmpty(ctx, t) // Each job reports a table that cannot be read.
		return nil
	}
	if p.source.version != "" {
		return nil // A folder's files were read whole.
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	tx, err := p.source.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // Nothing was written.
	never := func(where string) bool {
		found, err := hasRow(ctx, tx, t.table, where)
		if err == nil && !found {
			t.never = append(t.never, where)
		}
		return err == nil && !found
	}
	seen := map[*column]bool{}
	for _, c := range mql.Columns(t.where...) {
		if seen[c] || t.commonOf(c) == "" {
			continue
		}
		seen[c] = true
		c.notNull = c.notNull || never(quote(c.name)+" is null")
		if c.whole && c.fractional != "" {
			c.whole = never(c.fractional)
		}
	}
	return nil
}

// confirm fails a job if what examine found is no longer so.
func (p *publication) confirm(ctx context.Context, tx *sql.Tx, t *shownTable) error {
	if len(t.never) == 0 {
		return nil
	}
	found, err := hasRow(ctx, tx, t.table, strings.Join(t.never, " or "))
	if found {
		p.outdated.Store(true)
		return refusef("%s now has nulls or fractions that its offer ruled out; ask again once the offer is renewed", t.common)
	}
	return err
}

// isOutdated reports whether the views say something that is no longer so.
func (p *publication) isOutdated(ctx context.Context) bool {
	for _, t := range p.shown {
		if !t.empty {
			continue
		}
		if empty, err := p.isEmpty(ctx, t); err == nil && !empty {
			return true
		}
	}
	return p.outdated.Load()
}
