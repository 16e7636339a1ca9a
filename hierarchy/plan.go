package hierarchy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/filter"
)

// A Plan is what one policy wants of the tree. It replaces that policy's part and cannot touch another's, nor a pin.
type Plan struct {
	// Root is the first split of the policy's part. With nil the policy withdraws from the tree.
	Root *Split
	// Reason says why, for the history.
	Reason string
	// Saving is the share of the cost of delivery that the plan should save: 0.25 is a quarter.
	Saving float64
}

// Limits bound the tree. Zero means the default.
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
	// Fallback names a policy whose part is dropped as soon as any other policy has one.
	Fallback string
}

// Apply returns the tree that follows t once a policy's plan is carried out. It changes nothing, so it is also the dry run.
func (a Administrator) Apply(t *Tree, policy string, plan Plan) (*Tree, error) {
	root, err := newBuilder().compile(plan.Root, 0)
	if err != nil {
		return nil, fmt.Errorf("the plan is not a tree: %w", err)
	}
	layers := slices.DeleteFunc(slices.Clone(t.layers), func(l layer) bool { return l.policy == policy })
	if root != nil {
		layers = append(layers, layer{policy, root})
	}
	if len(layers) > 1 {
		layers = slices.DeleteFunc(layers, func(l layer) bool { return l.policy == a.Fallback })
	}
	slices.SortStableFunc(layers, func(x, y layer) int { return cmp.Compare(a.rank(x.policy), a.rank(y.policy)) })
	return a.follow(t, layers, t.pins)
}

func (a Administrator) rank(policy string) int {
	if rank := slices.Index(a.Order, policy); rank >= 0 {
		return rank
	}
	return len(a.Order)
}

// follow makes the tree after t. Limits that t already breaks, as it may once they are lowered, do not stop it shrinking.
func (a Administrator) follow(t *Tree, layers []layer, pins []pin) (*Tree, error) {
	next, err := assemble(t.version+1, layers, pins)
	if err != nil {
		return nil, err
	}
	limits := a.Limits.WithDefaults()
	if next.Depth() > max(limits.Depth, t.Depth()) {
		return nil, fmt.Errorf("the tree would be %d splits deep, %w of %d; raise reflection.limits.depth", next.Depth(), ErrLimit, limits.Depth)
	}
	if next.Leaves() > max(limits.Channels, t.Leaves()) {
		return nil, fmt.Errorf("the tree would have %d channels, %w of %d; raise reflection.limits.channels", next.Leaves(), ErrLimit, limits.Channels)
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

// assemble grafts the layers beneath the pins.
func assemble(version uint64, layers []layer, pins []pin) (*Tree, error) {
	g := newGrafter()
	var root *node
	for _, l := range slices.Backward(layers) {
		root = g.graft(g.adopt(l.root), root)
	}
	root, err := g.beneathPins(pins, root)
	if err != nil {
		return nil, err
	}
	if g.effort > graftEffort {
		return nil, fmt.Errorf("the parts of the tree are too intricate to join: %w", ErrLimit)
	}
	t := &Tree{version: version, root: root, layers: layers, pins: pins}
	slots := map[filter.Field]int{}
	if root != nil {
		for _, axis := range root.axes {
			if _, known := slots[axis.Field]; !known {
				slots[axis.Field] = len(t.fields)
				t.fields = append(t.fields, axis.Field)
			}
		}
	}
	root.walk(map[*node]bool{}, func(n *node) { n.slot = slots[n.Field] })
	t.findPinned()
	return t, nil
}
