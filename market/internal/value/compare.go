package value

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/wire"
)

// Holds reports whether a comparison is true of two values in the given order.
func Holds(op string, order int) bool {
	switch {
	case order < 0:
		return op == "<" || op == "<=" || op == "!="
	case order > 0:
		return op == ">" || op == ">=" || op == "!="
	}
	return op == "=" || op == "<=" || op == ">="
}

// HoldsAmong reports whether a comparison is true of a key and any of the sorted keys; for "!=", all of them.
func HoldsAmong[Key int | string](op string, key Key, sorted []Key) bool {
	_, found := slices.BinarySearch(sorted, key)
	switch {
	case op == "=" || op == "!=":
		return found == (op == "=")
	case len(sorted) == 0:
		return false
	case op[0] == '<':
		return key < sorted[len(sorted)-1] || found && op == "<="
	}
	return key > sorted[0] || found && op == ">="
}

// Orders reports whether op depends on the order of values.
func Orders(op string) bool { return op != "" && (op[0] == '<' || op[0] == '>') }

// A Test says whether a condition holds of a cell that is not null.
type Test func(cell any) (bool, error)

// Test makes the test of a comparison with literals, as HoldsAmong has it. quoted says that they were written as text.
func (t *Type) Test(op string, literals []string, quoted bool) (Test, error) {
	if t.Kind == "" {
		return unknownTest(op, literals, quoted), nil
	}
	keys := make([]string, len(literals))
	for i, literal := range literals {
		if t.Kind == wire.ColumnText && Orders(op) && !quoted && Guess(literal) == Number {
			return nil, fmt.Errorf("holds text, in which '9' comes after '10'; to compare it as text all the same, put %.40s in quotes", literal)
		}
		var err error
		if keys[i], err = t.Literal(literal); err != nil {
			return nil, err
		}
	}
	slices.Sort(keys)
	return func(cell any) (bool, error) {
		key, err := t.cellKey(Spell(cell))
		return err == nil && HoldsAmong(op, key, keys), err
	}, nil
}

// unknownTest compares each cell as what it is.
func unknownTest(op string, literals []string, quoted bool) Test {
	numbers, errNumbers := Number.Test(op, literals, quoted)
	texts, errTexts := Text.Test(op, literals, quoted)
	return func(cell any) (bool, error) {
		_, isNumber := cell.(json.Number)
		switch {
		case isNumber && errNumbers != nil:
			return false, errNumbers
		case isNumber:
			return numbers(cell)
		case errTexts != nil:
			return false, errTexts
		}
		return texts(cell)
	}
}

// Contains makes the test of whether text holds a literal, whatever the case of either.
func (t *Type) Contains(literal string) (Test, error) {
	if t.Kind != "" && t.Kind != wire.ColumnText && t.Kind != wire.ColumnEnum {
		return nil, errors.New("does not hold text, so it contains none")
	}
	literal = Fold(literal)
	return func(cell any) (bool, error) { return strings.Contains(Fold(Spell(cell)), literal), nil }, nil
}

// Against returns how a condition compares the cells, which are not null, of this column and another.
func (t *Type) Against(other *Type) (func(x, y any) (order int, err error), error) {
	common := Common(t, other)
	if common == mixed {
		return nil, errors.New("cannot be compared with a column of another type")
	}
	return func(x, y any) (int, error) {
		as := common
		if as.Kind == "" {
			as = Common(kindOf(x), kindOf(y))
		}
		if as == mixed {
			return 0, errors.New("cannot be compared with a column of another type")
		}
		left, err := as.cellKey(Spell(x))
		if err != nil {
			return 0, err
		}
		right, err := as.cellKey(Spell(y))
		return strings.Compare(left, right), err
	}, common.Compares()
}

func kindOf(cell any) *Type {
	if _, isNumber := cell.(json.Number); isNumber {
		return Number
	}
	return Text
}
