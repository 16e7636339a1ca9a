package record

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestOnlyForceDropsALine(t *testing.T) {
	const before = "a\nb\n"
	for _, c := range []struct{ mode, lines, fault, after string }{
		{"", "b a a", "", before},
		{"", "a b c", "\tc\nEach becomes", before},
		{"", "a c", "gone or changed:\n\tb\nThese are new:\n\tc\n", before},
		{add, "c a b", "", "a\nb\nc\n"},
		{add, "a c", "gone or changed:\n\tb\n", before},
		{force, "a c", "", "a\nc\n"},
		{force, "", "found nothing", before},
	} {
		path := filepath.Join(t.TempDir(), "letters.txt")
		testkit.Must(t, os.WriteFile(path, []byte(before), 0o600))
		err := reconcile(path, strings.Fields(c.lines), c.mode)
		if (err == nil) != (c.fault == "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("%+v: got the error %v", c, err)
		}
		if after, _ := os.ReadFile(path); string(after) != c.after {
			t.Errorf("%+v: the record is now %q", c, after)
		}
	}
}
