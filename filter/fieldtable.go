package filter

import (
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter/internal/jsonscan"
)

// fieldTable is the set of fields in use, as one trie for each origin, so that
// a reader follows it down a payload and skips the rest. Each place has a
// slot, where readers put its value.
type fieldTable struct {
	roots  [origins]*place
	places []*place // by slot; nil where free
	free   []int32
	events map[*place]*eventSource

	derived      []*derivation // by the complement of the slot; nil where free
	freeDerived  []int32
	derivedSlots shrinkingMap[string, int32] // by key

	// barred has the sorted lists of values that probes bar. Kept here, they make no other probe larger.
	barred     shrinkingMap[uint64, []Value]
	lastBarred uint64
}

// place is a node of the trie. It lives while it, or one beneath it, is in use.
type place struct {
	slot   int32
	uses   int32
	parent *place
	step   step

	// sketch has a bit for each key beneath, so most other keys need no lookup.
	sketch  uint64
	few     []*place // the keys, while a scan beats a hash
	many    shrinkingMap[string, *place]
	indexes map[int]*place
}

const fewKeys = 8

func newFieldTable() *fieldTable {
	t := &fieldTable{events: map[*place]*eventSource{}}
	for o := range t.roots {
		t.roots[o] = t.newPlace(nil, step{})
	}
	return t
}

func (t *fieldTable) newPlace(parent *place, s step) *place {
	p := &place{parent: parent, step: step{strings.Clone(s.key), s.index}, slot: int32(len(t.places))}
	if n := len(t.free); n > 0 {
		p.slot, t.free = t.free[n-1], t.free[:n-1]
		t.places[p.slot] = p
	} else {
		t.places = append(t.places, p)
	}
	return p
}

// acquire returns the slot of a path. Each call needs one of release.
func (t *fieldTable) acquire(path path) int32 {
	p := t.roots[path.origin]
	for _, s := range path.steps {
		child := p.indexes[s.index]
		if s.index < 0 {
			child = p.child(s.key)
		}
		if child == nil {
			child = t.newPlace(p, s)
			p.attach(child)
		}
		p = child
	}
	t.retain(p.slot)
	if path.origin == inEvent && t.events[p] == nil {
		t.acquireEvent(p, path.steps)
	}
	return p.slot
}

// retain is acquire for a slot that is already held.
func (t *fieldTable) retain(slot int32) {
	if slot < 0 {
		t.derived[^slot].uses++
		return
	}
	for p := t.places[slot]; p != nil; p = p.parent {
		p.uses++
	}
}

func (t *fieldTable) release(slot int32) {
	if slot < 0 {
		t.releaseDerived(slot)
		return
	}
	for p := t.places[slot]; p != nil; p = p.parent {
		if p.uses--; p.uses == 0 && p.parent != nil {
			t.releaseEvent(p)
			p.parent.detach(p)
			t.places[p.slot] = nil
			t.free = append(t.free, p.slot)
		}
	}
	if len(t.free) > 0 && len(t.places)-len(t.free) == len(t.roots) {
		t.places, t.free = slices.Clone(t.roots[:]), nil
	}
}

// bar returns a new name for a list of barred values.
func (t *fieldTable) bar(values []Value) uint64 {
	t.lastBarred++
	t.barred.put(t.lastBarred, values)
	return t.lastBarred
}

// retainProbe makes a planner's probe last until releaseProbe.
func (t *fieldTable) retainProbe(p *probe) {
	if t.retain(p.slot); p.op == probeOther {
		p.bits = t.bar(t.barred.get(p.bits))
	}
}

func (t *fieldTable) releaseProbe(p probe) {
	if t.release(p.slot); p.op == probeOther {
		t.barred.delete(p.bits)
	}
}

// bind returns a copy of a syntax tree whose fields have slots in t.
func (t *fieldTable) bind(n *node) *node {
	if n.op == opConst {
		return n
	}
	bound := *n
	if n.op == opField {
		bound.slot = t.acquire(n.path)
	}
	bound.args = make([]*node, len(n.args))
	for i, arg := range n.args {
		bound.args[i] = t.bind(arg)
	}
	return &bound
}

func (t *fieldTable) unbind(n *node) { n.eachField(func(field *node) { t.release(field.slot) }) }

func (p *place) child(key string) *place {
	for _, c := range p.few {
		if c.step.key == key {
			return c
		}
	}
	return p.many.get(key)
}

func (p *place) attach(child *place) {
	if child.step.index >= 0 {
		if p.indexes == nil {
			p.indexes = map[int]*place{}
		}
		p.indexes[child.step.index] = child
		return
	}
	p.sketch |= jsonscan.Sketch(child.step.key)
	if len(p.few) < fewKeys {
		p.few = append(p.few, child)
	} else {
		p.many.put(child.step.key, child)
	}
}

func (p *place) detach(child *place) {
	if child.step.index >= 0 {
		if delete(p.indexes, child.step.index); len(p.indexes) == 0 {
			p.indexes = nil
		}
		return
	}
	p.few = slices.DeleteFunc(p.few, func(c *place) bool { return c == child })
	if p.many.delete(child.step.key); p.many.len() == 0 {
		p.sketch = 0
		for _, c := range p.few {
			p.sketch |= jsonscan.Sketch(c.step.key)
		}
	}
}
