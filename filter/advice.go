package filter

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// A Use is a place where a filter hands a field to a function, to arithmetic, or to <, <=, > or >= with a literal.
type Use struct {
	Field Field
	by    *node
	at    int // among the arguments
}

// Uses returns the filter's uses of fields, in the order written.
func (f *Filter) Uses() []Use { return f.tree().appendUses(nil) }

func (n *node) appendUses(uses []Use) []Use {
	isUser := n.op == opCall || n.isArithmetic() || n.op >= opLt && n.op <= opGe && n.args[1].op == opConst
	for i, arg := range n.args {
		if isUser && arg.op == opField {
			uses = append(uses, Use{arg.path.field(), n, i})
		}
		uses = arg.appendUses(uses)
	}
	return uses
}

// Advice says why the use will not do what its author thinks if the field holds v, and what to write. It is "" if v suits it.
func (u Use) Advice(v Value) string {
	name := brief(u.Field.name)
	_, isNumeral := numberInText(v.text)
	switch n := u.by; {
	case v.isNil() || v.kind == Date:
	case n.op == opCall:
		return u.adviceOnCall(name, v)
	case v.kind == String && isNumeral && (n.isArithmetic() || n.args[1].isConst(Number)):
		return "a string is no number, so write number(" + name + ")"
	case v.isText() && isNumeral && !n.isArithmetic() && isAmount(n.args[1].value, v.text):
		return fmt.Sprintf(`strings are ordered as words are, so "25" is above "100"; write number(%s) %s %s`,
			name, infix[n.op].spelling, strings.TrimSpace(n.args[1].value.text))
	}
	return ""
}

// isAmount reports whether a literal is a number in quotes, and not a code of the same fixed width as another, such as a year.
func isAmount(literal Value, other string) bool {
	_, isNumeral := numberInText(literal.text)
	_, rest := cutDigits(literal.text)
	return isNumeral && (rest != "" || len(literal.text) < 4 || len(literal.text) != len(other))
}

func (u Use) adviceOnCall(name string, v Value) string {
	fn := u.by.fn
	takes := fn.takes[u.at].kinds
	number, isNumber := v.As(Number)
	if _, isNumeral := numberInText(v.text); v.kind == String && isNumeral && takes == numeric {
		return fn.name + " takes a number, so write number(" + name + ")"
	}
	fits := takes&(1<<v.kind) != 0 && (takes != numeric || isNumber)
	switch {
	case fn.result == Date:
		e := evaluator{meter: meter{steps: unlimited}}
		date := fn.call(&e, v)
		// A few days into 1970 is what seconds come to, if they are taken for milliseconds.
		if fits = date.kind == Date; fits && fn.name == "unixMilli" && epochUnit(number.Number()) == 1 {
			return "unixMilli makes that " + date.Time().Format(time.DateOnly) + "; " + hintFor(fn, name, v)
		}
	case fn.name == "number":
		_, isNumeral := numberInText(v.text)
		fits = isNumber || isNumeral
	case fn == cidr:
		_, isAddress := parseAddress(v.text)
		_, isNetwork := parseNetwork(v.text)
		fits = pick(u.at == 0, isAddress, isNetwork)
	case fn.callAll != nil && takes == numeric && math.Abs(number.Number()) > mostDegrees(u.at):
		return fmt.Sprintf("that is beyond ±%v; write %s in degrees, with each latitude first", mostDegrees(u.at), fn.signature())
	}
	if fits {
		return ""
	}
	return strings.TrimSuffix(fn.name+" cannot read that; "+hintFor(fn, name, v), "; ")
}

// hintFor says what to write for a value that a function cannot read, or returns "".
func hintFor(fn *function, spelled string, v Value) string {
	number, isNumber := v.As(Number)
	if v.kind == String {
		if number, isNumber = numberInText(v.text); isNumber {
			spelled = "number(" + spelled + ")"
		}
	}
	switch unit := epochUnit(number.Number()); {
	case fn.name == "number":
		return "it takes digits with an optional sign, point and exponent"
	case fn.name == "cidr":
		return `it takes an address such as "10.1.2.3", with no port, and a network such as "10.0.0.0/8"`
	case fn.result != Date:
		return ""
	case isNumber && unit == 1000:
		return "write unixMilli(" + spelled + ")"
	case isNumber && unit > 1000:
		return fmt.Sprintf("write unixMilli(%s / %d)", spelled, unit/1000)
	case isNumber:
		return "write unix(" + spelled + ")"
	case fn.name != "date":
		return "write date(" + spelled + ") for text"
	}
	return `a date has the year first or the month by name, and any zone as an offset or UTC, as in "2026-03-01 09:30 +01:00"`
}

// epochUnit returns how many to the second make a count a time of these decades, or 0 if none does.
func epochUnit(count float64) int64 {
	for unit := int64(1); unit <= 1e9; unit *= 1000 {
		if seconds := count / float64(unit); seconds >= 1e8 && seconds < 1e11 {
			return unit
		}
	}
	return 0
}

// advice returns what there is to say of the uses in a condition, given the message.
func (e *evaluator) advice(n *node) (all []string) {
	const most = 2
	for _, use := range n.appendUses(nil) {
		if advice := use.Advice(e.value(use.by.args[use.at])); advice != "" && !slices.Contains(all, advice) {
			if all = append(all, advice); len(all) == most {
				break
			}
		}
	}
	return all
}
