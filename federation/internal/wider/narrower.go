package wider

import (
	"slices"

	"github.com/coppice-mq/coppice/filter"
)

// A Narrower holds entries for the opposite search. Its zero value is empty and ready.
type Narrower[T Entry] struct{ index Index[T] }

// Add adds an entry.
func (n *Narrower[T]) Add(entry T) { n.index.add(entry, everywhere(entry.Filter())) }

// Remove undoes Add.
func (n *Narrower[T]) Remove(entry T) { n.index.remove(entry, everywhere(entry.Filter())) }

// Within returns the entries that lie within a filter. It goes on for as long as it finds some.
func (n *Narrower[T]) Within(wide *filter.Filter) (found []T) {
	// What lies within it demands one of its values of each field, so the field with the fewest entries is enough.
	size := func(anchors []anchor) (entries int) {
		for _, a := range anchors {
			entries += len(n.index.anchored[a])
		}
		return entries
	}
	misses := 0
	for _, a := range slices.MinFunc(append(demands(wide), []anchor{{}}), func(a, b []anchor) int { return size(a) - size(b) }) {
		for _, entry := range slices.Backward(n.index.anchored[a]) {
			if entry.Filter().Implies(wide) {
				found, misses = append(found, entry), 0
			} else if misses++; misses == maxCandidates {
				return found
			}
		}
	}
	return found
}

func everywhere(f *filter.Filter) []anchor { return append(slices.Concat(demands(f)...), anchor{}) }
