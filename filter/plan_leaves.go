package filter

import "slices"

// slot returns the slot of a field, or of a function of fields, or of its value for each item in scope.
func (p *planner) slot(operand *node) int32 { return p.extremeSlot(operand, 0, Missing) }

func (p *planner) extremeSlot(operand *node, extreme int, kind Kind) int32 {
	var slot int32
	if operand.op == opField {
		slot = p.fields.acquire(operand.path)
	} else {
		slot = p.fields.acquireDerived(derivation{arrays: p.arrays, value: operand, extreme: extreme, kind: kind})
	}
	p.slots = append(p.slots, slot)
	return slot
}

// isOperand reports whether n can have a slot.
func (p *planner) isOperand(n *node) bool { return derivable(n, len(p.arrays) > 0) }

// unindexed leaves a leaf to be evaluated on each message that has a field which it needs.
func (p *planner) unindexed(t Term) plan {
	if len(p.arrays) > 0 {
		return unindexed(t, nil)
	}
	return unindexed(t, p.present(neededField(t.source)))
}

func (p *planner) present(field *node) []probe {
	if field == nil {
		return nil
	}
	return []probe{{route: route{slot: p.slot(field), op: probePresent}}}
}

func (p *planner) in(t Term) plan {
	if boxes, ok := boxesAround(t); ok {
		out := p.plan(boxes)
		out.leftover = []Term{t}
		return out
	}
	size := len(t.Ranges)
	out := plan{size: size, weak: t.Ranges[0].Low.kind == Missing && t.Ranges[size-1].High.kind == Missing, late: t.source.hasParameter()}
	if barred := barredBy(t.Ranges); out.weak && barred != nil && len(p.arrays) == 0 {
		other := probe{route: route{slot: p.slot(t.source), op: probeOther, kind: t.Kind}, bits: p.fields.bar(barred)}
		p.barred = append(p.barred, other.bits)
		return plan{clauses: [][]probe{{other}}, late: true, size: size}
	}
	if out.weak && size > 2 {
		return p.unindexed(t)
	}
	slot := p.slot(t.source)
	for _, r := range t.Ranges {
		probes, exact := rangeProbes(slot, t.Kind, r)
		if len(p.arrays) > 0 && probes[len(probes)-1].op == probeRange {
			probes, exact = p.someInRange(t, r)
		}
		if out.clauses = append(out.clauses, probes); !exact && out.leftover == nil {
			out.leftover = []Term{t}
		}
	}
	return out
}

// barredBy returns what lies between sorted ranges, if that is single values only.
func barredBy(ranges []Range) (barred []Value) {
	for i := 1; i < len(ranges); i++ {
		if before, after := ranges[i-1], ranges[i]; before.High != after.Low || !before.HighOpen || !after.LowOpen {
			return nil
		}
		barred = append(barred, ranges[i].Low)
	}
	return barred
}

// someInRange returns probes that a message passes if an item's value lies in r: the greatest is high enough, and the least low enough.
func (p *planner) someInRange(t Term, r Range) (probes []probe, exact bool) {
	if r.Low.kind != Missing {
		probes, exact = rangeProbes(p.extremeSlot(t.source, 1, t.Kind), t.Kind, Range{Low: r.Low, LowOpen: r.LowOpen})
	}
	if r.High.kind != Missing || probes == nil {
		below, belowExact := rangeProbes(p.extremeSlot(t.source, -1, t.Kind), t.Kind, Range{High: r.High, HighOpen: r.HighOpen})
		probes, exact = append(probes, below...), belowExact && probes == nil
	}
	return probes, exact
}

func (p *planner) opaque(t Term) plan {
	switch n := t.source; {
	case n.op == pick(t.negated, opAll, opAny) && p.isOperand(n.args[0]):
		return p.some(t)
	case t.negated:
	case n.op == opIn && p.isOperand(n.args[1]) && (n.args[0].isConst(String) || n.args[0].isConst(Number)):
		return plan{clauses: [][]probe{{valueProbe(p.slot(n.args[1]), probeItem, n.args[0].value)}}, late: n.args[1].hasParameter(), size: 1}
	case len(n.args) == 0 || !p.isOperand(n.args[0]):
	case n.op == opMatches && n.re.prefix.text != "":
		guard := valueProbe(p.haystack(n.args[0], n.re.prefix), probePrefix, StringValue(n.re.prefix.text))
		return plan{clauses: [][]probe{{guard}}, leftover: []Term{t}, late: n.args[0].hasParameter(), size: 1}
	case n.op == opMatches && len(n.re.choices) > 0:
		return p.within(t, n.re.choices, n.re.literal.text != "")
	case (n.op == opContains || n.op == opEndsWith) && n.args[1].isConst(String) && n.args[1].value.text != "":
		return p.within(t, []choice{{{text: n.args[1].value.text}}}, n.op == opContains)
	}
	return p.unindexed(t)
}

// some plans a term that holds if some item of an array passes a test: any, or all when it is negated.
func (p *planner) some(t Term) plan {
	array := t.source.args[0]
	p.arrays = append(p.arrays, array)
	out := p.whole(t.source.args[1], t.negated)
	p.arrays = p.arrays[:len(p.arrays)-1]
	if slices.ContainsFunc(out.clauses, func(c []probe) bool { return len(c) == 0 }) {
		return p.unindexed(t)
	}
	// Two probes may be passed by two different items.
	if out.leftover != nil || slices.ContainsFunc(out.clauses, func(c []probe) bool { return len(c) > 1 }) {
		out.leftover = []Term{t}
		for i, c := range out.clauses {
			if c[0].op == probeEqual { // any other probe would go through the array again, only to spare the leftover doing so
				out.clauses[i] = slices.DeleteFunc(c, func(p probe) bool { return p.op != probeEqual })
			}
		}
	}
	out.late = out.late || array.hasParameter()
	return out
}

// haystack returns the slot in which a needle is sought.
func (p *planner) haystack(operand *node, n needle) int32 {
	if n.folded {
		operand = callOf(foldCase, operand)
	}
	return p.slot(operand)
}

// within guards a term whose operand must satisfy each choice, and perhaps need do no more. Of a long needle it seeks the two ends.
func (p *planner) within(t Term, choices []choice, suffices bool) plan {
	operand := t.source.args[0]
	out := plan{clauses: [][]probe{nil}, late: operand.hasParameter(), size: len(choices[0])}
	for _, c := range choices {
		var clauses [][]probe
		for _, n := range c {
			slot, length := p.haystack(operand, n), min(len(n.text), longestPiece)
			probes := []probe{valueProbe(slot, probeWithin, StringValue(n.text[len(n.text)-length:]))}
			if length < len(n.text) {
				probes, suffices = append(probes, valueProbe(slot, probeWithin, StringValue(n.text[:length]))), false
			}
			clauses = append(clauses, probes)
		}
		if clauses, ok := p.multiply(out.clauses, clauses, mostNeedles); ok {
			out.clauses = clauses
		}
	}
	if !suffices {
		out.leftover = []Term{t}
	}
	return out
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
