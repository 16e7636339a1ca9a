package durable

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/durable/internal/dispatch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	exhaustedAdvisories = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.*.*"
	// Advisories are not stored, so a sweep looks for the messages whose advisory was missed. It waits between looking
	// and acting, since an acknowledged message takes a moment to leave the stream.
	sweepEvery  = 30 * time.Second
	sweepSettle = 2 * time.Second

	keptPageMessages = 200
	keptPayloadBytes = 2 << 20
)

var errNoDisk = wire.Errorf(wire.CodeFull, "the broker's disk is full; make room, and try again")

// A floor is the sequence up to which no worker will see a message of an interest again.
type floor struct {
	target
	sequence uint64
}

// A target is a durable interest, as it can be used outside the lock.
type target struct {
	stream *userStream
	record
}

// targets returns all the interests.
func (k *keeper) targets(ctx context.Context) (all []target) {
	_ = k.with(ctx, func(_ context.Context, p *snapshot) error { // without a snapshot there are none for now
		for _, r := range p.streams {
			for _, stored := range r.records {
				all = append(all, target{r.userStream, stored})
			}
		}
		return nil
	})
	return all
}

// buryDead moves the messages that have reached their delivery limit to their dead-letter subjects.
func (k *keeper) buryDead(ctx context.Context) {
	log := k.service.node.Log
	advisories := make(chan *nats.Msg, 16384)
	if sub, err := k.service.conn.ChanSubscribe(exhaustedAdvisories, advisories); err == nil {
		defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	var floors []floor
	for {
		var err error
		select {
		case advisory := <-advisories:
			err = k.buryAdvised(ctx, advisory.Data)
		case <-timer.C:
			if len(floors) > 0 {
				floors, err = nil, k.buryBelow(ctx, floors)
			} else {
				floors, err = k.suspectFloors(ctx)
				err = errors.Join(err, k.recountDead(ctx))
			}
			timer.Reset(sweepEvery)
			if len(floors) > 0 {
				timer.Reset(sweepSettle)
			}
		case <-ctx.Done():
			return
		}
		if err != nil && ctx.Err() == nil {
			log.Warn("could not move a dead letter; it stays where it is for now", "error", err)
		}
	}
}

func (k *keeper) buryAdvised(ctx context.Context, body []byte) error {
	var advisory struct {
		Stream   string `json:"stream"`
		Consumer string `json:"consumer"`
		Sequence uint64 `json:"stream_seq"`
	}
	if err := json.Unmarshal(body, &advisory); err != nil || !strings.HasPrefix(advisory.Stream, wire.DurableStream("")) {
		return err
	}
	t, msg, err := k.findCopy(ctx, advisory.Stream, advisory.Consumer, advisory.Sequence)
	if msg == nil {
		return err
	}
	return k.buryExhausted(ctx, t, msg)
}

// findCopy returns the message that JetStream knows by these names and this sequence, or nil if it has gone.
func (k *keeper) findCopy(ctx context.Context, streamName, name string, sequence uint64) (t target, _ *jetstream.RawStreamMsg, _ error) {
	if err := k.with(ctx, func(_ context.Context, p *snapshot) error {
		for _, r := range p.streams {
			if m := r.members[name]; m != nil && r.name() == streamName {
				t = target{r.userStream, m.record}
			}
		}
		return nil
	}); err != nil || t.stream == nil {
		return t, nil, err
	}
	msg, err := t.stream.store.Next(ctx, t.stream.js, t.stream.copySubject(name), sequence-1)
	if msg == nil || msg.Sequence != sequence {
		return t, nil, err
	}
	return t, msg, nil
}

// suspectFloors finds the interests that hold more than their consumers count.
func (k *keeper) suspectFloors(ctx context.Context) ([]floor, error) {
	byStream := map[*userStream][]target{}
	for _, t := range k.targets(ctx) {
		byStream[t.stream] = append(byStream[t.stream], t)
	}
	floors := []floor{}
	for s, targets := range byStream {
		consumers, err := s.consumers(ctx)
		if err != nil {
			return nil, err
		}
		held, err := s.held(ctx, "*")
		if err != nil {
			return nil, err
		}
		for _, t := range targets {
			switch info := consumers[t.Name]; {
			case info == nil:
				k.putDown() // reading the user streams again brings the consumer back
				return nil, nil
			case t.Queue, held[s.copySubject(t.Name)] <= info.NumPending+uint64(max(info.NumAckPending, 0)):
			case info.NumAckPending == 0:
				floors = append(floors, floor{t, info.Delivered.Stream})
			default:
				floors = append(floors, floor{t, info.AckFloor.Stream})
			}
		}
	}
	return floors, nil
}

func (k *keeper) buryBelow(ctx context.Context, floors []floor) (err error) {
	for _, floor := range floors {
		t := floor.target
		for after := uint64(0); ; {
			msg, readErr := t.stream.store.Next(ctx, t.stream.js, t.stream.copySubject(t.Name), after)
			if msg == nil || msg.Sequence > floor.sequence {
				err = errors.Join(err, readErr)
				break
			}
			if buryErr := k.buryExhausted(ctx, t, msg); buryErr != nil {
				err = errors.Join(err, buryErr)
				break
			}
			after = msg.Sequence
		}
	}
	return err
}

// buryExhausted stores a dead letter before it deletes the original, so a crash between the two loses nothing.
func (k *keeper) buryExhausted(ctx context.Context, t target, msg *jetstream.RawStreamMsg) error {
	if err := k.bury(ctx, t, msg, dispatch.Exhausted(t.MaxDeliver)); err != nil {
		return err
	}
	return t.stream.delete(ctx, msg.Sequence)
}

// bury stores a message as a dead letter.
func (k *keeper) bury(ctx context.Context, t target, msg *jetstream.RawStreamMsg, reason string) error {
	if k.service.disk.exhausted() {
		return errNoDisk
	}
	k.burying.Lock()
	defer k.burying.Unlock()
	subject := wire.DeadLetter(t.Owner, t.Name)
	delete(msg.Header, headerOffset)
	delete(msg.Header, wire.HeaderLost)
	lines := stream.AppendCarried(nil, filter.NewHeader(msg.Header))
	lines = raw.AppendHeader(lines, wire.HeaderError, reason)
	lines = raw.AppendHeader(lines, jetstream.MsgIDHeader, fmt.Sprint(t.ID, ".", msg.Sequence))
	ack, err := stream.Persist(ctx, k.service.node.Store, func(ctx context.Context) (jetstream.PubAck, error) {
		k.letters.Add(subject, lines, msg.Data)
		return k.letters.Commit(ctx)
	})
	if err != nil {
		return fmt.Errorf("store on %s: %w", subject, err)
	}
	if !ack.Duplicate {
		k.service.dead.Add(1)
		err = k.withMember(ctx, t.Owner, t.Name, func(m *member) {
			m.stream.note(m.Name, func(t *losses) { t.Dead++ })
			m.unloggedDead++
		})
	}
	return err
}

func (k *keeper) listDead(ctx context.Context, caller access.Caller, query wire.DeadQuery) (operator.KeptList, error) {
	r, err := k.find(ctx, caller, client.DurableName{Name: query.Name, Owner: query.Owner})
	if err != nil {
		return operator.KeptList{}, err
	}
	return k.service.listKept(ctx, wire.DeadStream, wire.DeadLetter(r.Owner, r.Name), query.After)
}

func (svc *service) listRejected(ctx context.Context, caller access.Caller, query wire.KeptQuery) (operator.KeptList, error) {
	if caller.Bound != nil {
		return operator.KeptList{}, wire.Errorf(wire.CodeForbidden, "rejected messages cannot be read, so they cannot be held to your user's filter")
	}
	return svc.listKept(ctx, wire.RejectedStream, wire.Rejected, query.After)
}

func (svc *service) listKept(ctx context.Context, name, subject string, after uint64) (operator.KeptList, error) {
	js, err := svc.node.Store.Open(ctx, name)
	if err != nil {
		return operator.KeptList{}, err
	}
	mostPayload := min(keptPayloadBytes, int(svc.conn.MaxPayload()/4))
	page := node.NewPage[client.Kept](keptPageMessages, node.ReplyBytes)
	for !page.Full() {
		msg, err := svc.node.Store.Next(ctx, js, subject, after)
		if msg == nil {
			return operator.KeptList{Messages: page.Items}, err
		}
		reason := msg.Header.Get(wire.HeaderError)
		delete(msg.Header, wire.HeaderError)
		if name == wire.DeadStream {
			delete(msg.Header, jetstream.MsgIDHeader) // the broker's own
			delete(msg.Header, wire.HeaderTime)
		}
		page.Add(client.Kept{
			Sequence: msg.Sequence, Time: msg.Time, Reason: reason, Header: msg.Header,
			Payload: msg.Data[:min(len(msg.Data), mostPayload)], Size: len(msg.Data),
		})
		after = msg.Sequence
	}
	return operator.KeptList{Messages: page.Items}, nil
}
