package object

import (
	"io/fs"
	"syscall"
	"time"
)

func identify(info fs.FileInfo) (identity, bool) {
	stat, onDisk := info.Sys().(*syscall.Stat_t)
	if !onDisk {
		return identity{}, false
	}
	return identity{uint64(stat.Dev), stat.Ino, time.Unix(stat.Ctim.Unix())}, true //nolint:unconvert // its type differs between systems
}
