package records

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// FuzzReader holds for any input that reading ends, that a pipe and a file give
// the same, that every JSON or CSV record is valid JSON, and that no valid JSON
// text is refused or changed.
func FuzzReader(f *testing.F) {
	for _, seed := range []string{
		"{\"a\":1}\n{\"a\":\n[1]\n", `[1,{"a":"\""},"x"]`, "{\n \"a\": 1\n}\n",
		"Title\n\na;b\r\n1.234,5;\"x\"\"\ny\"\r\n", "sep=|\na|b\n01|K\xf6ln", "\xff\xfea\x00,\x00b\x00\n\x001\x00,\x002\x00",
		"# a\n#b,c\nx,y\n1,\"\\\"\"\n# d", `<?xml version="1.1" encoding="latin1"?><r xmlns:p="u"><a p:b="1"/></r>`,
	} {
		for format := range uint8(6) {
			f.Add([]byte(seed), format)
		}
	}
	f.Fuzz(func(t *testing.T, input []byte, choice uint8) {
		opts := []Options{{}, {Format: JSON, Arrays: KeepArrays}, {Format: CSV}, {Format: XML, Element: "a"}, {Format: CSV, GuessRows: 1}, {Format: CSV, Backslash: true}}[choice%6]
		got := read("f", bytes.NewReader(input), opts)
		if piped := read("f", iotest.OneByteReader(bytes.NewReader(input)), opts); !reflect.DeepEqual(got, piped) {
			t.Fatalf("a file gave %+v\nand a pipe %+v", got, piped)
		}
		for _, record := range got.records {
			isXML := strings.HasPrefix(record, "<") && (opts.Format == "" || opts.Format == XML)
			if !isXML && (!json.Valid([]byte(record)) || !utf8.ValidString(record)) {
				t.Fatalf("the record %q is not JSON", record)
			}
		}
		if opts.Format == JSON && json.Valid(input) && utf8.Valid(input) && len(input) < maxDepth {
			if want := list(strings.Trim(string(input), " \t\r\n")); !slices.Equal(got.records, want) || got.errors != nil {
				t.Fatalf("got %+v", got)
			}
		}
	})
}

// FuzzCells holds that whatever encoding/csv writes into a cell is read back.
func FuzzCells(f *testing.F) {
	f.Add("a \"b\",\n c", " 1;5")
	f.Fuzz(func(t *testing.T, first, second string) {
		if !utf8.ValidString(first) || !utf8.ValidString(second) || first == "" || second == "" {
			t.Skip()
		}
		var file bytes.Buffer
		testkit.Must(t, csv.NewWriter(&file).WriteAll([][]string{{"k", "a", "b"}, {"x", first, second}}))
		table, err := OpenTable("f", &file, Options{Delimiter: ",", HeaderLine: 1, Types: map[string]Type{"*": Text}})
		testkit.Must(t, err)
		defer table.Close()
		if row, err := table.Next(); err != nil || !slices.Equal(row, []any{"x", first, second}) {
			t.Fatalf("got %q, %v", row, err)
		}
	})
}
