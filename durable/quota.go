package durable

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	tendEvery = 250 * time.Millisecond
	// saveEvery spaces the writes of a cursor that moves past messages which match nothing.
	saveEvery = 5 * time.Second
	logEvery  = 5 * time.Second
	// A full interest is measured this seldom, so that it costs the others next to nothing.
	measureEvery = 20 * time.Millisecond

	// copyOverhead is about what a copy takes on the disk besides the message.
	copyOverhead = 200

	// headerOffset holds how many messages and bytes the interest had stored before this one. JetStream counts a
	// subject's messages but not its bytes, which the offsets of the first and the last give.
	headerOffset = wire.HeaderOffset
)

type amount struct{ messages, bytes int64 }

func (a amount) plus(b amount) amount  { return amount{a.messages + b.messages, a.bytes + b.bytes} }
func (a amount) minus(b amount) amount { return amount{a.messages - b.messages, a.bytes - b.bytes} }

// usage is what an interest holds. Acknowledgements go straight to JetStream, so it only grows until it is measured again.
type usage struct {
	known bool
	// total is all that has been stored, and held what of it may be left.
	total, held amount
	// unsent is the part of both that is in the writer's batch, if that still has this id.
	unsent amount
	batch  string
	// fullAt is when measuring last found the interest full.
	fullAt time.Time
}

func size(m *filter.Message) int64 { return int64(len(m.Header) + len(m.Payload)) }

func (u *usage) add(bytes int64, batch string) {
	if u.batch != batch {
		u.batch, u.unsent = batch, amount{}
	}
	one := amount{1, bytes}
	u.total, u.held, u.unsent = u.total.plus(one), u.held.plus(one), u.unsent.plus(one)
}

func (u *usage) appendOffset(out []byte) []byte {
	out = strconv.AppendInt(append(out, headerOffset+": "...), u.total.messages, 10)
	return append(strconv.AppendInt(append(out, ' '), u.total.bytes, 10), "\r\n"...)
}

func offsetOf(msg *jetstream.RawStreamMsg) (offset amount) {
	_, _ = fmt.Sscan(msg.Header.Get(headerOffset), &offset.messages, &offset.bytes) // a stranger's message has none
	return offset
}

func (m *member) exceeds(a amount) bool { return a.messages > m.MaxMessages || a.bytes > m.MaxBytes }

// A lack is what keeps an interest from taking a message.
type lack uint8

const (
	lacksNothing lack = iota
	lacksQuota
	lacksDisk
)

// lacks says whether a message of so many bytes may be stored now. An interest that waits takes any one message when it
// is empty, or a message larger than its quota would stop it for good.
func (k *keeper) lacks(ctx context.Context, m *member, bytes int64) (lack, error) {
	u, disk := &m.usage, k.service.disk
	judge := func() lack {
		switch empty := u.held.messages == 0; {
		case m.exceeds(u.held.plus(amount{1, bytes})) && (m.WhenFull == wire.DropNew || m.WhenFull == wire.Wait && !empty):
			return lacksQuota
		case disk.exhausted(), disk.tight() && !empty && u.held.bytes+u.held.messages*copyOverhead >= disk.each(k.snapshot.members):
			return lacksDisk
		}
		return lacksNothing
	}
	if !u.known || judge() != lacksNothing && time.Since(u.fullAt) >= measureEvery {
		if err := m.measure(ctx, k.writer.ID()); err != nil {
			return lacksNothing, err
		}
		if judge() != lacksNothing {
			u.fullAt = time.Now()
		}
	}
	return judge(), nil
}

