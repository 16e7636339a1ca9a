package folders

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// An Editor changes a folder at random, among so few names that changes often meet. It follows no link, and takes a change
// that fails, as it may while another program is at work there, as not made.
type Editor struct {
	Folder string
	Random *rand.Rand
	// Mark starts the content of all that it writes.
	Mark string
	// Outside is where its links point.
	Outside string
	// Careful has it destroy nothing that it wrote itself.
	Careful bool
	// Wrote lists the content of each file and link that it made, and of each edit.
	Wrote []string
	count int
	open  []*os.File
}

// path picks an entry. It names it through a folder that is held open, which no link can take the place of.
func (e *Editor) path() string {
	path := e.Folder
	for range 1 + e.Random.IntN(3) {
		folder, err := os.OpenFile(path, unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			break
		}
		e.open = append(e.open, folder)
		path = fmt.Sprint("/proc/self/fd/", folder.Fd(), "/", []string{"a", "b.txt", "c"}[e.Random.IntN(3)])
	}
	return path
}

func (e *Editor) closeFolders() {
	for _, folder := range e.open {
		folder.Close()
	}
	e.open = nil
}

// Change makes one change: an edit, a new file, a rename, a delete, another kind of entry, or another mode or time.
func (e *Editor) Change() {
	defer e.closeFolders()
	path, other, kind, n := e.path(), e.path(), e.Random.IntN(12), e.Random.IntN(1<<20)
	e.count++
	text := fmt.Sprintf("%s-%d.", e.Mark, e.count)
	info, absent := os.Lstat(path)
	if path == e.Folder || absent == nil && info.Mode()&fs.ModeSymlink != 0 && kind >= 9 {
		return
	}
	switch kind {
	case 0, 1, 2:
		e.clear(path)
		e.write(path, text, os.O_CREATE|os.O_EXCL)
	case 3, 4:
		e.clear(path)
		_ = os.Mkdir(path, 0o755)
	case 5:
		e.clear(path)
		// The target leads to Outside, and is this link's alone.
		target := e.Outside + "/" + strings.NewReplacer("0", "/", "1", "./").Replace(fmt.Sprintf("%016b", e.count+int(e.Mark[0])<<9)) + "."
		if os.Symlink(target, path) == nil {
			e.Wrote = append(e.Wrote, target)
		}
	case 6:
		e.clear(path)
	case 7, 8:
		if other != e.Folder {
			_ = renameNew(path, other)
		}
	case 9, 10:
		e.write(path, text, os.O_APPEND|unix.O_NOFOLLOW)
	case 11:
		if absent == nil && !e.Careful {
			_ = os.Chmod(path, 0o700|fs.FileMode(n)&0o077)
			_ = os.Chtimes(path, time.Time{}, time.Unix(int64(n), int64(n)))
		}
	}
}

func (e *Editor) write(path, text string, flags int) {
	file, err := os.OpenFile(path, os.O_WRONLY|flags, 0o644)
	if err != nil {
		return
	}
	defer file.Close()
	if _, err := file.WriteString(text); err == nil {
		e.Wrote = append(e.Wrote, text)
	}
}

// clear frees a path. A careful editor moves what is there to a name that nobody else uses, and deletes it only if it is
// a file with nothing of its own. Another program may still be moving things within a folder.
func (e *Editor) clear(path string) {
	if !e.Careful {
		_ = os.RemoveAll(path)
		return
	}
	aside := filepath.Join(e.Folder, fmt.Sprint("moved-", e.Mark, e.count))
	if renameNew(path, aside) != nil {
		return
	}
	if held := Take(aside); held["."].Mode.IsRegular() && held.Find(e.Mark) == nil {
		_ = os.Remove(aside)
	}
}

func renameNew(from, to string) error {
	return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
}

// Check fails the test unless s has all that the editor wrote.
func (e *Editor) Check(t testing.TB, s Snapshot) {
	t.Helper()
	for _, text := range e.Wrote {
		if s.Find(text) == nil {
			t.Fatalf("%s was written in %s, and is gone", text, e.Folder)
		}
	}
}
