package durable

import (
	"context"
	"fmt"
	"strings"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// create stores a new interest. Until its record is stored it does not exist, and a crash leaves only what repair clears.
// One that begins in the past is behind from the start.
func (k *keeper) create(ctx context.Context, r record, in *interest.Interest, start wire.Start, to forwardMark) (err error) {
	if refusal := k.service.disk.refusal(); refusal != nil {
		return refusal
	}
	var after uint64
	if !start.IsZero() {
		if after, err = k.service.locate(ctx, start); err != nil {
			return err
		}
	}
	return k.with(ctx, func(ctx context.Context, p *snapshot) error {
		if err := k.checkNew(p, r); err != nil {
			return err
		}
		s, err := k.streamOf(ctx, p, r.Owner)
		if err != nil {
			return err
		}
		info, err := k.service.info(ctx, wire.InboxStream)
		if err != nil {
			return err
		}
		r.After = max(info.State.LastSeq, after)
		first := len(s.members) == 0
		if first {
			s.Sequence, s.Through = r.After, ""
		}
		if err := s.putConsumer(ctx, r); err != nil {
			return err
		}
		if !start.IsZero() {
			s.Behind[r.Name] = after
		}
		s.note(r.Name, func(t *losses) { t.Forwarded = to })
		if err := s.put(ctx, k.writer, r); err != nil {
			return err
		}
		if first {
			k.service.cleanDeliveries(ctx)
		}
		k.install(s, r, in).usage = usage{known: true}
		loop.Ring(k.added)
		return nil
	})
}

// checkNew refuses an interest that the site has no place for. JetStream names a folder after each stream and consumer,
// so names that differ only in case would share one on macOS and Windows, where any backup may be restored.
func (k *keeper) checkNew(p *snapshot, r record) error {
	if most := k.service.config.MaxDurables; p.members >= most {
		return wire.Errorf(wire.CodeLimit, "the site has its limit of %d durable interests; remove some, or raise retention.max_durables", most)
	}
	if r.To != "" && len(k.forwarders) >= mostForwarders {
		return wire.Errorf(wire.CodeLimit, "the site has its limit of %d durable interests that forward; remove some, or read this one with a worker", mostForwarders)
	}
	if r.Queue && k.queues.len() >= mostQueues {
		return wire.Errorf(wire.CodeLimit, "the site has its limit of %d queues; remove some, or let one serve more takers, each with its own filter", mostQueues)
	}
	own := p.streams[r.Owner]
	if own == nil {
		for owner, other := range p.streams {
			if strings.EqualFold(other.name(), wire.DurableStream(r.Owner)) {
				return wire.Errorf(wire.CodeConflict, "the users %q and %q differ only in case, so they cannot both have durable interests; rename one", owner, r.Owner)
			}
		}
		return nil
	}
	for name := range own.members {
		if name == r.Name {
			return errInterrupted
		}
		if strings.EqualFold(name, r.Name) {
			return wire.Errorf(wire.CodeConflict, "the durable interest %q differs from %q only in case; use that one, or choose another name", name, r.Name)
		}
	}
	return nil
}

// streamOf returns a user's stream, and makes it if need be.
func (k *keeper) streamOf(ctx context.Context, p *snapshot, owner string) (*openStream, error) {
	if s := p.streams[owner]; s != nil {
		return s, nil
	}
	s, err := k.service.makeUserStream(ctx, owner)
	if err != nil {
		return nil, err
	}
	if len(s.records) > 0 {
		return nil, fmt.Errorf("stream %s was written by another node; try again", s.name())
	}
	return p.open(s), nil
}
