package watch

import (
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/view/internal/table"
)

// mostPinned is how many bytes of records may be replaced while a watch holds an image, unless the view is larger.
const mostPinned = 256 << 20

// A Set is the watches of one view. It is for the goroutine that changes the view, and must be given every change before
// the table is next used, so that an image falls between two of them.
type Set struct {
	post    *Post
	table   *table.Table
	watches map[*Watch]struct{}
	shared  *router
	// lanes have the watches of the payers that have gone beyond their share of the matching.
	lanes map[string]*lane
	// routed is the bytes of all the records that have been replaced, and tended what it was when pins were last looked at.
	routed, tended int64
}

// NewSet returns a Set with no watches. It needs a call of Close.
func (p *Post) NewSet(t *table.Table) *Set {
	s := &Set{post: p, table: t, watches: map[*Watch]struct{}{}, shared: newRouter(p.limits), lanes: map[string]*lane{}}
	s.shared.matcher.Share(func(m *member) string { return m.watch.Payer }, func(m *member) { s.shared.overspent[m.watch.Payer] = true })
	return s
}

// Close stops the routing. The watches are left as they are.
func (s *Set) Close() {
	for _, l := range s.lanes {
		l.stop()
	}
}

func (s *Set) scan(f *filter.Filter) *scan {
	s.table.Index(time.Now(), f)
	return &scan{image: s.table.Image(), to: f, routed: s.routed}
}

// Join sends a watch a snapshot as of now, and then each change. f includes bound, which is nil if its user has none.
func (s *Set) Join(w *Watch, f, bound *filter.Filter, warning string) {
	m, sc := &member{watch: w, epoch: w.begin(), filter: f, bound: bound}, s.scan(f)
	sc.bound, sc.warning = bound, warning
	s.watches[w] = struct{}{}
	if w.Once {
		w.push(m.epoch, event{scan: sc})
		return
	}
	s.do(w, func(r *router) {
		r.add(m)
		w.push(m.epoch, event{scan: sc})
	})
}

// Refilter sends a watch the difference that another filter makes as of now.
func (s *Set) Refilter(w *Watch, f *filter.Filter) {
	sc := s.scan(f)
	s.do(w, func(r *router) { r.refilter(w, sc) })
}

// Leave forgets a watch.
func (s *Set) Leave(w *Watch) {
	delete(s.watches, w)
	s.do(w, func(r *router) { r.remove(w) })
}

// Warn sends every watch a warning, in its place among the changes.
func (s *Set) Warn(warning string) {
	s.shared.warn(warning)
	for payer := range s.lanes {
		s.enqueue(payer, 0, func(r *router) { r.warn(warning) })
	}
}

// do acts on a watch's router, when that has had all the changes so far.
func (s *Set) do(w *Watch, act func(*router)) {
	if s.lanes[w.Payer] == nil {
		act(s.shared)
	} else {
		s.enqueue(w.Payer, scanBytes/64, act)
	}
}

// Route queues the events of changes, of which the last was made at a time. It keeps the slice.
func (s *Set) Route(changes []table.Change, at time.Time) {
	if len(changes) == 0 || len(s.watches) == 0 {
		return
	}
	bytes := 0
	for _, c := range changes {
		s.routed += int64(c.Before.Size())
		bytes += max(c.Before.Size(), c.After.Size())
	}
	for payer := range s.lanes {
		s.pass(payer, changes, bytes, at)
	}
	for i := 0; i < len(changes) && len(s.shared.members) > 0; i++ {
		s.shared.route(changes[i], at)
		for payer := range s.shared.overspent {
			delete(s.shared.overspent, payer)
			s.openLane(payer)
			s.pass(payer, changes[i:], bytes, at)
		}
	}
	if s.routed-s.tended > mostPinned/8 {
		s.tended = s.routed
		_, size := s.table.Size()
		for w := range s.watches {
			w.unpin(s.routed - max(size, mostPinned))
		}
	}
}
