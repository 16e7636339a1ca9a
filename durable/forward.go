package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/stream/source"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	mostForwarders = 256
	// headerForwardID is stored with a copy that is to be forwarded, and becomes its Nats-Msg-Id.
	headerForwardID = "Coppice-Forward-Id"
	// What has been forwarded is deleted, and the mark moved, at most this often.
	settleEvery = 100 * time.Millisecond
	// A forwarder remembers up to mostFound messages that it found in the stream. For foundTime its mark stays before them,
	// in case it restarts before it has met them all again.
	mostFound = 1_000_000
	foundTime = 10 * time.Minute

	// JetStream's errors for a message that is over the stream's max_msg_size, and for one that it could not store.
	codeTooLarge    jetstream.ErrorCode = 10054
	codeStoreFailed jetstream.ErrorCode = 10077
)

// A forwardMark is a place in the stream that an interest forwards to. Nothing that the interest holds, or has yet to
// sort, is there or before it.
type forwardMark struct {
	Stream   string `json:"stream"`
	Created  int64  `json:"created"`
	Sequence uint64 `json:"sequence"`
}

// A forwarder publishes an interest's copies to a user's stream, and then deletes them.
//
// It waits for each acknowledgement before the next message, since a stream that refuses one may take the one after. Each has
// an ID, but a stream remembers those only for minutes. So whenever the forwarder cannot know what was stored, after an error,
// a crash or a restore, it reads the stream from its mark on, and leaves out what it finds there.
type forwarder struct {
	keeper          *keeper
	id, owner, name string
	fed             chan struct{}
	// started belongs to the keeper's lock, and the rest to the forwarder's goroutine.
	started bool

	target
	// sent is the last copy that has been dealt with, and deleted the last that has been deleted.
	sent, deleted uint64
	// seen is how far the stream is known, and found has the IDs there that no copy has been matched with.
	seen       forwardMark
	found      map[string]struct{}
	foundUntil time.Time
	lines      []byte
}

var errRemoved = errors.New("the interest has been removed")

// forwardID names a copy. A message from a user's stream is named by its place there, which a restore does not change.
func forwardID(c pendingCopy) string {
	place := strconv.FormatUint(c.sequence, 10)
	if name := c.Header.Get(wire.HeaderStream); name != "" {
		place = wire.OwnerToken(name) + "." + c.Header.Get(wire.HeaderStreamSequence)
	}
	return fmt.Sprint(c.to.ID, ".", c.to.Rewinds, ".", place, ".", strconv.FormatInt(c.Time.UnixNano(), 36))
}

// aim finds the stream that a new interest is to forward to.
func (svc *service) aim(ctx context.Context, caller access.Caller, r *record) (mark forwardMark, err error) {
	policy := svc.node.Policy()
	if err := cmp.Or(policy.CheckForward(r.Owner, r.To), policy.CheckForward(caller.User, r.To)); err != nil {
		return mark, err
	}
	var to *source.Stream
	to, r.ToAttached, err = svc.hosts.either(ctx, "a stream that takes "+r.To, taking(r.To))
	if source.Absent(err) {
		return mark, wire.Errorf(wire.CodeBadRequest, "no stream takes %s; make one first, as with 'nats stream add NAME --subjects %[1]s'", r.To)
	}
	if err == nil {
		err = svc.hosts.vetTarget(ctx, r.To, to, r.ToAttached)
	}
	if err != nil {
		return mark, err
	}
	info := to.CachedInfo()
	return forwardMark{to.Name(), info.Created.UnixNano(), info.State.LastSeq}, nil
}

// forwarderOf returns the forwarder of an interest that has a To. The caller holds the lock.
func (k *keeper) forwarderOf(r record) *forwarder {
	if r.To != "" && k.forwarders[r.ID] == nil {
		k.forwarders[r.ID] = &forwarder{keeper: k, id: r.ID, owner: r.Owner, name: r.Name, fed: make(chan struct{}, 1), found: map[string]struct{}{}}
		loop.Ring(k.unstarted)
	}
	return k.forwarders[r.ID]
}

// forward runs the forwarders until ctx ends.
func (k *keeper) forward(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for ctx.Err() == nil {
		loop.Sleep(ctx, time.Hour, k.unstarted)
		k.mu.Lock()
		for _, f := range k.forwarders {
			if !f.started {
				f.started = true
				running.Go(func() { f.run(ctx) })
			}
		}
		k.mu.Unlock()
	}
}

