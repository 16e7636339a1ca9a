package filter

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/internal/spelling"
)

// This file recognises the mistakes that people make, above all those that
// would otherwise parse and quietly match nothing.

const curlyQuotes = "“”„‟‘’‚‛«»‹›´′″"

var operatorWords = []string{"and", "or", "not", "in", "is", "like", "between", "contains", "startsWith", "endsWith", "matches"}

func isOperatorWord(t token) bool { return slices.ContainsFunc(operatorWords, t.is) }

// strays are operators from other languages and from word processors.
var strays = [...]struct {
	text, fix string
	// shadows is set where the start of text is a symbol of ours.
	shadows bool
}{
	{"===", "write ==", true}, {"!==", "write !=", true}, {"=>", "write >=", true}, {"=<", "write <=", true},
	{"=~", "write matches", true}, {"!~", "write not matches", true},
	{"&", "write && or AND", false}, {"|", "write || or OR", false}, {"~", "write matches or contains", false},
	{"≥", "write >=", false}, {"≤", "write <=", false}, {"≠", "write !=", false},
	{"–", "write a plain -", false}, {"—", "write a plain -", false}, {"−", "write a plain -", false},
	{"@", `write an XML attribute as job["@id"], and put text in quotes`, false},
	{";", "remove it, or join conditions with &&", false},
}

// refuseStray fails if a foreign operator stands at i, or, if always is set,
// whatever stands there.
func (l *lexer) refuseStray(i int, always bool) {
	rest := l.src[i:]
	for _, s := range &strays {
		if (always || s.shadows) && s.text[0] == rest[0] && strings.HasPrefix(rest, s.text) {
			l.fail(int32(i), s.text+" is not an operator", s.fix)
		}
	}
	if !always {
		return
	}
	r, _ := utf8.DecodeRuneInString(rest)
	if strings.ContainsRune(curlyQuotes, r) {
		l.fail(int32(i), fmt.Sprintf("%c is a curly quote, as documents and chat programs make them", r), `retype it as a straight quote, " or '`)
	}
	l.fail(int32(i), fmt.Sprintf("the character %#U has no meaning here", r), "remove it, or put text in quotes and a field's name in backticks")
}

// unexpected fails at the next token, where wanted should stand.
func (p *parser) unexpected(wanted string) {
	t, prev := p.tok, p.prev
	spelled := brief(p.src[t.pos:t.end])
	cause, fix := "expected "+wanted+", not "+spelled, "check the spelling, and that text is in quotes"
	switch {
	case t.kind == tokenEnd:
		cause, fix = "the filter ends too soon", "add "+wanted+" after "+brief(p.src[prev.pos:prev.end])
	case t.is(")") || t.is("]"):
		fix = "check that the brackets pair up and that nothing is left out"
	case t.is(".."):
		fix = "write a range as n in 2..4, with no brackets"
	case t.is(",") && prev.kind == tokenNumber:
		fix = "write numbers as 1000.5, and join conditions with &&"
	case t.is(":") || t.is("{"):
		fix = `write field == "value", with text in quotes`
	case t.is("xor"):
		fix = "write (a) != (b)"
	case t.kind == tokenName && prev.kind == tokenString && t.pos == prev.end:
		fix = `write a quote within a string as \" or, in single quotes, as ''`
	case t.kind == tokenName && !isOperatorWord(t) && didYouMean(t.text, operatorWords) != "" && len(t.text) > 2:
		fix = didYouMean(t.text, operatorWords) + "put text in quotes, and a name with spaces in backticks"
	case t.kind == tokenName && prev.kind == tokenName && !isOperatorWord(t):
		words := brief(prev.text + " " + t.text)
		fix = fmt.Sprintf("put text in quotes, as in %q, and a field's name with spaces in backticks, as in `%s`", words, words)
	case t.kind == tokenName && !isOperatorWord(t):
		fix = "join conditions with && or ||"
	}
	p.fail(t.pos, cause, fix)
}

// condition returns n, unless it can never be true or false.
func (p *parser) condition(n *node) *node {
	switch kind := n.kind(); {
	case kind == Missing || kind == Bool:
		if n.kinds()&(1<<Bool) == 0 {
			p.mistake(n.pos, brief(n.String())+" is "+n.kinds().String()+", and so is never true",
				`compare it with something, as in $header["flag"] == "true", or test for it with has()`)
		}
	case n.op == opConst:
		p.fail(n.pos, brief(n.String())+" is a value, not a condition",
			`compare a field with it, as in city == "Cork" or city in ["Cork", "Sligo"]`)
	default:
		p.fail(n.pos, brief(n.String())+" is not a condition", "compare it with something, using ==, < or >")
	}
	return n
}

