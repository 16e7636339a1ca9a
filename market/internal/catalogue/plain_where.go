package catalogue

import (
	"slices"
	"strings"
	"unicode"

	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

var (
	// particles may stand inside a name, as in Rio de Janeiro.
	particles = strings.Fields("de da do dos del la le van von of the & 's")
	// vague words follow "is" without being a value.
	vague = strings.Fields(`empty blank unknown known set unset given present absent available provided filled none nothing anything
		something any same similar like unlike today yesterday tomorrow now recent old new high low large small big long short
		positive negative even odd valid invalid duplicate duplicated`)
)

func (s *sentence) atEndOfConditions() bool {
	probe := *s
	probe.take(connector, ",")
	p := probe.peek()
	if p.is(keyword, "order") || p.is(keyword, "group") {
		return true
	}
	probe.skip(filler, copula)
	return len(probe.words) == 0
}

// readConditions refuses "and" beside "or", and a "not" that may or may not reach past a connector.
func (s *sentence) readConditions() {
	var last clause
	for !s.atEndOfConditions() {
		joined := mql.And
		explicit := len(s.conditions) > 0 && s.peek().class == connector
		if explicit {
			s.take(connector, ",")
			if s.take(connector, mql.Or) {
				joined = mql.Or
			} else {
				s.take(connector, mql.And)
			}
		}
		if len(s.conditions) > 0 && s.connector != "" && s.connector != joined {
			s.fail(`"and" beside "or" can be read in two ways; write it in MQL, with parentheses`)
		}
		next := s.readClause(last, explicit)
		switch {
		case s.problem != "":
			return
		case len(s.conditions) > 0 && (last.wide || last.negated && next.bare):
			s.fail(`it is unclear how far "not" reaches; write it in MQL, with parentheses`)
			return
		case len(s.conditions) > 0:
			s.connector = joined
		}
		s.conditions, last = append(s.conditions, next.condition), next
	}
}

// A clause is one condition. It is bare if it leans on the one before, having neither a subject nor a verb of its own.
type clause struct {
	condition
	// subject is the item that it names, if any.
	subject *mql.Name
	// wide is true of a negation that may be meant for all that follows, as in "except where".
	negated, bare, wide bool
}

func (s *sentence) readClause(last clause, afterConnector bool) (c clause) {
	c.bare = true
	for p := s.peek(); slices.Contains([]string{filler, link, verb, copula, negation}, p.class) && !p.is(negation, "neither"); p = s.peek() {
		if p.class == negation && c.negated {
			s.unexpected(p)
		}
		c.negated = c.negated || p.class == negation
		c.wide = c.wide || strings.HasPrefix(mql.Fold(p.text), "exc")
		c.bare = c.bare && (p.class == filler || slices.Contains([]string{"in", "from"}, mql.Fold(p.text)))
		s.next()
	}
	switch p := s.peek(); {
	case p.is(keyword, "no") && !c.negated:
		s.next()
		c.condition, c.negated, c.bare = condition{Op: mql.IsNull, Column: s.item()}, true, false
		return c
	case p.class == Value || p.is(keyword, "either") || p.is(negation, "neither"):
		var neither bool
		c.condition, neither = s.readValueWords()
		c.negated = c.negated != neither
	case p.class == Item:
		c.subject, c.wide = new(s.item()), c.negated
		c.bare = c.bare && s.peek().class != copula
		fallthrough
	case last.subject != nil && afterConnector && (p.class == Operator || p.class == between):
		if c.subject == nil {
			c.subject = last.subject
		}
		var negated bool
		c.condition, negated = s.readComparison(*c.subject)
		if c.negated && negated {
			s.fail("two negations can be read in two ways")
		}
		c.negated, c.bare = c.negated || negated, c.bare && !negated
	default:
		s.unexpected(p)
	}
	if c.negated && s.problem == "" {
		c.condition = c.Not()
	}
	return c
}

// meaningOf returns the condition that a value word stands for, on the question's table if it has a meaning there.
func (s *sentence) meaningOf(p phrase) condition {
	var all, own []condition
	for _, meaning := range append([]string{p.meaning}, p.others...) {
		where, _ := mql.ParseWhere(meaning) // Check parsed it.
		allHeld := true
		where = mql.RenameWhere(where, func(name mql.Name) mql.Name {
			name, held := s.inEntity(name)
			allHeld = allHeld && held
			return name
		})
		all = append(all, mql.Join(mql.And, where...))
		if allHeld {
			own = append(own, all[len(all)-1])
		}
	}
	if len(own) > 0 {
		all = own
	}
	if len(all) > 1 {
		s.fail("%q can mean %s, or %s; name the item, as in \"ITEM is %[1]s\"", p.text, all[0], all[1])
	}
	return all[0]
}

// readList reads "A", "A or B", "A, B or C" and "neither A nor B". more says whether what comes next belongs to it.
func (s *sentence) readList(read func(), more func(probe *sentence) bool) (neither bool) {
	s.take(keyword, "either")
	neither = s.take(negation, "neither")
	last := mql.Or
	if neither {
		last = "nor"
	}
	read()
	for open := false; ; {
		probe := *s
		comma := probe.take(connector, ",")
		closes := probe.take(connector, last)
		if !comma && !closes || !more(&probe) {
			if open {
				s.fail(`a list of values needs "or" before its last`)
			}
			return neither
		}
		s.words, open = probe.words, !closes
		read()
	}
}

func (s *sentence) readValueWords() (c condition, neither bool) {
	var terms []condition
	neither = s.readList(func() {
		s.skip(link)
		p := s.next()
		if p.class != Value {
			s.unexpected(p)
			return
		}
		terms = append(terms, s.meaningOf(p))
	}, func(probe *sentence) bool {
		if slices.Contains([]string{"in", "from"}, mql.Fold(probe.peek().text)) {
			probe.next()
		}
		p := probe.peek()
		return p.class == Value && len(terms) > 0 && slices.Equal(mql.Columns(probe.meaningOf(p)), mql.Columns(terms[0]))
	})
	return mql.Join(mql.Or, terms...), neither
}

// readComparison reads what is said of an item, and reports whether that is to be negated.
func (s *sentence) readComparison(name mql.Name) (c condition, negated bool) {
	c = condition{Op: "=", Column: name}
	said := strings.HasSuffix(mql.Fold(s.peek().text), "n't") || s.peek().class == copula
	s.skip(copula)
	negated = s.take(negation, "")
	if before := s.words; !said && s.take(filler, "of") { // "a height of 15"
		if _, used := readNumber(s.words); used == 0 && s.peek().class != Operator && s.peek().class != between {
			s.words = before
		} else {
			said = true
		}
	}
	switch p := s.peek(); {
	case p.class == nothing && said:
		s.next()
		c.Op = mql.IsNull
	case p.class == between:
		s.next()
		return s.readRange(name), negated
	case p.class == Operator && p.meaning != "=":
		c.Op = s.next().meaning
		s.readValue(&c)
	case p.class == Operator || said:
		s.take(Operator, "=")
		return s.readEquality(c, negated)
	default:
		s.fail("it is not said what %s must be", name.Item)
	}
	return c, negated
}

func (s *sentence) readRange(name mql.Name) condition {
	low, high := condition{Op: ">=", Column: name}, condition{Op: "<=", Column: name}
	lowWords := s.words
	s.readValue(&low)
	lowWords = lowWords[:len(lowWords)-len(s.words)]
	if !s.take(connector, mql.And) {
		s.unexpected(s.peek())
	}
	_, used := readNumber(s.words)
	scaled := used > 0 && (scales[mql.Fold(s.words[used-1])] > 0 || strings.HasSuffix(mql.Fold(s.words[0]), "k"))
	if scaled && len(lowWords) == 1 && len(low.Values[0]) < len("1000") {
		s.fail("it is unclear whether %s is to be scaled as the other end is; write both in full", lowWords[0])
	}
	s.readValue(&high)
	return mql.Join(mql.And, low, high)
}

func (s *sentence) readEquality(c condition, negated bool) (condition, bool) {
	if mql.Fold(s.peek().text) == "in" && s.peek().class == link {
		s.next()
	}
	if p := s.peek(); p.class == Value && !s.isValueOf(p, c.Column) {
		if meant := s.meaningOf(p); slices.Equal(mql.Columns(meant), []mql.Name{c.Column}) { // "total is large"
			s.next()
			return meant, negated
		}
	}
	neither := s.readList(func() { s.readValue(&c) }, func(probe *sentence) bool {
		class := probe.peek().class
		return len(probe.words) > 0 && (class == "" || class == Value && s.isValueOf(probe.peek(), c.Column))
	})
	if s.peek().class == bound && len(c.Values) == 1 {
		c.Op = s.next().meaning
	}
	if negated && neither {
		s.fail("two negations can be read in two ways")
	}
	return c, negated || neither
}

// valueOf returns what a value word says that an item equals.
func (s *sentence) valueOf(p phrase, name mql.Name) (text string, found bool) {
	for _, meaning := range append([]string{p.meaning}, p.others...) {
		where, _ := mql.ParseWhere(meaning) // Check parsed it.
		if c := where[0]; len(where) == 1 && c.Op == "=" && len(c.Values) == 1 && s.Item(c.Column.Item) == s.Item(name.Item) {
			return c.Values[0], true
		}
	}
	return "", false
}

func (s *sentence) isValueOf(p phrase, name mql.Name) bool {
	_, found := s.valueOf(p, name)
	return found
}

// readValue reads one value: in quotes, a number, a date, a word for one, a name in capitals, or else a single word.
func (s *sentence) readValue(c *condition) {
	if len(s.words) == 0 {
		s.unexpected(phrase{})
		return
	}
	p := s.peek()
	text, quoted := unquote(s.words[0])
	number, numberWords := readNumber(s.words)
	used := 1
	switch name := s.nameLength(); {
	case quoted:
		c.Quoted = c.Quoted || mql.IsNumber(text)
	case p.class == Value && s.isValueOf(p, c.Column) && p.words >= name && c.Op != mql.Contains:
		text, _ = s.valueOf(p, c.Column)
		used = p.words
	case numberWords > 0 && numberWords >= name && (c.Op != mql.Contains || mql.IsNumber(text)):
		text, used = number, numberWords
	case value.Guess(text) == value.Time:
		if len(s.words) > 1 && value.Guess(text+" "+s.words[1]) == value.Time {
			text, used = text+" "+s.words[1], 2
		}
	case value.Orders(c.Op):
		s.fail("%.40q is neither a number nor a date that starts with the year; put other values in quotes", text)
	case s.hasValueWords(c.Column) && c.Op != mql.Contains:
		s.fail("%.40q is not among the words for the values of %s; if you mean it all the same, put it in quotes", text, c.Column.Item)
	case name > 0:
		text, used = strings.ReplaceAll(strings.Join(s.words[:name], " "), " 's", "'s"), name
	case p.class != "" && p.class != Value, slices.Contains(vague, mql.Fold(text)), strings.ContainsAny(text, `"'*%?()[];`), !strings.ContainsFunc(text, isAlphanumeric),
		strings.Contains(text, ","):
		s.fail("%.40q is not understood as a value; if it is one, put it in quotes", text)
	}
	if s.problem == "" {
		s.words = s.words[used:]
	}
	c.Values = append(c.Values, text)
}

func isAlphanumeric(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// nameLength counts the words in capitals that come next, with the particles and numbers among them. It is 0 if some
// may be the language's own, as in "Brazil Or Canada".
func (s *sentence) nameLength() (length int) {
	for i, word := range s.words {
		folded := mql.Fold(word)
		switch class := ownPhrases[folded].class; {
		case isCapitalised(word) && (class == connector || class == negation || class == nothing || folded == "please" || strings.ContainsAny(word, `"*%?;`)):
			if word == strings.ToUpper(word) && class == connector {
				return length
			}
			return 0
		case i > 0 && s.capitals, isCapitalised(word) && i > length && isScope(s.phraseAt(s.words[i:], false).class):
			return length
		case isCapitalised(word), i > 0 && i == length && mql.IsNumber(word):
			length = i + 1
		case i == 0 || !slices.Contains(particles, folded):
			return length
		}
	}
	return length
}

// hasValueWords reports whether a seller has published the values of an item as words.
func (c *Catalogue) hasValueWords(name mql.Name) bool {
	for _, words := range c.lent {
		for _, e := range words {
			if e.names != "" && c.Item(e.names) == c.Item(name.Item) {
				return true
			}
		}
	}
	return false
}
