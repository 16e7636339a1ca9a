package filter

import (
	"encoding/binary"
	"unicode"
	"unicode/utf8"
)

// foldCase makes texts equal that a (?i) pattern takes for equal. Only the index calls it.
var foldCase = &function{name: "$fold", result: String, call: func(e *evaluator, v Value) Value {
	if !v.isText() || !e.spend(2+len(v.text)/bytesPerStep) {
		return Value{}
	}
	start := len(e.scratch)
	var slow int
	e.scratch, slow = appendFolded(e.scratch, v.text)
	e.spend(4 * slow)
	return StringValue(view(e.scratch[start:]))
}}

// appendFolded appends the least of each character's cases. It also returns how many characters were not ASCII.
func appendFolded(dst []byte, s string) (_ []byte, slow int) {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for s != "" {
		if len(s) >= 8 {
			if word := wordAt(s, 0); word&tops == 0 {
				small := (word + (0x80-'a')*ones) &^ (word + (0x7f-'z')*ones) & tops
				dst, s = binary.LittleEndian.AppendUint64(dst, word-small>>2), s[8:]
				continue
			}
		}
		if c := s[0]; c < utf8.RuneSelf {
			dst, s = append(dst, pick(c-'a' < 26, c-'a'+'A', c)), s[1:]
			continue
		}
		r, size := utf8.DecodeRuneInString(s)
		least := r
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			least = min(least, other)
		}
		dst, s, slow = utf8.AppendRune(dst, least), s[size:], slow+1
	}
	return dst, slow
}

func wordAt(s string, i int) uint64 { return binary.LittleEndian.Uint64([]byte(s[i : i+8])) }
