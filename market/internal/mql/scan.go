package mql

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/internal/wire"
)

// MaxBytes is the length of the longest task.
const MaxBytes = 16 << 10

type kind uint8

const (
	end kind = iota
	word
	quotedName
	number
	text
	symbol
)

type token struct {
	kind kind
	text string
	// from and to are its bytes in the source.
	from, to int
}

func (t token) is(keyword string) bool {
	return (t.kind == word || t.kind == symbol) && strings.EqualFold(t.text, keyword)
}

func (t token) isName() bool {
	return t.text != "" && (t.kind == quotedName || t.kind == word && !reserved(t.text))
}

func reserved(name string) bool {
	switch Fold(name) {
	case "where", "using", "with", "then", "and":
		return true
	}
	return false
}

func errorAt(source string, offset int, format string, args ...any) error {
	column := utf8.RuneCountInString(source[:offset]) + 1
	return &wire.Error{
		Code: wire.CodeBadRequest, Column: column,
		Description: fmt.Sprintf("MQL, column %d: %s", column, fmt.Sprintf(format, args...)),
	}
}

func scan(source string) ([]token, error) {
	if len(source) > MaxBytes {
		return nil, wire.Errorf(wire.CodeBadRequest, "the MQL has %d bytes; shorten it to %d", len(source), MaxBytes)
	}
	tokens := make([]token, 0, 16)
	for at := 0; ; {
		at = len(source) - len(strings.TrimLeftFunc(source[at:], unicode.IsSpace))
		if at == len(source) {
			return append(tokens, token{end, "", at, at}), nil
		}
		next, err := scanOne(source, at)
		if err != nil {
			return nil, err
		}
		tokens, at = append(tokens, next), next.to
	}
}

func scanOne(source string, at int) (token, error) {
	rest := source[at:]
	plain := func(k kind, length int) (token, error) { return token{k, rest[:length], at, at + length}, nil }
	if length := numberLength(rest); length > 0 {
		return plain(number, length)
	}
	if length := wordLength(rest); length > 0 {
		return plain(word, length)
	}
	switch rest[0] {
	case '\'', '"':
		return scanQuoted(source, at, text)
	case '`':
		return scanQuoted(source, at, quotedName)
	}
	for _, operator := range []string{"!=", "<>", "<=", ">=", "=="} {
		if strings.HasPrefix(rest, operator) {
			return plain(symbol, 2)
		}
	}
	_, length := utf8.DecodeRuneInString(rest)
	return plain(symbol, length)
}

// scanQuoted reads up to the closing quote. A doubled quote stands for one.
func scanQuoted(source string, at int, k kind) (token, error) {
	quote := source[at : at+1]
	for i := at + 1; i < len(source); i++ {
		switch {
		case source[i] == 0:
			return token{}, errorAt(source, i, "text cannot hold a NUL; remove it")
		case strings.HasPrefix(source[i:], quote+quote):
			i++
		case source[i] == quote[0]:
			return token{k, strings.ReplaceAll(source[at+1:i], quote+quote, quote), at, i + 1}, nil
		}
	}
	return token{}, errorAt(source, at, "this quote is never closed; add %s, and double any that the text holds", quote)
}

func wordLength(s string) int {
	for i, r := range s {
		if r != '_' && !unicode.IsLetter(r) && (i == 0 || !unicode.IsDigit(r) && !unicode.IsMark(r)) {
			return i
		}
	}
	return len(s)
}

func numberLength(s string) int {
	digits := func(from int) int { return len(s) - len(strings.TrimLeft(s[from:], "0123456789")) }
	start := len(s) - len(strings.TrimPrefix(s, "-"))
	length := digits(start)
	if length == start {
		return 0
	}
	if strings.HasPrefix(s[length:], ".") && digits(length+1) > length+1 {
		length = digits(length + 1)
	}
	if length+1 < len(s) && s[length]|0x20 == 'e' {
		power := length + 1
		if s[power] == '-' || s[power] == '+' {
			power++
		}
		if digits(power) > power {
			length = digits(power)
		}
	}
	return length
}

// IsNumber reports whether s is a number as MQL writes one, such as -3, 20.50 or 1e-05.
func IsNumber(s string) bool { return s != "" && numberLength(s) == len(s) }
