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

// is compiles to fewer jumps than comparing the result of At.
func is(text string, i int, c byte) bool { return uint(i) < uint(len(text)) && text[i] == c }

// Space skips white space.
func Space(text string, i int) int {
	for uint(i) < uint(len(text)) && isSpace(text[i]) {
		i++
	}
	return i
}

func isSpace(c byte) bool { return c <= ' ' && uint64(1<<' '|1<<'\t'|1<<'\n'|1<<'\r')>>c&1 != 0 }

// A Scanner holds the stack that Skip reuses. The zero value is ready to use.
type Scanner struct{ closers []byte }

// Skip validates the value at i, which may nest room levels deep.
func (s *Scanner) Skip(text string, i, room int) int {
	switch At(text, i) {
	case '"':
		i, _ = String(text, i)
		return i
	case '{', '[':
		s.closers = s.closers[:0]
		_, _, i = s.scan(text, i, room, 0, 0)
		return i
	case 't', 'f', 'n':
		return word(text, i)
	}
	return number(text, i)
}

// Sketch returns a key's bit in the mask that Seek takes.
func Sketch(key string) uint64 {
	if key == "" {
		return sketch(0, '"')
	}
	return sketch(len(key), key[0])
}

func sketch(length int, first byte) uint64 { return 1 << ((uint(length)*9 + uint(first)) & 63) }

// Seek validates an object's members from the key at i, until a key is in the
// mask or is not plain ASCII. It returns that key, in its quotes, and where its
// value starts; or, if there is none, "" and the end of the object. The values
// may nest room levels deep.
func (s *Scanner) Seek(text string, i, room int, mask uint64) (key string, escaped bool, end int) {
	s.closers = append(s.closers[:0], 0)
	return s.scan(text, i, room+1, '}', mask)
}

// scan is where nearly all of matching's time goes, so it is one loop with few
// calls. Each turn reads a value, after its key if it is in an object, and then
// the brackets that close behind it. closer belongs to the innermost container.
func (s *Scanner) scan(text string, i, room int, closer byte, mask uint64) (string, bool, int) {
	for {
		var c byte
		if closer == '}' {
			var wanted uint64 // only the outermost object's keys are sought
			if len(s.closers) == 1 {
				wanted = mask
			}
			var afterValue bool
			if i, afterValue = compactMembers(text, i, wanted); afterValue {
				goto closing
			}
			if !is(text, i, '"') {
				if i = Space(text, i); !is(text, i, '"') {
					return "", false, Fault(i)
				}
			}
			start, escaped, sought := i, false, wanted != 0
			if i = plain(text, i+1); is(text, i, '"') {
				sought = wanted&sketch(i-start-1, text[start+1]) != 0
				i++
			} else if i, escaped = restOfString(text, i); i < 0 {
				return "", false, i
			}
			end := i
			if !is(text, i, ':') {
				if i = Space(text, i); !is(text, i, ':') {
					return "", false, Fault(i)
				}
			}
			if i++; sought {
				return text[start:end], escaped, Space(text, i)
			}
		}
		c = At(text, i)
		if c <= ' ' {
			i = Space(text, i)
			c = At(text, i)
		}
		switch {
		case c == '"':
			if i = plain(text, i+1); is(text, i, '"') {
				i++
			} else {
				i, _ = restOfString(text, i)
			}
		case c <= '9':
			i = number(text, i)
		case c|0x20 != '{':
			i = word(text, i)
		case len(s.closers) >= room:
			return "", false, TooDeep
		default:
			s.closers = append(s.closers, closer)
			closer = c + 2 // in ASCII, } follows { and ] follows [ by two
			if i = Space(text, i+1); !is(text, i, closer) {
				continue
			}
		}
		if i < 0 {
			return "", false, i
		}
	closing:
		for ; !is(text, i, ','); i++ {
			if is(text, i, closer) {
				last := len(s.closers) - 1
				if last == 0 {
					return "", false, i + 1
				}
				closer, s.closers = s.closers[last], s.closers[:last]
			} else if !isSpace(At(text, i)) {
				return "", false, Fault(i)
			}
		}
		i++
	}
}

// word reads true, false or null.
func word(text string, i int) int {
	switch rest := text[i:]; {
	case len(rest) >= 4 && (rest[:4] == "true" || rest[:4] == "null"):
		return i + 4
	case len(rest) >= 5 && rest[:5] == "false":
		return i + 5
	}
	return Fault(i)
}

func number(text string, i int) int {
	if is(text, i, '-') {
		i++
	}
	if is(text, i, '0') {
		i++
	} else if i = digits(text, i); i < 0 {
		return i
	}
	if is(text, i, '.') {
		i = digits(text, i+1)
	}
	if uint(i) >= uint(len(text)) || text[i]|0x20 != 'e' {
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
