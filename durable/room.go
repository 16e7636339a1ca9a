package durable

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// The disk holds a message once in the inbox stream, and once more for each durable interest. Those copies can be made
// later, so they give way first. As the disk fills:
//
//   - it is tight, and an interest gets copies only while it holds few, so that the rest of the disk goes to the inbox;
//   - within the margin publishes are refused, and workers go on with what has been acknowledged;
//   - within a quarter of the margin it is starved, and only acknowledgements and removals are written.
const (
	mostMargin = 128 << 20
	mostTight  = 1 << 30
	// storeMargin is the part of a limit of JetStream's own that is kept clear.
	storeMargin = 16
)

// A room is how much can still be stored under whichever limit is nearest.
type room struct {
	free, total, margin int64
	// limit says what it is to reach that limit.
	limit string
}

func (r room) tightBelow() int64 { return min(mostTight, r.total/2) }
func (r room) tight() bool       { return r.free < r.tightBelow() }
func (r room) starved() bool     { return r.free < r.margin/4 }

// measureRoom looks at the disk, and at JetStream's limits on the server and the account.
func (svc *service) measureRoom() room {
	server := svc.node.Server
	free, total, err := natsd.DiskSpace(svc.node.Data)
	if err != nil {
		free, total = 1<<50, 1<<50 // a failed write still raises the alarm
	}
	nearest := room{free, total, min(mostMargin, total/8), "the broker's disk is full"}
	consider := func(left, most int64, limit string) {
		if r := (room{left, most, min(mostMargin, most/storeMargin), limit}); r.free-r.margin < nearest.free-nearest.margin {
			nearest = r
		}
	}
	if most := server.StoreLimit(); most > 0 && most < total {
		consider(most-server.Stored(), most, "the broker's store is full, at JetStream's max_file_store")
	}
	if left, most := server.AccountSpace(); most > 0 {
		copies := int64(svc.node.Store.Replicas)
		consider(left/copies, most/copies, "the broker's store is full, at its NATS account's max_file")
	}
	return nearest
}

// An allowance is what the copies may take. They can be written faster than the disk is measured, so they are counted
// against the last measure.
type allowance struct {
	// ample is the bytes before the disk is tight, and usable those before it is starved.
	ample, usable, margin atomic.Int64
}

// grant starts again from a measure. Another node's disk, or a failed write, may make things worse than it shows.
func (a *allowance) grant(r room, tight, starved bool) {
	ample, usable := r.free-r.tightBelow(), r.free-r.margin/4
	if tight {
		ample = 0
	}
	if starved {
		usable = 0
	}
	a.ample.Store(ample)
	a.usable.Store(usable)
	a.margin.Store(r.margin)
}

func (a *allowance) spend(bytes int64) {
	a.ample.Add(-bytes)
	a.usable.Add(-bytes)
}

func (a *allowance) tight() bool     { return a.ample.Load() <= 0 }
func (a *allowance) exhausted() bool { return a.usable.Load() <= 0 }

// each is what one of so many interests may hold on a tight disk.
func (a *allowance) each(interests int) int64 { return a.margin.Load() / 4 / int64(max(interests, 1)) }

// batchBytes bounds a batch of copies, which JetStream writes twice.
func (a *allowance) batchBytes() int64 { return a.margin.Load() / 16 }

// health says why the site cannot store a publish, or returns nil.
func (svc *service) health(ctx context.Context) error {
	if refusal := svc.disk.refusal(); refusal != nil {
		return refusal
	}
	info, err := svc.info(ctx, wire.InboxStream)
	if err == nil && svc.node.Cluster != nil && (info.Cluster == nil || info.Cluster.Leader == "") {
		return errors.New("the retained stream has no leader")
	}
	return err
}
