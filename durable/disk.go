package durable

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	diskEvery = 50 * time.Millisecond
	// diskHurried is how often a disk is measured that publishers could take to its margin before the next look.
	diskHurried = 5 * time.Millisecond
	// ballastBytes are kept in a file, which is deleted when the disk fills, so that there is room to react.
	ballastBytes = 1 << 20
	ballastFile  = "ballast"
	reopenEvery  = time.Second
)

// A diskGuard closes the inbox before the disk fills, and opens it again when there is room.
//
// A stream that meets a full disk answers no publish ever after. So the guard has the door refuse publishes in
// time, while workers, expiry and removals go on making room. If a write fails all the
// same, it has JetStream start over from its files.
type diskGuard struct {
	service *service
	// why is set while publishes are refused.
	why atomic.Pointer[wire.Error]
	allowance
	// last is the latest measure.
	last room

	// ballasted says that the ballast has been made.
	ballasted bool
	// restart is set while JetStream is stopped, and triedAt is when that was last done or tried.
	restart func() error
	triedAt time.Time
}

func startDiskGuard(ctx context.Context, svc *service) *diskGuard {
	g := &diskGuard{service: svc}
	g.attend(ctx)
	svc.node.Go(func(ctx context.Context) {
		for loop.Rest(ctx, g.pause()) {
			g.attend(ctx)
		}
	})
	return g
}

// pause is the time until the next measure.
func (g *diskGuard) pause() time.Duration {
	const mostInAPause = 32 << 20
	if g.refusal() == nil && g.last.margin < mostInAPause && g.last.free < g.last.margin+mostInAPause {
		return diskHurried
	}
	return diskEvery
}

// refusal returns why publishes are being refused, or nil.
func (g *diskGuard) refusal() *wire.Error { return g.why.Load() }

func (g *diskGuard) attend(ctx context.Context) {
	log, ballast := g.service.node.Log, filepath.Join(g.service.node.Data, ballastFile)
	r := g.service.measureRoom()
	failed := g.service.node.Server.Alarms.WriteFailed.Swap(false)
	// Opening needs more room than closing, or deleting the ballast would open the inbox again.
	needed := r.margin
	if g.refusal() != nil {
		needed += r.margin/4 + 2*min(ballastBytes, r.margin/4)
	}
	open := r.free >= needed && !failed
	g.grant(r, false, failed || g.restart != nil)
	g.last = r
	if !open && g.refusal() == nil {
		limit := r.limit
		if r.free >= needed {
			limit = "the broker could not write to its disk, which may have been full"
		}
		g.why.Store(wire.Errorf(wire.CodeFull, "not stored: %s (%v free); publishing resumes by itself once there is room", limit, wire.Size(r.free)))
		log.Error("refusing publishes", "reason", limit, "free", wire.Size(r.free), "data", g.service.node.Data)
		g.ballasted = false
		_ = os.Remove(ballast) // it may not have been made
	}
	if err := g.mend(ctx, failed); err != nil {
		if ctx.Err() == nil {
			log.Error("could not open the store afresh; trying again", "error", err)
		}
		return
	}
	if !open || g.restart != nil {
		return
	}
	if g.why.Swap(nil) != nil {
		log.Info("there is room again; taking publishes", "free", wire.Size(r.free))
	}
	if !g.ballasted {
		g.ballasted = true
		_ = os.WriteFile(ballast, make([]byte, min(ballastBytes, r.margin/4)), 0o600) // it only helps
	}
}

// mend stops JetStream after a failed write, and starts it again once there is room to open its files.
func (g *diskGuard) mend(ctx context.Context, failed bool) (err error) {
	n := g.service.node
	if failed && g.restart == nil {
		n.Log.Error("a write to the store failed; closing it until it can be opened afresh")
		g.restart, err = n.Server.StopJetStream()
		g.triedAt = time.Now()
	}
	if g.restart == nil || time.Since(g.triedAt) < reopenEvery {
		return err
	}
	g.triedAt = time.Now()
	if free, _, err := natsd.DiskSpace(n.Data); err == nil && free < ballastBytes/8 {
		return nil
	}
	if err := g.restart(); err != nil {
		return err
	}
	g.restart = nil
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err = g.service.info(ctx, wire.InboxStream); err != nil {
		n.Server.Alarms.WriteFailed.Store(true) // the stream is in doubt, so it is opened afresh
	}
	return err
}
