//go:build !linux && !darwin

package mirror

import (
	"errors"
	"os"
)

func (*folder) renameExclusive(_, _ string) error { return errors.ErrUnsupported }

func (*folder) exchange(_, _ string) error { return errors.ErrUnsupported }

func openForWriting(*os.File) bool { return false }
