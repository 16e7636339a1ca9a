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
	at     int // in its cell's postings, or its sieve's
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
	// many is looked up by the fields that a message has: each branch is under its anchor.
	many shrinkingMap[int32, []*branch]
	// named finds a branch of many.
	named shrinkingMap[axes, *branch]
}

const fewBranches = 12

// add files a posting whose first depth probes led to c.
func (c *cell) add(p *posting, depth int, fields *fieldTable) {
	if c.fork == nil && len(c.postings) >= mostUnsorted {
		unsorted := c.postings
		*c = cell{fork: &fork{}}
		for _, q := range unsorted {
			c.add(q, depth, fields)
		}
	}
	left := p.Value.probes[depth:]
	if c.fork == nil || len(left) == 0 {
		p.Value.at, c.postings = len(c.postings), append(c.postings, p)
		return
	}
	a := axesOf(left)
	b := c.fork.find(a)
	if b == nil {
		b = &branch{axes: a, anchor: fields.anchor(left[0].slot)}
		c.fork.put(b)
	}
	b.add(p, depth, fields)
}

// remove undoes add, dropping whatever is left empty.
func (c *cell) remove(p *posting, depth int, fields *fieldTable) (empty bool) {
	if left := p.Value.probes[depth:]; c.fork == nil || len(left) == 0 {
		last := c.postings[len(c.postings)-1]
		c.postings[p.Value.at], last.Value.at = last, p.Value.at
		c.postings = dropLast(c.postings)
	} else {
		b := c.fork.find(axesOf(left))
		if b.remove(p, depth, fields); b.clauses == 0 {
			c.fork.drop(b)
		}
	}
	if len(c.postings) == 0 && (c.fork == nil || len(c.fork.few) == 0 && c.fork.many.len() == 0) {
		*c = cell{}
		return true
	}
	return false
}

func (c *cell) eachPosting(visit func(*posting)) {
	for _, p := range c.postings {
		visit(p)
	}
	if c.fork == nil {
		return
	}
	for _, b := range c.fork.few {
		b.eachPosting(visit)
	}
	for _, b := range c.fork.named.m {
		b.eachPosting(visit)
	}
}

func (f *fork) find(a axes) *branch {
	for _, b := range f.few {
		if b.axes == a {
			return b
		}
	}
	return f.named.get(a)
}

func (f *fork) put(b *branch) {
	if len(f.few) < fewBranches {
		f.few = append(f.few, b)
		return
	}
	others := f.many.get(b.anchor)
	b.at = len(others)
	f.many.put(b.anchor, append(others, b))
	f.named.put(b.axes, b)
}

func (f *fork) drop(b *branch) {
	if i := slices.Index(f.few, b); i >= 0 {
		f.few = slices.Delete(f.few, i, i+1)
		return
	}
	f.named.delete(b.axes)
	branches := f.many.get(b.anchor)
	last := branches[len(branches)-1]
	branches[b.at], last.at = last, b.at
	if branches = dropLast(branches); len(branches) > 0 {
		f.many.put(b.anchor, branches)
	} else {
		f.many.delete(b.anchor)
	}
}
