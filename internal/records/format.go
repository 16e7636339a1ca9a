package records

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

var formatOfExtension = map[string]Format{
	".json": JSON, ".jsonl": JSON, ".ndjson": JSON, ".geojson": JSON,
	".xml": XML,
	".csv": CSV, ".tsv": CSV, ".tab": CSV,
}

const plainText = "%s:1: %s is not JSON, XML or a table; send plain text with --format lines or --format raw"

// logLine begins as an array or an element might: [INFO] started, or <134>1.
var logLine = regexp.MustCompile(`^(\[[^"{\[\]]*\] *)+[^\s\[,;|]|^<\d`)

func (in *input) extension() string {
	return filepath.Ext(strings.TrimSuffix(strings.ToLower(in.name), ".gz"))
}

// guessFormat goes by the first bytes where they leave no doubt, then by the
// extension, then by the first lines.
func (in *input) guessFormat() (Format, error) {
	start := in.pastSpace(0, windowSize)
	end := in.lineEnd(start, start+100)
	first, line := in.at(start), in.unread()[start:end]
	named := formatOfExtension[in.extension()]
	switch {
	case first == endOfInput:
		if !in.failed() {
			in.note("it is empty")
		}
		return JSON, nil
	case named == CSV && !in.beginsUnlikeTable(start):
		return CSV, nil // a title or a column's name may well begin with a bracket
	case logLine.Match(line):
		return "", fmt.Errorf(plainText, in.name, excerpt(line))
	case first == '{' || first == '[' || first == recordSeparator:
		return JSON, nil
	case first == '<':
		return XML, nil
	case named != "":
		return named, nil
	case in.opts.GuessRows > 0 || in.opts.Delimiter != "" || in.opts.Columns != nil:
		return CSV, nil
	}
	return in.guessFromLines()
}

func (in *input) beginsUnlikeTable(start int) bool {
	second := in.at(in.pastSpace(start+1, windowSize))
	switch in.at(start) {
	case '{':
		return second == '"'
	case '[':
		return second == '{'
	}
	return in.at(start) == '<' && second == '?'
}

// guessFromLines tells a table from JSON that begins with a bare value, a
// comment, or the tail of a record that was cut in two.
func (in *input) guessFromLines() (Format, error) {
	const enough = 4
	lines := bytes.FieldsFunc(in.head(enough), func(r rune) bool { return isLineEnd(int(r)) })
	values := 0
	for _, line := range lines {
		if json.Valid(line) {
			if line[0] == '{' {
				return JSON, nil
			}
			values++
		}
	}
	switch {
	case values == len(lines):
		return JSON, nil
	case len(lines) == 1 && !bytes.ContainsAny(lines[0], delimiters):
		return "", fmt.Errorf(plainText, in.name, excerpt(lines[0]))
	}
	return CSV, nil
}

// head returns the first lines that are not blank, with the blank ones between
// them, and consumes nothing.
func (in *input) head(lines int) []byte {
	end := 0
	for ; lines > 0 && end < 4*windowSize && in.has(end+1); lines-- {
		limit := end + in.opts.MaxRecord
		end = in.lineEnd(in.pastSpace(end, limit), limit)
	}
	return in.unread()[:end]
}

// excerpt quotes the start of a user's text for a message.
func excerpt(b []byte) string {
	const most = 40
	if runes := []rune(string(b[:min(len(b), 5*most)])); len(runes) > most {
		return fmt.Sprintf("%q…", string(runes[:most]))
	}
	return fmt.Sprintf("%q", b)
}
