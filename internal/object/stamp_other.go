//go:build !linux && !darwin

package object

import (
	"io/fs"
	"os"
)

// identify has only the time of the last write to go by.
func identify(info fs.FileInfo) (identity, bool) {
	return identity{changed: info.ModTime()}, os.SameFile(info, info) // which holds only for what package os made
}
