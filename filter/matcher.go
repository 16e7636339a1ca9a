package filter

import (
	"encoding/binary"
	"math/bits"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/filter/internal/boxes"
)

// A Matcher matches messages against an Index. It is for one goroutine; any
// number of them may read the index at once.
type Matcher[T any] struct {
	index           *Index[T]
	e               evaluator
	matches, costly []T
	debts           debts

	serial  uint64   // of the current message
	checked []uint64 // by a check's id, the last message that it saw
	boxes   boxes.Searcher[clause]
	entered map[link]bool // by way of an item or a substring, which may repeat
}

// NewMatcher returns a matcher, which sees later changes to the index.
func (ix *Index[T]) NewMatcher() *Matcher[T] {
	return &Matcher[T]{
		index:   ix,
		e:       evaluator{reader: reader{fields: ix.fields, limits: ix.limits}},
		entered: map[link]bool{},
	}
}

// Match returns the value of each filter that matches, once, in no fixed
// order. The slice lasts until the next call. An error means that the message
// is rejected, and says why. For JSON and headers, Match does not allocate.
func (m *Matcher[T]) Match(msg Message) ([]T, error) {
	clear(m.matches)
	m.matches, m.costly = m.matches[:0], nil
	if err := m.e.read(msg); err != nil {
		return nil, err
	}
	m.serial++
	m.debts.earn(m.e.allowance())
	if ids := m.index.shared.len() + len(m.index.freeIDs); ids > len(m.checked) || ids < len(m.checked)/8 {
		m.checked = make([]uint64, 2*ids)
	}
	if len(m.entered) > 0 {
		clear(m.entered)
	}
	m.visit(link{cell: &m.index.root}, 0)
	return m.matches, nil
}

// Value returns what a watched field held in the last message. It shares that
// message's memory, and lasts until the next call of Match.
func (m *Matcher[T]) Value(s Slot) Value {
	if uint(s) >= uint(len(m.e.slots)) {
		return Value{}
	}
	return m.e.slots[s].detached()
}

// Costly returns the filters that the last message showed to be too costly,
// and that were therefore not matched against it. Either one ran out of steps,
// or it has kept spending more than its messages allow, by 16 times
// Limits.Steps in all. The caller should remove them and tell their owners.
func (m *Matcher[T]) Costly() []T { return m.costly }

// Idle reports that the matcher's owner has waited so long for a message.
// Filters may spend that time, since it holds nobody up.
func (m *Matcher[T]) Idle(waited time.Duration) {
	m.debts.earn(int(min(waited, time.Second) / stepTime))
}

func (m *Matcher[T]) try(p *posting, depth int) {
	if m.e.passes(p.Value.probes[depth:]) {
		m.candidate(p.Value.entry)
	}
}

// visit goes on from a link that the message reached by passing depth probes.
func (m *Matcher[T]) visit(l link, depth int) {
	c := l.cell
	if c == nil {
		if l.only != nil {
			m.try(l.only, depth)
		}
		return
	}
	for _, p := range c.postings {
		m.try(p, depth)
	}
	if c.fork == nil {
		return
	}
	for _, b := range c.fork.few {
		m.follow(b, depth+1)
	}
	if c.fork.many.len() > 0 {
		for _, slot := range m.e.found {
			for _, b := range c.fork.many.get(slot) {
				m.follow(b, depth+1)
			}
		}
	}
}

// follow visits what lies beyond the probes of b that the message passes.
func (m *Matcher[T]) follow(b *branch, depth int) {
	route := b.routes[0]
	v := &m.e.slots[route.slot].Value
	if v.kind == Missing {
		return
	}
	switch route.op {
	case probeEqual:
		m.visit(b.lookUp(v), depth)
	case probePrefix:
		for i := 0; v.isText() && i < len(b.lengths) && b.lengths[i].bytes <= len(v.text); i++ {
			m.visit(b.find(0, v.text[:b.lengths[i].bytes]), depth)
		}
	case probeItem:
		made := len(m.e.scratch)
		for items := m.e.items(*v); m.e.next(&items); m.e.scratch = m.e.scratch[:made] {
			m.enter(b.lookUp(&items.value), depth)
		}
	case probeWithin:
		if v.isText() {
			m.within(b, v.text, depth)
		}
	case probePresent:
		m.visit(b.numbers.get(0), depth)
	case probeRange:
		m.search(b)
	}
}

// enter visits a link unless this message already has.
func (m *Matcher[T]) enter(l link, depth int) {
	if l != (link{}) && !m.entered[l] {
		m.entered[l] = true
		m.visit(l, depth)
	}
}

// within searches text for each substring of b or, if that is cheaper, looks
// up each piece of the text.
func (m *Matcher[T]) within(b *branch, text string, depth int) {
	if b.texts.len() == 0 && b.links*(2+len(text)/64) < len(b.lengths)*len(text) {
		for key, l := range b.numbers.m {
			var sought [8]byte
			binary.LittleEndian.PutUint64(sought[:], key)
			if strings.Contains(text, view(sought[:(bits.Len64(key)+7)/8])) {
				m.visit(l, depth)
			}
		}
		return
	}
	for _, length := range b.lengths {
		for i := range len(text) - length.bytes + 1 {
			m.enter(b.find(0, text[i:i+length.bytes]), depth)
		}
	}
}

func (m *Matcher[T]) search(b *branch) {
	var point [boxes.MaxAxes]float64
	for i, axis := range b.routes[:b.count] {
		var ok bool
		if point[i], ok = axis.coordinate(&m.e.slots[axis.slot].Value); !ok {
			return
		}
	}
	for _, p := range m.boxes.Search(&b.boxes, point[:b.count]) {
		m.candidate(p.Value.entry)
	}
}

// candidate takes an entry that has a clause which the message passes.
func (m *Matcher[T]) candidate(e *entry) {
	list := &m.matches
	if c := e.check; c != nil {
		if m.checked[c.id] == m.serial {
			return
		}
		m.checked[c.id] = m.serial
		if c.leftover != nil {
			if list = m.evaluate(c); list == nil {
				return
			}
		}
	}
	for member, _ := e.members.(*member[T]); member != nil; member = member.next {
		*list = append(*list, member.value)
	}
}

// evaluate returns the list that a check's filters belong on, or nil.
func (m *Matcher[T]) evaluate(c *check) *[]T {
	made := len(m.e.scratch)
	m.e.begin()
	result := m.e.test(c.leftover)
	m.e.scratch = m.e.scratch[:made]
	spent := m.e.budget() - m.e.steps
	switch {
	case m.e.exhausted(), spent > m.e.allowance() && m.debts.charge(c, spent)/mostDebt > m.e.limits.Steps:
		return &m.costly
	case result == True:
		return &m.matches
	}
	return nil
}
