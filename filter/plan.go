package filter

import (
	"cmp"
	"math/bits"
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
	size int // the values and ranges in the term
}

// mostProbes bounds a clause. By then hardly a message is left to turn away.
const mostProbes = 8

// planner holds the slots of the fields that it has considered, until done.
type planner struct {
	fields *fieldTable
	slots  []int32
}

func (p *planner) slot(field *node) int32 {
	p.slots = append(p.slots, p.fields.acquire(field.path))
	return p.slots[len(p.slots)-1]
}

func (p *planner) done() {
	for _, slot := range p.slots {
		p.fields.release(slot)
	}
}

// mostScans bounds the probes of one filter that go through an array or a text
// by themselves. Only leftover terms are metered, so any more must be those.
const mostScans = 4

// whole plans a filter.
func (p *planner) whole(t Term) plan {
	out, scans := p.plan(t), 0
	isScan := func(p probe) bool { return p.op == probeItem || p.op == probeWithin }
	// A clause's first probe is a lookup that all filters share.
	for _, c := range out.clauses {
		for i := 1; i < len(c); i++ {
			scans += pick(isScan(c[i]), 1, 0)
		}
	}
	if scans > mostScans {
		for i, c := range out.clauses {
			out.clauses[i] = c[:1+len(slices.DeleteFunc(c[1:], isScan))]
		}
		out.leftover = []Term{t}
	}
	return out
}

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

func (p *planner) present(field *node) []probe {
	if field == nil {
		return nil
	}
	return []probe{{route: route{slot: p.slot(field), op: probePresent}}}
}

func (p *planner) in(t Term) plan {
	slot, size := p.slot(t.source), len(t.Ranges)
	out := plan{size: size, weak: t.Ranges[0].Low.kind == Missing && t.Ranges[size-1].High.kind == Missing}
	if out.weak && size > 2 {
		return unindexed(t, p.present(t.source))
	}
	for _, r := range t.Ranges {
		probes, exact := rangeProbes(slot, t.Kind, r)
		if out.clauses = append(out.clauses, probes); !exact && out.leftover == nil {
			out.leftover = []Term{t}
		}
	}
	return out
}

func (p *planner) opaque(t Term) plan {
	switch n := t.source; {
	case t.negated:
	case n.op == opIn && n.args[1].op == opField && (n.args[0].isConst(String) || n.args[0].isConst(Number)):
		return plan{clauses: [][]probe{{valueProbe(p.slot(n.args[1]), probeItem, n.args[0].value)}}, size: 1}
	case len(n.args) == 0 || n.args[0].op != opField:
	case n.op == opMatches && n.re.prefix != "":
		guard := valueProbe(p.slot(n.args[0]), probePrefix, StringValue(n.re.prefix))
		return plan{clauses: [][]probe{{guard}}, leftover: []Term{t}, size: 1}
	case n.op == opMatches && n.re.needle != "":
		return p.within(t, n.re.needle)
	case (n.op == opContains || n.op == opEndsWith) && n.args[1].isConst(String) && n.args[1].value.text != "":
		return p.within(t, n.args[1].value.text)
	}
	return unindexed(t, p.present(neededField(t.source)))
}

// within guards a term whose field must contain needle. A lookup costs by the
// distinct lengths sought, so it seeks the needle's two ends, cut to a power of two.
func (p *planner) within(t Term, needle string) plan {
	slot, length := p.slot(t.source.args[0]), min(1<<(bits.Len(uint(len(needle)))-1), 8)
	probes := []probe{valueProbe(slot, probeWithin, StringValue(needle[len(needle)-length:]))}
	if length < len(needle) {
		probes = append(probes, valueProbe(slot, probeWithin, StringValue(needle[:length])))
	}
	return plan{clauses: [][]probe{probes}, leftover: []Term{t}, size: 1}
}

// neededField returns a field without which n is unknown, or nil.
func neededField(n *node) *node {
	switch n.op {
	case opField:
		return n
	case opAnd, opOr, opIsNil, opHas, opCoalesce, opChoose, opList:
		return nil
	case opAny, opAll, opCount:
		return neededField(n.args[0])
	}
	for _, arg := range n.args {
		if field := neededField(arg); field != nil {
			return field
		}
	}
	return nil
}

func (p *planner) or(t Term) plan {
	var out plan
	for _, term := range t.Terms {
		part := p.plan(term)
		out.clauses, out.size, out.weak = append(out.clauses, part.clauses...), out.size+part.size, out.weak || part.weak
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
	rank := func(f factor) int { return pick(f.weak, 0, pick(len(f.clauses) == 1, -1<<30, -len(f.clauses))) }
	slices.SortStableFunc(factors, func(a, b factor) int { return cmp.Compare(rank(a), rank(b)) })
	tries := 2 * mostProbes
	for _, f := range factors {
		useless := f.weak && len(out.clauses) > 0 && len(out.clauses[0]) > 0
		if !useless && tries > 0 && len(out.clauses)*len(f.clauses) <= 4*out.size+16 {
			tries--
			if clauses, ok := multiply(out.clauses, f.clauses); ok {
				out.clauses, out.leftover, out.weak = clauses, append(out.leftover, f.leftover...), out.weak && f.weak
				continue
			}
		}
		out.leftover = append(out.leftover, *f.term)
	}
	return out
}

// multiply joins each of as with each of bs, unless a clause would be too long.
func multiply(as, bs [][]probe) ([][]probe, bool) {
	clauses := make([][]probe, 0, len(as)*len(bs))
	for _, a := range as {
		for _, b := range bs {
			c := slices.Concat(a, b)
			// One order for all clauses lets those with common probes share a path.
			slices.SortStableFunc(c, func(x, y probe) int { return cmp.Or(cmp.Compare(x.op, y.op), cmp.Compare(x.slot, y.slot)) })
			if n := len(c); n > mostProbes || n > boxes.MaxAxes && c[n-boxes.MaxAxes-1].op == probeRange {
				return nil, false
			}
			clauses = append(clauses, c)
		}
	}
	return clauses, true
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
