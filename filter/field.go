package filter

import (
	"strconv"
	"strings"
	"unicode"
)

// A Field names one place in a message: a path into the payload, a header, a
// CloudEvents attribute, the subject or the time. Fields that name the same place are ==.
type Field struct{ name string }

// ParseField parses a field as a filter spells it, such as a.b[0],
// `Cost Total $` or $header["X-Type"]. Its error is an *Error.
func ParseField(src string) (Field, error) {
	p, err := parsePath(src)
	if err != nil {
		return Field{}, err
	}
	return p.field(), nil
}

// String returns the field as a filter spells it.
func (f Field) String() string { return f.name }

// MarshalText returns the field's spelling.
func (f Field) MarshalText() ([]byte, error) { return []byte(f.name), nil }

// UnmarshalText parses a spelling. Empty text gives the zero Field.
func (f *Field) UnmarshalText(text []byte) (err error) {
	if *f = (Field{}); len(text) > 0 {
		*f, err = ParseField(string(text))
	}
	return err
}

// origin is the part of a message where a path starts.
type origin uint8

const (
	inPayload origin = iota
	inHeader
	inSubject
	inEvent
	inTime
	origins
)

var originNames = [origins]string{"$env", "$header", "$subject", "$ce", "$time"}

// step is a key of an object or, if index is not negative, an array's element.
type step struct {
	key   string
	index int
}

func keyStep(key string) step { return step{key: key, index: -1} }

// path is a Field taken apart.
type path struct {
	origin origin
	steps  []step
}

func (p path) field() Field {
	name, steps := originNames[p.origin], p.steps
	if p.origin == inPayload && len(steps) > 0 && steps[0].index < 0 {
		name, steps = spellFirstKey(steps[0].key), steps[1:]
	}
	if len(steps) == 0 {
		return Field{name}
	}
	var b strings.Builder
	b.WriteString(name)
	for _, s := range steps {
		if p.origin == inHeader {
			b.WriteString("[" + strconv.Quote(s.key) + "]")
		} else {
			b.WriteString(s.String())
		}
	}
	return Field{b.String()}
}

func (s step) String() string {
	switch {
	case s.index >= 0:
		return "[" + strconv.Itoa(s.index) + "]"
	case isPlainName(s.key):
		return "." + s.key
	}
	return "[" + strconv.Quote(s.key) + "]"
}

func spellFirstKey(key string) string {
	if isPlainName(key) && !isReserved(key) {
		return key
	}
	quoted := strconv.Quote(key)
	if key == "" || quoted[1:len(quoted)-1] != key || strings.Contains(key, "`") {
		return "$env[" + quoted + "]"
	}
	return "`" + key + "`"
}

func isPlainName(s string) bool {
	for i, r := range s {
		if !isNameRune(r) || i == 0 && !isNameStart(r) || r == '$' {
			return false
		}
	}
	return s != ""
}

func isNameStart(r rune) bool { return r == '_' || r == '$' || unicode.IsLetter(r) }

func isNameRune(r rune) bool { return isNameStart(r) || unicode.IsDigit(r) || unicode.IsMark(r) }

// isReserved reports whether a field of this name is safest in backticks.
func isReserved(name string) bool {
	for _, word := range [...]string{"true", "false", "nil", "null", "not", "and", "or", "in", "exists"} {
		if len(name) == len(word) && strings.EqualFold(name, word) {
			return true
		}
	}
	return false
}
