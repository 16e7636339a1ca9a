package boxes

import "math/bits"

// A Searcher is the room that searches need. It is for one goroutine.
type Searcher[T any] struct {
	level []*node[T]
	hits  []hit[T]
	found []*Item[T]
	// fetched keeps the compiler from dropping the loads that only fill the cache.
	fetched float64
}

type hit[T any] struct {
	node  *node[T]
	entry int
	// sure says that the box itself need not be read.
	sure bool
}

// Search returns the items whose boxes contain the point. They last until the next search.
//
// A large tree is mostly out of the cache. So it goes down a level at a time, and asks for all the memory of a step before
// it branches on any: the processor then waits for those loads at once, and not for each in turn.
func (s *Searcher[T]) Search(t *Tree[T], point []float64) []*Item[T] {
	level, hits, found, fetched := s.level[:0], s.hits, s.found[:0], 0.0
	if t.root != nil {
		level = append(level, t.root)
	}
	for len(level) > 0 {
		for _, n := range level {
			fetched += n.sketch.axes[0].low + float64(n.sketch.marks[0]&n.sketch.marks[8]&n.sketch.marks[most-1]&1) + float64(len(n.boxes))
		}
		hits = hits[:0]
		for _, n := range level {
			probe, step := n.sketch.probe(point)
			for may := n.sketch.mayContain(probe, len(n.children)+len(n.items)); may != 0; may &= may - 1 {
				i := bits.TrailingZeros(may)
				hits = append(hits, hit[T]{n, i, n.sketch.admits(probe-step, i)})
			}
		}
		for _, h := range hits {
			if !h.sure {
				box := t.box(h.node, h.entry)
				fetched += box[0] + box[len(box)-1]
			}
			if h.node.children == nil && h.node.items[h.entry].leaf != nil {
				fetched++
			}
		}
		level = level[:0]
		for _, h := range hits {
			switch {
			case !h.sure && !contains(t.box(h.node, h.entry), point):
			case h.node.children == nil:
				found = append(found, h.node.items[h.entry])
			default:
				level = append(level, h.node.children[h.entry])
			}
		}
	}
	s.level, s.hits, s.found, s.fetched = level, hits, found, fetched
	return found
}

func contains(box, point []float64) bool {
	for axis, x := range point {
		if x < box[2*axis] || x > box[2*axis+1] {
			return false
		}
	}
	return true
}
