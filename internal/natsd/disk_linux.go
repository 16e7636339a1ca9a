package natsd

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// blockSize is the unit of a disk's counts. Bsize is only the best size for a write, and far larger on NFS and virtiofs.
func blockSize(disk *unix.Statfs_t) int64 {
	return int64(cmp.Or(disk.Frsize, disk.Bsize)) //nolint:unconvert // its type differs between processors
}
