package filter

import (
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// decimal converts a well-formed decimal number. One too large for a float64
// becomes an infinity, which still compares rightly with every literal.
func decimal(s string) Value {
	if v, ok := shortDecimal(s); ok {
		return v
	}
	if v, ok := longInteger(s); ok {
		return v
	}
	f, _ := strconv.ParseFloat(s, 64)
	return FloatValue(f)
}

// longInteger reads digits that fit 64 bits. Unlike strconv, it allocates no error for those that do not.
func longInteger(s string) (Value, bool) {
	n := integer{negative: s[0] == '-'}
	for _, c := range []byte(cutSign(s)) {
		over, tens := bits.Mul64(n.size, 10)
		sum, carry := bits.Add64(tens, uint64(c-'0'), 0)
		if !isDigit(c) || over|carry != 0 {
			return Value{}, false
		}
		n.size = sum
	}
	return n.value()
}

var powersOfTen = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15}

// shortDecimal handles up to 15 digits with no exponent. They and the power of
// ten are both exact as float64, so one division rounds correctly.
func shortDecimal(s string) (Value, bool) {
	negative := s[0] == '-'
	if negative {
		s = s[1:]
	}
	if len(s) > 15 {
		return Value{}, false
	}
	var n int64
	places := 0
	for i := range len(s) {
		switch c := s[i]; {
		case isDigit(c):
			n = n*10 + int64(c-'0')
		case c == '.':
			places = len(s) - 1 - i
		default:
			return Value{}, false
		}
	}
	if negative {
		n = -n
	}
	if places == 0 {
		return IntValue(n), true
	}
	return FloatValue(float64(n) / powersOfTen[places]), true
}

// longestNumeral keeps reading text as a number cheap enough to do unmetered.
const longestNumeral = 1024

// numberInText reads text such as " 9.5", "+7" or "007" as a number.
func numberInText(s string) (Value, bool) {
	if len(s) > longestNumeral {
		return Value{}, false
	}
	s = strings.Trim(s, " \t\r\n")
	rest := cutSign(s)
	whole, rest := cutDigits(rest)
	fraction := ""
	if strings.HasPrefix(rest, ".") {
		fraction, rest = cutDigits(rest[1:])
	}
	if whole == "" && fraction == "" {
		return Value{}, false
	}
	if rest != "" && rest[0]|0x20 == 'e' {
		var exponent string
		if exponent, rest = cutDigits(cutSign(rest[1:])); exponent == "" {
			return Value{}, false
		}
	}
	if rest != "" {
		return Value{}, false
	}
	return decimal(s), true
}

func isDigit(c byte) bool { return c-'0' < 10 }

func cutSign(s string) string {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[1:]
	}
	return s
}

func cutDigits(s string) (digits, rest string) {
	i := 0
	for i < len(s) && isDigit(s[i]) {
		i++
	}
	return s[:i], s[i:]
}

// arithmetic applies an operator to two Numbers. It is exact while operands
// and result are integers that fit, and Missing if the result is not finite.
func arithmetic(op op, a, b Value) Value {
	if a.form != floating && b.form != floating {
		if n, ok := integerOf(a).apply(op, integerOf(b)); ok {
			if v, fits := n.value(); fits {
				return v
			}
		}
	}
	x, y := a.Number(), b.Number()
	var f float64
	switch op {
	case opAdd:
		f = x + y
	case opSub:
		f = x - y
	case opMul:
		f = x * y
	case opDiv:
		f = x / y
	case opMod:
		f = math.Mod(x, y)
	default:
		f = math.Pow(x, y)
	}
	if math.IsInf(f, 0) {
		return Value{}
	}
	return FloatValue(f)
}

// An integer holds any int64 or uint64.
type integer struct {
	negative bool
	size     uint64
}

func integerOf(v Value) integer {
	if v.form == signed && int64(v.bits) < 0 {
		return integer{true, -v.bits}
	}
	return integer{false, v.bits}
}

func (n integer) value() (_ Value, fits bool) {
	if n.negative {
		return IntValue(int64(-n.size)), n.size <= 1<<63
	}
	return UintValue(n.size), true
}

// apply reports false if the result has a fraction, or its size does not fit.
func (n integer) apply(op op, m integer) (integer, bool) {
	switch op {
	case opAdd, opSub:
		if m.negative = m.negative != (op == opSub); n.negative == m.negative {
			sum, carry := bits.Add64(n.size, m.size, 0)
			return integer{n.negative, sum}, carry == 0
		}
		if n.size < m.size {
			n, m = m, n
		}
		return integer{n.negative, n.size - m.size}, true
	case opMul:
		over, product := bits.Mul64(n.size, m.size)
		return integer{n.negative != m.negative, product}, over == 0
	case opDiv:
		if m.size == 0 {
			return integer{}, false
		}
		return integer{n.negative != m.negative, n.size / m.size}, n.size%m.size == 0
	case opMod:
		if m.size == 0 {
			return integer{}, false
		}
		return integer{n.negative, n.size % m.size}, true
	default:
		power, ok := integer{size: 1}, !m.negative && m.size < 64
		for ; ok && m.size > 0; m.size-- {
			power, ok = power.apply(opMul, n)
		}
		return power, ok
	}
}
