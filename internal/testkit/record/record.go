// Package record holds the code to what earlier releases promised. A record is a file of sorted lines in
// compat/records, and a test derives the same lines from the code. docs/compatibility.md has the rules.
package record

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// The values of COPPICE_RECORD, which scripts/record sets.
const (
	add   = "add"
	force = "force"
)

// Check fails the test unless the named record has just these lines.
func Check(t *testing.T, name string, lines []string) {
	t.Helper()
	path := filepath.Join(testkit.Root(t), "compat", "records", name+".txt")
	if err := reconcile(path, lines, os.Getenv("COPPICE_RECORD")); err != nil {
		t.Error(err)
	}
}

func reconcile(path string, lines []string, mode string) error {
	name := "compat/records/" + filepath.Base(path)
	if len(lines) == 0 {
		return fmt.Errorf("found nothing in the code for %s", name)
	}
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	slices.Sort(recorded)
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	gone, added := without(recorded, lines), without(lines, recorded)
	switch {
	case gone != "" && mode != force:
		return fmt.Errorf("this change breaks what %s promises. These are gone or changed:\n%s%s"+
			"Bring them back. Only a break that the changelog explains is recorded with scripts/record --force",
			name, gone, labelled("These are new:\n", added))
	case mode == add || mode == force:
		return os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644)
	case added != "":
		return fmt.Errorf("these are not yet in %s:\n%sEach becomes a lasting promise. If that is meant, run scripts/record", name, added)
	}
	return nil
}

// without lists the lines that are not among the sorted others.
func without(lines, others []string) string {
	var list strings.Builder
	for _, line := range lines {
		if _, found := slices.BinarySearch(others, line); !found {
			list.WriteString("\t" + line + "\n")
		}
	}
	return list.String()
}

func labelled(label, list string) string {
	if list == "" {
		return ""
	}
	return label + list
}
