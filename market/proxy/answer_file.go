package proxy

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/coppice-mq/coppice/internal/records"
	"github.com/coppice-mq/coppice/internal/wire"
)

// CSV cannot say that 171 is text, or that a row of nulls is a row. Where guessing would change a saved answer, a hidden
// note beside it says how it was written.
type answerNote struct {
	// Digest is that of the file, so that the note says nothing of one that was edited.
	Digest []byte `json:"digest"`
	Written
}

// Written is what the CSV of an answer cannot say of itself.
type Written struct {
	// Text is true of each column that held any.
	Text []bool `json:"text"`
	// Empty are the rows, from 0, whose only cell is empty text. A null there is quoted too, lest readers skip a blank line.
	Empty []int `json:"empty,omitempty"`
	// Raw says that no text was guarded against spreadsheets.
	Raw bool `json:"raw,omitempty"`
}

func notePath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".coppice")
}

// NoteAnswer sees that the CSV in written, which `coppice market ask` wrote and is about to move to path, will be served
// as it was bought.
func NoteAnswer(written, path string, how Written) error {
	if stem(path) == path {
		return nil
	}
	data, err := os.ReadFile(written)
	if err != nil {
		return err
	}
	digest := sha256.Sum256(data)
	note := answerNote{digest[:], how}
	if guessed, err := records.OpenTable(path, bytes.NewReader(data), records.Options{}); err == nil {
		defer guessed.Close()
		if sameRows(guessedFile{guessed}, note.open(data)) {
			if err := os.Remove(notePath(path)); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		}
	}
	encoded, _ := json.Marshal(note) // It holds only bytes, numbers and booleans.
	return os.WriteFile(notePath(path), encoded, 0o666)
}

// A tableFile gives a file's rows as the cells of a database, and then io.EOF.
type tableFile interface {
	Columns() []records.Column
	Next() ([]any, error)
}

type guessedFile struct{ *records.Table }

func (f guessedFile) Columns() []records.Column {
	columns := f.Table.Columns()
	for i, c := range columns {
		columns[i].Name = wire.MarketUnguard(c.Name)
	}
	return columns
}

func (f guessedFile) Next() ([]any, error) {
	row, err := f.Table.Next()
	for i, cell := range row {
		switch cell := cell.(type) {
		case bool:
			row[i] = strconv.FormatBool(cell)
		case string:
			row[i] = wire.MarketUnguard(cell)
		}
	}
	return row, err
}

func sameRows(x, y tableFile) bool {
	if !slices.EqualFunc(x.Columns(), y.Columns(), func(a, b records.Column) bool { return a.Name == b.Name }) {
		return false
	}
	for {
		a, errA := x.Next()
		b, errB := y.Next()
		if errA != nil || errB != nil {
			return errors.Is(errA, io.EOF) && errors.Is(errB, io.EOF)
		}
		if !slices.Equal(a, b) {
			return false
		}
	}
}

// openNoted returns nil unless the file has a note that is true of it.
func openNoted(path string) tableFile {
	var note answerNote
	encoded, err := os.ReadFile(notePath(path))
	if err != nil || json.Unmarshal(encoded, &note) != nil {
		return nil
	}
	data, err := os.ReadFile(path)
	if digest := sha256.Sum256(data); err != nil || !bytes.Equal(digest[:], note.Digest) {
		return nil
	}
	return note.open(data)
}

// A notedFile reads only what ask writes: commas, line feeds, and quotes around any text that is empty.
type notedFile struct {
	answerNote
	columns []records.Column
	rest    string
	rows    int
}

func (n answerNote) open(data []byte) *notedFile {
	f := &notedFile{answerNote: n, rest: string(data)}
	for _, isText := range n.Text {
		name, _ := f.cell()
		column := records.Column{Name: name, Type: records.Integer}
		if isText {
			column.Type = records.Text
		}
		f.columns = append(f.columns, column)
	}
	for ahead := *f; ahead.rest != "" && len(f.columns) > 0; {
		for i, c := range f.columns {
			if text, _ := ahead.cell(); c.Type == records.Integer && text != "" && notInteger(text) {
				f.columns[i].Type = records.Number
			}
		}
	}
	return f
}

func (f *notedFile) Columns() []records.Column { return f.columns }

func (f *notedFile) cell() (text string, quoted bool) {
	end := 0
	for inside := false; end < len(f.rest) && (inside || f.rest[end] != ',' && f.rest[end] != '\n'); end++ {
		inside = inside != (f.rest[end] == '"')
	}
	text, f.rest = f.rest[:end], f.rest[min(end+1, len(f.rest)):]
	text, quoted = strings.CutPrefix(text, `"`)
	text = strings.ReplaceAll(strings.TrimSuffix(text, `"`), `""`, `"`)
	if !f.Raw {
		text = wire.MarketUnguard(text)
	}
	return text, quoted
}

func (f *notedFile) Next() ([]any, error) {
	if f.rest == "" {
		return nil, io.EOF
	}
	row := make([]any, len(f.columns))
	_, isText := slices.BinarySearch(f.Empty, f.rows)
	f.rows++
	for i, c := range f.columns {
		switch text, quoted := f.cell(); {
		case text == "" && (!quoted || len(row) == 1 && !isText):
		case c.Type == records.Text:
			row[i] = text
		case c.Type == records.Integer:
			row[i], _ = strconv.ParseInt(text, 10, 64) // open saw that it is one.
		default:
			row[i] = json.Number(text)
		}
	}
	return row, nil
}
