package reflection

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// reconnectTime is how long the subscribers of a stored hold have to come back, before it gives way to another.
	reconnectTime = 10 * time.Second
	// mostTries bounds the channels that one round tries singly, when they cannot all be had together.
	mostTries = 16
	// subscriberBy is who the history says made a rewrite for plain subscribers.
	subscriberBy = "subscriber"
)

// A keeper has the tree hold each channel that has a plain subscriber, so that it keeps its subject and its meaning.
// Every node works out which channels cannot be had, for its own sorter. The lease holder stores the holds and tells
// the subscribers that are refused.
type keeper struct {
	*space
	// idle says since when each held channel has had no subscriber.
	idle map[string]time.Time
	// wanted are the paths that had subscribers in the last round.
	wanted map[string]bool
	// refused holds the verdicts on paths, for as long as things stand as they did.
	refused map[string]error
	stood   standingOfHolds
	told    map[string]notice
}

type standingOfHolds struct {
	tree     *hierarchy.Tree
	settings *settings
	yielding int
}

func (sp *space) keep(ctx context.Context) {
	k := &keeper{space: sp, idle: map[string]time.Time{}}
	due := time.NewTimer(0)
	defer due.Stop()
	for {
		select {
		case <-sp.sorter.PlainChanged():
		case <-sp.changed:
		case <-due.C:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		if again, err := k.round(ctx, began); err != nil && ctx.Err() == nil {
			sp.log.Warn("cannot keep the subscribers' channels yet", "error", err)
			due.Reset(time.Second)
		} else if again > 0 {
			due.Reset(again)
		}
		loop.Rest(ctx, min(time.Since(began), 100*time.Millisecond)) // a crowd that is arriving shares the next rewrite
	}
}

// round acts on the present subscribers, and returns how soon it must again though nothing changes, or 0.
func (k *keeper) round(ctx context.Context, now time.Time) (again time.Duration, err error) {
	plain, as := k.sorter.Plain(), k.sorter.Tree()
	if k.names != nil {
		k.names.listen(plain)
	}
	paths, wanted := map[string]string{}, map[string]bool{}
	for subject := range plain {
		if path, ok := wire.ChannelPath(k.name, subject); ok && path != "" {
			paths[subject] = as.Respell(path)
			wanted[paths[subject]] = true
		}
	}
	var rewrite *decision
	var unfinished bool
	err = k.update(ctx, func(r *storedTree) (bool, error) {
		next, err := k.settle(r.tree, as, wanted, now)
		if rewrite = nil; err != nil {
			return false, err
		}
		holds := setOf(next.Holds())
		unfinished = slices.ContainsFunc(slices.Collect(maps.Keys(wanted)), func(path string) bool { return !holds[path] && k.refused[path] == nil })
		if next == r.tree || !k.leading.Load() {
			return false, nil
		}
		if next.Shape() == r.tree.Shape() {
			r.tree = next.Numbered(r.tree.Version())
		} else {
			rewrite = &decision{Policy: subscriberBy, Reason: whyHeld(r.tree, next), Tree: next.Numbered(r.tree.Version() + 1)}
			r.rewrite(*rewrite)
		}
		return true, nil
	})
	if err != nil {
		return 0, err
	}
	if k.wanted = wanted; rewrite != nil {
		k.announce(*rewrite)
	}
	refused := map[string]bool{}
	for subject, path := range paths {
		if k.refused[path] != nil {
			refused[subject] = true
		}
	}
	k.sorter.SetRefused(refused)
	k.install()
	waiting := k.tell(plain, paths, now)
	switch {
	case unfinished && k.leading.Load():
		return time.Millisecond, nil
	case waiting || len(k.idle) > 0:
		return min(max(k.settings.Load().linger/4, 10*time.Millisecond), secondThought/2), nil
	}
	return 0, nil
}

func setOf(paths []string) map[string]bool {
	set := make(map[string]bool, len(paths))
	for _, path := range paths {
		set[path] = true
	}
	return set
}

// settle returns the tree that holds what is wanted and can be had, and no longer what has long been idle. It leaves the
// verdicts on the rest in k.refused. as is the tree on which the subscribers found their channels.
func (k *keeper) settle(tree, as *hierarchy.Tree, wanted map[string]bool, now time.Time) (next *hierarchy.Tree, err error) {
	s, holds := k.settings.Load(), setOf(tree.Holds())
	maps.DeleteFunc(k.idle, func(path string, _ time.Time) bool { return wanted[path] || !holds[path] })
	var expired, yielding, fresh []string
	for path := range holds {
		if wanted[path] {
			continue
		}
		if k.idle[path].IsZero() && k.wanted[path] {
			k.idle[path] = now
		} else if k.idle[path].IsZero() {
			k.idle[path] = now.Add(reconnectTime)
		}
		if idle := now.Sub(k.idle[path]); idle >= s.linger {
			expired = append(expired, path)
		} else if idle >= 0 {
			yielding = append(yielding, path)
		}
	}
	if stands := (standingOfHolds{tree, s, len(yielding)}); stands != k.stood {
		k.stood, k.refused = stands, map[string]error{}
	}
	maps.DeleteFunc(k.refused, func(path string, _ error) bool { return !wanted[path] })
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		if !holds[path] && k.refused[path] == nil {
			fresh = append(fresh, path)
		}
	}

	admin := k.administrator()
	if next = tree; tree.Veiled() != (admin.Veil.Key != "") && tree.Leaves() > 1 {
		next, err = admin.Revise(tree)
	}
	if err == nil {
		next, err = admin.Release(next, expired...)
	}
	if err != nil || len(fresh) == 0 {
		return next, err
	}
	next, refused := k.hold(next, as, fresh)
	if len(refused) > 0 && len(yielding) > 0 {
		if freed, err := admin.Release(next, yielding...); err == nil {
			if second, still := k.hold(freed, as, slices.Sorted(maps.Keys(refused))); len(still) < len(refused) {
				next, refused = second, still
			}
		}
	}
	maps.Copy(k.refused, refused)
	return next, nil
}

