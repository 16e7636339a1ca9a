package filter

import (
	"errors"
	"slices"

	"github.com/coppice-mq/coppice/filter/internal/boxes"
)

// A Matcher matches messages against an Index. It is for one goroutine; any
// number of them may read the index at once.
type Matcher[T any] struct {
	index           *Index[T]
	e               evaluator
	results         results
	matches, costly []T

	payer    func(T) string
	purse    purse
	deferred []Deferral[T]

	serial  uint64   // of the current message
	checked []uint64 // by a check's id, the last message that it saw
	boxes   boxes.Searcher[clause]
	sifted  []uint64
	// The links entered by way of an item or a substring, which may repeat: the first few, and the rest.
	entered     []link
	moreEntered map[link]bool
}

// ErrStopped is the error of a match that its pause has ended.
var ErrStopped = errors.New("the match was stopped")

// NewMatcher returns a matcher, which sees later changes to the index.
func (ix *Index[T]) NewMatcher() *Matcher[T] {
	return &Matcher[T]{index: ix, e: evaluator{reader: reader{fields: ix.fields, limits: ix.limits}}}
}

// Pause has Match call pause after about each millisecond of work, so that its caller can let others take a turn. The
// index must not change meanwhile. If pause reports false, Match fails with ErrStopped.
func (m *Matcher[T]) Pause(pause func() bool) { m.e.pause = pause }

// Match returns the value of each filter that matches, once, in no fixed
// order. The slice lasts until the next call. An error means that the message
// is rejected, and says why. For JSON, headers and nearly all binary payloads, Match does not allocate.
func (m *Matcher[T]) Match(msg Message) ([]T, error) {
	clear(m.matches)
	m.matches, m.costly, m.deferred = m.matches[:0], nil, nil
	if err := m.e.read(msg); err != nil {
		return nil, err
	}
	m.prepare()
	m.visit(link{cell: &m.index.root}, 0)
	if m.payer != nil {
		m.settle()
	}
	if m.e.stopped {
		m.e.stopped, m.costly, m.deferred = false, nil, nil
		return nil, ErrStopped
	}
	return m.matches, nil
}

// Read is Match for the sake of Value alone.
func (m *Matcher[T]) Read(msg Message) error { return m.e.read(msg) }

// prepare forgets the last message, and makes room for what the index now holds.
func (m *Matcher[T]) prepare() {
	m.serial++
	m.purse.open(m.e.size)
	if ids := m.index.shared.len() + len(m.index.freeIDs); ids > len(m.checked) || ids < len(m.checked)/8 {
		m.checked = make([]uint64, 2*ids)
	}
	if n := len(m.e.fields.derived); n > 0 || len(m.results.known) > 0 {
		if m.results.forget(keptScratch); n > len(m.results.known) || n <= len(m.results.known)/8 {
			m.results.known = make([]result, 2*n)
		}
	}
	if len(m.entered) > 0 {
		clear(m.entered)
		clear(m.moreEntered)
		m.entered = m.entered[:0]
	}
}

// Value returns what a watched field held in the last message. It shares that
// message's memory, and lasts until the next call of Match.
func (m *Matcher[T]) Value(s Slot) Value {
	if uint(s) >= uint(len(m.e.slots)) {
		return Value{}
	}
	if v := m.e.slots[s].Value; v.isBinary() {
		return m.e.spell(s, v)
	}
	return m.e.slots[s].detached()
}

// Opaque returns what the headers said of the last message's payload, and whether it therefore or otherwise had no fields.
// The strings last until the next call of Match.
func (m *Matcher[T]) Opaque() (MediaType, bool) {
	return m.e.typed.MediaType, m.e.root().kind == Missing
}

// Size returns the bytes of the last message, with its payload unpacked.
func (m *Matcher[T]) Size() int { return m.e.size }

// Costly returns the filters that ran out of steps on the last message, and
// were therefore not matched against it. One whose work is in proportion to the
// message never does. The caller should remove them and tell their owners.
func (m *Matcher[T]) Costly() []T { return m.costly }

// try applies a posting's remaining probes one by one, which beats lookups while they are few.
func (m *Matcher[T]) try(p *posting, depth int) {
	probes := p.Value.probes[depth:]
	for i := range probes {
		if probe := &probes[i]; probe.slot < 0 || probe.op.scans() {
			if !m.passesAtACost(probe, debtor{entry: p.Value.entry}) {
				return
			}
		} else if !m.e.passes(probe, &m.e.slots[probe.slot].Value) {
			return
		}
	}
	m.candidate(p.Value.entry)
}

func (m *Matcher[T]) passesAtACost(p *probe, d debtor) bool {
	if p.slot >= 0 {
		v := &m.e.slots[p.slot].Value
		return m.afford(d, p.op.steps(v)) && m.e.passes(p, v)
	}
	values, steps := m.derived(p.slot, d), 0
	for i := range values {
		steps += p.op.steps(&values[i])
	}
	if !m.afford(d, steps) {
		return false
	}
	for i := range values {
		if m.e.passes(p, &values[i]) {
			return true
		}
	}
	return false
}

