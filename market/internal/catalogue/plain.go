package catalogue

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

var plainTail = regexp.MustCompile(`(?i)\b(?:using\s+(?:match|auction|semantic|evaluate|all\s+sellers)\b|with\s+(?:price|deadline|limit|decay)\s*=)`)

// Read reads a task in MQL, or a question in plain language, for which it also says what it understood.
func (c *Catalogue) Read(text string) ([]mql.Query, *client.MarketPlain, error) {
	steps, errMQL := mql.Parse(text)
	if errMQL == nil || len(text) > mql.MaxBytes {
		return steps, nil, errMQL
	}
	words := append(strings.Fields(mql.Fold(text)), "", "")
	if mql.IsMQL(text) && words[0] != "get" {
		return nil, nil, errMQL
	}
	understood, err := c.understand(text)
	if err != nil && mql.IsMQL(text) && !slices.Contains([]string{"me", "us", "the", "all"}, words[1]) && !slices.Contains(words, "of") {
		return nil, nil, errMQL
	}
	if err != nil {
		return nil, nil, err
	}
	if steps, err = mql.Parse(understood); err != nil {
		return nil, nil, refuse("understood as %s, but in that %v", understood, err)
	}
	return steps, &client.MarketPlain{MQL: mql.Format(steps)}, nil
}

// understand turns plain language into MQL, or refuses it unless every word has its one place in that. Any "using"
// and "with" parts at its end are MQL already.
func (c *Catalogue) understand(text string) (string, error) {
	tail := ""
	if at := plainTail.FindStringIndex(text); at != nil {
		text, tail = text[:at[0]], text[at[0]:]
	}
	s := &sentence{Catalogue: c, words: splitWords(text)}
	for i, word := range s.words {
		class := ownPhrases[mql.Fold(word)].class
		s.capitals = s.capitals || i > 0 && isCapitalised(word) && (class == copula || class == Operator)
	}
	s.read()
	query := mql.Query{Select: s.query}
	switch {
	case s.problem != "" && len(query.Outputs) == 0:
		return "", refuse("%s; `coppice market catalogue` lists the items and words, or write MQL: Get ITEM where ...", s.problem)
	case s.problem != "":
		return "", refuse("%s. Nothing was bought. Understood so far: %s", s.problem, query)
	case len(query.Outputs) == 0:
		return "", refuse("%q names no item to get; `coppice market catalogue` lists the items and words, or write MQL: Get ITEM where ...",
			strings.TrimSpace(text))
	}
	var err error
	if query.Terms, err = mql.ParseTerms(tail, mql.Terms{}, false); err != nil {
		return "", refuse("in %q: %v", tail, err)
	}
	return query.String(), nil
}

// A sentence is read from left to right: what to get, then of which rows, then in what order. It remembers its first
// problem, after which it reads nothing more.
type sentence struct {
	*Catalogue
	words   []string
	query   mql.Select[mql.Name]
	problem string
	// capitals is true if even a word such as "is" has one, so that they do not show where a name ends.
	capitals bool
	// entity is the table that the question is about, if it names one.
	entity string
	// conditions are joined by connector, which is the same throughout. described holds the values among the outputs.
	conditions, described []condition
	connector             string
}

type condition = mql.Condition[mql.Name]

func (s *sentence) fail(format string, args ...any) {
	if s.problem == "" {
		s.problem = fmt.Sprintf(format, args...)
	}
	s.words = nil
}

func (s *sentence) unexpected(p phrase) {
	switch {
	case p.text == "":
		s.fail("the question stops short")
	case p.class == "":
		s.fail("the word %.40q is not understood", p.text)
	default:
		s.fail("%.40q is not understood where it stands", p.text)
	}
}

func (s *sentence) peek() phrase { return s.phraseAt(s.words, len(s.query.Outputs) == 0) }

func (s *sentence) next() phrase {
	p := s.peek()
	s.words = s.words[p.words:]
	return p
}

func (s *sentence) take(class, meaning string) bool {
	found := s.peek().is(class, meaning)
	if found {
		s.next()
	}
	return found
}

func (s *sentence) skip(classes ...string) {
	for slices.Contains(classes, s.peek().class) {
		s.next()
	}
}

func (s *sentence) read() {
	s.readOutputs()
	s.scopeOutputs()
	s.readConditions()
	s.query.Where = s.described
	if len(s.conditions) > 0 {
		s.query.Where = append(s.query.Where, mql.Join(cmp.Or(s.connector, mql.And), s.conditions...).Conjuncts()...)
	}
	s.readOrder()
	s.skip(filler, copula)
	if len(s.words) > 0 {
		s.unexpected(s.peek())
	}
	s.checkCount()
}

