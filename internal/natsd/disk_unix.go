//go:build !windows

package natsd

import "golang.org/x/sys/unix"

// DiskSpace returns the free and the total bytes of the disk that holds a folder.
func DiskSpace(folder string) (free, total int64, err error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(folder, &disk); err != nil {
		return 0, 0, err
	}
	block := blockSize(&disk)
	return int64(disk.Bavail) * block, int64(disk.Blocks) * block, nil
}
