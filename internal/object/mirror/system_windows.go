package mirror

import (
	"errors"
	"io/fs"
	"os"
	"time"
)

const nonBlocking = 0

// setTime leaves a link as it is, since its time cannot be set apart from its target's.
func (in *folder) setTime(name string, modified time.Time) error {
	if info, err := in.root.Lstat(name); err != nil || info.Mode()&fs.ModeSymlink != 0 {
		return err
	}
	return in.root.Chtimes(name, time.Time{}, modified)
}

func (in *folder) removeFolder(name string) error {
	if info, err := in.root.Lstat(name); err != nil || !info.IsDir() {
		return errors.Join(errReplaced, err)
	}
	return in.root.Remove(name)
}

// setMode does nothing. Who may read a file is for the folder's access list to say.
func setMode(*os.File, fs.FileMode) error { return nil }

func unsupported(err error) bool { return errors.Is(err, errors.ErrUnsupported) }
