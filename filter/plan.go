package filter

import (
	"cmp"
	"slices"

	"github.com/coppice-mq/coppice/filter/internal/boxes"
)

// plan is how the index serves a term. The term can hold only if a message
// passes all the probes of some clause; if it does, the term holds when the
// leftover terms do.
type plan struct {
	clauses  [][]probe
	leftover []Term
	// weak marks clauses that most messages pass, which are worth having only
	// where there are no others.
	weak bool
	// late marks clauses that turn fewer messages away than a range does, or cost more to try. They are not put before one.
	late bool
	size int // the values and ranges in the term
}

// mostProbes bounds a clause. By then hardly a message is left to turn away.
const mostProbes = 8

// planner holds the slots and the barred values that it has considered, until done.
type planner struct {
	fields *fieldTable
	slots  []int32
	barred []uint64
	// arrays are those whose items are in scope, from the outermost.
	arrays []*node
}

func (p *planner) done() {
	for _, slot := range p.slots {
		p.fields.release(slot)
	}
	for _, name := range p.barred {
		p.fields.barred.delete(name)
	}
}

// whole plans a condition, or its negation.
func (p *planner) whole(n *node, negated bool) plan { return p.plan(termOf(n, negated, p.isOperand)) }

func (p *planner) plan(t Term) plan {
	switch t.Op {
	case OpAnd:
		return p.and(t)
	case OpOr:
		return p.or(t)
	case OpIn:
		return p.in(t)
	case termHas:
		return plan{clauses: [][]probe{p.present(t.source)}, size: 1}
	case termNotNil:
		return unindexed(t, p.present(t.source))
	case termOpaque:
		return p.opaque(t)
	default:
		return unindexed(t, nil)
	}
}

func unindexed(t Term, guard []probe) plan {
	return plan{clauses: [][]probe{guard}, leftover: []Term{t}, weak: true, size: 1}
}

func (p *planner) or(t Term) plan {
	var out plan
	for _, term := range t.Terms {
		part := p.plan(term)
		out.clauses, out.size, out.weak = append(out.clauses, part.clauses...), out.size+part.size, out.weak || part.weak
		out.late = out.late || part.late
		if part.leftover != nil && out.leftover == nil {
			out.leftover = []Term{t}
		}
	}
	if slices.ContainsFunc(out.clauses, func(c []probe) bool { return len(c) == 0 }) {
		return unindexed(t, nil)
	}
	return out
}

// and multiplies out its terms for as long as the clauses stay in proportion
// to the filter's size. The rest are left over, so no filter can blow up.
func (p *planner) and(t Term) plan {
	type factor struct {
		plan
		term *Term
	}
	out := plan{clauses: [][]probe{nil}, weak: true}
	factors := make([]factor, len(t.Terms))
	for i := range t.Terms {
		factors[i] = factor{p.plan(t.Terms[i]), &t.Terms[i]}
		out.size += factors[i].size
	}
	// Single clauses come first as they are free; then the longest list, as
	// that suggests a field with many values, which tells messages apart.
	rank := func(f factor) int {
		return pick(f.weak, 1, pick(f.late, 0, pick(len(f.clauses) == 1, -1<<30, -len(f.clauses)-1)))
	}
	slices.SortStableFunc(factors, func(a, b factor) int { return cmp.Compare(rank(a), rank(b)) })
	tries := 2 * mostProbes
	for _, f := range factors {
		useless := f.weak && len(out.clauses) > 0 && len(out.clauses[0]) > 0
		if !useless && tries > 0 && (!f.late || !slices.ContainsFunc(out.clauses, endsInRange)) {
			tries--
			if clauses, ok := p.multiply(out.clauses, f.clauses, 4*out.size+16); ok {
				out.late = out.late || f.late
				out.clauses, out.leftover, out.weak = clauses, append(out.leftover, f.leftover...), out.weak && f.weak
				continue
			}
		}
		out.leftover = append(out.leftover, *f.term)
	}
	return out
}

func endsInRange(c []probe) bool { return len(c) > 0 && c[len(c)-1].op == probeRange }

// multiply joins each of as with each of bs, unless a clause could not be filed, or the clauses and the values that they
// bar would come to more than most.
func (p *planner) multiply(as, bs [][]probe, most int) ([][]probe, bool) {
	if most -= len(as) * len(bs); most < 0 {
		return nil, false
	}
	clauses := make([][]probe, 0, len(as)*len(bs))
	for _, a := range as {
		for _, b := range bs {
			c := slices.Concat(a, b)
			// One order for all clauses lets those with common probes share a path.
			slices.SortStableFunc(c, compareProbes)
			last := 0 // the probes that go together at the end
			for _, probe := range c {
				if probe.op == probeOther {
					most -= len(p.fields.barred.get(probe.bits))
				}
				last += pick(probe.op.isLast(), 1, 0)
			}
			if n := len(c); n > mostProbes || most < 0 || last > boxes.MaxAxes || slices.ContainsFunc(c[n-last:], func(p probe) bool { return p.op != c[n-1].op }) {
				return nil, false
			}
			clauses = append(clauses, c)
		}
	}
	return clauses, true
}

// compareProbes puts fields before functions of them, which a message that is turned away then does not pay for.
func compareProbes(x, y probe) int {
	stage := func(p probe) int { return pick(p.op.isLast(), 2, 0) + pick(p.slot < 0, 1, 0) }
	return cmp.Or(cmp.Compare(stage(x), stage(y)), cmp.Compare(x.op, y.op), cmp.Compare(x.slot, y.slot))
}

// node returns a condition that is true exactly when t holds.
func (t Term) node() *node {
	switch t.Op {
	case OpAnd, OpOr:
		if len(t.Terms) == 0 {
			return constant(BoolValue(t.Op == OpAnd), 0)
		}
		args := make([]*node, len(t.Terms))
		for i, term := range t.Terms {
			args[i] = term.node()
		}
		return join(pick(t.Op == OpAnd, opAnd, opOr), args)
	case OpIn:
		n := newNode(opInRanges, t.source)
		n.term = &t
		return n
	case termNil, termNotNil:
		return negateIf(t.Op == termNotNil, newNode(opIsNil, t.source))
	case termHas, termMissing:
		return negateIf(t.Op == termMissing, newNode(opHas, t.source))
	default:
		return negateIf(t.negated, t.source)
	}
}
