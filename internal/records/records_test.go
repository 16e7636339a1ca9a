package records

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// result is everything that reading an input told its caller.
type result struct {
	records, errors, notes []string
	lines                  []int
}

func read(name string, r io.Reader, opts Options) (got result) {
	opts.Note = func(note string) { got.notes = append(got.notes, note) }
	reader, err := Open(name, r, opts)
	if err != nil {
		got.errors = append(got.errors, err.Error())
		return got
	}
	defer reader.Close()
	for {
		record, err := reader.Next()
		switch {
		case err == nil:
			got.records, got.lines = append(got.records, string(record.Data)), append(got.lines, record.Line)
		case errors.Is(err, io.EOF):
			return got
		default:
			if got.errors = append(got.errors, err.Error()); !isBad(err) {
				return got
			}
		}
	}
}

// scenario is an input and what must come of it. Each of errors and notes is a
// part of one message, and there may be no other messages.
type scenario struct {
	about, name, input  string
	opts                Options
	want, errors, notes []string
}

// check reads each input as a file, as a pipe that yields a byte at a time, and gzipped.
func check(t *testing.T, name string, scenarios []scenario) {
	t.Helper()
	for _, s := range scenarios {
		t.Run(s.about, func(t *testing.T) {
			if s.name == "" {
				s.name = name
			}
			for way, r := range map[string]io.Reader{
				"file": strings.NewReader(s.input),
				"pipe": iotest.OneByteReader(strings.NewReader(s.input)),
				"gzip": bytes.NewReader(zipped(t, s.input)),
			} {
				got := read(s.name, r, s.opts)
				if !slices.Equal(got.records, s.want) {
					t.Errorf("%s: got records\n%.2000s\nwant\n%.2000s", way, strings.Join(got.records, "\n"), strings.Join(s.want, "\n"))
				}
				if !slices.EqualFunc(got.errors, s.errors, strings.Contains) {
					t.Errorf("%s: got errors %q, want %q", way, got.errors, s.errors)
				}
				if !slices.EqualFunc(got.notes, s.notes, strings.Contains) {
					t.Errorf("%s: got notes %q, want %q", way, got.notes, s.notes)
				}
			}
		})
	}
}

func list(items ...string) []string { return items }

func zipped(t testing.TB, text string) []byte {
	var b bytes.Buffer
	z, _ := gzip.NewWriterLevel(&b, gzip.NoCompression)
	_, err := io.WriteString(z, text)
	testkit.Must(t, errors.Join(err, z.Close()))
	return b.Bytes()
}

var (
	utf16LE = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	utf16BE = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
)

func encoded(t *testing.T, enc encoding.Encoding, text string) string {
	out, err := enc.NewEncoder().String(text)
	testkit.Must(t, err)
	return out
}

func TestFormatIsGuessedWithoutAName(t *testing.T) {
	check(t, "stdin", []scenario{
		{about: "table", input: "a,b\n1,x\n", want: list(`{"a":1,"b":"x"}`)},
		{about: "quoted title", input: "\"Report\"\n\n\"a\",\"b\"\n1,2\n", want: list(`{"a":1,"b":2}`), notes: list("line 3")},
		{about: "one column", input: "code\n01234\n0E8\n", want: list(`{"code":"01234"}`, `{"code":"0E8"}`), notes: list("one column", "is text")},
		{about: "bare values", input: "42\n\"a\"\n", want: list(`42`, `"a"`)},
		{about: "XML", input: " <a>1</a>", want: list(`<a>1</a>`)},
		{about: "tail of a cut record", input: "1,\"b\":2}\n{\"a\":1,\"b\":2}\n", want: list(`{"a":1,"b":2}`), errors: list("stdin:1: broken JSON")},
		{about: "comment", input: "// export\n{\"a\":1}\n", want: list(`{"a":1}`), errors: list("stdin:1: broken JSON")},
		{about: "a word", input: "hello\n", errors: list("--format lines")},
		{about: "a log", input: "[1] [main] started\n", errors: list("--format lines")},
		{about: "syslog", input: "<134>1 up\n", errors: list("--format lines")},
		{about: "nothing", input: " \n", notes: list("empty")},
		{about: "workbook", input: "PK\x03\x04....", errors: list("save it as CSV")},
		{about: "JSON misnamed", name: "a.csv", input: `{"a":1}`, want: list(`{"a":1}`)},
		{about: "bracketed names", name: "A.CSV.gz", input: "[a],b\n1,2\n", want: list(`{"[a]":1,"b":2}`)},
		{about: "lines", input: "a b\r\n\r\n{\n" + strings.Repeat("x", 11) + "\nlast", opts: Options{Format: Lines, MaxRecord: 10},
			want: list("a b", "{", "last"), errors: list("stdin:4: the record is larger")},
	})
}

