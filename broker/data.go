package broker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// claimData makes the data folder and locks it, because two brokers writing one store would ruin it.
func (b *Broker) claimData(context.Context) error {
	if b.config.Data == "" {
		folder, err := os.MkdirTemp("", "coppice-")
		if err != nil {
			return fmt.Errorf("make a temporary data folder: %w", err)
		}
		b.config.Data = folder
		b.host.OnStop(func() { _ = os.RemoveAll(folder) }) // what is left lies among temporary files
	}
	folder := b.config.Data
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return fmt.Errorf("make the data folder: %w; choose another with --data", err)
	}
	lock := flock.New(filepath.Join(folder, "lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return fmt.Errorf("lock the data folder %s: %w; choose another with --data", folder, err)
	}
	if !locked {
		return fmt.Errorf("the data folder %s is in use by another broker; stop that one, or choose another folder with --data", folder)
	}
	b.host.OnStop(func() { _ = lock.Unlock() }) // the lock also ends with the process
	return nil
}
