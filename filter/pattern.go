package filter

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// Matching takes time in proportion to a pattern's compiled size, which counted
// repeats can make far greater than its text.
const (
	longestPattern  = 4096   // bytes
	largestPattern  = 5000   // instructions
	largestPatterns = 20_000 // instructions in one filter
)

// pattern is a compiled regular expression and what is known of its cost.
type pattern struct {
	*regexp.Regexp
	size   int    // about how many instructions it has
	prefix string // every match starts with this
	needle string // every match contains this
}

func (p *parser) patternText(operator string) token {
	if p.tok.kind != tokenString {
		p.fail(p.tok.pos, operator+" takes a pattern in quotes", `write name matches "^a.*z$" or name LIKE 'a%z'`)
	}
	return p.next()
}

func (p *parser) matches(left *node) *node {
	t := p.patternText("matches")
	if strings.Contains(t.text, "\b") && strings.Contains(p.src[t.pos:t.end], `\b`) {
		p.fail(t.pos, `\b in a string is a backspace`, `write \\b for a word boundary`)
	}
	return p.compile(left, t.text, t.pos)
}

func (p *parser) compile(left *node, src string, pos int32) *node {
	const tooLarge, smaller = "the pattern is too large to match quickly", "shorten it, lower its {counts}, or list whole values with in [...]"
	if len(src) > longestPattern {
		p.fail(pos, tooLarge, smaller)
	}
	tree, err := syntax.Parse(src, syntax.Perl)
	if err != nil {
		p.refusePattern(pos, err)
	}
	re := &pattern{size: patternSize(tree)}
	if p.patternSize += re.size; re.size > largestPattern || p.patternSize > largestPatterns {
		p.fail(pos, tooLarge, smaller)
	}
	if re.Regexp, err = regexp.Compile(src); err != nil {
		p.refusePattern(pos, err)
	}
	re.prefix, re.needle = literalsOf(tree)
	n := newNode(opMatches, left)
	n.re = re
	return n
}

func (p *parser) refusePattern(pos int32, err error) {
	cause := err.Error()
	if e, ok := errors.AsType[*syntax.Error](err); ok {
		cause = fmt.Sprintf("%s in %s", e.Code, brief(e.Expr))
	}
	p.fail(pos, "the pattern does not compile: "+cause,
		`use RE2 syntax, which has no look-around or back-references, and write a literal sign as \\( or \\*`)
}

func patternSize(re *syntax.Regexp) int {
	size := 1 + pick(re.Op == syntax.OpLiteral, len(re.Rune), len(re.Rune)/64)
	for _, sub := range re.Sub {
		size += patternSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		size = (size - 1) * max(re.Min, re.Max, 1)
	}
	return min(size, largestPatterns+1)
}

// literalsOf finds text that any match must start with, and must contain.
func literalsOf(re *syntax.Regexp) (prefix, needle string) {
	parts := []*syntax.Regexp{re}
	if re.Op == syntax.OpConcat {
		parts = re.Sub
	}
	for i, part := range parts {
		text := string(part.Rune)
		// U+FFFD in a pattern also matches any byte that is not UTF-8.
		if part.Op != syntax.OpLiteral || part.Flags&syntax.FoldCase != 0 || strings.ContainsRune(text, utf8.RuneError) {
			continue
		}
		if i == 1 && parts[0].Op == syntax.OpBeginText {
			prefix = text
		}
		if len(text) > len(needle) {
			needle = text
		}
	}
	return prefix, needle
}

// like turns a LIKE pattern into the cheapest test that means the same.
func (p *parser) like(left *node) *node {
	t := p.patternText("LIKE")
	escape, declared := `\`, p.accept("escape")
	if declared {
		if escape = p.tok.text; p.tok.kind != tokenString || utf8.RuneCountInString(escape) != 1 {
			p.fail(p.tok.pos, "ESCAPE takes one character in quotes", "write ESCAPE '!'")
		}
		p.next()
	}
	texts, wildcards := splitLike(t.text, escape, declared)
	test := func(op op, text string) *node { return newNode(op, left, constant(StringValue(text), t.pos)) }
	switch {
	case wildcards == "":
		return p.compare(opEq, left, constant(StringValue(texts[0]), t.pos))
	case wildcards == "%" && texts[1] == "":
		return test(opStartsWith, texts[0])
	case wildcards == "%" && texts[0] == "":
		return test(opEndsWith, texts[1])
	case wildcards == "%%" && texts[0] == "" && texts[2] == "":
		return test(opContains, texts[1])
	}
	var src strings.Builder
	for i, wildcard := range wildcards {
		src.WriteString(regexp.QuoteMeta(texts[i]) + pick(wildcard == '%', ".*", "."))
	}
	return p.compile(left, "(?s)^"+src.String()+regexp.QuoteMeta(texts[len(wildcards)])+"$", t.pos)
}

// splitLike returns a pattern's wildcards and the texts around them. The
// default escape, a backslash, acts only before a wildcard.
func splitLike(s, escape string, declared bool) (texts []string, wildcards string) {
	var text, found []byte
	for s != "" {
		rest, escaped := strings.CutPrefix(s, escape)
		switch {
		case escaped && rest != "" && (declared || rest[0] == '%' || rest[0] == '_'):
			s = rest
			text = append(text, s[0])
		case s[0] == '%' || s[0] == '_':
			texts, text, found = append(texts, string(text)), text[:0], append(found, s[0])
		default:
			text = append(text, s[0])
		}
		s = s[1:]
	}
	return append(texts, string(text)), string(found)
}
