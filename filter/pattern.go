package filter

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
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
	size int // about how many instructions it has
	// literal is the whole pattern, if it is no more than that, and prefix is what every match starts with.
	literal, prefix needle
	choices         []choice // every match satisfies these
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
	p.costlyToParse = true
	if p.patternSize += re.size; re.size > largestPattern || p.patternSize > largestPatterns {
		p.fail(pos, tooLarge, smaller)
	}
	if re.Regexp, err = regexp.Compile(src); err != nil {
		p.refusePattern(pos, err)
	}
	re.literal, re.prefix, re.choices = literalOf(tree), prefixOf(tree), choicesOf(tree)
	re.choices = slices.Clone(re.choices[:min(len(re.choices), 2)])
	n := newNode(opMatches, left)
	n.re = re
	p.checkPattern(left, re, pos)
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

func (re *pattern) stepsPerByte() int { return 1 + re.size/8 }

func (e *evaluator) matches(v Value, re *pattern) Truth {
	if !v.isText() {
		return Unknown
	}
	if re.literal.text != "" {
		made := len(e.scratch)
		if re.literal.folded {
			v = foldCase.call(e, v)
		}
		found := e.textTest(opContains, v, StringValue(re.literal.text))
		e.scratch = e.scratch[:made]
		return found
	}
	for _, c := range re.choices {
		if len(c) == 1 && !c[0].folded && e.textTest(opContains, v, StringValue(c[0].text)) != True {
			return False
		}
	}
	// A running match cannot be stopped but through its reader, which is slower. So one that needs no pause pays before it starts.
	steps := 8 + len(v.text)*re.stepsPerByte()
	if steps > stretch && e.pause != nil {
		return truth(re.MatchReader(&paidText{e, v.text, re.stepsPerByte()}))
	}
	return truth(e.spend(steps) && re.MatchString(v.text))
}

// paidText pays for each character as a pattern reads it, and ends early when it cannot.
type paidText struct {
	e            *evaluator
	rest         string
	stepsPerByte int
}

func (t *paidText) ReadRune() (r rune, size int, err error) {
	r, size = utf8.DecodeRuneInString(t.rest)
	if size == 0 || !t.e.spend(size*t.stepsPerByte) {
		return 0, 0, io.EOF
	}
	t.rest = t.rest[size:]
	return r, size, nil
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
	test := func(op op, text string) *node { return p.testOfText(op, left, constant(StringValue(text), t.pos)) }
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
