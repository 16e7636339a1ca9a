package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/coppice-mq/coppice/internal/records"
)

// csvFiles returns a folder's tables as file names, and a version that changes when any of them does.
func csvFiles(folder string) (files []string, version string, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, ".") || strings.HasPrefix(name, "~$") || stem(name) == name {
			continue
		}
		if info, err := os.Stat(filepath.Join(folder, name)); err == nil && info.Mode().IsRegular() {
			files, version = append(files, name), fmt.Sprint(version, name, info.Size(), info.ModTime().UnixNano(), "\n")
		}
	}
	return files, version, err
}

// stem is a file's name without the ending of a table.
func stem(file string) string {
	for _, ending := range []string{".csv", ".tsv", ".csv.gz", ".tsv.gz"} {
		if cut := len(file) - len(ending); cut > 0 && strings.EqualFold(file[cut:], ending) {
			return file[:cut]
		}
	}
	return file
}

// openFolder loads the files into a SQLite database in memory, so that they answer exactly as a database would.
func openFolder(ctx context.Context, config Config) (*source, error) {
	folder, err := filepath.Abs(config.Source)
	if err != nil {
		return nil, err
	}
	files, version, err := csvFiles(folder)
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no .csv or .tsv file", config.Source)
	}
	s := &source{name: filepath.Base(folder), address: folder, dialect: sqliteDialect{}, version: version}
	if s.db, err = connectSQLite("file:" + rand.Text() + "?mode=memory&cache=shared"); err != nil {
		return nil, err
	}
	s.keeper, err = s.db.Conn(ctx)
	for i := 0; i < len(files) && err == nil; i++ {
		t := &table{name: stem(files[i]), sql: "t" + strconv.Itoa(i)}
		taken := slices.ContainsFunc(s.tables, func(other *table) bool { return strings.EqualFold(other.name, t.name) })
		s.tables = append(s.tables, t)
		if taken {
			err = fmt.Errorf("two files in %s would both be table %s; rename one", config.Source, t.name)
		} else if wanted(config, t.name) {
			if err = s.load(ctx, config, t, filepath.Join(folder, files[i])); err != nil && ctx.Err() == nil {
				err = errors.New(withMappingHint(err.Error(), t))
			}
		}
	}
	if err != nil {
		s.close()
		return nil, err
	}
	s.referByName()
	return s, nil
}

// withMappingHint explains where the reader's advice, which names flags of coppice pub, applies here.
func withMappingHint(message string, t *table) string {
	if !strings.Contains(message, " --") {
		return message
	}
	return message + " (here such a flag is a key of the mapping, under tables." + t.name + ".csv)"
}

func wanted(config Config, name string) bool {
	return len(config.Tables) == 0 || slices.ContainsFunc(config.Tables, func(chosen string) bool {
		table, _, _ := strings.Cut(chosen, ":")
		return strings.EqualFold(strings.TrimSpace(table), name)
	})
}

func (s *source) load(ctx context.Context, config Config, t *table, path string) error {
	given := config.Mapping.table(t.name).CSV
	if noted := openNoted(path); noted != nil && reflect.ValueOf(given).IsZero() {
		return s.fill(ctx, t, path, noted, nil)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	options := given.options()
	options.Note = func(note string) { config.Log.Warn(withMappingHint(note, t)) }
	if err := options.Validate(); err != nil {
		return err
	}
	reader, err := records.OpenTable(path, file, options)
	if err != nil {
		return err
	}
	defer reader.Close()
	return s.fill(ctx, t, path, guessedFile{reader}, options.Types)
}

func (s *source) fill(ctx context.Context, t *table, path string, reader tableFile, chosen map[string]records.Type) error {
	var definitions []string
	for _, c := range reader.Columns() {
		stored := "text" // A decimal would lose digits as a float.
		if c.Type == records.Integer {
			stored = "integer"
		}
		t.columns, definitions = append(t.columns, &column{name: c.Name}), append(definitions, quote(c.Name)+" "+stored)
	}
	if len(definitions) == 0 {
		return fmt.Errorf("%s is empty; give it a header, or move it", path)
	}
	if _, err := s.db.ExecContext(ctx, "create table "+t.sql+" ("+strings.Join(definitions, ", ")+")"); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	surveys := make([]survey, len(t.columns))
	if err := insertAll(ctx, s.db, t, reader, surveys); err != nil {
		return err
	}
	for i, c := range reader.Columns() {
		surveys[i].settle(t.columns[i], c.Type, cmp.Or(chosen[c.Name], chosen["*"]) != "")
	}
	return s.inferKey(ctx, t)
}

func insertAll(ctx context.Context, db *sql.DB, t *table, reader tableFile, surveys []survey) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // It does nothing after Commit.
	insert, err := tx.PrepareContext(ctx, "insert into "+t.sql+" values (?"+strings.Repeat(", ?", len(t.columns)-1)+")")
	if err != nil {
		return err
	}
	defer insert.Close()
	for {
		row, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return tx.Commit()
		}
		if err != nil {
			return err
		}
		for i, cell := range row {
			surveys[i].see(cell)
		}
		if _, err := insert.Exec(row...); err != nil {
			return err
		}
	}
}

// inferKey takes a first column that is never empty or repeated for the key.
func (s *source) inferKey(ctx context.Context, t *table) error {
	first := t.columns[0]
	values := quote(first.name)
	if first.hasSpellings() {
		values = "coppice_key('" + first.kind.Kind + "', " + values + ")"
	}
	var unique bool
	err := s.db.QueryRowContext(ctx, "select count(*) = count(distinct "+values+") from "+t.sql).Scan(&unique)
	if unique {
		t.key = []string{first.name}
	}
	return err
}
