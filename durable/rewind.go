package durable

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

// purge deletes an interest's dead letters, or else all that it holds or has yet to catch up on.
func (k *keeper) purge(ctx context.Context, caller access.Caller, request wire.DurablePurge) (wire.Counted, error) {
	r, release, err := k.claim(ctx, caller, client.DurableName{Name: request.Name, Owner: request.Owner})
	if err != nil {
		return wire.Counted{}, err
	}
	defer release()
	var purged wire.Counted
	if request.Dead {
		purged.Count, err = k.purgeDead(ctx, r)
		return purged, err
	}
	end, err := k.service.End(ctx)
	if err != nil {
		return purged, err
	}
	err = k.change(ctx, r, func(ctx context.Context, m *member) (err error) {
		s, r := m.stream, m.record
		r.After, r.Earlier = max(m.position(), end), nil
		if m.isBehind() {
			s.Behind[r.Name] = r.After
		}
		s.note(r.Name, func(t *losses) { t.Untold, t.Vague = 0, false })
		if err := s.put(ctx, k.writer, r); err != nil {
			return err
		}
		k.install(s, r, m.interest)
		if purged.Count, err = k.service.purge(ctx, s.name(), jetstream.StreamPurgeRequest{Subject: m.subject, Sequence: s.revision}); err != nil {
			return err
		}
		m.queue.noteTrimmed()
		return m.measure(ctx, "")
	})
	if err == nil {
		k.service.node.Log.Info("purged a durable interest", "name", r.Name, "owner", r.Owner, "count", purged.Count, "by", caller.User)
	}
	return purged, err
}

// rewind has an interest sorted again from a place in the inbox stream, by the filter that it has now. It keeps what it
// holds from before that place. The rest is deleted only once the place is stored, so a crash repeats and never loses.
func (k *keeper) rewind(ctx context.Context, caller access.Caller, request wire.DurableRewind) (client.DurableInfo, error) {
	if request.IsZero() {
		return client.DurableInfo{}, wire.Errorf(wire.CodeBadRequest, "say where to rewind to, with since or after")
	}
	if err := request.Check(time.Now()); err != nil {
		return client.DurableInfo{}, err
	}
	r, release, err := k.claim(ctx, caller, client.DurableName{Name: request.Name, Owner: request.Owner})
	if err != nil {
		return client.DurableInfo{}, err
	}
	defer release()
	warnings := k.service.doubt(request.Start)
	after, err := k.service.locate(ctx, request.Start)
	if err != nil {
		return client.DurableInfo{}, err
	}
	gone, err := k.service.gone(ctx)
	if err != nil {
		return client.DurableInfo{}, err
	}
	if gone > after {
		after, warnings = gone, append(warnings, fmt.Sprintf("the messages up to sequence %d have left the retained stream", gone))
	}
	var mixed *userStream // set if the copies that are to go must be picked out from others
	var before uint64
	err = k.change(ctx, r, func(ctx context.Context, m *member) error {
		s, r := m.stream, m.record
		if behind, is := s.Behind[r.Name]; is && behind < after {
			return wire.Errorf(wire.CodeConflict, "the durable interest %q is further back already, at sequence %d, and catches up by itself", r.Name, behind)
		}
		if after >= m.position() {
			return nil
		}
		if k.service.holds.active() {
			return errBackingUp
		}
		r.Earlier, r.Skips, r.Rewinds = nil, nil, r.Rewinds+1
		k.setBehind(m, after)
		if err := s.put(ctx, k.writer, r); err != nil {
			return err
		}
		k.install(s, r, m.interest)
		oldest, err := s.store.Next(ctx, s.js, m.subject, 0)
		if oldest == nil {
			return err
		}
		if before = s.revision; sequenceOf(oldest) <= after || oldest.Sequence < s.Losses[r.Name].Unordered {
			mixed = s.userStream
			return nil
		}
		if _, err := k.service.purge(ctx, s.name(), jetstream.StreamPurgeRequest{Subject: m.subject, Sequence: before}); err != nil {
			return err
		}
		return m.measure(ctx, "")
	})
	if err == nil && mixed != nil {
		err = mixed.deleteNewer(ctx, r.Name, after, before)
	}
	if err != nil {
		return client.DurableInfo{}, err
	}
	k.queues.get(r.ID).reread()
	k.service.node.Log.Info("rewound a durable interest", "name", r.Name, "owner", r.Owner, "after", after, "by", caller.User)
	k.awaitCaughtUp(ctx, r)
	return k.describe(ctx, r, wire.Declared{Warnings: warnings})
}

// deleteNewer deletes an interest's copies of what follows a sequence of the inbox, among those stored before one of its own stream.
func (s *userStream) deleteNewer(ctx context.Context, name string, after, before uint64) error {
	for at := uint64(0); ; {
		msg, err := s.store.Next(ctx, s.js, s.copySubject(name), at)
		if msg == nil || msg.Sequence >= before {
			return err
		}
		if at = msg.Sequence; sequenceOf(msg) > after {
			if err := s.delete(ctx, at); err != nil {
				return err
			}
		}
	}
}

// sequenceOf returns a copy's place in the inbox stream. A stranger's message has none.
func sequenceOf(msg *jetstream.RawStreamMsg) uint64 {
	return client.Message{Header: msg.Header}.Sequence()
}

// purge deletes some of a stream's messages. The jetstream package can do that too, but does not say how many went.
func (svc *service) purge(ctx context.Context, name string, which jetstream.StreamPurgeRequest) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	request, _ := json.Marshal(which) // a string and numbers always encode
	return stream.Persist(ctx, svc.node.Store, func(ctx context.Context) (uint64, error) {
		var reply struct {
			Purged uint64 `json:"purged"`
		}
		if err := stream.Ask(ctx, svc.node.Conn, "$JS.API.STREAM.PURGE."+name, request, &reply); err != nil {
			return 0, fmt.Errorf("delete the messages on %s: %w", which.Subject, err)
		}
		return reply.Purged, nil
	})
}