// measure asks the stream what the interest holds. Its bytes are exact unless messages of unlike sizes were acknowledged out of order.
func (m *member) measure(ctx context.Context, batch string) error {
	u, s := &m.usage, m.stream.userStream
	if u.batch != batch {
		u.unsent = amount{}
	}
	counts, err := s.held(ctx, m.Name)
	if err != nil {
		return err
	}
	count := int64(counts[m.subject]) //nolint:gosec // a count of stored messages
	u.held = u.unsent
	if count > 0 && !u.known {
		last, err := s.store.Last(ctx, s.js, m.subject)
		if err != nil {
			return err
		}
		if last != nil {
			u.total = offsetOf(last).plus(amount{1, int64(len(last.Data))})
		}
	}
	u.known = true
	if count == 0 {
		return nil
	}
	first, err := s.store.Next(ctx, s.js, m.subject, 0)
	if first == nil {
		return err
	}
	span := u.total.minus(u.unsent).minus(offsetOf(first))
	if count < span.messages {
		span.bytes = int64(float64(span.bytes) / float64(span.messages) * float64(count))
	}
	u.held = u.held.plus(amount{count, max(span.bytes, 0)})
	return nil
}

// tend does what must not hold up the pass: it trims, logs drops, and stores cursors that no batch has stored.
func (k *keeper) tend(ctx context.Context) {
	recheck := rate.Sometimes{Interval: saveEvery}
	for loop.Rest(ctx, tendEvery) {
		if k.service.node.Cluster != nil {
			recheck.Do(func() { k.findMissedStreams(ctx) })
		}
		if !k.service.disk.exhausted() {
			_ = k.settle(ctx, saveEvery) // the pass meets the same failure, and reports it
		}
	}
}

// settle brings the stored state up to date, but for cursors that have only moved and were stored within age.
func (k *keeper) settle(ctx context.Context, age time.Duration) error {
	keep := map[*member]int64{}
	err := k.with(ctx, func(ctx context.Context, p *snapshot) error {
		for _, r := range p.streams {
			for _, m := range r.members {
				k.logDrops(m)
				if m.WhenFull != wire.DropOld || !m.exceeds(m.usage.held) {
					continue
				}
				if err := m.measure(ctx, ""); err != nil {
					return err
				}
				if held := m.usage.held; m.exceeds(held) {
					keep[m] = max(1, min(m.MaxMessages, int64(float64(held.messages)*float64(m.MaxBytes)/float64(max(held.bytes, 1)))))
				}
			}
		}
		return k.save(ctx, age)
	})
	if err != nil || len(keep) == 0 {
		return err
	}
	for m, newest := range keep {
		err = errors.Join(err, k.trim(ctx, m, newest))
	}
	return errors.Join(err, k.with(ctx, func(ctx context.Context, _ *snapshot) error { return k.save(ctx, age) }))
}

// trim drops all but an interest's newest messages.
func (k *keeper) trim(ctx context.Context, m *member, newest int64) error {
	purged, err := k.service.purge(ctx, m.stream.name(), jetstream.StreamPurgeRequest{Subject: m.subject, Keep: uint64(newest)}) //nolint:gosec // at least 1
	if purged == 0 {
		return err
	}
	return k.withMember(ctx, m.stream.owner, m.stream.nameOf(m.subject), func(m *member) {
		m.queue.noteTrimmed()
		k.drop(m, purged, "it is full, so its oldest messages made room")
	})
}

// withMember runs work on an interest under the lock, if it is still there.
func (k *keeper) withMember(ctx context.Context, owner, name string, work func(*member)) error {
	return k.with(ctx, func(_ context.Context, p *snapshot) error {
		if r := p.streams[owner]; r != nil && r.members[name] != nil {
			work(r.members[name])
		}
		return nil
	})
}

func (k *keeper) logDrops(m *member) {
	if m.unlogged+m.unloggedDead+m.unloggedExpired == 0 || time.Since(m.loggedAt) < logEvery {
		return
	}
	log := k.service.node.Log.With("name", m.Name, "owner", m.Owner)
	if m.unlogged > 0 {
		log.Warn("dropped messages for a durable interest", "count", m.unlogged, "reason", m.why)
	}
	if m.unloggedDead > 0 {
		log.Warn("a durable interest has new dead letters", "count", m.unloggedDead, "see", wire.DeadLetter(m.Owner, m.Name))
	}
	if m.unloggedExpired > 0 {
		log.Warn("dropped messages unsorted", "for", "a durable interest that is behind", "count", m.unloggedExpired, "reason", expiredReason)
	}
	m.unlogged, m.unloggedDead, m.unloggedExpired, m.loggedAt = 0, 0, 0, time.Now()
}
