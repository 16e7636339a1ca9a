package jsonscan

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Describe turns a Fault into an error that says what is wrong there.
func Describe(text string, fault int) error {
	i := ^fault
	if i >= len(text) {
		return fmt.Errorf("broken JSON: it ends too soon, after %d bytes; send the whole document", len(text))
	}
	r, size := utf8.DecodeRuneInString(text[i:])
	before := strings.TrimRight(text[:i], " \t\r\n")
	problem := fmt.Sprintf("unexpected %q", r)
	switch {
	case r == 0 && isWhole(before):
		problem = "a NUL follows the document; leave the string's terminator out of the payload's length"
	case r == 0 && i < 2:
		problem += "; send UTF-8, or UTF-16 with a byte order mark"
	case r != '{' && isWhole(before):
		problem += " after the end of the document; send one document a message, and nothing else"
	case r == utf8.RuneError && size == 1:
		problem = fmt.Sprintf("0x%02x is not UTF-8; convert the text to UTF-8", text[i])
	case r == '\\':
		problem = `a backslash starts no valid escape; write a backslash as \\`
	case r < ' ':
		problem += "; escape control characters within strings"
	case r == '\'':
		problem += "; JSON takes only double quotes"
	case (r == '}' || r == ']') && strings.HasSuffix(before, ","):
		problem += "; remove the comma before it"
	case r == '{' && strings.HasSuffix(before, "}"):
		problem += "; send one document a message, or put commas between the items of an array"
	case strings.HasPrefix(text[i:], "NaN") || strings.HasPrefix(text[i:], "Infinity"):
		problem += "; JSON has no NaN or Infinity, so send null"
	}
	return fmt.Errorf("broken JSON at byte %d: %s", i+1, problem)
}

// isWhole reports whether text is an object, an array or a string, to its end.
func isWhole(text string) bool {
	start := Space(text, 0)
	return strings.IndexByte(`{["`, At(text, start)) >= 0 && new(Scanner).Skip(text, start, len(text)) == len(text)
}