// How a name uses capitals.
const (
	lowerCase = iota
	capitalised
	upperCase
)

func capitals(name string) int {
	first, size := utf8.DecodeRuneInString(name)
	switch {
	case !unicode.IsUpper(first):
		return lowerCase
	case size == len(name) || strings.ContainsFunc(name, unicode.IsLower):
		return capitalised
	}
	return upperCase
}

// refuseUnquoted catches city == Cork. That could compare two fields, but one
// payload names its fields in one style, so a bare word with more capitals
// than the field beside it is taken for text.
func (p *parser) refuseUnquoted(left, right *node) {
	if !right.bare {
		return
	}
	for left.op == opCall {
		left = left.args[0]
	}
	if left.op != opField {
		return
	}
	style, word := lowerCase, right.path.steps[0].key
	if left.path.origin == inPayload && len(left.path.steps) > 0 {
		style = capitals(left.path.steps[0].key)
	}
	if capitals(word) > style {
		word = brief(word)
		p.fail(right.pos, word+" has no quotes, so it would be read as a field",
			fmt.Sprintf("write %q for the text, or `%s` if you do mean a field", word, word))
	}
}

// refuseMismatch catches two comparisons that are unknown for every message.
func (p *parser) refuseMismatch(left, right *node) {
	if left.op == opConst || !right.isConst(String) {
		return
	}
	switch {
	case left.kinds() == 1<<Missing|1<<Date:
		p.mistake(right.pos, "a date is compared with a string", "write date("+brief(right.String())+")")
	case left.isArithmetic():
		p.fail(left.pos, brief(left.String())+" is arithmetic, and is compared with a string",
			"put a name with a hyphen in backticks, as in `content-type`, or write the number without quotes")
	}
}

var bareDate = regexp.MustCompile(`^(\d{4}-\d\d-\d\d|\d{4}/\d\d/\d\d|\d\d?/\d\d?/\d{4})\b`)

var withUnit = regexp.MustCompile(`^[\d.]+(km|m|mi|ms|s|min|h)$`)

// refuseNumberLike catches dates and codes that lack their quotes, and units.
func (p *parser) refuseNumberLike(t token) {
	if rest := p.src[t.end:]; strings.HasPrefix(rest, "-") || strings.HasPrefix(rest, "/") {
		if date := bareDate.FindString(p.src[t.pos:]); date != "" {
			p.fail(t.pos, date+" has no quotes, so it would be read as arithmetic",
				fmt.Sprintf(`write %q for the text, or compare date(field) with a date such as date("2026-03-01")`, date))
		}
	}
	if t.text[len(t.text)-1] > '9' && withUnit.MatchString(t.text) {
		p.fail(t.pos, brief(t.text)+" has a unit", "write a plain number: distances are in metres, and lengths of time in seconds; put text in quotes")
	}
	if len(t.text) > 1 && t.text[0] == '0' && (isDigit(t.text[1]) || t.text[1] == '_') {
		p.fail(t.pos, "the number "+brief(t.text)+" starts with a zero",
			"write "+strconv.Quote(brief(t.text))+" if it is a code, or drop the zero")
	}
}

func (p *parser) refuseFunction(name token) {
	names := []string{"has", "any", "all", "none", "one", "count"}
	for _, f := range functions {
		names = append(names, f.name)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	fix := didYouMean(name.text, names) + "the functions are " + strings.Join(names, ", ")
	switch {
	case name.is("now"):
		fix = `a filter has no clock; $time is when the message came in, and date("2026-03-01T12:00Z") is a fixed time`
	case name.is("int") || name.is("float") || name.is("toNumber") || name.is("cast"):
		fix = "write number(field)"
	case isOperatorWord(name):
		fix = fmt.Sprintf(`it is an operator, as in name %s "a"`, name.text)
	}
	p.fail(name.pos, brief(name.text)+" is not an allowed function", fix)
}

func (p *parser) refuseMethod(receiver *node, name token) {
	fix := "write a function first, as in lower(" + brief(receiver.String()) + ")"
	if isOperatorWord(name) {
		fix = fmt.Sprintf(`write %s %s "text"`, brief(receiver.String()), name.text)
	}
	p.fail(name.pos, "values have no methods such as "+brief(name.text), fix)
}

// didYouMean starts a fix with the choice nearest to word, if any is near.
func didYouMean(word string, choices []string) string {
	best, least := "", pick(len(word) > 4, 3, 2)
	for _, choice := range choices {
		if d := spelling.Distance(strings.ToLower(brief(word)), strings.ToLower(choice)); d < least {
			best, least = choice, d
		}
	}
	if best == "" {
		return ""
	}
	return "did you mean " + best + "? If not, "
}
