package filter

// An Index finds which of many filters match a message, at a cost that goes by
// the fields read and the filters matched. Like a Go map, it takes one writer
// or many readers, and the caller does the locking. Add and Remove take time in
// proportion to the one filter.
type Index[T any] struct {
	limits Limits
	fields *fieldTable
	root   cell
	length int

	shared  shrinkingMap[string, *entry] // the entries that have a check, by its key
	freeIDs []int
}

// entry is a filter as the index holds it.
type entry struct {
	members  any // the first *member[T]
	check    *check
	postings []posting
}

// check is what an entry needs if passing a clause does not simply mean one
// match: it has leftover terms, or several clauses that a message might pass.
// Equal filters share such an entry, and so the work.
type check struct {
	id       int    // small, and unique among the index's checks
	key      string // the filter's canonical form
	leftover *node  // or nil
	weight   int    // of leftover
}

// member is one call of Add.
type member[T any] struct {
	value      T
	next, prev *member[T]
	entry      *entry // nil once removed
}

// A Handle names one filter in the Index that gave it. The zero Handle names none.
type Handle struct{ member any }

// A Slot names a watched field.
type Slot int32

// NewIndex returns an empty index, whose matchers keep to the given limits.
func NewIndex[T any](limits Limits) *Index[T] {
	return &Index[T]{limits: limits.withDefaults(), fields: newFieldTable()}
}

// Len returns the number of filters added and not removed.
func (ix *Index[T]) Len() int { return ix.length }

// Add makes matchers return value for each message that f matches.
func (ix *Index[T]) Add(f *Filter, value T) Handle {
	m := ix.join(f.tree())
	m.value = value
	if first, ok := m.entry.members.(*member[T]); ok {
		m.next, first.prev = first, m
	}
	m.entry.members = m
	ix.length++
	return Handle{m}
}

// join returns a new member of the filter's entry, which it makes if need be.
func (ix *Index[T]) join(root *node) *member[T] {
	planner := planner{fields: ix.fields}
	defer planner.done()
	plan := planner.whole(root, false)
	key := ""
	if len(plan.clauses) > 1 || plan.leftover != nil {
		key = root.String()
		if same := ix.shared.get(key); same != nil {
			return &member[T]{entry: same}
		}
	}
	// A match reads these three in turn. Together they cost one cache miss.
	block := new(struct {
		posting [1]posting
		entry   entry
		member  member[T]
	})
	e := &block.entry
	block.member.entry, e.postings = e, block.posting[:]
	if len(plan.clauses) != 1 {
		e.postings = make([]posting, len(plan.clauses))
	}
	if key != "" {
		ix.addCheck(e, key, plan.leftover)
	}
	for i, probes := range plan.clauses {
		for j := range probes {
			ix.fields.retainProbe(&probes[j])
		}
		e.postings[i].Value = clause{entry: e, probes: probes}
		ix.root.add(&e.postings[i], 0, ix.fields)
	}
	return &block.member
}

func (ix *Index[T]) addCheck(e *entry, key string, leftover []Term) {
	e.check = &check{id: ix.shared.len(), key: key}
	if n := len(ix.freeIDs); n > 0 {
		e.check.id, ix.freeIDs = ix.freeIDs[n-1], ix.freeIDs[:n-1]
	}
	if leftover != nil {
		e.check.leftover = ix.fields.bind(Term{Op: OpAnd, Terms: leftover}.node())
		e.check.weight = e.check.leftover.weight()
	}
	ix.shared.put(key, e)
}

// Remove undoes an Add. Doing so again has no effect.
func (ix *Index[T]) Remove(h Handle) {
	m, ok := h.member.(*member[T])
	if !ok || m.entry == nil {
		return
	}
	if m.next != nil {
		m.next.prev = m.prev
	}
	switch {
	case m.prev != nil:
		m.prev.next = m.next
	case m.next != nil:
		m.entry.members = m.next
	default:
		ix.drop(m.entry)
	}
	*m = member[T]{}
	ix.length--
}

func (ix *Index[T]) drop(e *entry) {
	for i := range e.postings {
		ix.root.remove(&e.postings[i], 0, ix.fields)
		for _, p := range e.postings[i].Value.probes {
			ix.fields.releaseProbe(p)
		}
	}
	if c := e.check; c != nil {
		if c.leftover != nil {
			ix.fields.unbind(c.leftover)
		}
		ix.freeIDs = append(ix.freeIDs, c.id)
		if ix.shared.delete(c.key); ix.shared.len() == 0 {
			ix.freeIDs = nil
		}
		*c = check{}
	}
	clear(e.postings)
	*e = entry{} // a matcher's scratch lists may still point here
}

// Watch has matchers read a field in the same pass, for Matcher.Value. Each
// call needs one of Unwatch. The zero Field is always Missing.
func (ix *Index[T]) Watch(f Field) Slot {
	p, err := parsePath(f.name)
	if err != nil {
		return -1
	}
	return Slot(ix.fields.acquire(p))
}

// Unwatch undoes one Watch.
func (ix *Index[T]) Unwatch(s Slot) {
	if s >= 0 {
		ix.fields.release(int32(s))
	}
}
