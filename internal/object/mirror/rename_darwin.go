package mirror

import (
	"os"

	"golang.org/x/sys/unix"
)

func (in *folder) renameExclusive(from, to string) error {
	return unix.RenameatxNp(in.descriptor(), from, in.descriptor(), to, unix.RENAME_EXCL)
}

func (in *folder) exchange(a, b string) error {
	return unix.RenameatxNp(in.descriptor(), a, in.descriptor(), b, unix.RENAME_SWAP)
}

func openForWriting(*os.File) bool { return false }
