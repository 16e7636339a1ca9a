//go:build !windows && !linux

package natsd

import "golang.org/x/sys/unix"

// blockSize is the unit of a disk's counts.
func blockSize(disk *unix.Statfs_t) int64 { return int64(disk.Bsize) }
