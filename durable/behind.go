package durable

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

// An interest that cannot take a message now falls behind: the pass leaves it out, and the cursor keeps its place in the
// inbox stream. It catches up from there in turns, and rejoins the pass when it reaches it. Beginning in the past, and
// being rewound, are just other ways to be behind.

const (
	// Acknowledgements go to JetStream, so a full interest's room is found by asking: soon after it filled, then ever less often.
	leastPoll = 4 * time.Millisecond
	mostPoll  = 500 * time.Millisecond
	// pollTime bounds the asking that is done in one hold of the lock.
	pollTime = 20 * time.Millisecond
	// A turn has a price, so an interest gets one when its workers have made half its room, or else after refillAfter.
	refillAfter = 250 * time.Millisecond
	// catchUpWait is how long a request that puts an interest behind waits for it to catch up or fill.
	catchUpWait = 10 * time.Second
)

// A stall is when an interest was found to have no room.
type stall struct {
	at   time.Time
	held int64
	// onDisk says that it was the disk that had none, and not the quota.
	onDisk bool
}

// position is the last message of the inbox that the pass has sorted for an interest, or left it out of.
func (m *member) position() uint64 {
	if m.stream.covers(m.stream.Sequence, m.Name) {
		return max(m.After, m.stream.Sequence)
	}
	return max(m.After, m.stream.whole())
}

func (m *member) isBehind() bool {
	_, behind := m.stream.Behind[m.Name]
	return behind
}

// fallBehind has an interest wait from a message on, which the pass is matching. Call it before that message's copies are
// queued: it takes effect in its place among the copies, so that a cursor which is stored midway is true.
func (k *keeper) fallBehind(m *member, sequence uint64) {
	m.stream.copies = append(m.stream.copies, pendingCopy{to: m, sequence: sequence})
}

// setBehind gives an interest a place of its own.
func (k *keeper) setBehind(m *member, after uint64) {
	m.stream.Behind[m.Name], m.stream.noted = after, true
	k.snapshot.matcher.Remove(m.pattern)
	loop.Ring(k.stirred)
}

// advance moves an interest that is behind, and returns it to the pass if it has caught up.
func (k *keeper) advance(m *member, to uint64) {
	end := m.position()
	m.stream.noted = true
	if to < end || m.interest.Suspended != "" {
		m.stream.Behind[m.Name] = min(to, end)
		return
	}
	delete(m.stream.Behind, m.Name)
	m.stall, m.overspent = nil, false
	k.snapshot.matcher.Remove(m.pattern)
	m.pattern = k.snapshot.matcher.Add(m.interest.Filter, m)
}

// stall has an interest wait for room, before a message.
func (k *keeper) stall(m *member, sequence uint64, onDisk bool) {
	m.stall = &stall{at: time.Now(), held: m.usage.held.messages, onDisk: onDisk}
	m.stream.pollPause, m.stream.pollAt = leastPoll, time.Now().Add(leastPoll)
	k.setBehind(m, sequence-1)
	if time.Since(m.stallLoggedAt) < 10*time.Minute {
		return
	}
	m.stallLoggedAt = time.Now()
	reason := "it is full; have its workers catch up, or raise its quota with 'coppice interest update'"
	if onDisk {
		reason = "the disk is short of room, so it gets a few messages at a time"
	}
	k.service.node.Log.Warn("a durable interest is waiting; it loses only what leaves the retained stream meanwhile",
		"name", m.Name, "owner", m.Owner, "reason", reason)
}

