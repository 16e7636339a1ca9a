package filter

import (
	"slices"

	"github.com/coppice-mq/coppice/filter/internal/boxes"
)

// The index is a trie of cells, with a probe on each edge. A message visits
// only the cells whose probes it passes, however many others there are.

// posting is one clause of an entry, filed in a cell or in a tree of boxes.
type posting = boxes.Item[clause]

type clause struct {
	entry  *entry
	probes []probe
	at     int // in its cell's postings
}

// cell holds the clauses that start with the probes on the way to it.
type cell struct {
	// Until there is a fork, these may have probes left, to be tried one by
	// one. That keeps a clause with a value all its own from growing a chain
	// of cells. With a fork, they have none left.
	postings []*posting
	fork     *fork
}

// mostUnsorted is how many clauses a cell takes before it forks.
const mostUnsorted = 4

// fork sends clauses on by their next probe.
type fork struct {
	few []*branch
	// many is looked up by the fields that a message has.
	many shrinkingMap[int32, []*branch]
}

const fewBranches = 12

// add files a posting whose first depth probes led to c.
func (c *cell) add(p *posting, depth int) {
	if c.fork == nil && len(c.postings) >= mostUnsorted {
		unsorted := c.postings
		*c = cell{fork: &fork{}}
		for _, q := range unsorted {
			c.add(q, depth)
		}
	}
	left := p.Value.probes[depth:]
	if c.fork == nil || len(left) == 0 {
		p.Value.at, c.postings = len(c.postings), append(c.postings, p)
		return
	}
	b := c.fork.branch(axesOf(left))
	if left[0].op != probeRange {
		b.add(p, depth)
		return
	}
	box := make([]float64, 0, 2*boxes.MaxAxes)
	for i := range left {
		box = append(box, left[i].low(), left[i].high)
	}
	b.boxes.Insert(box, p)
}

// remove undoes add, dropping whatever is left empty.
func (c *cell) remove(p *posting, depth int) (empty bool) {
	if left := p.Value.probes[depth:]; c.fork == nil || len(left) == 0 {
		last := c.postings[len(c.postings)-1]
		c.postings[p.Value.at], last.Value.at = last, p.Value.at
		c.postings = dropLast(c.postings)
	} else {
		b := c.fork.branch(axesOf(left))
		if left[0].op == probeRange {
			b.boxes.Remove(p)
		} else {
			b.remove(p, depth)
		}
		if b.boxes.Empty() && b.links == 0 {
			c.fork.drop(b)
		}
	}
	if len(c.postings) == 0 && (c.fork == nil || len(c.fork.few) == 0 && c.fork.many.len() == 0) {
		*c = cell{}
		return true
	}
	return false
}

// branch finds or makes a branch.
func (f *fork) branch(a axes) *branch {
	slot := a.routes[0].slot
	for _, branches := range [...][]*branch{f.few, f.many.get(slot)} {
		for _, b := range branches {
			if b.axes == a {
				return b
			}
		}
	}
	b := &branch{axes: a}
	if len(f.few) < fewBranches {
		f.few = append(f.few, b)
	} else {
		f.many.put(slot, append(f.many.get(slot), b))
	}
	return b
}

func (f *fork) drop(b *branch) {
	isB := func(other *branch) bool { return other == b }
	f.few = slices.DeleteFunc(f.few, isB)
	slot := b.routes[0].slot
	if rest := slices.DeleteFunc(f.many.get(slot), isB); len(rest) > 0 {
		f.many.put(slot, rest)
	} else {
		f.many.delete(slot)
	}
}