// readOutputs reads items with commas or "and" between them, the table that they are of, and values that describe it.
func (s *sentence) readOutputs() {
	function, mayAdd := "", true
	var describing []phrase
	for reading := true; reading; {
		before := s.words
		p := s.next()
		started := len(s.query.Outputs) > 0
		switch {
		case p.class == filler, !started && (p.class == link || p.class == copula):
		case p.class == copula && s.entity == "" && s.entityFollows(): // "who is a client"
		case p.is(keyword, "distinct") && !started && function == "":
			s.query.Distinct = true
		case p.is(keyword, "first") && !started && function == "":
			s.readFirst()
		case p.class == aggregate && function == "" && mayAdd:
			function = p.meaning
		case p.class == Item && function == mql.CountRows:
			s.fail("%q could count its rows or its distinct values, or add it up; count a table instead, or write count(%s) or sum(%[2]s) in MQL", p.text, p.meaning)
		case p.class == Item && function == "" && !started && ownPhrases[mql.Fold(p.text)].class == aggregate && s.peek().is(filler, "of"):
			s.fail("%q could be each row's, or that of all; write \"%[1]ss\", or for example \"the sum of %[1]ss\"", p.text)
		case p.class == Item && mayAdd && (function != "" || !s.comparisonFollows()):
			s.query.Outputs = append(s.query.Outputs, mql.Output[mql.Name]{Func: function, Column: splitName(p.meaning)})
			function, mayAdd = "", false
		case isScope(p.class) && (s.entity == "" || s.entity == p.meaning) && len(p.others) == 0:
			s.entity = p.meaning
			if function == mql.CountRows {
				s.query.Outputs = append(s.query.Outputs, mql.Output[mql.Name]{Func: function, Column: mql.Name{Item: mql.Star}})
				function, mayAdd = "", false
			}
		case p.class == Value && (!started || isScope(s.peek().class)):
			describing = append(describing, p)
		case (p.is(connector, mql.And) || p.is(connector, ",")) && started && s.outputFollows():
			mayAdd = true
		default:
			s.words, reading = before, false
		}
	}
	if function != "" || mayAdd && len(s.query.Outputs) > 0 || len(s.query.Outputs) == 0 && s.peek().class == "" && len(s.words) > 0 {
		s.unexpected(s.peek())
	}
	for _, p := range describing {
		s.described = append(s.described, s.meaningOf(p).Conjuncts()...)
	}
}

func (s *sentence) outputFollows() bool {
	probe := *s
	probe.skip(filler, connector)
	return probe.peek().class == Item || probe.peek().class == aggregate
}

func (s *sentence) entityFollows() bool {
	probe := *s
	probe.skip(filler)
	return isScope(probe.peek().class)
}

func (s *sentence) comparisonFollows() bool {
	probe := *s
	probe.skip(copula)
	return slices.Contains([]string{Operator, between}, probe.peek().class)
}

func (s *sentence) readFirst() {
	number, used := readNumber(s.words)
	count, err := strconv.Atoi(number)
	if used == 0 || err != nil || count < 1 {
		s.fail(`"first" needs a number of rows`)
		return
	}
	s.words, s.query.First = s.words[used:], count
}

// inEntity gives a name the question's table as its scope, if that holds it.
func (s *sentence) inEntity(name mql.Name) (mql.Name, bool) {
	if s.entity == "" || name.Scope != "" {
		return name, s.entity == "" || s.Scope(name.Scope) == s.Scope(s.entity)
	}
	scoped := mql.Name{Scope: s.entity, Item: name.Item}
	if resolved, err := s.Resolve(scoped, nil); err == nil && s.offered.Holds(resolved) {
		return scoped, true
	}
	return name, false
}

func (s *sentence) scopeOutputs() {
	for i, o := range s.query.Outputs {
		name, held := s.inEntity(o.Column)
		s.query.Outputs[i].Column = name
		if !held {
			s.fail("no table %s on offer has %s", s.entity, o.Column)
		}
	}
}

// checkCount refuses to count or add up one table's rows by another's, since a join may repeat them.
func (s *sentence) checkCount() {
	if s.entity == "" || !s.query.Aggregates() {
		return
	}
	for _, name := range s.query.Columns() {
		if _, held := s.inEntity(name); !held {
			s.fail("%s is not an item of %s, and a join could count a row twice; write it in MQL", name, s.entity)
		}
	}
}

func (s *sentence) item() mql.Name {
	s.skip(filler)
	p := s.next()
	if p.class != Item {
		s.unexpected(p)
	}
	name, _ := s.inEntity(splitName(p.meaning))
	return name
}

func (s *sentence) readOrder() {
	if s.query.Aggregates() && s.take(keyword, "group") {
		name := s.item()
		s.query.Group = append(s.query.Group, name)
		if o := (mql.Output[mql.Name]{Column: name}); !slices.Contains(s.query.Outputs, o) {
			s.query.Outputs = slices.Insert(s.query.Outputs, 0, o)
		}
	}
	s.take(connector, ",")
	if s.take(keyword, "order") {
		key := mql.Order[mql.Name]{Output: mql.Output[mql.Name]{Column: s.item()}}
		s.take(connector, ",")
		key.Desc = s.take(keyword, "desc")
		if !key.Desc {
			s.take(keyword, "asc")
		}
		s.query.Order = append(s.query.Order, key)
	}
	if s.query.First > 0 && (len(s.query.Order) == 0 || s.query.Aggregates()) {
		s.fail(`"first" needs rows that are "sorted by" an item`)
	}
}
