package catalogue

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// longestPhrase is the most words that one phrase can have.
const longestPhrase = 6

// The classes of phrase that are the language's own, beside those of a user's word.
const (
	// A filler changes nothing. A link leads to a condition, and so ends the outputs.
	filler = "filler"
	link   = "link"
	// A verb says how a value applies, which the value's own word says too.
	verb      = "verb"
	copula    = "copula"
	negation  = "negation"
	connector = "connector"
	// bound follows a number, as "or more" does.
	bound     = "bound"
	between   = "between"
	nothing   = "nothing"
	aggregate = "aggregate"
	keyword   = "keyword"
)

// own lists the language's phrases, as each class and meaning and then its spellings.
var own = [][3]string{
	{filler, "", "a|an|the|all|every|me|us|please|show|list|find|give|get|tell|fetch|what|what's|their|its|'s|there|do we have|i want|i need|i would like|can you"},
	{filler, "of", "of|for|on"},
	{link, "", "where|whose|that|which|who|with|has|have|having|when|in|from"},
	{verb, "", "bought|buy|live|lives|living|located|based"},
	{copula, "", "is|are|was|were"},
	{negation, "", "not|outside|except|excluding|other than|but not|don't|doesn't|do not|does not|isn't|aren't|wasn't|weren't"},
	{negation, "neither", "neither"},
	{connector, mql.And, "and|but"}, {connector, mql.Or, "or"}, {connector, "nor", "nor"}, {connector, ",", ","},
	{Operator, "=", "equals|equal to|exactly"},
	{Operator, ">", "over|above|after|more than|greater than|higher than|later than|exceeds|exceeding"},
	{Operator, "<", "under|below|before|less than|fewer than|lower than|earlier than"},
	{Operator, ">=", "at least|no less than|no fewer than|since|on or after|greater than or equal to"},
	{Operator, "<=", "at most|no more than|up to|on or before|less than or equal to"},
	{Operator, mql.Contains, "contains|contain|containing"},
	{bound, ">=", "or more|or over|or above|or higher|or later|and over|and above"},
	{bound, "<=", "or less|or fewer|or under|or below|or lower|or earlier|and under|and below"},
	{between, "", "between"},
	{nothing, "", "null|missing"},
	{aggregate, mql.CountRows, "how many|number of|count of|count"},
	{aggregate, mql.Sum, "sum|total"}, {aggregate, mql.Avg, "average|mean"},
	{aggregate, mql.Max, "highest|largest|greatest|maximum|max|latest"}, {aggregate, mql.Min, "lowest|smallest|minimum|min|earliest"},
	{keyword, "distinct", "distinct|different|unique"}, {keyword, "group", "per|for each|in each|grouped by|by"},
	{keyword, "order", "sorted by|ordered by|in order of"}, {keyword, "desc", "descending|highest first|largest first"},
	{keyword, "asc", "ascending|lowest first|smallest first"}, {keyword, "first", "first"},
	{keyword, "no", "no|without|without a"}, {keyword, "either", "either|one of"},
}

var ownPhrases = func() map[string]phrase {
	all := map[string]phrase{}
	for _, row := range own {
		for spelling := range strings.SplitSeq(row[2], "|") {
			all[spelling] = phrase{class: row[0], meaning: row[1]}
		}
	}
	return all
}()

// A phrase is one or more words of a sentence, and what they mean. An unknown word has no class.
type phrase struct {
	class, meaning, text string
	words                int
	// others are the further meanings of a value word.
	others []string
}

func (p phrase) is(class, meaning string) bool { return p.class == class && p.meaning == meaning }

// wordPattern loses no character but spaces: text in quotes, a comparison, a comma, or a run of anything else.
var wordPattern = regexp.MustCompile(`"[^"]*"|“[^”]*”|\B'[^']*'\B|\B‘[^’]*’\B|[<>!=]=|<>|[<>=,]|(?:\d,\d|[^\s<>=,!])+|!`)

