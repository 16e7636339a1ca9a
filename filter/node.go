package filter

import "slices"

// op is what a node does. The parser rewrites every other spelling into these:
// != is not ==, BETWEEN is two comparisons, LIKE is a string test or a pattern.
type op uint8

const (
	opConst  op = iota
	opField     // a fixed path from the message
	opItem      // #, the current item of any, all and their kin
	opMember    // args[0][args[1]], where that is no fixed path
	opList
	opCall
	opCoalesce
	opChoose // args[0] ? args[1] : args[2]
	opCount

	opAdd
	opSub
	opMul
	opDiv
	opMod
	opPow

	// The rest are conditions.
	opAnd
	opOr
	opNot
	opEq
	opLt
	opLe
	opGt
	opGe
	opIsNil
	opHas
	opInSet    // in a list of literals
	opInRanges // holds as a Term does; made by the index, and never printed
	opIn       // in any other list, or an array
	opContains
	opStartsWith
	opEndsWith
	opMatches
	opAny
	opAll
)

// node is a filter's syntax tree. Nodes never change once parsing ends.
type node struct {
	op    op
	bare  bool  // a field written as one unquoted name
	may   kinds // once the parser has asked for them
	slot  int32 // of a field, in a tree bound to a fieldTable
	pos   int32 // where it starts in the filter, in bytes
	size  int32 // nodes in this tree, counting shared ones each time
	args  []*node
	value Value
	path  path
	set   [][]Value // of opInSet: a sorted list for each kind
	re    *pattern
	fn    *function
	term  *Term // of opInRanges
}

func newNode(op op, args ...*node) *node {
	n := &node{op: op, args: args, pos: args[0].pos}
	for _, arg := range args {
		n.size = min(n.size+arg.size+1, 1<<29)
	}
	return n
}

func constant(v Value, pos int32) *node { return &node{op: opConst, value: v, pos: pos} }

// join builds a flat opAnd or opOr.
func join(op op, terms []*node) *node {
	if len(terms) == 1 {
		return terms[0]
	}
	args := make([]*node, 0, len(terms))
	for _, t := range terms {
		if t.op == op {
			args = append(args, t.args...)
		} else {
			args = append(args, t)
		}
	}
	return newNode(op, args...)
}

func (n *node) isTrue() bool { return n.op == opConst && n.value.Bool() }

func (n *node) isConst(kind Kind) bool { return n.op == opConst && n.value.kind == kind }

func (n *node) isLiteral() bool { return n.op == opConst || n.op == opList }

func (n *node) isArithmetic() bool { return n.op >= opAdd && n.op <= opPow }

// kind returns the kind that n has whenever it is known, or Missing if that
// depends on the message.
func (n *node) kind() Kind {
	switch {
	case n.op >= opAnd:
		return Bool
	case n.isArithmetic() || n.op == opCount:
		return Number
	case n.op == opCall:
		return n.fn.result
	case n.op == opList:
		return Array
	}
	return n.value.kind
}

func (n *node) eachField(visit func(*node)) {
	if n.op == opField {
		visit(n)
	}
	for _, arg := range n.args {
		arg.eachField(visit)
	}
}

func (n *node) readsField() bool {
	return n.op == opField || slices.ContainsFunc(n.args, (*node).readsField)
}
