package reflection

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

const (
	// maxDemand bounds the interests that the policies see. Of more, they see those that they have seen before, and then
	// an arbitrary choice: a value that many share is among them all the same.
	maxDemand = 20_000
	// shareAge is how old the interests' shares of the traffic may be.
	shareAge = 10 * time.Second
	// fewInterests is how many there may be in all, for those that cannot migrate to count as demand. They save nothing,
	// but a rewrite for so few costs next to nothing, and gives channels to browse.
	fewInterests = 50
)

// demand is the interests of a space, as they were when last looked at.
type demand struct {
	// changes counts the changes to any interest, and revision those to interests that shape the tree.
	changes, revision atomic.Uint64
	// shapers counts the interests that may shape the tree.
	shapers atomic.Int64

	mu      sync.Mutex
	known   map[string]standing
	listed  []Interest
	takenAt struct {
		revision, sorted uint64
		time             time.Time
	}
}

// A standing is how things stood when an interest was first seen with its present filter.
type standing struct {
	source          string
	since           time.Time
	sorted, matched uint64
}

// shapesTree reports whether an interest counts as demand. Those of a restricted user, of a durable interest or of
// another site never travel on channels.
func shapesTree(in *interest.Interest) bool {
	return (in.Kind == interest.Where || in.Kind == interest.API) && in.Bound == "" && in.Live()
}

// note takes a change to the table. One to an interest that cannot migrate is nothing to a crowd's tree.
func (d *demand) note(before, after *interest.Interest) {
	was := d.shapers.Load()
	shapes, migrates := false, false
	for i, in := range [...]*interest.Interest{before, after} {
		if in != nil && shapesTree(in) {
			d.shapers.Add([...]int64{-1, 1}[i])
			shapes, migrates = true, migrates || in.CanMigrate()
		}
	}
	if migrates || shapes && min(was, d.shapers.Load()) <= fewInterests {
		d.revision.Add(1)
	}
}

// interests returns the demand, in order of ID, and its revision.
func (sp *space) interests(now time.Time, sorted uint64) ([]Interest, uint64) {
	d := &sp.demand
	d.mu.Lock()
	defer d.mu.Unlock()
	revision := d.revision.Load()
	if revision == d.takenAt.revision && (sorted == d.takenAt.sorted || now.Sub(d.takenAt.time) < shareAge) {
		return d.listed, revision
	}
	d.takenAt.revision, d.takenAt.sorted, d.takenAt.time = revision, sorted, now

	var old, fresh []*interest.Interest
	crowded := d.shapers.Load() > fewInterests
	for _, in := range sp.node.Interests.All() {
		if in.Space != sp.name || !shapesTree(in) || crowded && !in.CanMigrate() {
			continue
		}
		if _, seen := d.known[in.ID]; seen {
			old = append(old, in)
		} else if len(fresh) < maxDemand {
			fresh = append(fresh, in)
		}
	}
	// Newcomers always get some room, or a crowd that came first could keep the tree from them for good.
	fresh = fresh[:min(len(fresh), max(maxDemand-len(old), maxDemand/10))]
	all := slices.Concat(old[:min(len(old), maxDemand-len(fresh))], fresh)

	known, listed := make(map[string]standing, len(all)), make([]Interest, len(all))
	for i, in := range all {
		matched := in.Counters.Matched.Load()
		start, seen := d.known[in.ID]
		if !seen || start.source != in.Source {
			start = standing{in.Source, now, sorted, matched}
		}
		known[in.ID] = start
		listed[i] = Interest{
			ID: in.ID, Filter: in.Filter, Subscribers: max(in.Subscribers, 1), Since: start.since, Migrates: in.CanMigrate(),
			Share: min(float64(matched-start.matched)/float64(sorted-start.sorted+100), 1), // a few messages say little
			owner: in.Owner,
		}
	}
	slices.SortFunc(listed, func(a, b Interest) int { return cmp.Compare(a.ID, b.ID) })
	d.known, d.listed = known, listed
	return listed, revision
}
