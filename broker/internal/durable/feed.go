package durable

import (
	"context"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/pull"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/state"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A feed passes what this node's publishers have stored to its sorter. Live subscribers thus get just what was
// acknowledged, with no duplicate, and a slow sorter loses nothing.
type feed struct {
	inbox    *Inbox
	sorter   *sorter.Sorter
	subjects []string
	// began is the sequence after which the feed started.
	began uint64
	// backlog is where the stream's leader stood by then, in a cluster.
	backlog uint64
	sorted  progress

	// mu is held while a batch is sorted.
	mu sync.Mutex
	// joining holds the replays that have run ahead of the feed, by the sequence at which each stopped.
	joining map[uint64][]string
}

func startFeed(ctx context.Context, in *Inbox) (*feed, error) {
	host := in.host
	f := &feed{inbox: in, sorter: host.Sorters[wire.Events], joining: map[uint64][]string{}}
	if in.config.Node != nil {
		f.subjects = []string{wire.OnNode(wire.Inbox, host.Node), wire.From(host.Node, ">")}
	}
	r, err := in.readSince(ctx, in.config.Started, f.subjects...)
	if err != nil {
		return nil, err
	}
	if in.config.Node != nil {
		f.backlog, err = state.Persist(ctx, host.State, func(ctx context.Context) (uint64, error) { return in.newest(ctx) })
		if err != nil {
			r.Close()
			return nil, err
		}
	}
	f.began = r.After
	f.sorted.set(r.After)
	host.Go(func(ctx context.Context) { f.run(ctx, r) })
	host.OnStop(func() {
		if err := f.sorted.catchUp(context.Background(), in, 3*time.Second, f.subjects...); err != nil {
			host.Log.Warn("stopping with stored messages that live subscribers may not have had", "error", err)
		}
	})
	// What was acknowledged before a declaration or change is sorted before it too, unless the feed is far behind.
	host.Interests.AddCheck(func(ctx context.Context, _ *interest.Interest) error {
		_ = f.sorted.catchUp(ctx, in, time.Second, f.subjects...)
		return nil
	})
	return f, nil
}

func (f *feed) run(ctx context.Context, r *reader) {
	defer r.Close()
	for {
		b, err := r.read(ctx)
		if err != nil {
			return
		}
		if b.expired > 0 {
			f.inbox.reportExpired("live subscribers", b.expired)
			f.sorter.NotifyAll(wire.Notice{Kind: wire.NoticeGap, Reason: expiredReason, Lost: b.expired})
		}
		f.sort(b)
	}
}

const expiredReason = "messages left the retained stream before they were sorted; raise --retain or retention.max_bytes"

func (in *Inbox) reportExpired(whose string, count uint64) {
	in.expired.Add(count)
	in.host.Log.Warn("dropped messages unsorted", "for", whose, "count", count, "reason", expiredReason)
}

func (f *feed) sort(b batch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	messages := make([]interest.Message, 0, len(b.messages))
	for _, s := range b.messages {
		if f.anyJoinsBefore(s.sequence) {
			f.sorter.Sort(messages...)
			messages = messages[:0]
			f.admitBefore(s.sequence)
		}
		if !isRemote(s.Subject) && !f.predates(s) {
			messages = append(messages, interest.Message{Message: published(s.Msg), Published: true, Sequence: s.sequence})
		}
	}
	f.sorter.Sort(messages...)
	if node := f.inbox.config.Node; node != nil {
		if late := f.storedBefore(b, node.LastBreak()); late > 0 {
			f.sorter.SortedLate(late)
		}
	}
	f.admitBefore(b.last() + 1)
	f.sorted.set(b.last())
}

// storedBefore counts the sorted messages of a batch that were stored before a time. Those from before a break in the
// cluster are late: their publishers may have gone on through another node, whose messages subscribers have had or missed.
func (f *feed) storedBefore(b batch, unixNano int64) (count uint64) {
	for _, s := range b.messages {
		if pull.DeliveryOf(s.Msg).Stored >= unixNano {
			break
		}
		if !f.predates(s) {
			count++
		}
	}
	return count
}

// predates reports whether a message was stored before this node started, so that subscribers may have had it. A consumer
// that is made on a copy of the stream that lags begins at the end of that copy, whatever time it was asked to begin at.
func (f *feed) predates(s stored) bool {
	return s.sequence <= f.backlog && pull.DeliveryOf(s.Msg).Stored < f.inbox.config.Started.UnixNano()
}

// join hands an interest that a replay has served up to a sequence over to the sorter, from the next one on. It reports
// false if the feed is past that already. In a cluster it always does: each node's feed stands somewhere else.
func (f *feed) join(id string, after uint64) bool {
	if f.inbox.config.Node != nil || f.sorted.get() > after {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	at := f.sorted.get()
	if at > after {
		return false
	}
	f.joining[after] = append(f.joining[after], id)
	f.admitBefore(at + 1)
	return true
}

func (f *feed) anyJoinsBefore(sequence uint64) bool {
	for after := range f.joining {
		if after < sequence {
			return true
		}
	}
	return false
}

func (f *feed) admitBefore(sequence uint64) {
	for after, ids := range f.joining {
		if after >= sequence {
			continue
		}
		for _, id := range ids {
			f.inbox.host.Interests.Update(id, func(in *interest.Interest) { in.Since = 0 })
		}
		delete(f.joining, after)
	}
}
