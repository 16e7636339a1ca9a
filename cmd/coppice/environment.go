package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/pflag"
	"golang.org/x/term"
)

// environment is all that a command knows of the world outside. Data goes to
// stdout and everything else to stderr.
type environment struct {
	stdin           io.Reader
	stdout, stderr  io.Writer
	json            bool // --json
	connection      connection
	connectionFlags *pflag.FlagSet // those that set connection
	command         string         // the one that is running, such as "coppice sub"

	notes sync.Mutex
}

// printJSON writes v to standard output as one indented document.
func (env *environment) printJSON(v any) error {
	enc := json.NewEncoder(env.stdout)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}

// printf writes text for people to standard output, with control characters
// other than line breaks and tabs made harmless.
func (env *environment) printf(format string, args ...any) {
	_, _ = io.WriteString(env.stdout, escapeControls(fmt.Sprintf(format, args...), "\n\t"))
}

// notef writes a line for people to standard error. Any goroutine may call it.
func (env *environment) notef(format string, args ...any) {
	env.notes.Lock()
	defer env.notes.Unlock()
	_, _ = io.WriteString(env.stderr, escapeControls(fmt.Sprintf(format, args...), "\n\t")+"\n")
}

// table prints aligned columns. Nothing appears until flush.
type table struct{ w *tabwriter.Writer }

// newTable starts a table on standard output, with a header row if one is given.
func (env *environment) newTable(header ...any) *table {
	t := &table{tabwriter.NewWriter(env.stdout, 0, 0, 2, ' ', 0)}
	if len(header) > 0 {
		t.row(header...)
	}
	return t
}

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = harmless(fmt.Sprint(cell))
	}
	_, _ = io.WriteString(t.w, strings.Join(texts, "\t")+"\n") // flush reports a failed write
}

func (t *table) flush() error { return t.w.Flush() }

// harmless spells out whatever in s could move the cursor, break the line or
// reorder the text on a terminal. Use it on anything that another user chose.
func harmless(s string) string { return escapeControls(s, "") }

func escapeControls(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) && !strings.ContainsRune(keep, r):
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		default:
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// isTerminal reports whether one of the environment's streams is a terminal.
func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
