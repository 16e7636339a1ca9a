//go:build unix

package mirror

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// nonBlocking keeps a pipe that was put in place of a file from holding up whoever opens it.
const nonBlocking = unix.O_NONBLOCK

func (in *folder) descriptor() int { return int(in.file.Fd()) }

// setTime sets a link's own time, and not that of its target.
func (in *folder) setTime(name string, modified time.Time) error {
	var times [2]unix.Timespec
	var err error
	times[0] = unix.NsecToTimespec(time.Now().UnixNano())
	if times[1], err = unix.TimeToTimespec(modified); err != nil {
		return err
	}
	return unix.UtimesNanoAt(in.descriptor(), name, times[:], unix.AT_SYMLINK_NOFOLLOW)
}

// removeFolder removes nothing but an empty folder.
func (in *folder) removeFolder(name string) error {
	return unix.Unlinkat(in.descriptor(), name, unix.AT_REMOVEDIR)
}

// setMode lets a file system that has no modes, such as FAT, hold what anyone may read, and nothing else.
func setMode(file *os.File, mode fs.FileMode) error {
	err := file.Chmod(mode)
	if mode&0o044 == 0o044 && (errors.Is(err, unix.EPERM) || unsupported(err)) {
		return nil
	}
	return err
}

// unsupported reports whether a call failed because the file system has no such thing.
func unsupported(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINVAL)
}
