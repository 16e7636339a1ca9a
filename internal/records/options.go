package records

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
)

// Format is how an input divides into records.
type Format string

// The formats. Only the first three are ever guessed.
const (
	JSON  Format = "json"  // JSON Lines, an array, or documents one after another
	XML   Format = "xml"   // documents one after another, or each Options.Element
	CSV   Format = "csv"   // any delimiter; a row becomes a JSON object
	Lines Format = "lines" // each line is an opaque payload
	Raw   Format = "raw"   // the whole input, untouched, is one payload
)

// Type is what a column of a table holds.
type Type string

// The types. Integer is a Number column whose values all fit an int64.
const (
	Text    Type = "text"
	Integer Type = "integer"
	Number  Type = "number"
	Boolean Type = "boolean"
)

// The values of Options.Arrays.
const (
	SplitArrays = "split"
	KeepArrays  = "keep"
)

// DefaultMaxRecord is the broker's default limit on a payload.
const DefaultMaxRecord = 1 << 20

// Options override the guesses. The zero value guesses everything. Messages
// name each option by its flag on `coppice pub` and `coppice grep`.
type Options struct {
	Format    Format
	Encoding  string // an IANA or WHATWG name
	MaxRecord int    // bytes

	Arrays  string // whether a JSON array at the top is its items or one record
	Element string // the XML element that is a record, with or without its prefix

	Delimiter  string          // one character
	Decimal    string          // "." or ","
	HeaderLine int             // where the table begins, from 1
	SkipLines  []int           // rows to leave out, by the line on which they begin
	Columns    []string        // the names, for a table that has no header
	Types      map[string]Type // by column name; "*" stands for the others
	Nulls      []string        // cells that are null, beside the empty one
	NoQuotes   bool            // a quote is a character like any other
	Backslash  bool            // a backslash escapes what follows it
	Trim       bool            // drop the spaces around text
	Ragged     bool            // a short row ends in nulls
	GuessRows  int             // decide the types from this many rows, not from all

	// Note is told of each guess that the user should check.
	Note func(string)
	// Progress is told how many bytes of the input have been read. The count
	// starts again when a table is read for the second time.
	Progress func(int64)
}

// Validate reports an option that makes no sense, whatever the input.
func (o Options) Validate() error {
	switch {
	case !slices.Contains([]Format{"", JSON, XML, CSV, Lines, Raw}, o.Format):
		return fmt.Errorf("--format %q is not one of json, xml, csv, lines and raw", o.Format)
	case !slices.Contains([]string{"", SplitArrays, KeepArrays}, o.Arrays):
		return fmt.Errorf("--arrays %q is neither split nor keep", o.Arrays)
	case !slices.Contains([]string{"", ".", ","}, o.Decimal):
		return fmt.Errorf("--decimal %q is neither a point nor a comma", o.Decimal)
	case len(o.Delimiter) > 1 || strings.ContainsAny(o.Delimiter, "\"\r\n") || !utf8.ValidString(o.Delimiter):
		return fmt.Errorf("--delimiter %q must be one ASCII character, not a quote or a line end; write tab for a tab", o.Delimiter)
	case !utf8.ValidString(strings.Join(o.Columns, ",")):
		return fmt.Errorf("--columns %q is not UTF-8", o.Columns)
	case o.HeaderLine < 0 || o.GuessRows < 0 || o.MaxRecord < 0:
		return fmt.Errorf("--header-line, --guess-rows and --max-record cannot be negative")
	}
	for name, t := range o.Types {
		if !slices.Contains([]Type{Text, Integer, Number, Boolean}, t) {
			return fmt.Errorf("--type %s=%s: the types are text, number, integer and boolean", name, t)
		}
	}
	if o.Encoding != "" && lookupEncoding(o.Encoding) == nil {
		return fmt.Errorf("--encoding %q is not known; try utf-8, utf-16le, windows-1252 or shift_jis", o.Encoding)
	}
	return nil
}

func lookupEncoding(name string) encoding.Encoding {
	if enc, err := htmlindex.Get(name); enc == unicode.UTF8 {
		return encoding.Nop
	} else if err == nil && enc != encoding.Replacement {
		return enc
	}
	enc, _ := ianaindex.IANA.Encoding(name) // nil for a name that it lacks
	return enc
}
