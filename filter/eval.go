package filter

import (
	"math"
	"slices"
	"strings"
)

// Truth is the value of a condition. Only True matches.
type Truth int8

// The three truth values.
const (
	False   Truth = -1
	Unknown Truth = 0
	True    Truth = 1
)

// String returns "true", "false" or "unknown".
func (t Truth) String() string { return [...]string{"false", "unknown", "true"}[t+1] }

func truth(b bool) Truth { return pick(b, True, False) }

// evaluator runs bound syntax trees against the message that it last read.
type evaluator struct {
	reader
	meter
	item Value // what # means
}

// test evaluates n as a condition.
func (e *evaluator) test(n *node) Truth {
	if !e.spend(1) {
		return Unknown
	}
	switch n.op {
	case opAnd, opOr:
		decisive := truth(n.op == opOr)
		result := -decisive
		for _, arg := range n.args {
			if t := e.test(arg); t == decisive {
				return t
			} else if t == Unknown {
				result = Unknown
			}
		}
		return result
	case opNot:
		return -e.test(n.args[0])
	case opEq:
		return e.equal(n.args[0], n.args[1])
	case opLt, opLe, opGt, opGe:
		return e.ordered(n.op, e.value(n.args[0]), e.value(n.args[1]))
	case opIsNil:
		return truth(e.value(n.args[0]).isNil() && n.args[0].op != opList)
	case opHas:
		return truth(e.value(n.args[0]).kind != Missing)
	case opInSet:
		return e.inSet(e.value(n.args[0]), n.set)
	case opInRanges:
		v, ok := e.as(e.value(n.args[0]), n.term.Kind)
		return truth(e.spend(2+min(len(n.term.Ranges), 16)) && ok && subset([]Range{point(v)}, n.term.Ranges))
	case opIn:
		return e.in(e.value(n.args[0]), n.args[1])
	case opContains, opStartsWith, opEndsWith:
		return e.textTest(n.op, e.value(n.args[0]), e.value(n.args[1]))
	case opMatches:
		return e.matches(e.value(n.args[0]), n.re)
	case opAny, opAll:
		return e.quantify(n)
	default:
		if v := e.value(n); v.kind == Bool {
			return truth(v.Bool())
		}
		return Unknown
	}
}

// value evaluates n. An unknown result is Missing.
func (e *evaluator) value(n *node) Value {
	switch n.op {
	case opConst:
		return n.value
	case opField:
		return e.slots[n.slot].Value
	case opItem:
		return e.item
	default:
		return e.compute(n)
	}
}

func (e *evaluator) compute(n *node) Value {
	if !e.spend(1) {
		return Value{}
	}
	switch n.op {
	case opList: // has a meaning only for the operators that look for it
		return Value{}
	case opMember:
		return e.member(e.value(n.args[0]), e.value(n.args[1]))
	case opCall:
		if n.fn.call == nil {
			return n.fn.callAll(e, n)
		}
		return n.fn.call(e, e.value(n.args[0]))
	case opCoalesce:
		if v := e.value(n.args[0]); !v.isNil() {
			return v
		}
		return e.value(n.args[1])
	case opChoose:
		if t := e.test(n.args[0]); t != Unknown {
			return e.value(n.args[pick(t == True, 1, 2)])
		}
	case opCount:
		return e.count(n)
	case opAdd, opSub, opMul, opDiv, opMod, opPow:
		return e.arithmetic(n.op, e.value(n.args[0]), e.value(n.args[1]))
	default:
		if t := e.test(n); t != Unknown {
			return BoolValue(t == True)
		}
	}
	return Value{}
}

// as is Value.As, paid for.
func (e *evaluator) as(v Value, kind Kind) (Value, bool) {
	if v.kind == Text && kind == Number {
		e.spend(1 + min(len(v.text), longestNumeral)/4)
	}
	return v.As(kind)
}

func (e *evaluator) arithmetic(op op, a, b Value) Value {
	if a.kind == Date || b.kind == Date {
		return e.dateArithmetic(op, a, b)
	}
	if a.kind != Number || b.kind != Number {
		var aFits, bFits bool
		a, aFits = e.as(a, Number)
		if b, bFits = e.as(b, Number); !aFits || !bFits {
			return Value{}
		}
	}
	if op == opPow {
		e.spend(16)
	} else if op == opMod && (a.form == floating || b.form == floating) {
		_, scale := math.Frexp(a.Number())
		_, unit := math.Frexp(b.Number())
		e.spend(2 + max(scale-unit, 0)) // math.Mod works a bit at a time
	}
	return arithmetic(op, a, b)
}

// compare orders two scalars, or returns false if they are not of one type.
func (e *evaluator) compare(a, b Value) (int, bool) {
	if a.isText() && b.isText() {
		e.spend(min(len(a.text), len(b.text)) / (8 * bytesPerStep))
		return strings.Compare(a.text, b.text), true
	}
	kind := pick(a.kind == Text, b.kind, a.kind)
	if kind != Number && kind != Bool && kind != Date {
		return 0, false
	}
	a, aFits := e.as(a, kind)
	b, bFits := e.as(b, kind)
	return a.Compare(b), aFits && bFits
}

func (e *evaluator) ordered(op op, a, b Value) Truth {
	c, ok := e.compare(a, b)
	switch {
	case !ok || a.kind == Bool:
		return Unknown
	case c == 0:
		return truth(op == opLe || op == opGe)
	}
	return truth((c < 0) == (op == opLt || op == opLe))
}

func (e *evaluator) inSet(v Value, set [][]Value) Truth {
	result := False
	for _, values := range set {
		e.spend(2 + min(len(values), 8))
		if w, ok := e.as(v, values[0].kind); !ok {
			result = Unknown
		} else if _, found := slices.BinarySearchFunc(values, w, Value.Compare); found {
			return True
		}
	}
	return result
}

func (e *evaluator) textTest(op op, a, b Value) Truth {
	switch {
	case !a.isText() || !b.isText():
		return Unknown
	case op == opContains:
		return truth(e.spend(1+len(a.text)/bytesPerStep) && strings.Contains(a.text, b.text))
	}
	e.spend(len(b.text) / (8 * bytesPerStep))
	if op == opStartsWith {
		return truth(strings.HasPrefix(a.text, b.text))
	}
	return truth(strings.HasSuffix(a.text, b.text))
}