// hold holds first the channels that are there, and then those that must grow. It may leave some for the next round.
func (k *keeper) hold(tree, as *hierarchy.Tree, paths []string) (*hierarchy.Tree, map[string]error) {
	var found, missing []string
	refused := map[string]error{}
	for _, path := range paths {
		switch {
		case as.Has(path):
			found = append(found, path)
		case k.settings.Load().off:
			refused[path] = errors.New("the tree does not have it, and reflection is off")
		default:
			missing = append(missing, path)
		}
	}
	admin := k.administrator()
	try := func(grows bool, paths ...string) error {
		next, clashes, err := admin.Hold(tree, as, paths...)
		if err == nil && grows {
			err = k.harmless(tree, next, true)
		}
		if err == nil {
			tree = next
			maps.Copy(refused, clashes)
		}
		return err
	}
	for i, paths := range [][]string{found, missing} {
		if try(i > 0, paths...) == nil {
			continue
		}
		for _, path := range paths[:min(len(paths), mostTries)] {
			if err := try(i > 0, path); err != nil {
				refused[path] = err
			}
		}
	}
	return tree, refused
}

// harmless refuses a pin or a hold that would take covers away, and a hold that splits on a forbidden field.
func (sp *space) harmless(tree, next *hierarchy.Tree, isHold bool) error {
	const longestLook = 100 * time.Millisecond
	for _, field := range next.Fields() {
		if isHold && sp.settings.Load().fields.forbids(field) && !slices.Contains(tree.Fields(), field) {
			return fmt.Errorf("the config keeps the tree from splitting on %s", field)
		}
	}
	interests, _ := sp.interests(time.Now(), sp.sorter.Counts().Sorted)
	began := time.Now()
	if lost := coversLost(tree, next, interests, func() bool { return time.Since(began) < longestLook }); lost > 0 {
		return fmt.Errorf("it would take away the covers of %s", count(lost, "subscriber"))
	}
	return nil
}

func whyHeld(before, after *hierarchy.Tree) string {
	had := setOf(before.Holds())
	added := slices.DeleteFunc(after.Holds(), func(path string) bool { return had[path] })
	switch {
	case len(added) > 0:
		return "plain subscribers asked for " + strings.Join(added, ", ")
	case before.Veiled() != after.Veiled():
		return "the logins' roles changed what subjects may show"
	}
	return "the plain subscribers of some channels have left"
}

// withoutIdleHolds returns the tree without the holds that have no subscriber.
func (sp *space) withoutIdleHolds(tree *hierarchy.Tree) (*hierarchy.Tree, error) {
	idle := setOf(tree.Holds())
	for subject := range sp.sorter.Plain() {
		if path, ok := wire.ChannelPath(sp.name, subject); ok {
			delete(idle, tree.Respell(path))
		}
	}
	freed, err := sp.administrator().Release(tree, slices.Collect(maps.Keys(idle))...)
	if err != nil {
		return nil, err
	}
	return freed.Numbered(tree.Version()), nil
}

// plainOnTree returns the plain subscribers that name this tree's channels, by subject.
func (sp *space) plainOnTree() map[string]sorter.Listeners {
	plain := sp.sorter.Plain()
	maps.DeleteFunc(plain, func(subject string, _ sorter.Listeners) bool {
		_, ok := wire.ChannelPath(sp.name, subject)
		return !ok
	})
	return plain
}
