package proxy

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"time"

	"modernc.org/sqlite"

	"github.com/coppice-mq/coppice/market/internal/rowset"
)

// Unless a SQLite file is in WAL mode, its owner cannot write while anyone reads. So no read of it lasts long: an
// answer is gathered before any of it is sent, and one that takes longer is worked out from a copy of the file.
const (
	longestLock = 200 * time.Millisecond
	// pagesAtOnce is how much of the file is copied under one lock.
	pagesAtOnce = 8192
)

// read yields an answer that is worked out from the source's database, or from a copy of it.
func (s *source) read(ctx context.Context, answer func(context.Context, *sql.DB) rowset.Rows) rowset.Rows {
	if !s.locks(ctx) {
		return answer(ctx, s.db)
	}
	return func(yield func(rowset.Row, error) bool) {
		brief, cancel := context.WithTimeout(ctx, longestLock)
		defer cancel()
		rows, err := gather(answer(brief, s.db))
		if err != nil && brief.Err() != nil && ctx.Err() == nil {
			rows, err = nil, s.withCopy(ctx, func(db *sql.DB) { answer(ctx, db)(yield) })
		}
		if err != nil {
			yield(nil, err)
			return
		}
		for _, row := range rows {
			if !yield(row, nil) {
				return
			}
		}
	}
}

func (s *source) locks(ctx context.Context) bool {
	if _, isSQLite := s.dialect.(sqliteDialect); !isSQLite || s.version != "" {
		return false
	}
	var mode string
	err := s.db.QueryRowContext(ctx, "pragma journal_mode").Scan(&mode)
	return err != nil || mode != "wal"
}

func gather(rows rowset.Rows) (all []rowset.Row, _ error) {
	for row, err := range rows {
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, nil
}

func (s *source) withCopy(ctx context.Context, use func(*sql.DB)) error {
	folder, err := os.MkdirTemp("", "coppice-sale-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "copy.db")
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	err = conn.Raw(func(raw any) error {
		return copySQLite(ctx, raw, sqliteURL(path)+"?_pragma=synchronous(0)&_pragma=journal_mode(off)")
	})
	if err := errors.Join(err, conn.Close()); err != nil {
		return err
	}
	db, err := connectSQLite(sqliteURL(path) + readOnly)
	if err != nil {
		return err
	}
	defer db.Close()
	use(db)
	return nil
}

// copySQLite starts again by itself whenever the owner writes between two steps.
func copySQLite(ctx context.Context, conn any, to string) error {
	backup, err := conn.(interface {
		NewBackup(string) (*sqlite.Backup, error)
	}).NewBackup(to)
	if err != nil {
		return err
	}
	for more := true; more && err == nil; {
		if more, err = backup.Step(pagesAtOnce); err == nil {
			err = ctx.Err()
		}
	}
	return errors.Join(err, backup.Finish())
}
