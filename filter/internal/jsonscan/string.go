package jsonscan

import (
	"encoding/binary"
	"math/bits"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

// String validates the string whose opening quote is at i, and reports whether
// it holds any escape.
func String(text string, i int) (end int, escaped bool) { return restOfString(text, i+1) }

// Plain is a shortcut to the string whose opening quote is at i. The end is 0 if that needs more than a glance.
func Plain(text string, i int) (s string, end int) {
	if end = plain(text, i+1); At(text, end) == '"' {
		return text[i+1 : end], end + 1
	}
	return "", 0
}

func restOfString(text string, i int) (end int, escaped bool) {
	for {
		for i = plain(text, i); i < len(text) && isPlain(text[i]); {
			i++
		}
		switch c := At(text, i); {
		case c == '"':
			return i + 1, escaped
		case c == '\\':
			size := escapeSize(text[i:])
			if size == 0 {
				return Fault(i), false
			}
			i, escaped = i+size, true
		case c < ' ':
			return Fault(i), false
		}
		for At(text, i) >= utf8.RuneSelf {
			_, size := utf8.DecodeRuneInString(text[i:])
			if size == 1 {
				return Fault(i), false
			}
			i += size
		}
	}
}

func isPlain(c byte) bool { return c-' ' < utf8.RuneSelf-' ' && c != '"' && c != '\\' }

// plain skips ASCII that needs no attention within a string, eight bytes at a
// time, so it may stop short near the end of the text. It is small enough to be
// inlined: callers try it first, and call restOfString only if it finds no quote.
func plain(text string, i int) int {
	const ones = 0x0101010101010101
	for ; i < len(text)-7; i += 8 {
		// The loop's condition is the bounds check; i is never negative.
		w := binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(unsafe.Pointer(unsafe.StringData(text)), i))[:])
		// Flipping bit 1 puts the quote just above the control characters, so
		// one subtraction finds both. A borrow only disturbs later bytes.
		if w = (((w ^ ones*2) - ones*0x21) | ((w ^ ones*'\\') - ones) | w) & (ones * 0x80); w != 0 {
			return i + bits.TrailingZeros64(w)>>3
		}
	}
	return i
}

const escapeLetters, escapeMeanings = `"\/bfnrt`, "\"\\/\b\f\n\r\t"

// escapeSize returns the length of the escape that starts s, or zero.
func escapeSize(s string) int {
	if unit(s) >= 0 {
		return 6
	}
	if strings.IndexByte(escapeLetters, At(s, 1)) >= 0 {
		return 2
	}
	return 0
}

// unit returns the value of a leading \uXXXX, or -1.
func unit(s string) rune {
	if len(s) < 6 || s[:2] != `\u` {
		return -1
	}
	var r rune
	for i := 2; i < 6; i++ {
		switch c := s[i]; {
		case c-'0' < 10:
			r = r<<4 | rune(c-'0')
		case c|0x20-'a' < 6:
			r = r<<4 | rune(c|0x20-'a'+10)
		default:
			return -1
		}
	}
	return r
}

// AppendUnescaped appends the meaning of a valid string's contents. Half a
// surrogate pair becomes U+FFFD.
func AppendUnescaped(dst []byte, s string) []byte {
	for {
		i := strings.IndexByte(s, '\\')
		if i < 0 {
			return append(dst, s...)
		}
		dst, s = append(dst, s[:i]...), s[i:]
		r := unit(s)
		if r < 0 {
			dst, s = append(dst, escapeMeanings[strings.IndexByte(escapeLetters, s[1])]), s[2:]
			continue
		}
		s = s[6:]
		if pair := utf16.DecodeRune(r, unit(s)); pair != utf8.RuneError {
			r, s = pair, s[6:]
		}
		dst = utf8.AppendRune(dst, r)
	}
}
