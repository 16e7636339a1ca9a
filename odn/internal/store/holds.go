package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
)

// maxHolds bounds what one owner holds. An upload names each of its chunks up to three times.
const maxHolds = 1 << 22

// Holds live in memory. The caller renews them from its records before it first calls Collect, and
// gives one up only after the record that needed it is gone.

// Reserve adds chunks to what owner holds, if the quota has room for all of them. They need not be
// stored yet, so a transfer that starts is sure to fit.
func (c *Chunks) Reserve(owner string, refs ...object.Ref) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.holds[owner])+len(refs) > maxHolds {
		return fmt.Errorf("%w: one object cannot have so many chunks; split it", ErrNoSpace)
	}
	if err := c.fits(refs, nil); err != nil {
		return err
	}
	c.count(refs, 1, false)
	c.holds[owner] = append(c.holds[owner], refs...)
	return nil
}

// Exchange makes refs all that owner holds, if the quota has room.
func (c *Chunks) Exchange(owner string, refs ...object.Ref) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.fits(refs, c.holds[owner]); err != nil {
		return err
	}
	c.replace(owner, slices.Clip(refs), false)
	return nil
}

// fits checks that the quota allows holding some chunks in place of others.
func (c *Chunks) fits(taken, given []object.Ref) error {
	if c.quota == 0 {
		return nil
	}
	before := c.usage
	c.count(taken, 1, false)
	c.count(given, -1, false)
	after := c.usage
	c.count(given, 1, false)
	c.count(taken, -1, false)
	if after.Held <= max(c.quota, before.Held) {
		return nil
	}
	kind := ErrNoSpace
	if after.Held-after.Spare <= c.quota {
		kind = ErrCrowded
	}
	return fmt.Errorf("%w: %d more bytes are needed, and %d of the site's quota of %d are taken; "+
		"remove or unfollow something, or raise objects.quota", kind, after.Held-before.Held, before.Held, c.quota)
}

// Hold makes refs all that owner holds, whatever the quota.
func (c *Chunks) Hold(owner string, refs []object.Ref) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replace(owner, slices.Clip(refs), false)
}

// Spare is Hold for chunks that the caller gives up when their room is needed.
func (c *Chunks) Spare(owner string, refs []object.Ref) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replace(owner, slices.Clip(refs), true)
}

// Share makes owner hold what others hold, in place of what it held.
func (c *Chunks) Share(owner, from string, more ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	refs := slices.Clip(c.holds[from])
	for _, other := range more {
		refs = append(refs, c.holds[other]...)
	}
	c.replace(owner, refs, false)
}

// Held lists what owner holds. The list must not be changed.
func (c *Chunks) Held(owner string) []object.Ref {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clip(c.holds[owner])
}

// Release gives up all that owner holds.
func (c *Chunks) Release(owner string) { c.Hold(owner, nil) }

func (c *Chunks) replace(owner string, refs []object.Ref, spare bool) {
	c.count(refs, 1, spare)
	before := c.usage
	c.count(c.holds[owner], -1, c.spares[owner])
	c.holds[owner], c.spares[owner] = refs, spare
	if len(refs) == 0 {
		delete(c.holds, owner)
		delete(c.spares, owner)
	}
	if c.usage.Held < before.Held || c.usage.Spare > before.Spare {
		loop.Ring(c.freed)
	}
}

func (c *Chunks) count(refs []object.Ref, by int, spare bool) {
	for _, ref := range refs {
		c.change(ref, func(k *chunk) {
			k.holds += by
			if spare {
				k.spares += by
			}
		})
	}
}

// Whole reports whether all that owner holds is stored.
func (c *Chunks) Whole(owner string) bool { return len(c.Missing(c.Held(owner))) == 0 }

// Holds reports whether owner holds a chunk.
func (c *Chunks) Holds(owner string, ref object.Ref) bool { return slices.Contains(c.Held(owner), ref) }

// Missing lists, once each and in order, the chunks that are not stored.
func (c *Chunks) Missing(refs []object.Ref) (missing []object.Ref) {
	c.mu.Lock()
	defer c.mu.Unlock()
	listed := map[object.Ref]bool{}
	for _, ref := range refs {
		if !c.chunks[ref].stored && !listed[ref] {
			listed[ref] = true
			missing = append(missing, ref)
		}
	}
	return missing
}

// Freed receives after a hold was given up, when there may be room for more and something to collect.
func (c *Chunks) Freed() <-chan struct{} { return c.freed }

// Collect deletes the chunks that nothing holds. If there are any it first calls fence, whose error
// means that the chunks are another node's to look after by now.
func (c *Chunks) Collect(ctx context.Context, fence func() error) error {
	c.mu.Lock()
	unheld := slices.Collect(maps.Keys(c.unheld))
	c.mu.Unlock()
	if len(unheld) == 0 {
		return nil
	}
	// A store too full to write to is no reason to keep what fills it.
	if err := fence(); err != nil && !errors.Is(err, ErrNoSpace) {
		return err
	}
	for _, ref := range unheld {
		if err := c.collect(ctx, ref); err != nil {
			return fmt.Errorf("delete an unused chunk: %w", err)
		}
	}
	return nil
}

func (c *Chunks) collect(ctx context.Context, ref object.Ref) error {
	c.deleting.Lock()
	defer c.deleting.Unlock()
	c.mu.Lock()
	k := c.chunks[ref]
	if k.holds > 0 {
		c.mu.Unlock()
		return nil
	}
	c.change(ref, func(k *chunk) { k.stored = false })
	c.mu.Unlock()

	// A chunk that a failure leaves behind is found, unheld, by the next OpenChunks.
	if k.sequence == 0 {
		msg, err := c.read(ctx, ref)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		k.sequence = msg.Sequence
	}
	stream, err := c.open(ctx)
	if err != nil {
		return err
	}
	return stream.DeleteMsg(ctx, k.sequence)
}