// catchUp gives turns to the interests that are behind, until ctx ends.
func (k *keeper) catchUp(ctx context.Context) {
	expiry, warnings := rate.Sometimes{Interval: time.Second}, rate.Sometimes{Interval: 30 * time.Second}
	var apart sync.WaitGroup
	defer apart.Wait()
	for ctx.Err() == nil {
		var next *turn
		pause := mostPoll
		err := k.with(ctx, func(ctx context.Context, p *snapshot) (err error) {
			if !k.service.disk.exhausted() {
				pause, err = k.findRoom(ctx, p)
				next = k.nextTurn(p)
			}
			return err
		})
		if pause <= mostPoll {
			expiry.Do(func() { k.findExpired(ctx) })
		}
		if next != nil && next.overspent {
			pause = 0
			apart.Go(func() { next.takeApart(ctx) })
		} else if err == nil && next != nil {
			pause, err = 0, next.take(ctx)
		}
		if err != nil && ctx.Err() == nil {
			warnings.Do(func() { k.service.node.Log.Warn("catching up is held up, and is tried again", "error", err) })
			loop.Rest(ctx, retryPause)
		} else if pause > 0 {
			loop.Sleep(ctx, pause, k.stirred)
		}
	}
}

// findRoom ends the stalls that are over. It returns the time until it next has work, which is long if nobody is behind.
func (k *keeper) findRoom(ctx context.Context, p *snapshot) (time.Duration, error) {
	began, pause := time.Now(), time.Hour
	for _, r := range p.streams {
		if len(r.Behind) == 0 {
			continue
		}
		if r.pollAt.Before(began) && time.Since(began) < pollTime {
			if err := k.pollStalls(ctx, r); err != nil {
				return 0, err
			}
			r.pollPause = min(max(2*r.pollPause, leastPoll), mostPoll)
			r.pollAt = time.Now().Add(r.pollPause)
		}
		pause = min(pause, max(time.Until(r.pollAt), time.Millisecond))
	}
	return pause, nil
}

func (k *keeper) pollStalls(ctx context.Context, r *openStream) error {
	var stalled []*member
	for name := range r.Behind {
		if m := r.members[name]; m.stall != nil {
			stalled = append(stalled, m)
		}
	}
	if len(stalled) == 0 {
		return nil
	}
	name := "*"
	if len(stalled) == 1 {
		name = stalled[0].Name
	}
	counts, err := r.held(ctx, name)
	if err != nil {
		return err
	}
	for _, m := range stalled {
		held, was := int64(counts[m.subject]), m.stall //nolint:gosec // a count of stored messages
		if held <= was.held/2 || held < was.held && time.Since(was.at) >= refillAfter || was.onDisk && !k.service.disk.tight() {
			m.stall, m.usage.fullAt = nil, time.Time{}
		}
	}
	return nil
}

// findExpired reports the messages that have left the inbox stream while an interest waited for them.
func (k *keeper) findExpired(ctx context.Context) {
	asking, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	info, err := k.service.info(asking, wire.InboxStream)
	if err != nil || info.State.FirstSeq == 0 {
		return // a turn finds them too
	}
	_ = k.with(ctx, func(_ context.Context, p *snapshot) error { // likewise
		for _, r := range p.streams {
			k.expire(r, 0, info.State.FirstSeq-1)
		}
		return nil
	})
}

// expire moves a user's interests that are behind past the messages after one sequence and through another, which have gone.
func (k *keeper) expire(r *openStream, from, through uint64) {
	most := uint64(0)
	for name, after := range r.Behind {
		m := r.members[name]
		if to := min(through, m.position()); after >= from && to > after {
			r.note(name, func(t *losses) { t.Expired, t.Vague = t.Expired+to-after, true })
			m.unloggedExpired, most = m.unloggedExpired+to-after, max(most, to-after)
			k.advance(m, to)
		}
	}
	k.service.expired.Add(most)
}

// awaitCaughtUp gives an interest some time to catch up as far as it can, so that its counts are worth reporting.
func (k *keeper) awaitCaughtUp(ctx context.Context, r record) {
	pauses := loop.Backoff{First: time.Millisecond, Last: 50 * time.Millisecond}
	for began := time.Now(); time.Since(began) < catchUpWait; {
		moving := false
		err := k.withMember(ctx, r.Owner, r.Name, func(m *member) { moving = m.isBehind() && m.stall == nil && m.interest.Suspended == "" })
		if err != nil || !moving || !pauses.Wait(ctx) {
			return
		}
	}
}
