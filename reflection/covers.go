package reflection

import "github.com/coppice-mq/coppice/hierarchy"

// coversLost counts the subscribers that are served through channels in one tree, and could not be in the next. It looks
// for as long as more says so.
func coversLost(present, next *hierarchy.Tree, interests []Interest, more func() bool) (subscribers int) {
	if present.Shape() == next.Shape() {
		return 0
	}
	loses, trunk := map[string]bool{}, present.Trunk()
	for _, in := range interests {
		if !in.Migrates {
			continue
		}
		lost, known := loses[in.Filter.String()]
		if !known {
			if !more() {
				break
			}
			// One that the tree serves only in a corner, and by chance, is no loss.
			_, has := trunk.Offer(in.Filter)
			if has {
				_, has = present.Offer(in.Filter)
			}
			if has {
				_, would := next.Offer(in.Filter)
				lost = !would
			}
			loses[in.Filter.String()] = lost
		}
		if lost {
			subscribers += in.Subscribers
		}
	}
	return subscribers
}
