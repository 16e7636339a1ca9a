package durable

import (
	"context"
	"crypto/rand"
	"maps"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/wire"
)

// mostHolds bounds the backups that run at once.
const mostHolds = 64

var errBackingUp = wire.Errorf(wire.CodeConflict, "a backup is running, and would miss the messages that this moves; try again when it is done")

// holds are the backups that are running. A snapshot lacks what is deleted while it is taken, and one of a user stream is
// of no use without the cursor that it began with. So meanwhile cursors and records are added, and not replaced.
type holds struct {
	mu    sync.Mutex
	until map[string]time.Time
}

func (h *holds) active() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.until, func(_ string, until time.Time) bool { return time.Now().After(until) })
	return len(h.until) > 0
}

// hold begins, renews or ends a hold. One that has lapsed, or that another keeper gave, is answered with a new ID.
func (k *keeper) hold(_ context.Context, _ access.Caller, request wire.BackupHold) (wire.BackupHold, error) {
	k.mu.Lock() // so that no batch which replaces the cursor is on its way
	defer k.mu.Unlock()
	h := &k.service.holds
	h.active()
	h.mu.Lock()
	defer h.mu.Unlock()
	if request.Release {
		delete(h.until, request.ID)
		return request, nil
	}
	if _, held := h.until[request.ID]; !held {
		if len(h.until) >= mostHolds {
			return request, wire.Errorf(wire.CodeLimit, "%d backups are running already; try again later", mostHolds)
		}
		request.ID = rand.Text()
	}
	h.until[request.ID] = time.Now().Add(wire.BackupHoldTime)
	return request, nil
}

// reset forgets the holds, when another node may have been the keeper.
func (h *holds) reset() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.until = map[string]time.Time{}
}
