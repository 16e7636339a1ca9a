package durable

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// headerRoom is more than the headers that a copy gains. JetStream stores at most math.MaxUint16 bytes of headers.
	headerRoom = 512
	// A batch costs several syncs however small it is, and publishers wait for the same disk. So while the pass keeps up,
	// it rests for restFactor times what a batch took, and at most mostRest.
	restFactor = 8
	mostRest   = 50 * time.Millisecond
)

// A duplicate is a message that is to be stored for one interest.
type duplicate struct {
	to       *member
	sequence uint64
	*filter.Message
}

// run sorts until ctx ends.
func (k *keeper) run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		before := k.sorted.get()
		err := k.follow(ctx)
		if k.sorted.get() != before {
			failures = 0
		}
		if err != nil && ctx.Err() == nil {
			if failures%120 == 0 {
				k.inbox.host.Log.Warn("durable sorting is held up; it loses nothing, and tries again", "error", err)
			}
			failures++
			beat.Rest(ctx, retryPause)
		}
	}
}

// follow sorts for as long as one picture holds and has interests.
func (k *keeper) follow(ctx context.Context) error {
	var followed *picture
	var after uint64
	var wanted bool
	if err := k.with(ctx, func(_ context.Context, p *picture) error {
		followed = p
		after, wanted = p.start()
		return nil
	}); err != nil {
		return err
	}
	if k.busy.Store(wanted); !wanted {
		select {
		case <-k.added:
		case <-ctx.Done():
		}
		return nil
	}
	k.sorted.set(after)
	source := k.inbox.readAfter(after)
	defer source.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(followed.discarded, cancel)()
	for wanted {
		b, err := source.read(ctx)
		for err == nil && k.inbox.disk.exhausted() { // the messages are safe where they are
			beat.Rest(ctx, retryPause)
			err = ctx.Err()
		}
		if err != nil {
			return nil //nolint:nilerr // the keeper is stopping, or has another picture
		}
		began := time.Now()
		if err := k.with(ctx, func(ctx context.Context, p *picture) error {
			if wanted = p == followed && p.members > 0; !wanted {
				return nil
			}
			return k.sort(ctx, p, b)
		}); err != nil {
			return err
		}
		if len(b.messages) < batchMessages && !source.behind {
			beat.Rest(ctx, min(restFactor*time.Since(began), mostRest))
		}
	}
	return nil
}

// sort stores each message of a batch for the interests that it matches, and moves the cursors past it.
func (k *keeper) sort(ctx context.Context, p *picture, b batch) error {
	if b.expired > 0 {
		k.noteExpired(p, b)
	}
	if !p.rested.IsZero() {
		p.matcher.Idle(time.Since(p.rested))
	}
	decoded := make([]filter.Message, len(b.messages))
	for i, s := range b.messages {
		var ok bool
		if decoded[i], ok = k.inbox.decode(s.Msg); ok {
			k.match(p, s, &decoded[i])
		}
	}
	p.rested = time.Now()
	for _, r := range p.racks {
		if err := k.store(ctx, p, r, b.last()); err != nil {
			return err
		}
	}
	k.sorted.set(b.last())
	return nil
}

// match queues the copies of one message. One that cannot be read has none: the live sorter rejects it.
func (k *keeper) match(p *picture, s stored, m *filter.Message) {
	matched, err := p.matcher.Match(*m)
	if err != nil {
		return
	}
	if len(matched) > 1 {
		slices.SortFunc(matched, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })
	}
	for _, to := range matched {
		if s.sequence > to.After && !to.rack.covers(s.sequence, to.Name) && (!to.Local || !isRemote(s.Subject)) {
			to.rack.copies = append(to.rack.copies, duplicate{to, s.sequence, m})
		}
	}
	for _, costly := range slices.Clone(p.matcher.Costly()) {
		k.suspend(costly.rack, costly.record, costlyReason)
		k.install(costly.rack, costly.record, costly.interest)
	}
}

