package filter

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tokenEnd tokenKind = iota
	tokenName
	tokenQuotedName // in backticks
	tokenNumber
	tokenString
	tokenSymbol
)

type token struct {
	kind     tokenKind
	text     string // with quotes removed and escapes resolved
	pos, end int32
}

// is reports whether t is the given symbol, or the given word in any case.
func (t token) is(s string) bool {
	return t.kind == tokenSymbol && t.text == s ||
		t.kind == tokenName && len(t.text) == len(s) && strings.EqualFold(t.text, s)
}

// lexer is the tokenizer. Like the parser, it stops at the first fault by
// panicking with an *Error, which parser.catch turns into a result.
type lexer struct {
	src  string
	tok  token // the next token to be consumed
	prev token
}

func (l *lexer) fail(pos int32, cause, fix string) {
	panic(newError(l.src, int(pos), cause, fix))
}

// next consumes a token and returns it.
func (l *lexer) next() token {
	l.prev = l.tok
	start := l.skipSpace(int(l.prev.end))
	kind, text, end := l.scan(start)
	l.tok = token{kind: kind, text: text, pos: int32(start), end: int32(end)}
	return l.prev
}

// peek returns the token after the next one.
func (l *lexer) peek() token {
	ahead := *l
	ahead.next()
	return ahead.tok
}

func (l *lexer) accept(s string) bool {
	if !l.tok.is(s) {
		return false
	}
	l.next()
	return true
}

func (l *lexer) skipSpace(i int) int {
	for i < len(l.src) {
		r, size := utf8.DecodeRuneInString(l.src[i:])
		switch {
		case unicode.IsSpace(r) || r == '\ufeff':
			i += size
		// After a colon, // is a URL that lacks its quotes, not a comment.
		case strings.HasPrefix(l.src[i:], "//") && !strings.HasSuffix(l.src[:i], ":"):
			line, _, _ := strings.Cut(l.src[i:], "\n")
			i += len(line)
		case strings.HasPrefix(l.src[i:], "/*"):
			comment, _, closed := strings.Cut(l.src[i+2:], "*/")
			if !closed {
				l.fail(int32(i), "this comment is never closed", "end it with */")
			}
			i += len(comment) + 4
		default:
			return i
		}
	}
	return i
}

var symbols = [...]string{
	"==", "!=", "<>", "<=", ">=", "&&", "||", "**", "..", "??", "?.",
	"(", ")", "[", "]", ",", ".", "=", "<", ">", "!", "+", "-", "*", "/", "%", "^", "#", "?", ":", "{", "}",
}

func (l *lexer) scan(i int) (kind tokenKind, text string, end int) {
	rest := l.src[i:]
	r, _ := utf8.DecodeRuneInString(rest)
	switch {
	case rest == "":
		return tokenEnd, "", i
	case isNameStart(r):
		name := leadingName(rest)
		return tokenName, name, i + len(name)
	case isDigit(rest[0]) || r == '.' && len(rest) > 1 && isDigit(rest[1]) && !l.followsOperand(i):
		number := leadingNumber(rest)
		return tokenNumber, number, i + len(number)
	case l.prev.is("escape") && strings.HasPrefix(rest, `'\'`) && !strings.HasPrefix(rest, `'\''`):
		return tokenString, `\`, i + 3 // SQL's usual ESCAPE '\'
	case r == '"' || r == '\'' || r == '`':
		text, end = l.quoted(i)
		return pick(r == '`', tokenQuotedName, tokenString), text, end
	}
	l.refuseStray(i, false)
	for _, s := range symbols {
		if s[0] == rest[0] && strings.HasPrefix(rest, s) {
			return tokenSymbol, s, i + len(s)
		}
	}
	l.refuseStray(i, true)
	return tokenEnd, "", i
}

// followsOperand tells the dot of a.0 from that of .5.
func (l *lexer) followsOperand(i int) bool {
	return int(l.prev.end) == i && (l.prev.kind == tokenName || l.prev.kind == tokenQuotedName || l.prev.is("]"))
}

func leadingName(s string) string {
	if end := strings.IndexFunc(s, func(r rune) bool { return !isNameRune(r) }); end >= 0 {
		return s[:end]
	}
	return s
}

// leadingNumber takes letters too, so that 12ab is one bad number.
func leadingNumber(s string) string {
	hex := len(s) > 1 && s[1]|0x20 == 'x'
	for i, r := range s {
		switch {
		case isNameRune(r):
		case r == '.' && !strings.HasPrefix(s[i:], ".."):
		case (r == '+' || r == '-') && s[i-1]|0x20 == 'e' && !hex:
		default:
			return s[:i]
		}
	}
	return s
}

// quoted reads a string or a name in backticks. Within single quotes and
// backticks, doubling the quote escapes it.
func (l *lexer) quoted(start int) (text string, end int) {
	quote := l.src[start]
	var out []byte
	from := start + 1
	for i := from; i < len(l.src); {
		switch c := l.src[i]; {
		case c == quote && quote != '"' && i+1 < len(l.src) && l.src[i+1] == quote:
			out = append(out, l.src[from:i+1]...)
			i += 2
			from = i
		case c == quote && from == start+1:
			return l.src[from:i], i + 1
		case c == quote:
			return string(append(out, l.src[from:i]...)), i + 1
		case c == '\\' && quote != '`' && i+1 < len(l.src):
			out, i = appendEscape(append(out, l.src[from:i]...), l.src, i)
			from = i
		default:
			i++
		}
	}
	fix := fmt.Sprintf("add the closing %c", quote)
	if strings.ContainsAny(l.src[start:], curlyQuotes) {
		fix += ", as a curly quote does not close it"
	} else if strings.Contains(l.src[start:], `\`+string(quote)) {
		fix += `, and write a backslash before a quote as \\`
	}
	l.fail(int32(start), "this quote is never closed", fix)
	return "", 0
}

// appendEscape resolves the escape at src[i] and returns where it ends. A
// backslash that starts no escape stands for itself, as in "\d+" and 'a\_b'.
func appendEscape(out []byte, src string, i int) ([]byte, int) {
	if c := src[i+1]; c == '\'' || c == '"' || c == '/' {
		return append(out, c), i + 2
	}
	if r, ok := surrogatePair(src[i:]); ok {
		return utf8.AppendRune(out, r), i + 12
	}
	r, multibyte, tail, err := strconv.UnquoteChar(src[i:], 0)
	switch {
	case err != nil:
		return append(out, '\\'), i + 1
	case multibyte:
		return utf8.AppendRune(out, r), len(src) - len(tail)
	}
	return append(out, byte(r)), len(src) - len(tail)
}

// surrogatePair reads a character as JSON escapes it: \ud83c\udf33.
func surrogatePair(s string) (rune, bool) {
	if len(s) < 12 || s[1] != 'u' || s[6:8] != `\u` {
		return 0, false
	}
	high, _ := strconv.ParseUint(s[2:6], 16, 16)
	low, _ := strconv.ParseUint(s[8:12], 16, 16)
	r := utf16.DecodeRune(rune(high), rune(low))
	return r, r != utf8.RuneError
}
