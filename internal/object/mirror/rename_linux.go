package mirror

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func (in *folder) renameExclusive(from, to string) error {
	return unix.Renameat2(in.descriptor(), from, in.descriptor(), to, unix.RENAME_NOREPLACE)
}

func (in *folder) exchange(a, b string) error {
	return unix.Renameat2(in.descriptor(), a, in.descriptor(), b, unix.RENAME_EXCHANGE)
}

// openForWriting asks for a read lease, which is refused while any program has the file open for writing.
func openForWriting(file *os.File) bool {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file ends it too
	}
	// NFS refuses a lease in the same words when its server has granted none.
	var system unix.Statfs_t
	return errors.Is(err, unix.EAGAIN) && unix.Fstatfs(int(file.Fd()), &system) == nil && !networked(uint32(system.Type))
}

func networked(kind uint32) bool {
	return kind == unix.NFS_SUPER_MAGIC || kind == unix.CIFS_SUPER_MAGIC || kind == unix.SMB2_SUPER_MAGIC
}
