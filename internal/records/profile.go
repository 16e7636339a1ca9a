package records

import (
	"fmt"
	"regexp"
	"strings"
)

// profile is what the first reading learns about a column.
type profile struct {
	values, booleans int
	point, comma     reading // the column with each decimal mark
	first            example
	spaced           example // the first value with spaces around it
	scratch          []byte
}

// reading is how a column fares as numbers with one decimal mark.
type reading struct {
	numbers            int
	seen               spelling
	misfit             example // the first value that is no number
	codeLike, grouping example
}

// example is a cell to show the user.
type example struct {
	line int
	text string
}

func (e *example) keepFirst(line int, cell []byte) {
	if e.line == 0 {
		*e = example{line, string(cell[:min(len(cell), 200)])}
	}
}

func (e example) String() string {
	return fmt.Sprintf("line %d has %s", e.line, excerpt([]byte(e.text)))
}

// see takes in a cell that is not null; text is the cell without spaces around it.
func (p *profile) see(line int, cell, text []byte) {
	if len(text) < len(cell) {
		p.spaced.keepFirst(line, cell)
	}
	if marksMissing(text) {
		return
	}
	p.values++
	p.first.keepFirst(line, text)
	if boolean(text) != "" {
		p.booleans++
	}
	var s spelling
	p.scratch, s = appendNumber(p.scratch[:0], text, '.')
	p.point.see(line, text, s)
	if s != valid { // plain digits read the same with either mark
		p.scratch, s = appendNumber(p.scratch[:0], text, ',')
	}
	p.comma.see(line, text, s)
}

func (r *reading) see(line int, text []byte, s spelling) {
	if s == 0 || s&zeroLed != 0 {
		r.misfit.keepFirst(line, text)
		return
	}
	r.numbers++
	r.seen |= s
	if s&codeLike != 0 {
		r.codeLike.keepFirst(line, text)
	}
	if s&grouped != 0 {
		r.grouping.keepFirst(line, text)
	}
}

// obstacle returns the value that keeps the column from being numbers, if one does.
func (r *reading) obstacle() (example, bool) {
	switch {
	case r.misfit.line > 0:
		return r.misfit, true
	case r.seen&codeLike != 0 && r.seen&measured == 0, r.seen&huge != 0 && r.seen&(fraction|exponent) == 0:
		return r.codeLike, true
	}
	return example{}, false
}

func (p *profile) with(mark byte) *reading {
	if mark == ',' {
		return &p.comma
	}
	return &p.point
}

// provenMark returns the decimal mark if the column's fractions can be read only one way.
func (p *profile) provenMark() byte {
	switch {
	case p.point.numbers > p.comma.numbers && p.point.seen&fraction != 0 && 2*p.point.numbers > p.values:
		return '.'
	case p.comma.numbers > p.point.numbers && p.comma.seen&fraction != 0 && 2*p.comma.numbers > p.values:
		return ','
	}
	return 0
}

// chooseMarks gives each column its decimal mark. 1,234 and 1.234 can be read
// either way, so a column of only such values follows the rest of the table, or
// failing that the custom that goes with the delimiter.
func (t *Table) chooseMarks() {
	proven := map[byte]bool{}
	for i := range t.columns {
		proven[t.columns[i].provenMark()] = true
	}
	for i := range t.columns {
		c := &t.columns[i]
		switch {
		case t.opts.Decimal != "":
			c.mark = t.opts.Decimal[0]
		case c.provenMark() != 0:
			c.mark = c.provenMark()
			c.doubtful = c.mark == ',' && t.delimiter == ','
		case proven[','] && !proven['.']:
			c.mark, c.doubtful = ',', c.comma.seen&grouped != 0
		case t.delimiter == ';' && !proven['.'] && c.comma.seen&fraction != 0:
			c.mark = ','
		default:
			c.mark = '.'
			c.doubtful = c.point.seen&grouped != 0 || t.delimiter == ';' && !proven['.'] && c.point.seen&fraction != 0
		}
	}
}

var (
	// dressedNumber is an amount with a currency, a unit, or an accountant's minus.
	dressedNumber = regexp.MustCompile(`^[-−(]?(\p{Sc}|[A-Z]{3}\pZ)?\pZ?-?\p{Nd}[\p{Nd}.,\pZ]*?(\pZ?[%\p{Sc}]|\pZ[\pL°/]{1,4}|[kmc]?[gml]|[-)])?$`)
	dateName      = regexp.MustCompile(`(?i)(^|\PL)dat(e|um)|(?-i:Date)`)
	serialDate    = regexp.MustCompile(`^[2-6]\d{4}([.,]\d+)?$`)
	localDate     = regexp.MustCompile(`^(\d\d?[./-]\d\d?[./-]\d\d(\d\d)?|\d\d?[ -]\pL{3}[ -]\d\d)\b`)
)

// guessType decides a column's type, and tells of what a filter's author would not expect.
func (t *Table) guessType(c *column) Type {
	r := c.with(c.mark)
	obstacle, blocked := r.obstacle()
	switch {
	case c.values == 0:
		return Text
	case c.booleans == c.values:
		return Boolean
	case !blocked:
		t.noteMark(c)
		if dateName.MatchString(c.Name) && serialDate.MatchString(c.first.text) {
			t.note("column %q holds numbers (%v) that may be a spreadsheet's count of days; save dates as 2026-01-31", c.Name, c.first)
		}
		if r.seen&(fraction|exponent|unsigned) == 0 {
			return Integer
		}
		return Number
	case localDate.MatchString(c.first.text):
		t.note("column %q is text, and date() cannot read it: %v, whose order or century is open; save dates as 2026-01-31", c.Name, c.first)
	case 2*r.numbers >= c.values || dressedNumber.MatchString(c.first.text) && dressedNumber.MatchString(obstacle.text):
		t.note("column %q is text, because %v; to compare it with numbers, use --type %q%s",
			c.Name, obstacle, c.Name+"=number", nullAdvice(obstacle))
	case 2*c.booleans >= c.values:
		t.note("column %q is text, because not all of it is true or false; see --type and --null", c.Name)
	case c.spaced.line > 0 && !t.opts.Trim:
		t.note("column %q keeps the spaces around its text (%v); --trim drops them", c.Name, c.spaced)
	}
	return Text
}

func nullAdvice(e example) string {
	if strings.ContainsAny(e.text, "0123456789") {
		return ""
	}
	return " or --null " + excerpt([]byte(e.text))
}

func (t *Table) noteMark(c *column) {
	if !c.doubtful {
		return
	}
	e := c.with(c.mark).grouping
	if e.line == 0 {
		e = c.first
	}
	number, _ := appendNumber(nil, []byte(e.text), c.mark)
	t.note("column %q: %v, which is read as %s; if that is wrong, use --decimal or --type", c.Name, e, number)
}
