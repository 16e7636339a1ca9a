package records

// outcome is how the search for the end of a JSON value turned out.
type outcome int

const (
	complete outcome = iota // its quotes and brackets balance; it may still be invalid
	broken                  // it cannot be JSON, and where it ends is unknown
	ended                   // the input ran out first
	oversize                // it is over the limit, and has been consumed
	unfinished
)

// maxDepth bounds how far a run of lines that are all cut short is followed.
// It is far above the depth that a broker accepts.
const maxDepth = 2000

// measure finds the length of the JSON value at the start of the window.
func (r *jsonReader) measure() (int, outcome) {
	var s extent
	n, dropped := 0, false
	result := unfinished
	for result == unfinished {
		if !r.has(n + 1) {
			if result = ended; s.bare {
				result = complete
			}
			break
		}
		var used int
		used, result = s.scan(r.unread()[n:])
		if n += used; n > r.opts.MaxRecord {
			r.take(n)
			n, dropped = 0, true
		}
	}
	if dropped {
		r.take(n)
		return 0, oversize
	}
	return n, result
}

// extent follows the quotes and brackets of one value, a chunk at a time.
type extent struct {
	depth             int
	inString, escaped bool
	bare              bool // the value is a number or a word
	afterValue        bool
}

func isCloser(c int) bool { return c == '}' || c == ']' }

// scan returns how much of chunk belongs to the value.
func (s *extent) scan(chunk []byte) (int, outcome) {
	for i := 0; i < len(chunk); i++ {
		c := chunk[i]
		switch {
		case s.inString:
			for !s.escaped && i+1 < len(chunk) && c != '"' && c != '\\' && c >= ' ' {
				i++
				c = chunk[i]
			}
			if result := s.stringByte(c); result != unfinished {
				return i + 1, result
			}
		case s.bare:
			if isSpace(int(c)) || c == ',' || isCloser(int(c)) {
				return i, complete
			}
		default:
			if result := s.structureByte(c); result != unfinished {
				return i + 1, result
			}
		}
	}
	return len(chunk), unfinished
}

func (s *extent) stringByte(c byte) outcome {
	switch {
	case c == '\n' || c == '\r':
		return broken
	case s.escaped:
		s.escaped = false
	case c == '\\':
		s.escaped = true
	case c == '"':
		s.inString, s.afterValue = false, true
		if s.depth == 0 {
			return complete
		}
	}
	return unfinished
}

func (s *extent) structureByte(c byte) outcome {
	switch c {
	case ' ', '\t', '\r', '\n':
	case '"':
		s.inString = true
	case '{', '[':
		// A value straight after another is the next line of JSON Lines.
		if s.depth++; s.afterValue || s.depth > maxDepth {
			return broken
		}
	case '}', ']':
		s.afterValue = true
		if s.depth--; s.depth < 0 {
			return broken
		} else if s.depth == 0 {
			return complete
		}
	case ',', ':':
		if s.afterValue = false; s.depth == 0 {
			return broken
		}
	default:
		s.afterValue, s.bare = true, s.depth == 0
	}
	return unfinished
}
