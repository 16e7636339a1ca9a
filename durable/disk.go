package durable

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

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
// A stream that meets a full disk answers no publish ever after. So the guard takes the inbox away from the stream in
// time, and refuses publishes itself, while workers, expiry and removals go on making room. If a write fails all the
// same, it has JetStream start over from its files.
type diskGuard struct {
	service *service
	// why is set while publishes are refused.
	why atomic.Pointer[wire.Error]
	allowance
	// last is the latest measure.
	last room

	// taking says whether the stream takes the inbox. It is nil when that is not known.
	taking   *bool
	refusers []*nats.Subscription
	// restart is set while JetStream is stopped, and triedAt is when a change last failed.
	restart func() error
	triedAt time.Time
	// logged is the count of refusals at the last log line.
	logged   uint64
	loggedAt time.Time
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
	log := g.service.node.Log
	r := g.service.measureRoom()
	free, margin, limit := r.free, r.margin, r.limit
	failed := g.service.node.Server.Alarms.WriteFailed.Swap(false)
	// Opening needs more room than closing, or deleting the ballast would open the inbox again.
	needed := margin
	if g.refusal() != nil {
		needed += margin/4 + 2*min(ballastBytes, margin/4)
	}
	open := free >= needed && !failed
	g.grant(r, false, failed || g.restart != nil)
	g.last = r
	g.logRefusals()
	if !failed && (g.taking != nil && *g.taking == open || time.Since(g.triedAt) < reopenEvery) {
		return
	}

	ballast := filepath.Join(g.service.node.Data, ballastFile)
	if !open && g.refusal() == nil {
		if free >= needed {
			limit = "the broker could not write to its disk, which may have been full"
		}
		g.why.Store(wire.Errorf(wire.CodeFull, "not stored: %s (%v free); publishing resumes by itself once there is room", limit, wire.Size(free)))
		log.Error("refusing publishes", "reason", limit, "free", wire.Size(free), "data", g.service.node.Data)
		_ = os.Remove(ballast) // it may not have been made
	}
	if err := g.become(ctx, open, failed); err != nil {
		g.taking, g.triedAt = nil, time.Now()
		if ctx.Err() == nil && !errors.Is(err, errNoRoom) {
			log.Error("could not open or close the inbox; trying again", "error", err)
		}
		return
	}
	g.taking = &open
	if !open {
		return
	}
	if g.why.Swap(nil) != nil {
		log.Info("there is room again; taking publishes", "free", wire.Size(free))
	}
	if _, err := os.Stat(ballast); err != nil {
		_ = os.WriteFile(ballast, make([]byte, min(ballastBytes, margin/4)), 0o600) // it only helps
	}
}

var errNoRoom = errors.New("no room to open the store")

// become opens or closes the inbox. At no moment do both the stream and the guard answer a publish.
func (g *diskGuard) become(ctx context.Context, open, failed bool) error {
	if failed && g.restart == nil {
		g.service.node.Log.Error("a write to the store failed; closing it until it can be opened afresh")
		restart, err := g.service.node.Server.StopJetStream()
		if err != nil {
			return err
		}
		g.restart = restart
	}
	reopened := g.restart != nil
	if reopened {
		if free, _, err := natsd.DiskSpace(g.service.node.Data); failed || err == nil && free < ballastBytes/8 {
			return errors.Join(errNoRoom, g.refuse())
		}
		g.stopRefusing()
		if err := g.restart(); err != nil {
			return errors.Join(err, g.refuse())
		}
		g.restart = nil
	}
	subjects := []string{probeSubject}
	if open {
		g.stopRefusing()
		subjects = append(subjects, intakeSubjects...)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	info, err := g.service.info(ctx, wire.InboxStream)
	if err != nil && !reopened {
		return err
	}
	if err == nil && !slices.Equal(info.Config.Subjects, subjects) {
		info.Config.Subjects = subjects
		err = g.service.node.Store.Do(ctx, func(ctx context.Context) error {
			_, err := g.service.js.UpdateStream(ctx, info.Config)
			return err
		})
	}
	if err != nil {
		g.service.node.Server.Alarms.WriteFailed.Store(true) // the stream is in doubt, so it is opened afresh
		return err
	}
	if open {
		return nil
	}
	return g.refuse()
}

// refuse answers publishes with the reason, in the form of JetStream's own errors.
func (g *diskGuard) refuse() error {
	if g.refusers != nil {
		return nil
	}
	why := g.refusal()
	if why == nil {
		return nil // room has been made meanwhile
	}
	body, err := json.Marshal(wire.Failure{Error: why})
	if err != nil {
		return err
	}
	for _, subject := range intakeSubjects {
		sub, err := g.service.conn.Subscribe(subject, func(msg *nats.Msg) {
			g.service.refused.Add(1)
			if wire.SafeReply(msg.Reply) {
				_ = msg.Respond(body) // fails only on a closed connection
			}
		})
		if err != nil {
			return fmt.Errorf("subscribe to %s: %w", subject, err)
		}
		g.refusers = append(g.refusers, sub)
	}
	return g.service.conn.Flush()
}

func (g *diskGuard) stopRefusing() {
	for _, sub := range g.refusers {
		if dropped, err := sub.Dropped(); err == nil {
			g.service.refused.Add(uint64(max(dropped, 0)))
		}
		_ = sub.Drain() // fails only on a closed connection
	}
	if g.refusers != nil {
		g.refusers = nil
		_ = g.service.conn.Flush() // likewise
	}
}

func (g *diskGuard) logRefusals() {
	if total := g.service.refused.Load(); total > g.logged && time.Since(g.loggedAt) >= logEvery {
		g.service.node.Log.Warn("refused messages", "count", total-g.logged, "reason", "there was no room to store them")
		g.logged, g.loggedAt = total, time.Now()
	}
}
