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
	if len(s) <= 64 && !strings.ContainsAny(s, ".eE") && fitsInt64(s) {
		n, _ := strconv.ParseInt(s, 10, 64)
		return IntValue(n)
	}
	f, _ := strconv.ParseFloat(s, 64)
	return FloatValue(f)
}

// fitsInt64 spares strconv the allocation of an error.
func fitsInt64(s string) bool {
	most := "9223372036854775807"
	if s[0] == '-' {
		most = "9223372036854775808"
	}
	s = strings.TrimLeft(s, "+-0")
	return len(s) < len(most) || len(s) == len(most) && s <= most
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
	if !a.float && !b.float {
		if n, ok := exactly(op, int64(a.bits), int64(b.bits)); ok {
			return IntValue(n)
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

func exactly(op op, x, y int64) (int64, bool) {
	switch op {
	case opAdd:
		return x + y, (x+y > x) == (y > 0)
	case opSub:
		return x - y, (x-y < x) == (y > 0)
	case opMul:
		high, low := bits.Mul64(uint64(x), uint64(y))
		signedHigh := int64(high) - (x>>63)&y - (y>>63)&x
		return int64(low), signedHigh == int64(low)>>63
	case opDiv:
		if y == 0 || x%y != 0 || x == math.MinInt64 && y == -1 {
			return 0, false
		}
		return x / y, true
	case opMod:
		if y == 0 {
			return 0, false
		}
		return x % y, true
	default:
		n, ok := int64(1), y >= 0 && y < 64
		for ; ok && y > 0; y-- {
			n, ok = exactly(opMul, n, x)
		}
		return n, ok
	}
}
