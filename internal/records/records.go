// Package records reads people's files as a stream of message payloads: JSON
// Lines, JSON arrays and documents, XML, and CSV as spreadsheets save it, any of
// them gzipped. Its memory is bounded by the largest record, whatever the file's size.
//
// It never misreads in silence. What it cannot read is an error with a line
// number, and a guess that could be wrong is told to Options.Note.
package records

import (
	"fmt"
	"io"
)

// Record is one payload. Data is valid until the next call of Next.
type Record struct {
	Data []byte
	Line int // where it begins, from 1
}

// BadRecord is a record that cannot be read. Reading can go on after it, which
// is not so for any other error.
type BadRecord struct {
	Name   string
	Line   int
	Reason string
}

func (e *BadRecord) Error() string { return fmt.Sprintf("%s:%d: %s", e.Name, e.Line, e.Reason) }

// Reader reads the records of one input.
type Reader struct {
	in   *input
	next func() (Record, error)
}

// Open works out what r holds. The name appears in messages, and its extension
// is a hint. Closing the Reader does not close r.
func Open(name string, r io.Reader, opts Options) (*Reader, error) {
	in, err := openInput(name, r, opts)
	if err != nil {
		return nil, err
	}
	next, err := in.records()
	if err != nil {
		_ = in.close()
		return nil, err
	}
	return &Reader{in, next}, nil
}

// Next returns the next record, a *BadRecord, or io.EOF after the last.
func (r *Reader) Next() (Record, error) { return r.next() }

// Close releases the temporary copy of a table that came through a pipe.
func (r *Reader) Close() error { return r.in.close() }

func (in *input) records() (func() (Record, error), error) {
	format := in.opts.Format
	if format == "" {
		var err error
		if format, err = in.guessFormat(); err != nil {
			return nil, err
		}
	}
	switch format {
	case JSON:
		return (&jsonReader{input: in, arrays: in.opts.Arrays}).next, nil
	case XML:
		return newXMLReader(in).next, nil
	case CSV:
		t, err := newTable(in)
		if err != nil {
			return nil, err
		}
		return t.nextRecord, nil
	case Lines:
		return in.nextLine, nil
	default:
		return in.whole, nil
	}
}

// nextLine returns the next line that is not empty, as opaque bytes.
func (in *input) nextLine() (Record, error) {
	for in.has(1) {
		line := in.line
		n := in.lineEnd(0, in.opts.MaxRecord+1)
		if n > in.opts.MaxRecord {
			in.skipLine()
			return Record{}, in.tooLarge(line, "")
		}
		if !in.has(n+1) && in.failed() {
			break // the line may be cut short
		}
		data := in.take(n)
		if n > 0 {
			return Record{data, line}, nil
		}
		in.skipLine()
	}
	return Record{}, in.end()
}

// whole returns all of the input as one record.
func (in *input) whole() (Record, error) {
	if in.has(in.opts.MaxRecord + 1) {
		return Record{}, in.stop(1, "it is larger than the limit of %d bytes for one message", in.opts.MaxRecord)
	}
	if in.failed() || !in.has(1) {
		return Record{}, in.end()
	}
	return Record{in.take(len(in.unread())), 1}, nil
}