func (f *forwarder) run(ctx context.Context) {
	k := f.keeper
	retry, warnings := loop.Backoff{First: retryPause / 4, Last: time.Second}, rate.Sometimes{Interval: time.Minute}
	for {
		before := f.sent
		err := f.follow(ctx)
		if errors.Is(err, errRemoved) || ctx.Err() != nil {
			break
		}
		if f.sent > before {
			retry.Reset()
		}
		warnings.Do(func() {
			k.service.node.Log.Warn("forwarding is held up; it loses nothing, and tries again", "name", f.name, "owner", f.owner, "reason", err)
		})
		_ = f.settle(ctx, wire.HeaderValue(err.Error())) // the next attempt meets the same failure
		retry.Wait(ctx)
	}
	if f.sent > f.deleted {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = f.settle(last, "") // or the next forwarder finds them in the stream
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.forwarders, f.id)
}

// withMember is the keeper's, for this interest alone.
func (f *forwarder) withMember(ctx context.Context, work func(*member)) error {
	found := errRemoved
	err := f.keeper.withMember(ctx, f.owner, f.name, func(m *member) {
		if m.ID == f.id {
			f.target, found = target{m.stream.userStream, m.record}, nil
			work(m)
		}
	})
	return cmp.Or(err, found)
}

// open returns the stream to forward to, if the owner may still publish there and that makes no loop.
func (f *forwarder) open(ctx context.Context) (*source.Stream, error) {
	svc := f.keeper.service
	if err := svc.node.Policy().CheckForward(f.owner, f.To); err != nil {
		return nil, err
	}
	to, err := ask(ctx, svc.hosts, f.ToAttached, taking(f.To))
	if source.Absent(err) {
		return nil, fmt.Errorf("no stream takes %s", f.To)
	}
	if err != nil {
		return nil, err
	}
	return to, svc.hosts.vetTarget(ctx, f.To, to, f.ToAttached)
}

// follow forwards until something fails.
func (f *forwarder) follow(ctx context.Context) error {
	svc := f.keeper.service
	if err := f.withMember(ctx, func(m *member) { f.seen = cmp.Or(f.seen, m.stream.Losses[f.name].Forwarded) }); err != nil {
		return err
	}
	to, err := f.open(ctx)
	if err == nil {
		err = f.findStored(ctx, to)
	}
	if err != nil {
		return err
	}
	store := svc.hosts.own
	if f.ToAttached {
		store = svc.hosts.attached
	}
	writer, err := store.NewWriter("forwarding")
	if err != nil {
		return err
	}
	defer writer.Close()
	policy, vetted, settled := svc.node.Policy(), time.Now(), time.Time{}
	for {
		msg, err := f.stream.store.Next(ctx, f.stream.js, f.stream.copySubject(f.name), f.sent)
		if msg != nil && (policy != svc.node.Policy() || time.Since(vetted) > vetEvery) {
			policy, vetted = svc.node.Policy(), time.Now()
			_, err = f.open(ctx)
		}
		if msg != nil && err == nil {
			err = f.send(ctx, writer, msg)
		}
		if err == nil && time.Since(settled) >= settleEvery {
			settled, err = time.Now(), f.settle(ctx, "")
		}
		switch {
		case err != nil:
			return err
		case msg == nil && f.sent > f.deleted:
			loop.Sleep(ctx, settleEvery, f.fed)
		case msg == nil:
			loop.Sleep(ctx, loop.UntilBeat(time.Second), f.fed)
		}
	}
}

