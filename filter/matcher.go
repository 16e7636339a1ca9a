package filter

import "time"

// A Matcher matches messages against an Index. It is for one goroutine.
type Matcher[T any] struct {
	index           *Index[T]
	e               evaluator
	matches, costly []T
}

// NewMatcher returns a matcher, which sees later changes to the index.
func (ix *Index[T]) NewMatcher() *Matcher[T] {
	return &Matcher[T]{index: ix, e: evaluator{reader: reader{fields: ix.fields, limits: ix.limits}}}
}

// Match returns the value of each filter that matches, once, in no fixed order.
func (m *Matcher[T]) Match(msg Message) ([]T, error) {
	m.matches, m.costly = m.matches[:0], m.costly[:0]
	if err := m.e.read(msg); err != nil {
		return nil, err
	}
	for _, c := range m.index.members {
		m.e.begin()
		if t := m.e.test(c.rest); m.e.exhausted() {
			m.costly = append(m.costly, c.value)
		} else if t == True {
			m.matches = append(m.matches, c.value)
		}
	}
	return m.matches, nil
}

// Value returns what a watched field held in the last message.
func (m *Matcher[T]) Value(s Slot) Value {
	if uint(s) >= uint(len(m.e.slots)) {
		return Value{}
	}
	return m.e.slots[s].detached()
}

// Costly returns the filters that ran out of steps on the last message.
func (m *Matcher[T]) Costly() []T { return m.costly }

// Idle tells the matcher that its owner has waited this long for a message.
func (m *Matcher[T]) Idle(time.Duration) {}
