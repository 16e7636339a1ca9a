package filter

import (
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

// A needle is text that a string must contain: as it stands or, if folded, once foldCase has been through the string.
type needle struct {
	text   string
	folded bool
}

// A choice is needles of which a string must contain one.
type choice []needle

// mostNeedles bounds the clauses that one pattern makes.
const mostNeedles = 32

// literalOf returns the needle of a literal, and otherwise the empty one.
func literalOf(re *syntax.Regexp) needle {
	if re.Op != syntax.OpLiteral {
		return needle{}
	}
	text := string(re.Rune)
	if strings.ContainsRune(text, utf8.RuneError) { // in a pattern it also matches any byte that is not UTF-8
		return needle{}
	}
	if re.Flags&syntax.FoldCase == 0 {
		return needle{text: text}
	}
	folded, _ := appendFolded(nil, text)
	return needle{string(folded), true}
}

// prefixOf returns what every match starts with, if the pattern is anchored.
func prefixOf(re *syntax.Regexp) needle {
	if re.Op == syntax.OpConcat && len(re.Sub) > 1 && re.Sub[0].Op == syntax.OpBeginText {
		return literalOf(re.Sub[1])
	}
	return needle{}
}

// choicesOf returns choices that every match satisfies, the most telling first.
func choicesOf(re *syntax.Regexp) (choices []choice) {
	switch {
	case re.Op == syntax.OpLiteral:
		if n := literalOf(re); n.text != "" {
			return []choice{{n}}
		}
	case re.Op == syntax.OpCapture, re.Op == syntax.OpPlus, re.Op == syntax.OpRepeat && re.Min > 0:
		return choicesOf(re.Sub[0])
	case re.Op == syntax.OpConcat:
		for _, part := range re.Sub {
			choices = append(choices, choicesOf(part)...)
		}
		slices.SortStableFunc(choices, func(a, b choice) int { return b.shortest() - a.shortest() })
	case re.Op == syntax.OpAlternate:
		var either choice
		for _, part := range re.Sub {
			of := choicesOf(part)
			if len(of) == 0 || len(either)+len(of[0]) > mostNeedles {
				return nil
			}
			either = append(either, of[0]...)
		}
		return []choice{either}
	}
	return choices
}

func (c choice) shortest() int {
	return len(slices.MinFunc(c, func(a, b needle) int { return len(a.text) - len(b.text) }).text)
}
