package filter

import (
	"fmt"
	"slices"
	"strings"
)

// An Explanation says what a condition makes of a message, and why.
type Explanation struct {
	Term   string        // the condition, in its canonical spelling
	Result Truth         // the filter matches if the outermost is True
	Why    string        // of a leaf: what its fields held, and what made it unknown
	Terms  []Explanation // of &&, || and not: the operands, in the order written
}

// Explain evaluates every term of the filter against m. It fails as Truth does.
func (f *Filter) Explain(m Message) (Explanation, error) {
	var x Explanation
	err := f.run(m, readingSteps, func(e *evaluator, root *node) {
		// Match skips the terms that cannot change the answer, so its steps
		// alone say whether the filter is too costly.
		e.test(root)
		left := e.steps
		if !e.exhausted() {
			e.begin(e.granted)
			x = e.explain(root)
		}
		e.steps = left
	})
	return x, err
}

func (e *evaluator) explain(n *node) Explanation {
	x := Explanation{Term: n.String()}
	if n.op != opAnd && n.op != opOr && n.binding() != bindNot {
		if x.Result = e.test(n); e.exhausted() {
			x.Result, x.Why = Unknown, "it is too costly to evaluate"
		} else {
			x.Why = e.why(n, x.Result)
		}
		return x
	}
	x.Result = truth(n.op != opOr)
	for _, arg := range n.args {
		term := e.explain(arg)
		x.Terms = append(x.Terms, term)
		x.Result = pick(n.op == opOr, max(x.Result, term.Result), min(x.Result, term.Result))
	}
	x.Result = pick(n.op == opNot, -x.Result, x.Result)
	return x
}

func (e *evaluator) why(n *node, result Truth) string {
	const mostFacts = 8
	var facts []string
	absent := false
	n.eachField(func(field *node) {
		v := e.value(field)
		absent = absent || v.isNil()
		if fact := field.String() + " is " + describe(v); len(facts) < mostFacts && !slices.Contains(facts, fact) {
			facts = append(facts, fact)
		}
	})
	why := strings.Join(facts, ", ")
	if n.op == opNot {
		n = n.args[0]
	}
	advice := e.advice(n)
	if advice == nil && result == Unknown && !absent {
		advice = []string{e.whyUnknown(n)}
	}
	return strings.Join(append([]string{why}, advice...), "; ")
}

// whyUnknown explains an unknown condition whose fields all have values.
func (e *evaluator) whyUnknown(n *node) string {
	if n.op == opAny || n.op == opAll {
		return pick(e.value(n.args[0]).isList(), "the condition is unknown for an item", "that is not an array")
	}
	for _, arg := range n.args {
		if arg.op != opList && e.value(arg).kind == Missing {
			return brief(arg.String()) + " has no value"
		}
	}
	switch n.op {
	case opEq, opLt, opLe, opGt, opGe:
		return fmt.Sprintf("the types %s and %s do not compare in this way", e.value(n.args[0]).kind, pick(n.args[1].op == opList, Array, e.value(n.args[1]).kind))
	case opInSet:
		return "the list holds values of another type"
	case opIn:
		return "in takes an array of values of the same type"
	case opContains, opStartsWith, opEndsWith, opMatches:
		return infix[n.op].spelling + " takes strings"
	case opCall:
		return n.fn.name + " cannot read that"
	default:
		return "that is neither true nor false"
	}
}

func describe(v Value) string {
	switch v.kind {
	case Missing, Null:
		return v.kind.String()
	case Array, Object:
		return "an " + v.kind.String()
	default:
		v.text = v.text[:min(len(v.text), 200)] // more than brief keeps
		if number, _ := v.As(Number); v.in != inText {
			return brief(v.String()) + " (" + number.String() + ")"
		}
		return brief(v.String())
	}
}
