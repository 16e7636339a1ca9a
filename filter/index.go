package filter

// An Index finds which of many filters match a message. Like a Go map, it
// takes one writer or many readers, and the caller does the locking.
type Index[T any] struct {
	limits  Limits
	fields  *fieldTable
	members []*member[T]
}

type member[T any] struct {
	value T
	rest  *node
	at    int
}

// A Handle names one filter in an Index. The zero Handle names none.
type Handle struct{ member any }

// A Slot names a watched field.
type Slot int32

// NewIndex returns an empty index.
func NewIndex[T any](limits Limits) *Index[T] {
	return &Index[T]{limits: limits.withDefaults(), fields: newFieldTable()}
}

// Len returns the number of filters added and not removed.
func (ix *Index[T]) Len() int { return len(ix.members) }

// Add makes matchers return value for the messages that f matches.
func (ix *Index[T]) Add(f *Filter, value T) Handle {
	m := &member[T]{value, ix.fields.bind(f.tree()), len(ix.members)}
	ix.members = append(ix.members, m)
	return Handle{m}
}

// Remove undoes an Add. Doing so again has no effect.
func (ix *Index[T]) Remove(h Handle) {
	m, ok := h.member.(*member[T])
	if !ok || m.rest == nil {
		return
	}
	ix.fields.unbind(m.rest)
	last := ix.members[len(ix.members)-1]
	ix.members[m.at], last.at, m.rest = last, m.at, nil
	ix.members = dropLast(ix.members)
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
