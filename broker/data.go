package broker

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/coppice-mq/coppice/internal/loop"
)

// lockData makes the data folder, or a temporary one, and locks it, because two brokers writing one store would ruin it.
func lockData(owner *loop.Group, folder string) (_ string, err error) {
	if folder == "" {
		if folder, err = os.MkdirTemp("", "coppice-"); err != nil {
			return "", fmt.Errorf("make a temporary data folder: %w", err)
		}
		owner.OnStop(func() { _ = os.RemoveAll(folder) }) // what is left lies among temporary files
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", fmt.Errorf("make the data folder: %w; choose another with --data", err)
	}
	lock := flock.New(filepath.Join(folder, "lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return "", fmt.Errorf("lock the data folder %s: %w; choose another with --data", folder, err)
	}
	if !locked {
		return "", fmt.Errorf("the data folder %s is in use by another broker; stop that one, or choose another folder with --data", folder)
	}
	owner.OnStop(func() { _ = lock.Unlock() }) // the lock also ends with the process
	return folder, nil
}
