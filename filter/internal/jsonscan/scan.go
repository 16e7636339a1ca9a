// Package jsonscan validates JSON (RFC 8259) in one pass, without recursion or
// allocation.
//
// Its functions take a document and a position in it, and return the position
// after what they read. A negative result is TooDeep or a Fault.
package jsonscan

import "math"

// TooDeep is the result of Skip for a value that nests too far.
const TooDeep = math.MinInt

// Fault returns the result that means "broken at position i".
func Fault(i int) int { return ^i }

// At returns the byte at i, or zero past the end.
func At(text string, i int) byte {
	if uint(i) < uint(len(text)) {
		return text[i]
	}
	return 0
}

// Space skips white space.
func Space(text string, i int) int {
	const spaces = 1<<' ' | 1<<'\t' | 1<<'\n' | 1<<'\r'
	for uint(i) < uint(len(text)) && text[i] <= ' ' && uint64(spaces)>>text[i]&1 != 0 {
		i++
	}
	return i
}

// A Scanner holds the stack that Skip reuses. The zero value is ready to use.
type Scanner struct{ closers []byte }

// Skip validates the value at i, which may nest room levels deep.
func (s *Scanner) Skip(text string, i, room int) int {
	switch At(text, i) {
	case '"':
		i, _ = String(text, i)
		return i
	case '{', '[':
		return s.container(text, i, room)
	}
	return atom(text, i)
}

// container is a state machine: each turn of the loop reads one value, after
// its key if it is in an object, and then the brackets that close behind it.
func (s *Scanner) container(text string, i, room int) int {
	var closer byte // of the innermost open container
	s.closers = s.closers[:0]
	for {
		if closer == '}' {
			if At(text, i) != '"' {
				return Fault(i)
			}
			if i, _ = String(text, i); i < 0 {
				return i
			}
			if i = Space(text, i); At(text, i) != ':' {
				return Fault(i)
			}
			i = Space(text, i+1)
		}
		switch c := At(text, i); c {
		case '"':
			i, _ = String(text, i)
		case '{', '[':
			if len(s.closers) >= room {
				return TooDeep
			}
			s.closers = append(s.closers, closer)
			closer = c + 2 // in ASCII, } follows { and ] follows [ by two
			if i = Space(text, i+1); At(text, i) != closer {
				continue
			}
		default:
			i = atom(text, i)
		}
		if i < 0 {
			return i
		}
		for i = Space(text, i); At(text, i) != ','; i = Space(text, i+1) {
			if At(text, i) != closer {
				return Fault(i)
			}
			last := len(s.closers) - 1
			if last == 0 {
				return i + 1
			}
			closer, s.closers = s.closers[last], s.closers[:last]
		}
		i = Space(text, i+1)
	}
}

// atom reads a number, true, false or null.
func atom(text string, i int) int {
	switch rest := text[i:]; {
	case At(rest, 0) <= '9':
		return number(text, i)
	case len(rest) >= 4 && (rest[:4] == "true" || rest[:4] == "null"):
		return i + 4
	case len(rest) >= 5 && rest[:5] == "false":
		return i + 5
	}
	return Fault(i)
}

func number(text string, i int) int {
	if At(text, i) == '-' {
		i++
	}
	if At(text, i) == '0' {
		i++
	} else if i = digits(text, i); i < 0 {
		return i
	}
	if At(text, i) == '.' {
		i = digits(text, i+1)
	}
	if At(text, i)|0x20 != 'e' {
		return i
	}
	if c := At(text, i+1); c == '+' || c == '-' {
		i++
	}
	return digits(text, i+1)
}

// digits reads one or more.
func digits(text string, start int) int {
	i := start
	for uint(i) < uint(len(text)) && text[i]-'0' < 10 {
		i++
	}
	if i == start {
		return Fault(i)
	}
	return i
}