// findStored notes the interest's messages that the stream has after what is known of it.
func (f *forwarder) findStored(ctx context.Context, to *source.Stream) error {
	info := to.CachedInfo()
	end := forwardMark{to.Name(), info.Created.UnixNano(), info.State.LastSeq}
	if f.seen.Stream != end.Stream || f.seen.Created != end.Created || f.seen.Sequence > end.Sequence {
		f.seen = forwardMark{end.Stream, end.Created, 0}
	}
	if f.seen == end {
		return nil
	}
	scan, warnings := source.Scan{After: f.seen.Sequence}, rate.Sometimes{First: 1}
	if info.Config.SubjectTransform == nil {
		scan.Subjects = []string{f.To}
	}
	scan.Visit = func(m stream.Stored) error {
		if id, own := strings.CutPrefix(m.Header.Get(jetstream.MsgIDHeader), f.id); own && len(f.found) < mostFound {
			f.found[id], f.foundUntil = struct{}{}, time.Now().Add(foundTime)
		} else if own {
			warnings.Do(func() {
				f.keeper.service.node.Log.Error("an interest has forwarded too many messages since its last record to know them all, and may repeat some with the same IDs",
					"name", f.name, "owner", f.owner, "after", m.Delivery.StreamSequence)
			})
		}
		return nil
	}
	err := to.Scan(ctx, scan)
	if err == nil {
		f.seen = end
	}
	return err
}

// send has a copy stored, or makes it a dead letter if it can never be.
func (f *forwarder) send(ctx context.Context, writer *stream.Writer, msg *jetstream.RawStreamMsg) error {
	id := msg.Header.Get(headerForwardID)
	if _, stored := f.found[strings.TrimPrefix(id, f.id)]; stored {
		delete(f.found, strings.TrimPrefix(id, f.id))
		f.sent = msg.Sequence
		return nil
	}
	header := maps.Clone(msg.Header)
	delete(header, headerForwardID)
	delete(header, headerOffset)
	f.lines = raw.AppendHeader(stream.AppendCarried(f.lines[:0], filter.NewHeader(header)), jetstream.MsgIDHeader, id)
	size, outpost := len(raw.HeaderStart)+len(f.lines)+len(raw.HeaderEnd)+len(msg.Data), f.keeper.service.node.Server.Outpost
	if f.ToAttached && !outpost.Fits(size) {
		return f.giveUp(ctx, msg, fmt.Sprintf("it has %d bytes with its headers, and the attached NATS has a max_payload of %d", size, outpost.MaxPayload()))
	}
	waiting, cancel := context.WithTimeout(ctx, askTime/2+time.Duration(size)*10*time.Microsecond)
	defer cancel()
	writer.Add(f.To, f.lines, msg.Data)
	ack, err := writer.Commit(waiting)
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	switch {
	case refused && (refusal.ErrorCode == codeTooLarge || refusal.ErrorCode == codeStoreFailed && strings.Contains(refusal.Description, "large")):
		return f.giveUp(ctx, msg, fmt.Sprintf("stream %s refuses it: %s", f.seen.Stream, refusal.Description))
	case refused:
		return fmt.Errorf("stream %s refuses messages: %s", f.seen.Stream, refusal.Description)
	case err != nil:
		return fmt.Errorf("stream %s does not answer: %w", f.seen.Stream, err)
	}
	f.sent = msg.Sequence
	if ack.Stream != f.seen.Stream || ack.Sequence <= f.seen.Sequence && !ack.Duplicate {
		f.seen = forwardMark{}
		return fmt.Errorf("%s now leads to another stream, %s", f.To, ack.Stream)
	}
	f.seen.Sequence = max(f.seen.Sequence, ack.Sequence)
	return nil
}

func (f *forwarder) giveUp(ctx context.Context, msg *jetstream.RawStreamMsg, reason string) error {
	err := f.keeper.bury(ctx, f.target, msg, wire.HeaderValue(reason))
	if err == nil {
		f.sent = msg.Sequence
	}
	return err
}

// settle deletes the copies that have been dealt with. Only then does it move the mark past them.
func (f *forwarder) settle(ctx context.Context, blocked string) error {
	if f.sent > f.deleted {
		done := jetstream.StreamPurgeRequest{Subject: f.stream.copySubject(f.name), Sequence: f.sent + 1}
		if _, err := f.keeper.service.purge(ctx, f.stream.name(), done); err != nil {
			return err
		}
		f.deleted = f.sent
	}
	return f.withMember(ctx, func(m *member) {
		now := m.stream.Losses[f.name]
		next := now
		if next.Blocked = blocked; f.seen.Stream != "" && (len(f.found) == 0 || time.Now().After(f.foundUntil)) {
			next.Forwarded = f.seen
		}
		if next != now {
			m.stream.note(f.name, func(t *losses) { *t = next })
		}
	})
}
