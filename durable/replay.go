package durable

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	maxReplays = 256
	// paceBytes is one stretch for the pacer.
	paceBytes = 1 << 20
	// In a cluster a replay goes live when it is within joinWithin messages of the end, and has joinTime for that.
	joinWithin = 2000
	joinTime   = time.Minute
	// messageBytes is what a message costs a client besides its own bytes.
	messageBytes = 200
)

// replays serves the interests that ask for retained messages first.
type replays struct {
	service *service
	// ctx ends when the broker stops.
	ctx     context.Context
	workers sync.WaitGroup

	mu sync.Mutex
	// running holds each replay until its interest ends or is live.
	running map[string]*replay
}

// A replay reads the stream for one interest until it has caught up with the live reader, which then takes over.
type replay struct {
	service *service
	id      string
	cancel  context.CancelFunc
	// changed is signalled when the interest changes in the table.
	changed chan struct{}

	source *reader
	sieve  *sorter.Sieve
	pacer  *sorter.Pacer
	// unpaced is the bytes of the present stretch.
	unpaced int
	// resuming is that of its wire.Start.
	resuming bool
}

func startReplays(svc *service) error {
	all := &replays{service: svc, running: map[string]*replay{}}
	var stop context.CancelFunc
	all.ctx, stop = context.WithCancel(context.Background())
	svc.node.Interests.AddStage(all.begin)
	unwatch := svc.node.Interests.Watch(all.follow)
	svc.node.OnStop(func() {
		unwatch()
		stop()
		all.workers.Wait()
	})
	return servePositions(svc)
}

// begin is a Stage, since that runs only on the node which took the declaration.
func (all *replays) begin(ctx context.Context, in *interest.Interest, reply *wire.Declared) (err error) {
	svc := all.service
	if in.Replay.IsZero() {
		if in.Resumes {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			reply.Position, _ = svc.describePlace(ctx) // without one, the client reports its next break as a gap
		}
		return nil
	}
	r := &replay{service: svc, id: in.ID, changed: make(chan struct{}, 1)}
	running, cancel := context.WithCancel(all.ctx)
	r.cancel = cancel
	if isNew, err := all.enrol(r); !isNew {
		cancel()
		return err
	}
	after, err := svc.locate(ctx, in.Replay)
	if err == nil {
		reply.Position, err = svc.describePlace(ctx)
	}
	if err != nil {
		all.follow(in, nil)
		return err
	}
	reply.Position.Sequence, reply.Warnings = after, append(reply.Warnings, svc.doubt(in.Replay)...)
	r.source = svc.readAfter(after)
	all.workers.Go(func() {
		defer cancel()
		defer r.source.Close()
		if err := r.run(running); err != nil && running.Err() == nil {
			r.fail(in, err)
		}
		if svc.node.Interests.Get(r.id) == nil { // perhaps before follow could know of the replay
			all.follow(in, nil)
		}
	})
	return nil
}

// enrol reports false, with no error, for an interest that has a replay already and is only changing its filter.
func (all *replays) enrol(r *replay) (bool, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.running[r.id] != nil {
		return false, nil
	}
	if len(all.running) >= maxReplays {
		return false, wire.Errorf(wire.CodeLimit, "%d replays are running already; try again later, or use a durable interest", maxReplays)
	}
	all.running[r.id] = r
	return true, nil
}

// fail ends the interest. A client that resumes declares it again from where it stands.
func (r *replay) fail(in *interest.Interest, err error) {
	notice := wire.Notice{Kind: wire.NoticeEnded, Reason: "the replay failed: " + err.Error()}
	if in.Resumes {
		notice.Kind = wire.NoticeReset
	}
	r.service.node.Log.Warn("a replay failed", "interest", r.id, "error", err)
	r.service.live.sorter.Notify(r.id, notice)
	r.service.node.Interests.Remove(r.id)
}