func (k *keeper) noteExpired(p *picture, b batch) {
	missed := false
	for _, r := range p.racks {
		for _, m := range r.members {
			if unread := b.last() - min(b.last(), max(r.whole(), m.After)); unread > uint64(len(b.messages)) {
				missed = true
				r.note(m.Name, func(t *tally) { t.Vague = true })
			}
		}
	}
	if missed {
		k.inbox.reportExpired("durable interests", b.expired)
	}
}

// store writes a rack's queued copies, and moves its cursor to through. With 0 the cursor stays, for copies from the past.
func (k *keeper) store(ctx context.Context, p *picture, r *rack, through uint64) error {
	copies, w := r.copies, p.writer
	r.copies = r.copies[:0]
	defer clear(copies)
	w.begin()
	for _, c := range copies {
		if admitted, err := k.admit(ctx, c); err != nil {
			return err
		} else if !admitted {
			continue
		}
		p.lines = r.appendLines(p.lines[:0], c)
		w.add(c.to.subject, p.lines, c.Payload)
		k.inbox.copied.Add(1)
		c.to.usage.add(size(c.Message), w.id)
		if w.full() {
			if through > 0 {
				r.Sequence, r.Through = c.sequence, c.to.Name
			}
			if err := r.commit(ctx, w); err != nil {
				return err
			}
			w.begin()
		}
	}
	if through >= r.Sequence && len(r.members) > 0 && through > 0 {
		r.Sequence, r.Through = through, ""
	}
	if w.count == 0 {
		return nil
	}
	return r.commit(ctx, w)
}

// admit reports whether a copy is to be stored, and counts it as dropped if not.
func (k *keeper) admit(ctx context.Context, c duplicate) (bool, error) {
	m := c.to
	m.interest.Counters.Matched.Add(1)
	if len(c.Header)+headerRoom > math.MaxUint16 || size(c.Message)+headerRoom > k.picture.maxPayload {
		k.drop(m, 1, "a message or its headers left no room for the headers that a durable interest adds")
		return false, nil
	}
	fits, err := m.fits(ctx, size(c.Message), k.picture.writer.id)
	if err == nil && !fits {
		k.drop(m, 1, "it is full; have its workers catch up, or raise its quota with 'coppice interest update'")
	}
	return fits, err
}

func (k *keeper) drop(m *member, count uint64, why string) {
	k.inbox.dropped.Add(count)
	m.interest.Counters.Dropped.Add(count)
	m.unlogged, m.why = m.unlogged+count, why
	m.rack.note(m.Name, func(t *tally) {
		t.Dropped += count
		t.Untold += count
		t.Vague = t.Vague || m.WhenFull == wire.DropOld // the message that told of an earlier loss may be among these
	})
}

// appendLines appends the header lines of a copy.
func (r *rack) appendLines(out []byte, c duplicate) []byte {
	_, lines, _ := bytes.Cut(c.Header, []byte("\n"))
	for line := range bytes.Lines(lines) {
		name, value, named := bytes.Cut(line, []byte(":"))
		switch name = bytes.TrimSpace(name); {
		case bytes.EqualFold(name, []byte("Nats-Msg-Id")):
			out = append(append(out, wire.HeaderMsgID+":"...), value...)
		case named && !bytes.EqualFold(name[:min(len(name), 5)], []byte("Nats-")): // an interceptor must not instruct JetStream either
			out = append(out, line...)
		}
	}
	out = append(strconv.AppendUint(append(out, wire.HeaderSequence+": "...), c.sequence, 10), "\r\n"...)
	out = c.to.usage.appendOffset(out)
	if len(r.Tallies) == 0 {
		return out
	}
	if t := r.Tallies[c.to.Name]; t.Untold > 0 || t.Vague {
		if t.Vague {
			t.Untold = 0
		}
		out = append(strconv.AppendUint(append(out, wire.HeaderLost+": "...), t.Untold, 10), "\r\n"...)
		r.note(c.to.Name, func(t *tally) { t.Untold, t.Vague = 0, false })
	}
	return out
}
