// Package folders describes and changes real folders, for the tests of what copies them.
package folders

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// Write makes a file, and the folders above it.
func Write(t testing.TB, path, content string, mode fs.FileMode) {
	t.Helper()
	testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	testkit.Must(t, os.WriteFile(path, []byte(content), 0o600))
	testkit.Must(t, os.Chmod(path, mode))
}

// An Entry is a file, a folder or a link.
type Entry struct {
	Mode     fs.FileMode
	Modified time.Time
	// Content is a link's target, a short file's bytes, or a long one's hash.
	Content string
}

// A Snapshot has a folder's entries by their paths. The folder itself is ".".
type Snapshot map[string]Entry

// Take follows no link, and leaves out what it cannot read.
func Take(folder string) Snapshot {
	s := Snapshot{}
	_ = filepath.WalkDir(folder, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil {
			name, _ := filepath.Rel(folder, path)
			s[filepath.ToSlash(name)] = Entry{info.Mode(), info.ModTime().UTC(), contentOf(path, info)}
		}
		return nil
	})
	return s
}

func contentOf(path string, info fs.FileInfo) string {
	if !info.Mode().IsRegular() {
		target, _ := os.Readlink(path)
		return target
	}
	content, _ := os.ReadFile(path)
	if len(content) > 1<<14 {
		return fmt.Sprintf("%x", sha256.Sum256(content))
	}
	return string(content)
}

// Lacks describes the first entry of want that s does not have exactly, or is empty.
func (s Snapshot) Lacks(want Snapshot) string {
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if s[name] != want[name] {
			return fmt.Sprintf("%s is %v, and should be %v", name, s[name], want[name])
		}
	}
	return ""
}

// Undated returns s without the times of its folders.
func (s Snapshot) Undated() Snapshot {
	undated := Snapshot{}
	for name, e := range s {
		if e.Mode.IsDir() {
			e.Modified = time.Time{}
		}
		undated[name] = e
	}
	return undated
}

// Find lists the paths whose content holds text.
func (s Snapshot) Find(text string) (names []string) {
	for name, e := range s {
		if strings.Contains(e.Content, text) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
