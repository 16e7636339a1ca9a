package durable

import (
	"context"
	"fmt"
	"math"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	redrivePage      = 500
	redrivePageBytes = 2 << 20
)

// redrive moves the dead letters that an interest has now to the back of its queue, whatever its quota.
func (k *keeper) redrive(ctx context.Context, caller access.Caller, name client.DurableName) (moved wire.Counted, _ error) {
	r, release, err := k.claim(ctx, caller, name)
	if err != nil {
		return moved, err
	}
	defer release()
	dead, err := k.service.node.Store.Open(ctx, wire.DeadStream)
	if err != nil {
		return moved, err
	}
	for last := dead.CachedInfo().State.LastSeq; ; {
		count, err := k.redriveSome(ctx, r, dead, last)
		if moved.Count += uint64(count); err != nil { //nolint:gosec // a length
			return moved, fmt.Errorf("after %d dead letters: %w; redrive again for the rest", moved.Count, err)
		}
		if count == 0 {
			k.service.node.Log.Info("redrove dead letters", "name", r.Name, "owner", r.Owner, "count", moved.Count, "by", caller.User)
			return moved, nil
		}
	}
}

// redriveSome moves a page of the dead letters up to a sequence. The batch that stores them says how far they reach, and
// they are deleted afterwards. So what a crash leaves of them is known, and none is moved twice.
func (k *keeper) redriveSome(ctx context.Context, r record, dead jetstream.Stream, last uint64) (int, error) {
	k.burying.Lock()
	defer k.burying.Unlock()
	if err := k.dropRedriven(ctx, r); err != nil {
		return 0, err
	}
	var letters []*jetstream.RawStreamMsg
	for after, bytes := uint64(0), 0; len(letters) < redrivePage && bytes < redrivePageBytes; {
		msg, err := k.service.node.Store.Next(ctx, dead, wire.DeadLetter(r.Owner, r.Name), after)
		if err != nil {
			return 0, err
		}
		if msg == nil || msg.Sequence > last {
			break
		}
		delete(msg.Header, wire.HeaderError)
		letters, after, bytes = append(letters, msg), msg.Sequence, bytes+len(msg.Data)+len(filter.NewHeader(msg.Header))
	}
	if len(letters) == 0 {
		return 0, nil
	}
	if k.service.disk.exhausted() {
		return 0, errNoDisk
	}
	err := k.change(ctx, r, func(ctx context.Context, m *member) error {
		if k.service.holds.active() {
			return errBackingUp
		}
		if err := m.measure(ctx, ""); err != nil {
			return err
		}
		for _, letter := range letters {
			message := filter.Message{Header: filter.NewHeader(letter.Header), Payload: letter.Data}
			k.writer.Add(m.subject, m.usage.appendOffset(stream.AppendCarried(nil, message.Header)), message.Payload)
			m.usage.add(size(&message), k.writer.ID())
			k.service.disk.spend(size(&message) + copyOverhead)
		}
		count := uint64(len(letters))
		m.stream.note(m.Name, func(t *losses) {
			t.Dead, t.Redriven, t.Unordered = t.Dead-min(t.Dead, count), letters[count-1].Sequence, math.MaxUint64
		})
		m.stream.feeds(m)
		if err := m.stream.commit(ctx, k.writer); err != nil {
			return err
		}
		m.stream.note(m.Name, func(t *losses) { t.Unordered = m.stream.revision }) // a journal may have come between
		return nil
	})
	if err != nil {
		return 0, err
	}
	return len(letters), nil
}

// dropRedriven deletes the dead letters that have been moved already. The caller holds burying.
func (k *keeper) dropRedriven(ctx context.Context, r record) error {
	var through uint64
	if err := k.withMember(ctx, r.Owner, r.Name, func(m *member) { through = m.stream.Losses[r.Name].Redriven }); err != nil || through == 0 {
		return err
	}
	moved := jetstream.StreamPurgeRequest{Subject: wire.DeadLetter(r.Owner, r.Name), Sequence: through + 1}
	if _, err := k.service.purge(ctx, wire.DeadStream, moved); err != nil {
		return err
	}
	return k.withMember(ctx, r.Owner, r.Name, func(m *member) { m.stream.note(m.Name, func(t *losses) { t.Redriven = 0 }) })
}

// purgeDead deletes an interest's dead letters, and returns how many there were.
func (k *keeper) purgeDead(ctx context.Context, r record) (uint64, error) {
	k.burying.Lock()
	defer k.burying.Unlock()
	count, err := k.service.purge(ctx, wire.DeadStream, jetstream.StreamPurgeRequest{Subject: wire.DeadLetter(r.Owner, r.Name)})
	if err != nil {
		return 0, err
	}
	return count, k.with(ctx, func(ctx context.Context, p *snapshot) error {
		if !p.has(r.Owner, r.Name) {
			return nil
		}
		p.streams[r.Owner].note(r.Name, func(t *losses) { t.Dead, t.Redriven = 0, 0 })
		return p.streams[r.Owner].commit(ctx, k.writer)
	})
}

// recountDead finds the dead letters that newer ones have pushed out of their stream, and counts them as dropped.
func (k *keeper) recountDead(ctx context.Context) error {
	k.burying.Lock()
	defer k.burying.Unlock()
	dead, err := k.service.node.Store.Open(ctx, wire.DeadStream)
	if err != nil || dead.CachedInfo().State.LastSeq == 0 {
		return err
	}
	info, err := stream.Persist(ctx, k.service.node.Store, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		return dead.Info(ctx, jetstream.WithSubjectFilter(wire.DeadPrefix+">"))
	})
	if err != nil {
		return err
	}
	return k.with(ctx, func(_ context.Context, p *snapshot) error {
		for _, r := range p.streams {
			for name, t := range r.Losses {
				if held := info.State.Subjects[wire.DeadLetter(r.owner, name)]; held < t.Dead {
					r.note(name, func(t *losses) { t.Dead, t.Dropped = held, t.Dropped+t.Dead-held })
					k.service.dropped.Add(t.Dead - held)
					k.service.node.Log.Warn("dropped dead letters", "name", name, "owner", r.owner, "count", t.Dead-held,
						"reason", "newer ones took their room; redrive or purge them sooner")
				}
			}
		}
		return nil
	})
}
