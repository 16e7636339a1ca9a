package proxy

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"math"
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
	// pagesAtOnce is how much of the file is copied under one lock, at first. No step is made longer than longestStep.
	pagesAtOnce = 8192
	longestStep = 2 * time.Second
)

// read yields an answer that is worked out from the source's database, or from a copy of it.
func (s *source) read(ctx context.Context, query *statement, answer func(context.Context, *sql.DB, *statement) rowset.Rows) rowset.Rows {
	if !s.locks(ctx) {
		return answer(ctx, s.db, query)
	}
	return func(yield func(rowset.Row, error) bool) {
		brief, cancel := context.WithTimeout(ctx, longestLock)
		defer cancel()
		// The driver can interrupt only the search for the first row, so that is made to do all of the work.
		eager := *query
		eager.text = `with "coppice answer" as materialized (` + query.text + `) select * from "coppice answer"`
		rows, err := gather(answer(brief, s.db, &eager))
		if err != nil && brief.Err() != nil && ctx.Err() == nil {
			rows, err = nil, s.withCopy(ctx, func(db *sql.DB) { answer(ctx, db, query)(yield) })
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

// copySQLite starts again whenever the owner writes between two steps, so for a busy file it takes longer ones.
func copySQLite(ctx context.Context, conn any, to string) error {
	backup, err := conn.(interface {
		NewBackup(string) (*sqlite.Backup, error)
	}).NewBackup(to)
	if err != nil {
		return err
	}
	for pages, more := pagesAtOnce, true; more && err == nil; {
		began, left := time.Now(), backup.Remaining()
		more, err = backup.Step(int32(pages))
		err = cmp.Or(err, ctx.Err())
		if restarted := left > 0 && backup.Remaining() >= left; restarted && time.Since(began) < longestStep/2 {
			pages = min(2*pages, math.MaxInt32)
		}
	}
	return errors.Join(err, backup.Finish())
}