func TestRawIsUntouched(t *testing.T) {
	input := zipped(t, "a\nb")
	if got := read("a.gz", bytes.NewReader(input), Options{Format: Raw}); !slices.Equal(got.records, list(string(input))) {
		t.Errorf("got %+v", got)
	}
}

func TestInputThatBreaksOffYieldsNoPartialRecord(t *testing.T) {
	for name, input := range map[string]string{
		"a.csv":   "a,b\n1,234567\n",
		"a.jsonl": "1234567890123\n",
		"a.json":  "[1234567890123]",
		"a.xml":   "<a>12345678</a>",
	} {
		whole := zipped(t, input)
		cut := bytes.Index(whole, []byte(input)) + 10
		got := read(name, bytes.NewReader(whole[:cut]), Options{})
		if len(got.records) > 0 || len(got.errors) != 1 {
			t.Errorf("%s: got %+v, want one error and no record", name, got)
		}
	}
}

func TestRecordsLeaveAPipeAsTheyArrive(t *testing.T) {
	for first, opts := range map[string]Options{
		"{\"a\":1}\n": {},
		"<a/>\n":      {},
		"a,b\n1,2\n":  {GuessRows: 1},
	} {
		// A reader that wants more than the first record meets the failure.
		wanted := false
		pipe := io.MultiReader(strings.NewReader(first), readerFunc(func([]byte) (int, error) { wanted = true; return 0, io.EOF }))
		reader, err := Open("stdin", pipe, opts)
		testkit.Must(t, err)
		if _, err := reader.Next(); err != nil || wanted {
			t.Errorf("%q: error %v, waited for more: %v", first, err, wanted)
		}
		testkit.Must(t, reader.Close())
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestWindowStaysSmall(t *testing.T) {
	const n = 20000
	for name, input := range map[string]string{
		"a.jsonl": strings.Repeat(`{"a":"some text to fill the line"}`+"\n", n),
		"a.json":  "[\n" + strings.Repeat(`{"a":"some text to fill the line"},`, n-1) + "{}]",
		"a.xml":   "<all>" + strings.Repeat("<a>some text to fill the line</a>", n) + "</all>",
		"a.csv":   "a,b\n" + strings.Repeat("1,some text to fill the line\n", n),
	} {
		reader, err := Open(name, io.MultiReader(strings.NewReader(input)), Options{Element: "a"})
		testkit.Must(t, err)
		for range n {
			_, err := reader.Next()
			testkit.Must(t, err)
		}
		if size := cap(reader.in.buf); size > windowSize {
			t.Errorf("%s: the window grew to %d bytes", name, size)
		}
		testkit.Must(t, reader.Close())
	}
}

func TestLinesAreCountedWithEveryLineEnd(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		for name, text := range map[string]string{
			"a.jsonl": "\n{\n}\n\n{}\n",
			"a.json":  "[\n{\n},\n\n{}]",
			"a.xml":   "\n<a>\n</a>\n\n<a/>",
			"a.csv":   "a,b\n\"x\ny\",1\n\nz,2",
		} {
			got := read(name, iotest.OneByteReader(strings.NewReader(strings.ReplaceAll(text, "\n", end))), Options{})
			if fmt.Sprint(got.lines) != "[2 5]" {
				t.Errorf("%s with %q: got %+v", name, end, got)
			}
		}
	}
}
