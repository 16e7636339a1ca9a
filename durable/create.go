package durable

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

// create stores a new interest. Until its record is stored it does not exist, and a crash leaves only what repair clears.
func (k *keeper) create(ctx context.Context, r record, in *interest.Interest, since time.Duration) error {
	if refusal := k.service.disk.refusal(); refusal != nil {
		return refusal
	}
	var began *snapshot
	m := &member{record: r, interest: in, usage: usage{known: true}}
	err := k.with(ctx, func(ctx context.Context, p *snapshot) error {
		if most := k.service.config.MaxDurables; p.members >= most {
			return wire.Errorf(wire.CodeLimit, "the site has its limit of %d durable interests; remove some, or raise retention.max_durables", most)
		}
		if p.has(r.Owner, r.Name) {
			return errInterrupted
		}
		began, m.stream = p, p.streams[r.Owner]
		if m.stream == nil {
			s, err := k.service.makeUserStream(ctx, r.Owner)
			if err != nil {
				return err
			}
			if len(s.records) > 0 {
				return fmt.Errorf("stream %s was written by another node; try again", s.name())
			}
			m.stream = p.open(s)
		}
		m.subject = m.stream.copySubject(r.Name)
		return nil
	})
	if err != nil {
		return err
	}
	var past *backfill
	if since > 0 {
		if past, err = k.startBackfill(ctx, began, m, since); err != nil {
			return errors.Join(err, k.abandon(ctx, m))
		}
		defer past.source.Close()
	}
	return k.with(ctx, func(ctx context.Context, p *snapshot) error {
		if p != began {
			return errInterrupted
		}
		info, err := k.service.info(ctx, wire.InboxStream)
		if err != nil {
			return err
		}
		r.After = info.State.LastSeq
		if past != nil && info.State.Msgs > 0 {
			if err := past.finish(ctx, r.After); err != nil {
				return fmt.Errorf("store the retained messages: %v", err) //nolint:errorlint // not a refusal: repair must clear them
			}
		}
		if len(m.stream.members) == 0 {
			m.stream.Sequence, m.stream.Through = r.After, ""
		}
		if err := m.stream.putConsumer(ctx, r); err != nil {
			return err
		}
		if err := m.stream.put(ctx, k.writer, r); err != nil {
			return err
		}
		if len(m.stream.members) == 0 {
			k.service.cleanDeliveries(ctx)
		}
		installed := k.install(m.stream, r, in)
		installed.usage, installed.unlogged, installed.why = m.usage, m.unlogged, m.why
		loop.Ring(k.added)
		return nil
	})
}

// abandon deletes what was stored for an interest that did not come to be.
func (k *keeper) abandon(ctx context.Context, m *member) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTime)
	defer cancel()
	return k.with(ctx, func(ctx context.Context, p *snapshot) error {
		if p.has(m.Owner, m.Name) {
			return nil // another node has made one of that name meanwhile
		}
		delete(m.stream.Losses, m.Name)
		return m.stream.clear(ctx, m.Name)
	})
}

// A backfill stores the retained messages that match a new interest, before the pass takes the interest on.
type backfill struct {
	keeper   *keeper
	snapshot *snapshot
	member   *member
	source   *reader
	sieve    sieve
}

// startBackfill does most of the work, taking the lock only to store each batch. What was published meanwhile is left
// for finish.
func (k *keeper) startBackfill(ctx context.Context, p *snapshot, m *member, since time.Duration) (*backfill, error) {
	source, err := k.service.readSince(ctx, time.Now().Add(-min(since, k.service.retain+time.Hour)))
	if err != nil {
		return nil, err
	}
	f := &backfill{keeper: k, snapshot: p, member: m, source: source}
	for {
		newest, err := k.service.newest(ctx)
		if err == nil && newest <= source.After+stream.BatchMessages {
			return f, nil
		}
		var copies []pendingCopy
		if err == nil {
			copies, err = f.next(ctx, math.MaxUint64)
		}
		if err == nil {
			err = k.with(ctx, func(ctx context.Context, _ *snapshot) error { return f.store(ctx, copies) })
		}
		if err != nil {
			source.Close()
			return nil, err
		}
	}
}

// finish stores the rest, up to a sequence. The caller holds the lock.
func (f *backfill) finish(ctx context.Context, through uint64) error {
	for f.source.After < through {
		copies, err := f.next(ctx, through)
		if err == nil {
			err = f.store(ctx, copies)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// next reads a batch, and returns the copies of its messages up to a sequence.
func (f *backfill) next(ctx context.Context, through uint64) ([]pendingCopy, error) {
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	b, err := f.source.read(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the retained messages: %w", err)
	}
	f.sieve.use(f.member.interest.Filter, f.keeper.service.node.Limits)
	var copies []pendingCopy
	for _, s := range b.messages {
		m, ok := f.keeper.service.decode(s.Msg)
		if !ok || s.sequence > through || f.member.Local && isRemote(s.Subject) {
			continue
		}
		if matches, costly := f.sieve.test(m); costly {
			return nil, wire.Errorf(wire.CodeLimit, "the filter takes too many steps on a retained message; simplify it, or raise limits.steps")
		} else if matches {
			copies = append(copies, pendingCopy{to: f.member, sequence: s.sequence, Message: &m})
		}
	}
	return copies, nil
}

func (f *backfill) store(ctx context.Context, copies []pendingCopy) error {
	if f.keeper.snapshot != f.snapshot {
		return errInterrupted
	}
	if refusal := f.keeper.service.disk.refusal(); refusal != nil {
		return refusal
	}
	f.member.stream.copies = copies
	return f.keeper.store(ctx, f.snapshot, f.member.stream, 0)
}
