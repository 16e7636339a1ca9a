package records

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	testkit.Must(t, err)
	return data
}

func TestCSVCopiesEqualTheirJSONLines(t *testing.T) {
	for _, name := range []string{"airports", "birdstrikes"} {
		want := strings.Split(strings.TrimSpace(string(readFile(t, testkit.Data(t, "events/"+name+".jsonl")))), "\n")
		for _, file := range []string{name + ".csv", name + ".jsonl"} {
			got := read(file, bytes.NewReader(readFile(t, testkit.Data(t, "events/"+file))), Options{})
			if !slices.Equal(got.records, want) || got.errors != nil || got.notes != nil {
				t.Errorf("%s: %d records differ from the %d lines; errors %q, notes %q", file, len(got.records), len(want), got.errors, got.notes)
			}
		}
	}
}

func TestEveryValidJSONTextIsAccepted(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testkit.Data(t, "conformance/json_accept"), "*.json"))
	if err != nil || len(paths) != 95 {
		t.Fatalf("found %d files: %v", len(paths), err)
	}
	for _, path := range paths {
		text := readFile(t, path)
		want := list(strings.Trim(string(text), " \t\r\n"))
		if got := read("stdin", bytes.NewReader(text), Options{Arrays: KeepArrays}); !slices.Equal(got.records, want) || got.errors != nil {
			t.Errorf("%s, kept whole: %+v", path, got)
		}
		var items []json.RawMessage
		if want[0][0] == '[' {
			testkit.Must(t, json.Unmarshal(text, &items))
			want = nil
		}
		for _, item := range items {
			want = append(want, string(item))
		}
		if got := read(path, bytes.NewReader(text), Options{}); !slices.Equal(got.records, want) || got.errors != nil {
			t.Errorf("%s: %+v", path, got)
		}
	}
}

// Every sample table has the header and the cells that encoding/csv finds in it.
func TestSampleTablesAgreeWithEncodingCSV(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testkit.Data(t, "databases"), "*", "*.csv"))
	paths = append(paths, testkit.Data(t, "latency/rtt-with-gaps.csv"), testkit.Data(t, "latency/sites.csv"))
	for _, path := range paths {
		text := bytes.ReplaceAll(readFile(t, path), []byte("\r\n"), []byte("\n")) // as encoding/csv does inside cells
		want, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
		testkit.Must(t, err)
		table, err := OpenTable(path, bytes.NewReader(text), Options{Types: map[string]Type{"*": Text}})
		testkit.Must(t, err)
		if !slices.EqualFunc(table.Columns(), want[0], func(c Column, name string) bool { return c.Name == name }) {
			t.Errorf("%s: got columns %v, want %v", path, table.Columns(), want[0])
		}
		for _, cells := range want[1:] {
			row, err := table.Next()
			if err != nil || !slices.EqualFunc(row, cells, func(v any, cell string) bool { return v == cell || v == nil && cell == "" }) {
				t.Fatalf("%s: got %q, %v; want %q", path, row, err, cells)
			}
		}
	}
}
