package filter

// Op says what a Term tests.
type Op uint8

// The kinds of Term. There are others, and a later release may add more: of those, only evaluating the filter tells.
const (
	OpAnd Op = iota // all of Terms hold; with none, it always holds
	OpOr            // one of Terms holds; with none, it never holds
	OpIn            // Field, read As(Kind), lies in one of Ranges

	termNil     // Field is null or missing
	termNotNil  // Field is neither null nor missing
	termHas     // Field is present, even as null
	termMissing // Field is missing
	termOpaque  // anything else
)

// A Term is a filter's structure, for code that reasons about filters. A
// filter matches exactly when its Term holds. Negation is pushed into the
// leaves, so there is no third value here: x != 1 is "x is a number below or
// above 1". Equalities, lists, comparisons and prefixes are all OpIn.
type Term struct {
	Op     Op
	Terms  []Term  // of OpAnd and OpOr
	Field  Field   // of OpIn, and of other tests of one field
	Kind   Kind    // of OpIn: Bool, Number or String
	Ranges []Range // of OpIn: sorted and disjoint

	// source is a leaf's field, or an opaque leaf's whole condition.
	source  *node
	negated bool // of termOpaque
}

// Terms returns the filter's structure. Sibling OpIn terms on one field and
// kind are merged, so n > 1 && n < 5 is a single leaf.
func (f *Filter) Terms() Term { return termOf(f.tree(), false, isField) }

// termOf returns the term that holds when n is true or, if negated, false.
// A leaf is a set of values only if it tests what isOperand accepts.
func termOf(n *node, negated bool, isOperand func(*node) bool) Term {
	switch n.op {
	case opNot:
		return termOf(n.args[0], !negated, isOperand)
	case opAnd, opOr:
		terms := make([]Term, len(n.args))
		for i, arg := range n.args {
			terms[i] = termOf(arg, negated, isOperand)
		}
		return combine(pick((n.op == opAnd) != negated, OpAnd, OpOr), terms)
	case opConst:
		return Term{Op: pick(n.value == BoolValue(!negated), OpAnd, OpOr)}
	}
	if n.op < opAnd && isOperand(n) {
		if t, ok := networkTerm(n, negated); ok && !n.args[0].isLiteral() {
			return t
		}
		return setTerm(n, Bool, []Range{point(BoolValue(true))}, negated)
	}
	if n.op >= opAnd && isOperand(n.args[0]) {
		if t, ok := fieldTerm(n, n.args[0], negated); ok {
			return t
		}
	}
	return Term{Op: termOpaque, source: n, negated: negated}
}

// isField accepts what a message holds. $time is more like a function's result, as it is a date.
func isField(n *node) bool { return n.op == opField && n.path.origin != inTime }

// nameOf names a field, or a function of fields.
func nameOf(operand *node) Field {
	if isField(operand) {
		return operand.path.field()
	}
	return Field{operand.String()}
}

// fieldTerm handles a condition n whose first operand is a field, or a function of fields.
func fieldTerm(n, field *node, negated bool) (Term, bool) {
	switch n.op {
	case opIsNil:
		return Term{Op: pick(negated, termNotNil, termNil), Field: nameOf(field), source: field}, isField(field)
	case opHas:
		return Term{Op: pick(negated, termMissing, termHas), Field: nameOf(field), source: field}, isField(field)
	case opInSet:
		terms := make([]Term, len(n.set))
		for i, values := range n.set {
			ranges := make([]Range, len(values))
			for j, v := range values {
				ranges[j] = point(v)
			}
			terms[i] = setTerm(field, values[0].kind, ranges, negated)
		}
		return combine(pick(negated, OpAnd, OpOr), terms), true
	}
	if len(n.args) != 2 || n.args[1].op != opConst {
		return Term{}, false
	}
	v := n.args[1].value
	r, ok := rangeOf(n.op, v)
	if !ok || v.kind == Date && isField(field) {
		return Term{}, false
	}
	return setTerm(field, v.kind, []Range{r}, negated), true
}

// rangeOf returns the values x for which "x op v" is true.
func rangeOf(op op, v Value) (Range, bool) {
	ordered := v.kind == Number || v.kind == String || v.kind == Date
	switch op {
	case opEq:
		return point(v), ordered || v.kind == Bool
	case opLt, opLe:
		return Range{High: v, HighOpen: op == opLt}, ordered
	case opGt, opGe:
		return Range{Low: v, LowOpen: op == opGt}, ordered
	case opStartsWith:
		return prefixRange(v.text), v.kind == String
	default:
		return Range{}, false
	}
}

func setTerm(field *node, kind Kind, ranges []Range, negated bool) Term {
	if negated {
		ranges = complement(kind, ranges)
	}
	if len(ranges) == 0 {
		return Term{Op: OpOr}
	}
	return Term{Op: OpIn, Field: nameOf(field), Kind: kind, Ranges: ranges, source: field}
}

// combine joins terms with OpAnd or OpOr, flattening and merging them.
func combine(op Op, terms []Term) Term {
	var flat []Term
	for _, t := range terms {
		if t.Op == op {
			flat = append(flat, t.Terms...)
		} else {
			flat = append(flat, t)
		}
	}
	flat = mergeSets(op, flat)
	for _, t := range flat {
		if t.Op <= OpOr && len(t.Terms) == 0 {
			return t // the constant that decides op
		}
	}
	if len(flat) == 1 {
		return flat[0]
	}
	return Term{Op: op, Terms: flat}
}

// mergeSets leaves one OpIn for each field and kind. An intersection is the
// complement of the union of complements, so both take a single sort.
func mergeSets(op Op, terms []Term) []Term {
	type key struct {
		field Field
		kind  Kind
	}
	groups := map[key][]int{}
	for i, t := range terms {
		if t.Op == OpIn {
			groups[key{t.Field, t.Kind}] = append(groups[key{t.Field, t.Kind}], i)
		}
	}
	merged := make([]Term, 0, len(terms))
	for i, t := range terms {
		group := groups[key{t.Field, t.Kind}]
		if len(group) < 2 {
			merged = append(merged, t)
			continue
		}
		if group[0] != i {
			continue
		}
		var all []Range
		for _, j := range group {
			if op == OpAnd {
				all = append(all, complement(t.Kind, terms[j].Ranges)...)
			} else {
				all = append(all, terms[j].Ranges...)
			}
		}
		merged = append(merged, setTerm(t.source, t.Kind, union(all), op == OpAnd))
	}
	return merged
}

func pick[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}
