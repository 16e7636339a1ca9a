package durable

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// A batch costs several syncs however small it is, and publishers wait for the same disk. So while the pass keeps up,
	// it rests for restFactor times what a batch took, and at most mostRest.
	restFactor = 8
	mostRest   = 50 * time.Millisecond
)

// A pendingCopy is a message that is to be stored for one interest. With no message and no loss, it is where the interest
// falls behind.
type pendingCopy struct {
	to       *member
	sequence uint64
	*filter.Message
	// loss, if set, stands in the place of the message.
	loss *node.RemoteLoss
}

// run sorts until ctx ends.
func (k *keeper) run(ctx context.Context) {
	retry, warnings := loop.Backoff{First: retryPause / 4, Last: retryPause}, rate.Sometimes{Interval: 30 * time.Second}
	for ctx.Err() == nil {
		err := k.follow(ctx)
		if err == nil || ctx.Err() != nil {
			retry.Reset()
			continue
		}
		warnings.Do(func() {
			k.service.node.Log.Warn("durable sorting is held up; it loses nothing, and tries again", "error", err)
		})
		retry.Wait(ctx)
	}
}

// follow sorts for as long as one snapshot holds and has interests.
func (k *keeper) follow(ctx context.Context) error {
	var followed *snapshot
	var after uint64
	var wanted bool
	if err := k.with(ctx, func(_ context.Context, p *snapshot) error {
		followed = p
		after, wanted = p.start()
		return nil
	}); err != nil {
		return err
	}
	k.busy.Store(wanted)
	if !wanted {
		select {
		case <-k.added:
		case <-ctx.Done():
		}
		return nil
	}
	k.sorted.set(after)
	source := k.service.readAfter(after)
	defer source.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(followed.discarded, cancel)()
	for wanted {
		b, err := source.read(ctx)
		for err == nil && k.service.disk.exhausted() { // the messages are safe where they are
			loop.Rest(ctx, retryPause)
			err = ctx.Err()
		}
		if err != nil {
			return nil //nolint:nilerr // the keeper is stopping, or has another snapshot
		}
		began := time.Now()
		if err := k.with(ctx, func(ctx context.Context, p *snapshot) error {
			wanted = p == followed && p.members > 0
			if !wanted {
				return nil
			}
			return k.sort(ctx, p, b)
		}); err != nil {
			return err
		}
		if len(b.messages) < stream.BatchMessages && !source.behind {
			loop.Rest(ctx, min(restFactor*time.Since(began), mostRest))
		}
	}
	return nil
}

// sort stores each message of a batch for the interests that it matches, and moves the cursors past it.
func (k *keeper) sort(ctx context.Context, p *snapshot, b batch) error {
	if b.expired > 0 {
		k.noteExpired(p, b)
	}
	decoded := make([]filter.Message, len(b.messages))
	for i, s := range b.messages {
		if m, ok := k.service.decode(s.Msg); ok {
			decoded[i] = m
			k.match(p, s, &decoded[i])
		} else if isLoss(s.Msg) {
			p.queueLoss(s)
		}
	}
	for _, r := range p.streams {
		err := k.store(ctx, r, r.copies, true)
		clear(r.copies)
		r.copies = r.copies[:0]
		if err != nil {
			return err
		}
		if b.last() >= r.Sequence && len(r.members) > 0 {
			r.Sequence, r.Through = b.last(), ""
		}
		if k.writer.Len() > 0 {
			if err := r.commit(ctx, k.writer); err != nil {
				return err
			}
		}
	}
	k.sorted.set(b.last())
	return nil
}

// match queues the copies of one message. One that cannot be read has none: the live sorter rejects it.
func (k *keeper) match(p *snapshot, s stored, m *filter.Message) {
	var matched []*member
	var err error
	if isPaged(s.Subject) {
		matched, err = p.matcher.Match(*m)
	} else {
		matched, err = p.matcher.MatchAt(*m, time.Unix(0, stream.DeliveryOf(s.Msg).Stored))
	}
	if err != nil {
		return
	}
	for _, costly := range p.costly {
		k.suspend(costly.stream, costly.record, sorter.CostlyReason)
		k.install(costly.stream, costly.record, costly.interest)
		k.fallBehind(costly, s.sequence)
	}
	for _, m := range p.overspent {
		m.overspent = true
		k.fallBehind(m, s.sequence)
	}
	p.costly, p.overspent = nil, nil
	if len(matched) > 1 {
		slices.SortFunc(matched, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })
	}
	for _, to := range matched {
		if to.awaits(s) {
			to.stream.copies = append(to.stream.copies, pendingCopy{to: to, sequence: s.sequence, Message: m})
		}
	}
}

// awaits reports whether a stored message is for an interest, if it matches.
func (m *member) awaits(s stored) bool {
	return s.sequence > m.After && !m.stream.covers(s.sequence, m.Name) && m.takes(s.Subject)
}

// takes reports whether an interest is for what the inbox stream has on a subject.
func (r *record) takes(subject string) bool {
	return (!r.Local || !isRemote(subject)) && !slices.Contains(r.Skips, subject)
}

