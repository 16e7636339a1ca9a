package filter

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// This file refuses terms that have a meaning, but that no message can make true, or none false.

func (p *parser) mistake(pos int32, cause, fix string) {
	if !p.limits.Lenient {
		p.fail(pos, cause, fix)
	}
}

// checkComparison takes a comparison with any literal on the right.
func (p *parser) checkComparison(op op, left, right *node) {
	if p.limits.Lenient || left.op == opConst || op == opEq && right.isConst(Null) {
		return
	}
	a, b := left.kinds(), right.kinds()
	if a.comparable(op, b) {
		if op == opEq {
			p.checkLiteralText(op, left, right)
		}
		return
	}
	x, y := brief(left.String()), brief(right.String())
	cause, fix := fmt.Sprintf("%s is %v, and never compares with %v", x, a, b), "compare values of one type"
	switch {
	case op != opEq && (right.isConst(Null) || a&b&(1<<Bool|1<<Array) != 0):
		cause, fix = x+" and "+y+" have no order", "compare them with == or !="
	case b&(1<<Date) != 0:
		fix = asDate(x, a)
	case a&(1<<Date) != 0:
		fix = asDate(y, b)
	case right.isConst(String):
		fix = "drop the quotes"
	case b&numeric != 0 && a&textual != 0:
		fix = "write number(" + x + "), or put the value in quotes"
	case right.isConst(Bool) && a&textual != 0:
		fix = `write "` + y + `"`
	}
	p.mistake(left.pos, cause, fix)
}

// asDate says how to make a date of something.
func asDate(spelled string, may kinds) string {
	var ways []string
	if may&textual != 0 {
		ways = append(ways, "date("+spelled+") for text")
	}
	if may&numeric != 0 || ways == nil {
		ways = append(ways, "unix("+spelled+") for seconds since 1970", "unixMilli("+spelled+") for milliseconds")
	}
	return "write " + strings.Join(ways, ", or ")
}

func (p *parser) checkRange(low, high *node) {
	if low.op == opConst && high.isConst(low.value.kind) && low.value.Compare(high.value) > 0 {
		p.mistake(min(low.pos, high.pos), fmt.Sprintf("%s is above %s, so nothing lies from the one up to the other", brief(low.String()), brief(high.String())),
			"exchange them; for a range that wraps round, as over midnight or longitude 180, join two comparisons with ||")
	}
}

// checkArray checks what follows in, if that is neither a list nor a range.
func (p *parser) checkArray(item, array *node) {
	if array.kinds()&(1<<Array) != 0 {
		return
	}
	x, y := brief(item.String()), brief(array.String())
	fix := fmt.Sprintf("write %s in [%s]", x, y)
	if _, isNetwork := parseNetwork(array.value.text); isNetwork {
		fix = fmt.Sprintf("write cidr(%s, %s)", x, y)
	} else if array.kinds()&textual != 0 {
		fix += fmt.Sprintf(", or %s contains %s", y, x)
	}
	p.mistake(array.pos, fmt.Sprintf("in takes a list, a range or an array, and %s is %v", y, array.kinds()), fix)
}

func (p *parser) checkTextTest(op op, left, right *node) {
	for _, side := range [...]*node{left, right} {
		if side.kinds()&textual == 0 {
			p.mistake(side.pos, fmt.Sprintf("%s takes strings, and %s is %v", infix[op].spelling, brief(side.String()), side.kinds()),
				"put text in quotes; to look in an array, write VALUE in FIELD")
		}
	}
	p.checkLiteralText(op, left, right)
}

// checkLiteralText catches text that lower, upper or trim would have changed.
func (p *parser) checkLiteralText(op op, left, right *node) {
	if !right.isConst(String) {
		return
	}
	if fitted := fitText(op, left, right.value.text); fitted != right.value.text {
		p.mistake(right.pos, fmt.Sprintf("%s never %s %s", brief(left.String()), pick(op == opEq, "gives", "holds"), brief(right.String())),
			"write "+brief(StringValue(fitted).String()))
	}
}

// fitText returns text as it would be had it come out of n, whole or as the part that op tests.
func fitText(op op, n *node, text string) string {
	for cased := false; n.op == opCall; n = n.args[0] {
		switch name := n.fn.name; {
		case name == "trim":
			if op == opEq || op == opStartsWith {
				text = strings.TrimLeftFunc(text, unicode.IsSpace)
			}
			if op == opEq || op == opEndsWith {
				text = strings.TrimRightFunc(text, unicode.IsSpace)
			}
		case name != "lower" && name != "upper":
			return text
		case !cased:
			cased, text = true, pick(name == "lower", strings.ToLower, strings.ToUpper)(text)
		}
	}
	return text
}

func (p *parser) checkPattern(left *node, re *pattern, pos int32) {
	p.checkTextTest(opMatches, left, constant(StringValue(""), pos))
	possible := func(n needle) bool { return n.folded || fitText(opContains, left, n.text) == n.text }
	for _, c := range re.choices {
		if !slices.ContainsFunc(c, possible) {
			p.mistake(pos, fmt.Sprintf("%s never holds %q", brief(left.String()), brief(c[0].text)), "change the case of the pattern, or start it with (?i)")
		}
	}
}

func (p *parser) checkArithmetic(n *node) {
	if !p.limits.Lenient && n.kinds() == 1<<Missing {
		p.mistake(n.pos, brief(n.String())+" never has a value", "use numbers; a date takes only + or - seconds, or - another date")
	}
}

// checkCall takes a call that could not be worked out beforehand.
func (p *parser) checkCall(n *node) {
	for i, arg := range n.args {
		if takes := n.fn.takes[i].kinds; arg.kinds()&takes == 0 || arg.op == opList {
			fix := "write " + n.fn.signature() + ", with no quotes around a field or a number"
			if n.fn.name == "date" {
				fix = asDate(brief(arg.String()), arg.kinds())
			}
			p.mistake(arg.pos, fmt.Sprintf("%s cannot take %s, which is %v", n.fn.name, brief(arg.String()), arg.kinds()), fix)
		}
	}
	if first := n.args[0]; first.op == opConst && len(n.args) == 1 {
		p.mistake(first.pos, fmt.Sprintf("%s cannot read %s", n.fn.name, brief(first.String())), hintFor(n.fn, first.String(), first.value))
	}
}
