package mirror

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"runtime"
	"sync"

	"github.com/coppice-mq/coppice/internal/object"
)

var (
	// ErrNoFolder says that something else has the name of a folder on the way to an object.
	ErrNoFolder = errors.New("it is a link or a file where a folder is needed, and nothing escapes through a link; move it away")
	errReplaced = errors.New("it was replaced while it was being checked")
)

// A folder is held open, so that whatever is done to its path, nothing lands anywhere else.
type folder struct {
	root *os.Root
	file *os.File
	path string
	// own says that it is part of the object, so that the mirror may change its mode.
	own bool
	// restore is the mode that it is left with.
	restore fs.FileMode
	writing sync.WaitGroup

	mu      sync.Mutex
	perm    fs.FileMode
	changed bool
}

// adopt makes a folder of a root that stays the caller's to close.
func adopt(root *os.Root) (*folder, error) {
	file, err := root.Open(".")
	return &folder{root: root, file: file, path: "."}, err
}

// look is Lstat, with nil for a name that is free.
func (in *folder) look(name string) (fs.FileInfo, error) {
	info, err := in.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return info, err
}

// open enters a folder within this one, and never a link to one.
func (in *folder) open(name string, own bool) (*folder, error) {
	found, err := in.root.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !found.IsDir() {
		return nil, ErrNoFolder
	}
	perm := found.Mode().Perm()
	if own && perm&0o500 != 0o500 {
		perm |= 0o500
		if err := in.root.Chmod(name, perm); err != nil {
			return nil, err
		}
	}
	root, err := in.root.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	next, err := adopt(root)
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	if opened, err := next.file.Stat(); err != nil || !os.SameFile(found, opened) {
		next.close()
		return nil, errReplaced
	}
	next.path, next.own, next.perm, next.restore = path.Join(in.path, name), own, perm, found.Mode().Perm()
	return next, nil
}

func (in *folder) close() {
	in.writing.Wait()
	_, _ = in.file.Close(), in.root.Close() // they were only read
}

// read opens the file that was found, also one whose mode forbids that.
func (in *folder) read(name string, found fs.FileInfo) (*os.File, error) {
	file, err := in.root.OpenFile(name, os.O_RDONLY|nonBlocking, 0)
	lent := errors.Is(err, fs.ErrPermission) && in.root.Chmod(name, found.Mode().Perm()|0o400) == nil
	if lent {
		file, err = in.root.OpenFile(name, os.O_RDONLY|nonBlocking, 0)
		_ = in.root.Chmod(name, found.Mode().Perm()) // the next pass sets the mode in any case
	}
	if err != nil {
		return nil, err
	}
	if opened, err := file.Stat(); err != nil || !os.SameFile(found, opened) {
		return nil, errors.Join(errReplaced, file.Close())
	}
	return file, nil
}

// prepare comes before any change to the folder's entries. It lets the owner write in a read-only one meanwhile.
func (in *folder) prepare() error {
	in.mu.Lock()
	in.changed = true
	perm := in.perm
	in.mu.Unlock()
	return in.chmod(perm | 0o700)
}

func (in *folder) chmod(perm fs.FileMode) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.own || perm == in.perm {
		return nil
	}
	info, err := in.file.Stat()
	if err != nil {
		return err
	}
	in.perm = perm
	// A setgid bit here is the local owner's, who wants new files to get the folder's group.
	return setMode(in.file, perm|info.Mode()&fs.ModeSetgid)
}

// narrowIfEmpty shuts others out of a folder that was made to take an object, as far as the object's own mode does. One that is
// in use, or shared as /tmp is, stays as it is.
func (in *folder) narrowIfEmpty(mode object.Mode) {
	perm, known := mode.Perm()
	names, _ := in.file.Readdirnames(1)
	if info, err := in.file.Stat(); err == nil && known && len(names) == 0 && info.Mode()&fs.ModeSticky == 0 {
		_ = setMode(in.file, info.Mode()&^(0o077&^perm)) // it may be another user's
	}
}

// flush waits until all that was done in the folder is on the disk.
func (in *folder) flush() error {
	in.writing.Wait()
	if !in.changed || runtime.GOOS == "windows" {
		return nil
	}
	if err := in.file.Sync(); !unsupported(err) {
		return err
	}
	return nil
}

// removePart removes a file that was still being written, if it is there.
func (in *folder) removePart(name string) error {
	info, err := in.look(name)
	if info == nil || info.IsDir() {
		return err
	}
	return errors.Join(in.prepare(), in.root.Remove(name))
}

// renameNew fails with fs.ErrExist where a plain rename would replace something.
func (in *folder) renameNew(from, to string) error {
	if err := in.renameExclusive(from, to); !unsupported(err) {
		return err
	}
	found, err := in.look(to)
	switch {
	case err != nil:
		return err
	case found != nil:
		return fs.ErrExist
	}
	return in.root.Rename(from, to)
}

// swap gives part a name that is in use, and leaves what had it under aside. Where the system can, that is one step.
func (in *folder) swap(part, name, aside string) error {
	if err := in.renameNew(part, aside); err != nil {
		return err
	}
	err := in.exchange(aside, name)
	if errors.Is(err, fs.ErrNotExist) {
		return in.renameNew(aside, name)
	}
	if !unsupported(err) {
		return err
	}
	if err := errors.Join(in.renameNew(aside, part), in.renameNew(name, aside)); err != nil {
		return err
	}
	return in.renameNew(part, name)
}