// queueLoss gives a loss of another site's or a source's messages its place among the copies of the interests that it names.
func (p *snapshot) queueLoss(s stored) {
	loss := readLoss(s)
	for _, r := range p.streams {
		for _, name := range slices.Sorted(maps.Keys(r.members)) {
			if to := r.members[name]; to.awaits(s) && loss.Concerns(to.ID) {
				r.copies = append(r.copies, pendingCopy{to: to, sequence: s.sequence, loss: loss})
			}
		}
	}
}

func readLoss(s stored) *node.RemoteLoss {
	loss := new(node.RemoteLoss)
	_ = json.Unmarshal(s.Data, loss) // one that cannot be read is a loss of unknown size, for all
	slices.Sort(loss.Interests)
	return loss
}

func (k *keeper) noteExpired(p *snapshot, b batch) {
	missed := false
	for _, r := range p.streams {
		for _, m := range r.members {
			if unread := b.last() - min(b.last(), max(r.whole(), m.After)); unread > uint64(len(b.messages)) && !m.isBehind() {
				missed = true
				r.note(m.Name, func(t *losses) { t.Vague = true })
			}
		}
	}
	if missed {
		k.service.reportExpired("durable interests", b.expired)
	}
}

// store adds copies to the writer's batch, and commits that whenever it is full. The caller commits the rest. In the pass
// the stream's cursor moves with the copies, and otherwise each interest's own place does.
func (k *keeper) store(ctx context.Context, r *openStream, copies []pendingCopy, inPass bool) error {
	p, w, disk, batched := k.snapshot, k.writer, k.service.disk, int64(0)
	for _, c := range copies {
		m := c.to
		if m.stall != nil || inPass && m.isBehind() {
			continue
		}
		admitted, err := k.admit(ctx, c)
		if err != nil {
			return err
		}
		if !inPass && m.stall == nil {
			r.Behind[m.Name] = c.sequence
		}
		if !admitted {
			continue
		}
		p.lines = r.appendLines(p.lines[:0], c)
		w.Add(m.subject, p.lines, c.Payload)
		k.service.copied.Add(1)
		m.usage.add(size(c.Message), w.ID())
		r.feeds(m)
		disk.spend(size(c.Message) + copyOverhead)
		if batched += size(c.Message) + copyOverhead; w.Full() || batched >= disk.batchBytes() {
			if batched = 0; inPass {
				r.Sequence, r.Through = c.sequence, m.Name
			}
			if err := r.commit(ctx, w); err != nil {
				return err
			}
		}
	}
	return nil
}

// admit reports whether a copy is to be stored. If not, it is counted as dropped, or its interest waits for it.
func (k *keeper) admit(ctx context.Context, c pendingCopy) (bool, error) {
	m := c.to
	if c.loss != nil {
		k.drop(m, c.loss.Count, c.loss.Reason)
		m.stream.note(m.Name, func(t *losses) { t.Vague = t.Vague || c.loss.Count == 0 })
		return false, nil
	}
	if c.Message == nil {
		k.setBehind(m, max(c.sequence-1, m.position()))
		return false, nil
	}
	if tooLarge := k.service.node.Store.Fits(c.Header, c.Payload); tooLarge != nil {
		m.interest.Counters.Matched.Add(1)
		k.drop(m, 1, tooLarge.Error())
		return false, nil
	}
	lack, err := k.lacks(ctx, m, size(c.Message))
	switch {
	case err != nil:
		return false, err
	case lack == lacksDisk, lack == lacksQuota && m.WhenFull == wire.Wait:
		k.stall(m, c.sequence, lack == lacksDisk)
		return false, nil
	case lack == lacksQuota:
		k.drop(m, 1, "it is full; have its workers catch up, or raise its quota with 'coppice interest update'")
	}
	m.interest.Counters.Matched.Add(1)
	return lack == lacksNothing, nil
}

func (k *keeper) drop(m *member, count uint64, why string) {
	k.service.dropped.Add(count)
	m.interest.Counters.Dropped.Add(count)
	m.unlogged, m.why = m.unlogged+count, why
	m.stream.note(m.Name, func(t *losses) {
		t.Dropped += count
		t.Untold += count
		t.Vague = t.Vague || m.WhenFull == wire.DropOld // the message that told of an earlier loss may be among these
	})
}

// appendLines appends the header lines of a copy.
func (r *openStream) appendLines(out []byte, c pendingCopy) []byte {
	out = stream.AppendCarried(out, c.Header)
	if id := c.Header.Get(jetstream.MsgIDHeader); id != "" {
		out = raw.AppendHeader(out, wire.HeaderMsgID, id)
	}
	out = append(strconv.AppendUint(append(out, wire.HeaderSequence+": "...), c.sequence, 10), "\r\n"...)
	out = c.to.usage.appendOffset(out)
	if c.to.To != "" {
		out = raw.AppendHeader(out, headerForwardID, forwardID(c))
	}
	if c.to.Queue { // for the takers' filters
		out = wire.AppendTime(out, c.Time)
	}
	if len(r.Losses) == 0 {
		return out
	}
	if t := r.Losses[c.to.Name]; t.Untold > 0 || t.Vague {
		if t.Vague {
			t.Untold = 0
		}
		out = append(strconv.AppendUint(append(out, wire.HeaderLost+": "...), t.Untold, 10), "\r\n"...)
		r.note(c.to.Name, func(t *losses) { t.Untold, t.Vague = 0, false })
	}
	return out
}
