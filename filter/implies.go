package filter

// Implies reports whether g is sure to match every message that f matches. It
// is sound but not complete: false may only mean that no proof was found.
func (f *Filter) Implies(g *Filter) bool {
	if f.src == g.src {
		return true
	}
	a, b := f.tree(), g.tree()
	p := prover{effort: 200_000}
	isOperand := func(n *node) bool { return derivable(n, false) }
	return p.implies(termOf(a, false, isOperand), termOf(b, false, isOperand)) || p.effort <= 0 && a.String() == b.String()
}

// prover bounds a search that is exponential at worst.
type prover struct {
	effort    int
	spellings map[*node]string
}

func (p *prover) implies(a, b Term) bool {
	if p.effort--; p.effort <= 0 {
		return false
	}
	switch {
	case a.Op == OpOr:
		return every(a.Terms, func(t Term) bool { return p.implies(t, b) })
	case b.Op == OpAnd:
		return every(b.Terms, func(t Term) bool { return p.implies(a, t) })
	case a.Op == OpAnd || b.Op == OpOr:
		return b.Op == OpOr && !every(b.Terms, func(t Term) bool { return !p.implies(a, t) }) ||
			a.Op == OpAnd && !every(a.Terms, func(t Term) bool { return !p.implies(t, b) })
	case a.Op == termOpaque || b.Op == termOpaque:
		return a.Op == b.Op && a.negated == b.negated && p.spelling(a.source) == p.spelling(b.source)
	case a.Field != b.Field:
		return p.impliesByPlace(a, b)
	}
	switch b.Op {
	case OpIn:
		p.effort -= len(a.Ranges) / 4
		return a.Op == OpIn && a.Kind == b.Kind && subset(a.Ranges, b.Ranges)
	case termHas:
		return a.Op == termHas || a.Op == termNotNil || a.Op == OpIn
	case termNotNil:
		return a.Op == termNotNil || a.Op == OpIn
	case termNil:
		return a.Op == termNil || a.Op == termMissing
	default:
		return a.Op == b.Op
	}
}

// impliesByPlace proves that a circle lies in another, or that a circle or a shape lies in a range of latitude or longitude.
func (p *prover) impliesByPlace(a, b Term) bool {
	if a.Op != OpIn || isField(a.source) {
		return false
	}
	p.effort -= 64
	if nearer(a, b) {
		return true
	}
	boxes, ok := boxesAround(a)
	return ok && p.implies(boxes, b)
}

func (p *prover) spelling(n *node) string {
	if p.spellings == nil {
		p.spellings = map[*node]string{}
	}
	if _, ok := p.spellings[n]; !ok {
		p.spellings[n] = n.String()
	}
	return p.spellings[n]
}

func every[T any](items []T, holds func(T) bool) bool {
	for _, item := range items {
		if !holds(item) {
			return false
		}
	}
	return true
}