// derived returns the values of a derivation. It has none if its work is left undone.
func (m *Matcher[T]) derived(slot int32, d debtor) []Value {
	if known := &m.results.known[^slot]; known.done {
		return known.values
	}
	m.e.begin(m.grant(d))
	values := m.e.derive(slot, &m.results)
	steps := m.spent()
	m.bill(d, steps, steps/d.clauses(), m.e.exhausted())
	return values
}

// single returns what a slot holds that has one value at most.
func (m *Matcher[T]) single(slot int32, b *branch) Value {
	if slot >= 0 {
		return m.e.slots[slot].Value
	}
	if values := m.derived(slot, debtor{branch: b}); len(values) > 0 {
		return values[0]
	}
	return Value{}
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
			if slot >= 0 {
				m.followAll(c.fork.many.get(slot), depth+1)
			}
		}
		m.followAll(c.fork.many.get(noAnchor), depth+1)
	}
}

func (m *Matcher[T]) followAll(branches []*branch, depth int) {
	for _, b := range branches {
		m.follow(b, depth)
	}
}

// follow visits what lies beyond the probes of b that the message passes.
func (m *Matcher[T]) follow(b *branch, depth int) {
	switch route := &b.routes[0]; {
	case route.op == probeRange:
		m.search(b)
	case route.op == probeOther:
		m.sift(b)
	case route.slot < 0:
		m.followDerived(b, depth)
	default:
		switch v := &m.e.slots[route.slot].Value; {
		case v.kind == Missing:
		case route.op == probeEqual:
			m.visit(b.lookUp(v), depth)
		case !route.op.scans() || m.afford(debtor{branch: b}, b.steps(v)):
			m.seek(b, v, depth, false)
		}
	}
}

func (m *Matcher[T]) followDerived(b *branch, depth int) {
	values, steps := m.derived(b.routes[0].slot, debtor{branch: b}), 0
	for i := range values {
		steps += b.steps(&values[i])
	}
	if m.afford(debtor{branch: b}, steps) {
		for i := range values {
			m.seek(b, &values[i], depth, len(values) > 1)
		}
	}
}

// seek looks up one value in b. If the value is one of several, they may lead to the same link.
func (m *Matcher[T]) seek(b *branch, v *Value, depth int, several bool) {
	switch b.routes[0].op {
	case probeEqual:
		m.reach(b.lookUp(v), depth, several)
	case probePrefix:
		for i := 0; v.isText() && i < len(b.lengths) && b.lengths[i].bytes <= len(v.text); i++ {
			m.reach(b.find(0, v.text[:b.lengths[i].bytes]), depth, several)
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
		m.reach(b.numbers.get(0), depth, several)
	}
}

func (m *Matcher[T]) reach(l link, depth int, mayRepeat bool) {
	if mayRepeat {
		m.enter(l, depth)
	} else {
		m.visit(l, depth)
	}
}

// enter visits a link unless this message already has.
func (m *Matcher[T]) enter(l link, depth int) {
	const few = 16
	switch {
	case l == link{} || slices.Contains(m.entered, l):
		return
	case len(m.entered) < few:
		m.entered = append(m.entered, l)
	case m.moreEntered[l]:
		return
	case m.moreEntered == nil:
		m.moreEntered = map[link]bool{l: true}
	default:
		m.moreEntered[l] = true
	}
	m.visit(l, depth)
}

func (m *Matcher[T]) search(b *branch) {
	var point [boxes.MaxAxes]float64
	for i, axis := range b.routes[:b.count] {
		v := m.single(axis.slot, b)
		var ok bool
		if point[i], ok = axis.coordinate(&v); !ok {
			return
		}
	}
	for _, p := range m.boxes.Search(&b.boxes, point[:b.count]) {
		m.candidate(p.Value.entry)
	}
}

// candidate takes an entry that has a clause which the message passes.
func (m *Matcher[T]) candidate(e *entry) {
	if c := e.check; c != nil {
		if m.checked[c.id] == m.serial {
			return
		}
		m.checked[c.id] = m.serial
		if c.leftover != nil {
			m.evaluate(e)
			return
		}
	}
	m.matches = appendMembers(m.matches, e)
}

func appendMembers[T any](values []T, e *entry) []T {
	for member, _ := e.members.(*member[T]); member != nil; member = member.next {
		values = append(values, member.value)
	}
	return values
}

// evaluate runs an entry's leftover terms.
func (m *Matcher[T]) evaluate(e *entry) {
	made, d := len(m.e.scratch), debtor{entry: e}
	budget, grant := m.e.budget(e.check.weight), m.grant(d)
	m.e.begin(min(budget, grant))
	result := m.e.test(e.check.leftover)
	m.e.scratch = m.e.scratch[:made]
	steps := m.spent()
	switch before := len(m.matches); {
	case m.e.exhausted() && budget <= grant:
		m.costly = appendMembers(m.costly, e)
		m.bill(d, steps, 0, false)
	case m.e.exhausted():
		m.bill(d, steps, steps, true)
	case result == True:
		m.matches = appendMembers(m.matches, e)
		m.bill(d, steps, steps-slightSteps*(len(m.matches)-before), false)
	default:
		m.bill(d, steps, steps, false)
	}
}
