package backup

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A hold has the broker keep the cursors of the durable interests while their streams are copied.
type hold struct {
	nc   *nats.Conn
	stop func()

	mu sync.Mutex
	id string
}

// renew takes the hold or extends it. The ID that it returns changes if the hold was broken meanwhile.
func (h *hold) renew(ctx context.Context) (string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var held wire.BackupHold
	if err := wire.Call(ctx, h.nc, wire.BackupHoldSubject, wire.BackupHold{ID: h.id}, &held); err != nil {
		return "", fmt.Errorf("reach the lease holder: %w", err)
	}
	h.id = held.ID
	if h.stop == nil {
		h.stop = loop.Background(func(ctx context.Context) {
			for loop.Rest(ctx, wire.BackupHoldTime/4) {
				_, _ = h.renew(ctx) // during finds out if the hold has broken
			}
		})
	}
	return h.id, nil
}

// during runs work, and fails unless the hold lasted throughout.
func (h *hold) during(ctx context.Context, work func() error) error {
	before, err := h.renew(ctx)
	if err == nil {
		err = work()
	}
	if err != nil {
		return err
	}
	after, err := h.renew(ctx)
	if err == nil && after != before {
		return errors.New("the lease changed hands")
	}
	return err
}

func (h *hold) release(ctx context.Context) {
	if h.stop != nil {
		h.stop()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = wire.Call(ctx, h.nc, wire.BackupHoldSubject, wire.BackupHold{ID: h.id, Release: true}, nil) // or it lapses
	}
}
