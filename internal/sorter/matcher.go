package sorter

import (
	"runtime"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

// CostlyReason tells its owner why a filter is suspended.
const CostlyReason = "the filter is suspended because it took too many steps on one message; simplify it, or raise limits.steps"

// A Remedy is what becomes of a filter that a message has shown to be too costly.
type Remedy uint8

const (
	// Suspend takes the filter out of the Matcher. Whoever chooses it must tell the filter's owner.
	Suspend Remedy = iota
	// Admit counts the message as a match. It is for a filter that only spares a later matcher some messages.
	Admit
)

// A Matcher is the way to match messages anywhere but in a Sorter. A filter is never silently left untried: either its
// verdict is right, or its caller is told. A Matcher reads no clock, and is for one goroutine at a time.
type Matcher[T any] struct {
	index   *filter.Index[*Pattern[T]]
	matcher *filter.Matcher[*Pattern[T]]
	costly  func(T) Remedy
	matched []T
	// behind is set by Share.
	behind func(T)
	// latest is the latest time that MatchAt was given.
	latest time.Time
}

// A Pattern is one filter in a Matcher.
type Pattern[T any] struct {
	value  T
	handle filter.Handle
}

func (p *Pattern[T]) isIn() bool { return p.handle != filter.Handle{} }

// NewMatcher returns a Matcher with no filters. costly is called within a match, and must not use the Matcher.
func NewMatcher[T any](limits filter.Limits, costly func(T) Remedy) *Matcher[T] {
	index := filter.NewIndex[*Pattern[T]](limits)
	return &Matcher[T]{index: index, matcher: index.NewMatcher(), costly: costly}
}

// Share is for filters of many payers, which would hold each other up. Those of a payer that goes beyond its share of the
// time are taken out, unmatched, and passed to behind. That must see to them from the current message on, and must not use the Matcher.
func (m *Matcher[T]) Share(payer func(T) string, behind func(T)) {
	m.behind = behind
	m.matcher.Share(func(p *Pattern[T]) string { return payer(p.value) })
}

// Yield is for a Matcher with a goroutine of its own. A long match lets other goroutines run, and fails with
// filter.ErrStopped once wanted reports false.
func (m *Matcher[T]) Yield(wanted func() bool) {
	m.matcher.Pause(func() bool {
		runtime.Gosched()
		return wanted()
	})
}

// Add has each message that f matches yield value.
func (m *Matcher[T]) Add(f *filter.Filter, value T) *Pattern[T] {
	p := &Pattern[T]{value: value}
	p.handle = m.index.Add(f, p)
	return p
}

// Remove takes a filter out. It does nothing for nil, or for one that is out already.
func (m *Matcher[T]) Remove(p *Pattern[T]) {
	if p != nil {
		m.index.Remove(p.handle)
		p.handle = filter.Handle{}
	}
}

// Len returns the number of filters.
func (m *Matcher[T]) Len() int { return m.index.Len() }

// Match returns the value of each filter that matches, in a slice that lasts until the next call. An error means that the
// message cannot be read.
func (m *Matcher[T]) Match(message filter.Message) ([]T, error) {
	clear(m.matched)
	m.matched = m.matched[:0]
	patterns, err := m.matcher.Match(message)
	if err != nil {
		return nil, err
	}
	for _, d := range m.matcher.Deferred() {
		m.Remove(d.Value)
		m.behind(d.Value.value)
	}
	for _, p := range patterns {
		if p.isIn() {
			m.matched = append(m.matched, p.value)
		}
	}
	for _, p := range m.matcher.Costly() {
		switch {
		case !p.isIn():
		case m.costly(p.value) == Admit:
			m.matched = append(m.matched, p.value)
		default:
			m.Remove(p)
		}
	}
	return m.matched, nil
}

// MatchAt is Match for a message whose time is known. Shared filters have only some of the time that their messages took
// to arrive, so a backlog is judged as if it were live. With Match they have only what each message earns them.
func (m *Matcher[T]) MatchAt(message filter.Message, arrived time.Time) ([]T, error) {
	if arrived.After(m.latest) {
		m.matcher.Idle(arrived.Sub(m.latest))
		m.latest = arrived
	}
	return m.Match(message)
}

// Read is Match for the sake of Value alone.
func (m *Matcher[T]) Read(message filter.Message) error { return m.matcher.Read(message) }

// Watch has each match read a field, for Value.
func (m *Matcher[T]) Watch(field filter.Field) filter.Slot { return m.index.Watch(field) }

// Value returns what a watched field held in the last message. It lasts until the next match.
func (m *Matcher[T]) Value(slot filter.Slot) filter.Value { return m.matcher.Value(slot) }
