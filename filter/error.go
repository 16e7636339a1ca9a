package filter

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An Error says where a filter is wrong, why, and how to put it right.
type Error struct {
	Column int    // in characters from the start of the filter, from 1
	Cause  string // what is wrong
	Fix    string // what to write instead

	src    string
	offset int
}

// Error returns a single line, fit for a header or a log.
func (e *Error) Error() string { return fmt.Sprintf("column %d: %s; %s", e.Column, e.Cause, e.Fix) }

// Pointer returns two lines for a terminal: the filter around the fault, and a
// caret under it.
func (e *Error) Pointer() string {
	const reach = 60
	before, after := []rune(printable(e.src[:e.offset])), []rune(printable(e.src[e.offset:]))
	if len(before) > reach {
		before = append([]rune("…"), before[len(before)-reach:]...)
	}
	if len(after) > reach {
		after = append(after[:reach], '…')
	}
	return string(before) + string(after) + "\n" + strings.Repeat(" ", len(before)) + "^"
}

func newError(src string, offset int, cause, fix string) *Error {
	return &Error{
		Column: utf8.RuneCountInString(src[:offset]) + 1,
		Cause:  printable(cause), Fix: printable(fix),
		src: src, offset: offset,
	}
}

func printable(s string) string {
	return strings.Map(func(r rune) rune { return pick(unicode.IsControl(r), ' ', r) }, s)
}

// brief shortens users' text for a message.
func brief(s string) string {
	const most = 60
	if len(s) <= most {
		return s
	}
	return strings.ToValidUTF8(s[:most], "") + "…"
}