func splitWords(sentence string) (words []string) {
	for _, word := range wordPattern.FindAllString(strings.TrimRight(sentence, " \t\r\n.?!"), -1) {
		if _, quoted := unquote(word); quoted {
			words = append(words, word)
			continue
		}
		word = strings.ReplaceAll(word, "’", "'")
		if owner, owns := strings.CutSuffix(word, "'s"); owns && owner != "" && ownPhrases[mql.Fold(word)].class == "" {
			words = append(words, owner, "'s")
		} else if strings.HasSuffix(word, "s'") {
			words = append(words, strings.TrimSuffix(word, "'"), "'s")
		} else {
			words = append(words, word)
		}
	}
	return words
}

func unquote(word string) (text string, quoted bool) {
	for _, marks := range [][2]string{{`"`, `"`}, {"'", "'"}, {"“", "”"}, {"‘", "’"}} {
		inner, opens := strings.CutPrefix(word, marks[0])
		if inner, closes := strings.CutSuffix(inner, marks[1]); opens && closes {
			return inner, true
		}
	}
	return word, false
}

func isCapitalised(word string) bool { return strings.IndexFunc(word, unicode.IsUpper) == 0 }

// phraseAt takes the longest known phrase that the words start with. A user's word beats one of the language's own
// where an output may come. A value such as OR, for Oregon, does so only in capitals.
func (c *Catalogue) phraseAt(words []string, outputMayCome bool) phrase {
	for length := min(longestPhrase, len(words)); length > 0; length-- {
		text := strings.Join(words[:length], " ")
		ours, theirs := ownPhrases[mql.Fold(text)], c.lookUp(mql.Fold(text))
		if op := mql.Operator(text); op != "" {
			ours = phrase{class: Operator, meaning: op}
		}
		if ours.class == bound && valueFollows(words[length:]) { // "under 1 or over 9"
			continue
		}
		if ours.class == "" {
			theirs = c.lookUpAnyForm(mql.Fold(text))
		}
		found := ours
		switch {
		case theirs.class == "":
		case ours.class == "", theirs.class == Operator, ours.class == aggregate && theirs.class != Value:
			found = theirs
		case theirs.class == Value && text == strings.ToUpper(text), theirs.class != Value && outputMayCome && (ours.class == link || ours.class == keyword):
			found = theirs
		}
		if found.class != "" {
			found.text, found.words = text, length
			return found
		}
	}
	if len(words) == 0 {
		return phrase{}
	}
	return phrase{text: words[0], words: 1}
}

func valueFollows(words []string) bool {
	_, used := readNumber(words)
	return used > 0 || len(words) > 0 && (strings.EqualFold(words[0], "than") || value.Guess(words[0]) == value.Time)
}

// lookUpAnyForm tries the singular too, and for a table the plural.
func (c *Catalogue) lookUpAnyForm(text string) phrase {
	forms := []string{text, strings.TrimSuffix(text, "s"), strings.TrimSuffix(text, "es")}
	if stem, cut := strings.CutSuffix(text, "ies"); cut {
		forms = append(forms, stem+"y")
	}
	for _, form := range slices.Compact(forms) {
		if found := c.lookUp(form); found.class != "" {
			return found
		}
	}
	if found := c.lookUp(text + "s"); isScope(found.class) {
		return found
	}
	return phrase{}
}

func (c *Catalogue) lookUp(text string) phrase {
	if words := c.wordsFor(text); len(words) > 0 {
		found := phrase{class: words[0].Class, meaning: words[0].Value}
		switch {
		case len(meanings(words, isItem)) > 1:
			return phrase{class: Item, meaning: text} // A case settles it, once the whole query is known.
		case words[0].Kind == wire.EntryRename:
			return phrase{class: Item, meaning: words[0].Name}
		case found.class == Operator:
			found.meaning = mql.Operator(found.meaning)
		}
		found.others = meanings(words, func(class string) bool { return class == found.class })[1:]
		return found
	}
	for _, joiner := range []string{" ", "", "_"} {
		name := strings.ReplaceAll(text, " ", joiner)
		if spelt, ok := c.offered.Item(name); ok {
			return phrase{class: Item, meaning: spelt}
		}
		if spelt, ok := c.offered.Scope(name); ok {
			return phrase{class: Entity, meaning: spelt}
		}
	}
	return phrase{}
}
