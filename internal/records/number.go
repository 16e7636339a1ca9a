package records

import (
	"bytes"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// spelling is what a cell shows when it is read as a number.
type spelling uint16

const (
	valid    spelling = 1 << iota
	fraction          // it has a decimal mark
	exponent
	grouped  // it has thousands separators
	measured // a fraction, a minus or a signed exponent: no code is written so
	codeLike // 1E5, +353 or twenty digits: a number only in a column that has a measured one
	unsigned // a whole number that fits only a uint64
	huge     // a whole number beyond 64 bits
	zeroLed  // 01234 or 0E8: a code, unless the user says that the column holds numbers
)

// appendNumber appends cell as a JSON number, keeping its digits, if it is a
// number when mark is the decimal mark. Otherwise the spelling is zero.
func appendNumber(dst, cell []byte, mark byte) ([]byte, spelling) {
	s, start := valid, len(dst)
	switch {
	case len(cell) == 0:
		return dst, 0
	case cell[0] == '+':
		cell, s = cell[1:], s|codeLike
	case cell[0] == '-':
		cell, dst, s = cell[1:], append(dst, '-'), s|measured
	case bytes.HasPrefix(cell, []byte("−")):
		cell, dst, s = cell[len("−"):], append(dst, '-'), s|measured
	}

	digitsAt := len(dst)
	dst, cell, s = appendWholePart(dst, cell, mark, s)
	whole := len(dst) - digitsAt
	if len(cell) > 1 && cell[0] == mark && isDigit(cell[1]) {
		if whole == 0 {
			dst = append(dst, '0')
		}
		n := 1 + countDigits(cell[1:])
		dst, cell, s = append(append(dst, '.'), cell[1:n]...), cell[n:], s|fraction|measured
	} else if whole == 0 {
		return dst[:start], 0
	}
	if len(cell) > 0 {
		kind := exponentKind(cell)
		if kind == codeLike && s&fraction == 0 && dst[digitsAt] == '0' {
			kind |= zeroLed
		}
		dst, s = append(dst, cell...), s|exponent|kind
		if kind == 0 {
			return dst[:start], 0
		}
		if _, err := strconv.ParseFloat(string(dst[start:]), 64); err != nil {
			return dst[:start], 0
		}
	}
	if whole > 18 && s&(fraction|exponent) == 0 {
		if n, _ := new(big.Int).SetString(string(dst[start:min(len(dst), start+22)]), 10); !n.IsInt64() && n.IsUint64() {
			s |= unsigned
		} else if !n.IsInt64() {
			s |= codeLike | huge
		}
	}
	return dst, s
}

// appendWholePart consumes the digits before the decimal mark, and the separators among them.
func appendWholePart(dst, cell []byte, mark byte, s spelling) (out, rest []byte, _ spelling) {
	n := countDigits(cell)
	for n > 1 && cell[0] == '0' {
		cell, n, s = cell[1:], n-1, s|zeroLed
	}
	dst, rest = append(dst, cell[:n]...), cell[n:]
	if n == 0 || n > 3 || len(rest) < 4 || cell[0] == '0' {
		return dst, rest, s
	}
	other := ","
	if mark == ',' {
		other = "."
	}
	for _, separator := range [...]string{other, "\u00a0", "\u202f", "'", "’", " "} {
		for bytes.HasPrefix(rest, []byte(separator)) && countDigits(rest[len(separator):]) == 3 {
			rest = rest[len(separator):]
			dst, rest, s = append(dst, rest[:3]...), rest[3:], s|grouped
		}
		if s&grouped != 0 {
			if separator == " " { // so are telephone numbers written
				s |= codeLike
			}
			break
		}
	}
	return dst, rest, s
}

// exponentKind is measured for E+05, codeLike for E5, and zero for anything else.
func exponentKind(text []byte) spelling {
	if len(text) < 2 || text[0]|0x20 != 'e' {
		return 0
	}
	digits, kind := text[1:], codeLike
	if digits[0] == '+' || digits[0] == '-' {
		digits, kind = digits[1:], measured
	}
	if len(digits) == 0 || countDigits(digits) < len(digits) {
		return 0
	}
	return kind
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func countDigits(b []byte) (n int) {
	for n < len(b) && isDigit(b[n]) {
		n++
	}
	return n
}

// boolean returns "true" or "false" for either word in any case, and otherwise "".
func boolean(cell []byte) string {
	for _, word := range [...]string{"true", "false"} {
		if len(cell) == len(word) && strings.EqualFold(string(cell), word) {
			return word
		}
	}
	return ""
}

// marksMissing reports whether a cell is how some program writes null. Among text it stays text, as NA is also Namibia.
func marksMissing(cell []byte) bool {
	isMark := func(mark string) bool { return len(mark) == len(cell) && strings.EqualFold(mark, string(cell)) }
	return !isDigit(cell[len(cell)-1]) && slices.ContainsFunc(missingMarks, isMark)
}

var missingMarks = strings.Fields(`NA N/A N.A. #N/A #NA <NA> NAN -NAN 1.#QNAN -1.#IND NULL (NULL) NIL NONE UNDEFINED \N`)
