package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/internal/records"
)

// inputs reads the records of the files that `pub` and `grep` are given.
type inputs struct {
	env     *environment
	options records.Options
	types   []string

	// beforeRead, if set, runs whenever reading may have to wait.
	beforeRead func() error
	// clearProgress erases the progress bar, to make room for a line.
	clearProgress func()
	bad           int
}

func (in *inputs) addFlags(flags *pflag.FlagSet) {
	o := &in.options
	flags.StringVar((*string)(&o.Format), "format", "", "read the input as `FORMAT`: json, xml, csv, lines (plain text) or raw (one opaque message)")
	flags.StringVar(&o.Encoding, "encoding", "", "read text that is not UTF-8 in the encoding `NAME`, such as windows-1252 or shift_jis")
	flags.IntVar(&o.MaxRecord, "max-record", records.DefaultMaxRecord, "refuse a record of more than `BYTES`")
	flags.StringVar(&o.Arrays, "arrays", "", "JSON: `split|keep` an array at the top")
	flags.StringVar(&o.Element, "element", "", "XML: make a record of each element called `NAME`")
	flags.StringVar(&o.Delimiter, "delimiter", "", "CSV: cells end at `CHAR`, or at a tab for \"tab\"")
	flags.StringVar(&o.Decimal, "decimal", "", "CSV: the decimal `MARK`, \".\" or \",\"")
	flags.IntVar(&o.HeaderLine, "header-line", 0, "CSV: the table begins on line `N`")
	flags.IntSliceVar(&o.SkipLines, "skip-lines", nil, "CSV: leave out the rows on these `LINES`, such as units or a total")
	flags.StringSliceVar(&o.Columns, "columns", nil, "CSV: there is no header, and the columns have these `NAMES`")
	flags.StringArrayVar(&in.types, "type", nil, "CSV: `COLUMN=TYPE` is text, number, integer or boolean; * is every other column")
	flags.StringArrayVar(&o.Nulls, "null", nil, "CSV: a cell with this `TEXT` is null, as an empty one is")
	flags.BoolVar(&o.NoQuotes, "no-quotes", false, "CSV: take quotes for plain text")
	flags.BoolVar(&o.Backslash, "backslash", false, `CSV: a backslash escapes a quote or a delimiter, as in "6\" wide"`)
	flags.BoolVar(&o.Trim, "trim", false, "CSV: drop the spaces around text")
	flags.BoolVar(&o.Ragged, "ragged", false, "CSV: end a short row with nulls")
	flags.IntVar(&o.GuessRows, "guess-rows", 0, "CSV: decide the types from the first `N` rows, so that an endless pipe can flow")
}

// check looks over the flags and the arguments before anything is read, so that
// a mistake in the last does not come to light when the first is already published.
func (in *inputs) check(args []string) error {
	if d := in.options.Delimiter; d == "tab" || d == `\t` {
		in.options.Delimiter = "\t"
	}
	in.options.Types = map[string]records.Type{}
	for _, choice := range in.types {
		cut := strings.LastIndexByte(choice, '=')
		if cut < 0 {
			return usagef("--type %q should be COLUMN=TYPE, as in zip=text", choice)
		}
		in.options.Types[choice[:cut]] = records.Type(choice[cut+1:])
	}
	if err := in.options.Validate(); err != nil {
		return usageError{err}
	}
	if len(args) == 0 && isTerminal(in.env.stdin) {
		return usagef("name a file, or pipe records in, or give - to type them")
	}
	for _, arg := range args {
		if arg == "-" || isLiteral(arg) {
			continue
		}
		switch info, err := os.Stat(arg); {
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("there is no file %q; a message given as an argument must begin with {, [ or <", arg)
		case err != nil:
			return err
		case info.IsDir():
			return fmt.Errorf("%s is a folder; name the files in it", arg)
		}
	}
	return nil
}

// isLiteral reports whether an argument is a message itself, and not a file's name.
func isLiteral(arg string) bool {
	if strings.IndexAny(strings.TrimSpace(arg), "{[<") != 0 {
		return false
	}
	_, err := os.Stat(arg)
	return err != nil
}

// each passes every record to use, which may return a *records.BadRecord. Bad
// records are reported and counted; any other error ends the reading.
func (in *inputs) each(ctx context.Context, args []string, use func(name string, record records.Record) error) error {
	if len(args) == 0 {
		args = []string{"-"}
	}
	for _, arg := range args {
		var err error
		switch {
		case arg == "-":
			err = in.read(ctx, "stdin", in.env.stdin, use)
		case isLiteral(arg):
			err = in.read(ctx, "argument", strings.NewReader(arg), use)
		default:
			var file *os.File
			if file, err = os.Open(arg); err == nil {
				err = errors.Join(in.read(ctx, arg, file, use), file.Close())
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (in *inputs) read(ctx context.Context, name string, r io.Reader, use func(string, records.Record) error) error {
	source, size := watchSource(ctx, r, in.beforeRead)
	options := in.options
	in.clearProgress = func() {}
	if isTerminal(in.env.stderr) && !isTerminal(r) {
		bar := in.env.newProgress(name, size)
		defer func() { _ = bar.Finish() }() // a bar that cannot be drawn is no failure
		in.clearProgress = func() { _ = bar.Clear() }
		options.Progress = func(read int64) {
			if read != size { // a full bar is finished for good, and a table is read twice
				_ = bar.Set64(read)
			}
		}
	}
	options.Note = func(note string) {
		in.clearProgress()
		in.env.notef("note: %s", note)
	}

	reader, err := records.Open(name, source, options)
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		record, err := reader.Next()
		if err == nil {
			err = use(name, record)
		} else if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			continue
		}
		if _, isBad := errors.AsType[*records.BadRecord](err); !isBad {
			return cmp.Or(ctx.Err(), err)
		}
		in.bad++
		in.clearProgress()
		in.env.notef("%v", err)
	}
}

// skipped is the error for the bad records met, if there were any.
func (in *inputs) skipped() error {
	if in.bad == 0 {
		return nil
	}
	return fmt.Errorf("skipped %s", countOf(in.bad, "bad record"))
}

// countOf spells "1 record" and "2 records".
func countOf(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