func (all *replays) follow(before, after *interest.Interest) {
	if before == nil || before.Replay.IsZero() {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	switch r := all.running[before.ID]; {
	case r == nil:
	case after == nil:
		r.cancel()
		delete(all.running, before.ID)
	case after.Replay.IsZero():
		delete(all.running, before.ID)
	default:
		loop.Ring(r.changed)
	}
}

func (r *replay) run(ctx context.Context) error {
	in, err := r.current(ctx)
	if err != nil {
		return err
	}
	if r.pacer, err = r.service.live.sorter.NewPacer(r.service.conn); err != nil {
		return err
	}
	defer r.pacer.Close()
	r.sieve = sorter.NewSieve(ctx, r.service.node.Limits)
	gone, err := r.service.gone(ctx)
	if err != nil {
		return err
	}
	if gone > r.source.After {
		r.reportExpired(gone - r.source.After)
		r.source.After = gone
	}
	if r.resuming = in.Replay.Resuming; !r.resuming {
		if err := r.awaitHistory(ctx); err != nil {
			return err
		}
	}
	if r.service.node.Cluster != nil {
		return r.runInCluster(ctx, in.Resumes)
	}
	for !r.service.live.join(r.id, r.source.After) {
		if err := r.step(ctx, math.MaxUint64); err != nil {
			return err
		}
	}
	return nil
}

// awaitHistory goes on reading while the history of a user's stream is being taken in, since no live reader passes that on.
func (r *replay) awaitHistory(ctx context.Context) error {
	for r.service.sources.inHistory(ctx) {
		reading, cancel := context.WithTimeout(ctx, time.Second)
		b, _ := r.source.read(reading) // it fails only if nothing came
		cancel()
		if err := cmp.Or(ctx.Err(), r.take(ctx, b, math.MaxUint64)); err != nil {
			return err
		}
	}
	if r.service.sources == nil {
		return nil
	}
	end, err := r.service.newest(ctx)
	for err == nil && r.source.After < end { // the live reader may be behind the end of the history
		err = r.step(ctx, math.MaxUint64)
	}
	return err
}

// runInCluster has no one live reader to hand over to, since each node's stands somewhere else. So the replay goes on for
// as long as the interest, unless its client can put two sources in order.
func (r *replay) runInCluster(ctx context.Context, canJoin bool) error {
	for near := false; !near; {
		newest, err := r.service.newest(ctx)
		near = newest <= r.source.After+joinWithin
		for err == nil && r.source.After < newest {
			err = r.step(ctx, math.MaxUint64)
		}
		if err != nil {
			return err
		}
	}
	if canJoin {
		return r.join(ctx)
	}
	r.service.tellCaughtUp(r.id, r.source.After)
	for {
		if err := r.step(ctx, math.MaxUint64); err != nil {
			return err
		}
	}
}

// join makes the interest live on every node, and then replays all that any of them can have sorted before that.
func (r *replay) join(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, joinTime)
	defer cancel()
	n, events := r.service.node, r.service.live.sorter
	events.Notify(r.id, wire.Notice{Kind: wire.NoticeJoining})
	if err := events.Sync(ctx); err != nil {
		return err
	}
	n.Interests.Update(r.id, func(in *interest.Interest) { in.Replay = wire.Start{} })
	if err := n.Cluster.Barrier(ctx); err != nil {
		return err
	}
	end, err := r.service.End(ctx)
	for err == nil && r.source.After < end {
		err = r.step(ctx, end)
	}
	if err == nil {
		r.service.tellCaughtUp(r.id, end)
	}
	return err
}

// tellCaughtUp says that an interest has been sent all its retained messages up to a sequence, and that the rest is live.
func (svc *service) tellCaughtUp(id string, sequence uint64) {
	svc.node.Sorters[wire.Events].Notify(id, wire.Notice{Kind: wire.NoticeCaughtUp, Sequence: sequence})
}

// step reads a batch, and delivers its matches up to a sequence.
func (r *replay) step(ctx context.Context, through uint64) error {
	b, err := r.source.read(ctx)
	if err != nil {
		return err
	}
	return r.take(ctx, b, through)
}

func (r *replay) take(ctx context.Context, b batch, through uint64) error {
	if b.expired > 0 {
		r.reportExpired(b.expired)
	}
	messages := slices.DeleteFunc(b.messages, func(s stored) bool { return s.sequence > through || r.resuming && wire.IsHistory(s.Subject) })
	for {
		i := slices.IndexFunc(messages, func(s stored) bool { return isLoss(s.Msg) && !isRemote(s.Subject) || r.resuming && isLateMark(s) })
		if i < 0 {
			return r.deliver(ctx, messages)
		}
		if err := r.deliver(ctx, messages[:i]); err != nil {
			return err
		}
		r.service.live.sorter.Notify(r.id, lossNotice(messages[i]))
		messages = messages[i+1:]
	}
}

func (r *replay) reportExpired(count uint64) {
	r.service.live.sorter.Notify(r.id, wire.Notice{
		Kind: wire.NoticeGap, Reason: "messages left the retained stream before the replay reached them", Lost: count,
	})
}

// current returns the interest, once its owner is subscribed and its filter is not suspended.
func (r *replay) current(ctx context.Context) (*interest.Interest, error) {
	for {
		if in := r.service.node.Interests.Get(r.id); in == nil {
			r.cancel()
		} else if in.Started && in.Suspended == "" {
			return in, nil
		}
		select {
		case <-r.changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *replay) deliver(ctx context.Context, messages []stored) error {
	for len(messages) > 0 {
		in, err := r.current(ctx)
		if err != nil {
			return err
		}
		r.sieve.Use(in.Filter)
		var matched []filter.Message
		costly := false
		for ; len(messages) > 0 && r.unpaced < paceBytes && !costly; messages = messages[1:] {
			m, ok := r.service.Decode(messages[0].Msg)
			if ok {
				ok, costly = r.sieve.Test(m)
			}
			if ctx.Err() != nil { // the match may have been cut short
				return ctx.Err()
			}
			if ok {
				m.Header = sorter.AppendNumbered(nil, m.Header, messages[0].sequence)
				matched = append(matched, m)
				r.unpaced += messageBytes + len(m.Header) + len(m.Payload)
			}
		}
		r.service.live.sorter.Deliver(r.id, matched...)
		if costly {
			r.service.node.Log.Warn("suspended a costly filter", "interest", r.id, "owner", in.Owner)
			r.service.node.Interests.Update(r.id, func(in *interest.Interest) { in.Suspended = sorter.CostlyReason })
		}
		if r.unpaced >= paceBytes {
			r.unpaced = 0
			if err := r.pacer.Wait(ctx, in); err != nil && ctx.Err() != nil {
				return err
			}
		}
	}
	return nil
}
