package filter

import "strings"

// kinds is a set of the kinds of value, by their bits.
type kinds uint16

const (
	numeric kinds = 1<<Number | 1<<Text
	textual kinds = 1<<String | 1<<Text
	// held is what a payload can hold.
	held kinds = 1<<Null | 1<<Bool | numeric | textual | 1<<Array | 1<<Object
)

// kinds returns those that n's value can have, whatever the message. They always include Missing. Only the parser may call it.
func (n *node) kinds() kinds {
	if n.may == 0 {
		n.may = 1<<Missing | n.findKinds()
	}
	return n.may
}

func (n *node) findKinds() kinds {
	switch n.op {
	case opField:
		return [origins]kinds{inPayload: held, inEvent: held, inHeader: 1 << Text, inSubject: 1 << String, inTime: 1 << Date}[n.path.origin]
	case opMember:
		return held
	case opItem: // of a list, it may be a date
		return held | 1<<Date
	case opCoalesce:
		return n.args[0].kinds() | n.args[1].kinds()
	case opChoose:
		return n.args[1].kinds() | n.args[2].kinds()
	case opAdd, opSub, opMul, opDiv, opMod, opPow:
		both := func(left, right kinds) bool { return n.args[0].kinds()&left != 0 && n.args[1].kinds()&right != 0 }
		isNumber := both(numeric, numeric) || n.op == opSub && both(1<<Date, 1<<Date)
		isDate := n.op <= opSub && both(1<<Date, numeric) || n.op == opAdd && both(numeric, 1<<Date)
		return pick[kinds](isNumber, 1<<Number, 0) | pick[kinds](isDate, 1<<Date, 0)
	}
	return 1 << n.kind()
}

// comparable reports whether a value of one of these kinds can be compared with one of those.
func (k kinds) comparable(op op, other kinds) bool {
	unordered := pick[kinds](op == opEq, 1<<Bool|1<<Array|1<<Object, 0)
	return k&numeric != 0 && other&numeric != 0 || k&textual != 0 && other&textual != 0 || k&other&(unordered|1<<Date) != 0
}

func (k kinds) String() string {
	if k&held == held {
		return "a field as it stands"
	}
	var names []string
	for kind := Null; kind <= Date; kind++ {
		if k&(1<<kind) != 0 {
			names = append(names, [...]string{Bool: "a ", Number: "a ", String: "a ", Array: "an ", Object: "an ", Date: "a "}[kind]+kind.String())
		}
	}
	return strings.Join(names, " or ")
}
