package hierarchy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/coppice-mq/coppice/filter"
)

// A Plan is what one policy wants of the tree. It replaces that policy's part and cannot touch another's, nor a pin.
type Plan struct {
	// Root is the first split of the policy's part. With nil the policy withdraws from the tree.
	Root *Split
	// Shoots grow beneath single leaves of Tree.Trunk, by the path of the leaf. Each goes when its leaf does.
	Shoots map[string]*Split
	// Reason says why, for the history.
	Reason string
	// Saving is the share of the cost of delivery that the plan should save: 0.25 is a quarter.
	Saving float64
}

// Limits bound what the policies make of the tree. Pins and holds lie above that, and add to it. Zero
// means the default.
type Limits struct {
	// Depth is the most splits on one path: 8 by default, and 24 at most.
	Depth int
	// Channels is the most leaves: ten million by default. A leaf costs nothing until a message lands on it.
	Channels int
}

// WithDefaults fills in the limits that are not set.
func (l Limits) WithDefaults() Limits {
	return Limits{Depth: min(cmp.Or(l.Depth, 8), deepest), Channels: min(cmp.Or(l.Channels, 10_000_000), manyLeaves-1)}
}

// maxBytes bounds the stored form of a tree, so that it fits one NATS message with room to spare.
const maxBytes = 512 << 10

// ErrLimit is wrapped by the error for a change that would make the tree too large.
var ErrLimit = errors.New("over the limit")

// An Administrator checks changes and applies them. It is the only way to a new tree. The zero value is ready to use.
type Administrator struct {
	Limits Limits
	// Order ranks the policies: the part of an earlier one lies above that of a later one. Those not named come last.
	Order []string
	// Veil is drawn over each tree that follows. One that is veiled already keeps its key.
	Veil Veil
}

// Apply returns the tree that follows t once a policy's plan is carried out. It changes nothing, so it is also the dry run.
func (a Administrator) Apply(t *Tree, policy string, plan Plan) (*Tree, error) {
	b, m := newBuilder(), t.makings
	root, err := b.compile(plan.Root, 0)
	if err != nil {
		return nil, fmt.Errorf("the plan is not a tree: %w", err)
	}
	m.layers = slices.DeleteFunc(slices.Clone(m.layers), func(l layer) bool { return l.policy == policy })
	if root != nil {
		m.layers = append(m.layers, layer{policy, root})
	}
	slices.SortStableFunc(m.layers, func(x, y layer) int { return cmp.Compare(a.rank(x.policy), a.rank(y.policy)) })
	var own []shoot
	for _, path := range slices.Sorted(maps.Keys(plan.Shoots)) {
		root, err := b.compile(plan.Shoots[path], 0)
		if err != nil {
			return nil, fmt.Errorf("the plan is not a tree: %w", err)
		}
		if root != nil {
			own = append(own, shoot{layer{policy, root}, path})
		}
	}
	m.shoots = append(slices.DeleteFunc(slices.Clone(m.shoots), func(s shoot) bool { return s.policy == policy }), own...)
	next, err := a.follow(t, m)
	if errors.Is(err, ErrLimit) && len(own) == 0 && len(m.shoots) > 0 { // shoots give way to a part
		m.shoots = nil
		return a.follow(t, m)
	}
	return next, err
}

func (a Administrator) rank(policy string) int {
	if rank := slices.Index(a.Order, policy); rank >= 0 {
		return rank
	}
	return len(a.Order)
}

// follow makes the tree after t. Limits that t already breaks, as it may once they are lowered, do not stop it shrinking.
func (a Administrator) follow(t *Tree, m makings) (*Tree, error) {
	if a.Veil.Key == "" || !t.Veiled() {
		m.veil = a.Veil
	}
	next, err := assemble(t.version+1, m)
	if err != nil {
		return nil, err
	}
	limits, depth, leaves := a.Limits.WithDefaults(), next.free.height(), next.free.leafCount()
	switch {
	case depth > max(limits.Depth, t.free.height()):
		return nil, fmt.Errorf("the tree would be %d splits deep, %w of %d; raise reflection.limits.depth", depth, ErrLimit, limits.Depth)
	case leaves > max(limits.Channels, t.free.leafCount()):
		return nil, fmt.Errorf("the tree would have %d channels, %w of %d; raise reflection.limits.channels", leaves, ErrLimit, limits.Channels)
	case next.Depth() > deepest || next.Leaves() >= manyLeaves:
		return nil, fmt.Errorf("with its pins the tree would be %w of %d splits or %d channels", ErrLimit, deepest, manyLeaves)
	}
	stored, err := next.MarshalJSON()
	if err != nil {
		return nil, err
	}
	if len(stored) > maxBytes {
		return nil, fmt.Errorf("the tree would take %d bytes to store, %w of %d; use fewer or shorter values", len(stored), ErrLimit, maxBytes)
	}
	return next, nil
}

// assemble grafts the layers into a trunk, grows the shoots on that, and puts it all beneath the pins and holds, unless
// it has their channels already.
func assemble(version uint64, m makings) (*Tree, error) {
	g := newGrafter()
	var trunk *node
	for _, l := range slices.Backward(m.layers) {
		trunk = g.graft(g.adopt(l.root), trunk)
	}
	m.shoots = livingShoots(trunk, m.shoots)
	t := &Tree{version: version, makings: m, free: g.sprout(trunk, m.shoots)}
	t.root = t.free
	if fixed := slices.Concat(m.pins, m.holds); slices.ContainsFunc(fixed, func(p pin) bool { return !t.free.has(p) }) {
		var err error
		if t.root, err = g.beneathPins(fixed, t.free); err != nil {
			return nil, err
		}
	}
	if g.effort > graftEffort {
		return nil, fmt.Errorf("the parts of the tree are too intricate to join: %w", ErrLimit)
	}
	slots := map[filter.Field]int{}
	if t.root != nil {
		for _, axis := range t.root.axes {
			if _, known := slots[axis.Field]; !known {
				slots[axis.Field] = len(t.fields)
				t.fields = append(t.fields, axis.Field)
			}
		}
	}
	t.root.walk(map[*node]bool{}, func(n *node) { n.slot, n.level = slots[n.Field], t.root.levelOf(n.Axis) })
	if t.shape = t.root.shape(); t.Veiled() {
		t.shape += t.drawVeil()
	}
	t.findPinned()
	return t, nil
}
