// Package boxes finds the boxes that contain a point, with an R-tree.
//
// A box is a closed interval on each of a few axes, given as low, high, low,
// high and so on. An end may be infinite. Inserting and removing touch one path
// of the tree, so neither ever stops to rebuild it.
package boxes

import "slices"

// MaxAxes is the most axes that a box may have.
const MaxAxes = 4

const (
	most  = 16 // entries in a node
	least = 5
)

// An Item is a place in a Tree. Callers allocate it, and must not copy it
// while it is inserted.
type Item[T any] struct {
	Value T
	leaf  *node[T]
}

// A Tree holds boxes that all have the same axes. The zero Tree is empty.
type Tree[T any] struct {
	root  *node[T]
	width int // numbers in a box
}

// node has children or, if it is a leaf, items; and a box for each.
type node[T any] struct {
	boxes    []float64
	children []*node[T]
	items    []*Item[T]
	sketch   sketch
	parent   *node[T]
}

// Empty reports whether the tree has no items.
func (t *Tree[T]) Empty() bool { return t.root == nil }

// Each visits every item.
func (t *Tree[T]) Each(visit func(*Item[T])) {
	if t.root != nil {
		t.root.each(visit)
	}
}

func (n *node[T]) each(visit func(*Item[T])) {
	for _, item := range n.items {
		visit(item)
	}
	for _, child := range n.children {
		child.each(visit)
	}
}

// Insert adds an item with a copy of the box.
func (t *Tree[T]) Insert(box []float64, item *Item[T]) {
	if t.root == nil {
		t.root, t.width = &node[T]{}, len(box)
	}
	n := t.root
	for n.children != nil {
		i := bestHome(n.boxes, box)
		extend(t.box(n, i), box)
		n.sketch.mark(i, t.box(n, i))
		n = n.children[i]
	}
	n.addItem(box, item)
	t.draw(n)
	for ; n != nil && len(n.boxes) > most*t.width; n = n.parent {
		t.split(n)
	}
}

// Remove takes out an item that is in the tree.
func (t *Tree[T]) Remove(item *Item[T]) {
	leaf := item.leaf
	item.leaf = nil
	i := slices.Index(leaf.items, item)
	leaf.items, leaf.boxes = slices.Delete(leaf.items, i, i+1), slices.Delete(leaf.boxes, i*t.width, (i+1)*t.width)
	if len(leaf.items) >= least || leaf == t.root && len(leaf.items) > 0 {
		t.draw(leaf)
		t.tighten(leaf)
		return
	}
	t.unlink(leaf)
	for i, orphan := range leaf.items {
		t.Insert(t.box(leaf, i), orphan)
	}
}

// unlink drops a node, and the ancestors that it leaves empty.
func (t *Tree[T]) unlink(n *node[T]) {
	for n.parent != nil && len(n.parent.children) == 1 {
		n = n.parent
	}
	parent := n.parent
	if parent == nil {
		t.root = nil
		return
	}
	i := slices.Index(parent.children, n)
	parent.children, parent.boxes = slices.Delete(parent.children, i, i+1), slices.Delete(parent.boxes, i*t.width, (i+1)*t.width)
	t.draw(parent)
	t.tighten(parent)
	for len(t.root.children) == 1 {
		t.root = t.root.children[0]
		t.root.parent = nil
	}
}

// tighten makes the boxes of n and its ancestors fit what they hold.
func (t *Tree[T]) tighten(n *node[T]) {
	for ; n.parent != nil; n = n.parent {
		bounds, i := enclosing(n.boxes, t.width), slices.Index(n.parent.children, n)
		copy(t.box(n.parent, i), bounds[:])
		n.parent.sketch.mark(i, bounds[:t.width])
	}
}

// split moves about half of an overfull node into a new sibling.
func (t *Tree[T]) split(n *node[T]) {
	if n.parent == nil {
		t.root = &node[T]{}
		t.root.addChild(t.box(n, 0), n)
	}
	old, sibling := node[T]{boxes: n.boxes, children: slices.Clone(n.children), items: slices.Clone(n.items)}, newSibling(n)
	clear(n.children)
	clear(n.items)
	*n = node[T]{parent: n.parent, children: n.children[:0], items: n.items[:0]}
	order, cut := bestSplit(old.boxes, t.width)
	for rank, i := range order {
		to := n
		if rank >= cut {
			to = sibling
		}
		if old.children == nil {
			to.addItem(t.box(&old, i), old.items[i])
		} else {
			to.addChild(t.box(&old, i), old.children[i])
		}
	}
	bounds := enclosing(sibling.boxes, t.width)
	n.parent.addChild(bounds[:t.width], sibling)
	t.tighten(n)
	t.draw(n)
	t.draw(sibling)
	t.draw(n.parent)
}

// newSibling returns an empty node of the same kind as n. Its entries lie beside it, so that one wait for memory brings both.
func newSibling[T any](n *node[T]) *node[T] {
	if n.children == nil {
		leaf := new(struct {
			node[T]
			room [most + 1]*Item[T]
		})
		leaf.items = leaf.room[:0]
		return &leaf.node
	}
	inner := new(struct {
		node[T]
		room [most + 1]*node[T]
	})
	inner.children = inner.room[:0]
	return &inner.node
}

func (t *Tree[T]) draw(n *node[T]) { n.sketch.draw(n.boxes, t.width) }

func (t *Tree[T]) box(n *node[T], i int) []float64 { return n.boxes[i*t.width : (i+1)*t.width] }

func (n *node[T]) addItem(box []float64, item *Item[T]) {
	n.addBox(box)
	n.items, item.leaf = append(n.items, item), n
}

func (n *node[T]) addChild(box []float64, child *node[T]) {
	n.addBox(box)
	n.children, child.parent = append(n.children, child), n
}

// addBox grows by a few boxes at a time, as doubling would leave half unused.
func (n *node[T]) addBox(box []float64) {
	if len(n.boxes)+len(box) > cap(n.boxes) {
		n.boxes = append(make([]float64, 0, len(n.boxes)+4*len(box)), n.boxes...)
	}
	n.boxes = append(n.boxes, box...)
}
