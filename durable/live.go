package durable

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A liveReader passes what this node's publishers have stored to its sorter. Live subscribers thus get just what was
// acknowledged, with no duplicate, and a slow sorter loses nothing.
type liveReader struct {
	service  *service
	sorter   *sorter.Sorter
	subjects []string
	// began is the sequence after which the live reader started.
	began uint64
	// backlog is where the stream's leader stood by then, in a cluster.
	backlog uint64
	sorted  progress
	headway headway
	// unmarked rings when messages were sorted that waited while this node was away.
	unmarked chan struct{}

	// passing is held while a batch waits for its turn and is sorted, and mu while it is sorted.
	passing sync.Mutex
	mu      sync.Mutex
	// joining holds the replays that have run ahead of the live reader, by the sequence at which each stopped.
	joining map[uint64][]string
	away    absence
}

func startLiveReader(ctx context.Context, svc *service) (*liveReader, error) {
	n := svc.node
	f := &liveReader{service: svc, sorter: n.Sorters[wire.Events], joining: map[uint64][]string{}, unmarked: make(chan struct{}, 1)}
	if svc.node.Cluster != nil {
		f.subjects = []string{wire.OnNode(wire.Inbox, n.Name), wire.From(n.Name, ">"), wire.StreamPrefix + "*." + wire.OwnerToken(n.Name)}
	}
	r, err := svc.readSince(ctx, svc.node.Started, f.subjects...)
	if err != nil {
		return nil, err
	}
	if svc.node.Cluster != nil {
		f.backlog, err = svc.newest(ctx)
		if err != nil {
			r.Close()
			return nil, err
		}
	}
	f.began = r.After
	f.sorted.set(r.After)
	n.Go(func(ctx context.Context) { f.run(ctx, r) })
	if n.Cluster != nil {
		n.Go(f.standBy)
		n.Go(f.markLate)
	}
	// What was acknowledged before a declaration or change is sorted before it too, unless the live reader is far behind.
	n.Interests.AddCheck(func(ctx context.Context, _ *interest.Interest) error {
		_ = f.sorted.catchUp(ctx, svc, time.Second, f.subjects...)
		return nil
	})
	return f, nil
}

// awaitSorted waits a while for live subscribers to have all that is stored.
func (f *liveReader) awaitSorted(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if _, err := f.service.End(ctx); err != nil { // in a cluster, that commits what was on its way
		return err
	}
	return f.sorted.catchUp(ctx, f.service, 3*time.Second, f.subjects...)
}

// pace holds the door, and with it a flood's publishers, while live subscribers are far behind a sequence. It gives up
// soon, so that storing never depends on them.
func (f *liveReader) pace(sequence uint64) {
	const mostBehind, most = 5000, 200 * time.Millisecond
	for began := time.Now(); sequence > f.sorted.get()+mostBehind && time.Since(began) < most; {
		time.Sleep(time.Millisecond)
	}
}

// admit waits, for a second at most, until the live reader has time for more messages.
func (f *liveReader) admit(messages int) {
	for began := time.Now(); !f.headway.admit(time.Now(), messages, time.Since(began) > time.Second); {
		time.Sleep(time.Millisecond)
	}
}

func (f *liveReader) run(ctx context.Context, r *reader) {
	defer r.Close()
	for {
		b, err := r.read(ctx)
		if err != nil {
			return
		}
		if b.expired > 0 {
			f.service.reportExpired("live subscribers", b.expired)
			f.sorter.NotifyAll(wire.Notice{Kind: wire.NoticeGap, Reason: expiredReason, Lost: b.expired})
		}
		f.pass(ctx, b)
	}
}

// pass sorts the messages of a batch that have not been sorted yet.
func (f *liveReader) pass(ctx context.Context, b batch) {
	f.passing.Lock()
	defer f.passing.Unlock()
	sorted := f.sorted.get()
	if b.messages = slices.DeleteFunc(b.messages, func(s stored) bool { return s.sequence <= sorted }); len(b.messages) == 0 {
		return
	}
	f.awaitResets(ctx)
	began, newest := time.Now(), b.newest()
	f.headway.beginBatch()
	f.sort(b)
	f.headway.endBatch(began, time.Now(), time.Unix(0, newest), len(b.messages))
}

const expiredReason = "messages left the retained stream before they were sorted; raise --retain or retention.max_bytes"

func (svc *service) reportExpired(whose string, count uint64) {
	svc.expired.Add(count)
	svc.node.Log.Warn("dropped messages unsorted", "for", whose, "count", count, "reason", expiredReason)
}

func (f *liveReader) sort(b batch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	messages := make([]interest.Message, 0, len(b.messages))
	for _, s := range b.messages {
		if f.anyJoinsBefore(s.sequence) {
			f.sorter.Sort(messages...)
			messages = messages[:0]
			f.admitBefore(s.sequence)
		}
		switch {
		case isRemote(s.Subject) || wire.IsHistory(s.Subject) || f.predates(s):
		case isLoss(s.Msg):
			f.sorter.Sort(messages...)
			messages = messages[:0]
			f.sorter.NotifyAll(lossNotice(s))
		case wire.IsFromStream(s.Subject):
			if m, ok := f.service.decode(s.Msg); ok {
				messages = append(messages, interest.Message{Message: m, Sequence: s.sequence})
			}
		default:
			messages = append(messages, interest.Message{Message: published(s.Msg), Published: true, Sequence: s.sequence})
		}
	}
	f.sorter.Sort(messages...)
	if f.service.node.Cluster != nil {
		f.noteLate(b)
	}
	f.admitBefore(b.last() + 1)
	f.sorted.set(b.last())
}

func lossNotice(s stored) wire.Notice {
	if isLateMark(s) {
		return lateNotice
	}
	loss := readLoss(s)
	return wire.Notice{Kind: wire.NoticeGap, Reason: loss.Reason, Lost: loss.Count}
}

// predates reports whether a message was stored before this node started, so that subscribers may have had it. A consumer
// that is made on a copy of the stream that lags begins at the end of that copy, whatever time it was asked to begin at.
func (f *liveReader) predates(s stored) bool {
	return s.sequence <= f.backlog && stream.DeliveryOf(s.Msg).Stored < f.service.node.Started.UnixNano()
}

// join hands an interest that a replay has served up to a sequence over to the sorter, from the next one on. It reports
// false if the live reader is past that already. In a cluster it always does: each node's live reader stands somewhere else.
func (f *liveReader) join(id string, after uint64) bool {
	if f.service.node.Cluster != nil || f.sorted.get() > after {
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

func (f *liveReader) anyJoinsBefore(sequence uint64) bool {
	for after := range f.joining {
		if after < sequence {
			return true
		}
	}
	return false
}

func (f *liveReader) admitBefore(sequence uint64) {
	for after, ids := range f.joining {
		if after >= sequence {
			continue
		}
		for _, id := range ids {
			f.service.tellCaughtUp(id, after)
			f.service.node.Interests.Update(id, func(in *interest.Interest) { in.Replay = wire.Start{} })
		}
		delete(f.joining, after)
	}
}
