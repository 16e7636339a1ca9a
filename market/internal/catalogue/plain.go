package catalogue

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// longestPhrase is the most words that one user word can have.
const longestPhrase = 5

var (
	plainToken = regexp.MustCompile(`"[^"]*"|\B'[^']*'\B|-?\d+(?:[.-]\d+)*\b|[\pL\pN\pM_]+|[<>!]?=|[<>]`)
	plainTail  = regexp.MustCompile(`(?i)\b(?:using\s+(?:match|auction|semantic|evaluate)\b|with\s+(?:price|deadline|limit|decay)\s*=)`)

	plainOperators = map[string]string{
		"is": "=", "equals": "=", "is not": "!=", "over": ">", "above": ">", "after": ">", "more than": ">",
		"under": "<", "below": "<", "before": "<", "less than": "<", "at least": ">=", "at most": "<=",
	}
	// filler is skipped without remark.
	filler = strings.Fields("a all an and are by find for from give has have in is list me of please s show that the their to what where which who whose with")
)

// A phrase is one or more words of a sentence, and what they mean. An unknown word has no class.
type phrase struct{ class, meaning, text string }

// Understand turns plain language into MQL. Any "using" and "with" parts at its end are MQL already.
func (c *Catalogue) Understand(sentence string) (*client.MarketPlain, error) {
	if len(sentence) > mql.MaxBytes {
		return nil, refuse("the question has %d bytes; shorten it to %d", len(sentence), mql.MaxBytes)
	}
	tail := ""
	if at := plainTail.FindStringIndex(sentence); at != nil {
		sentence, tail = sentence[:at[0]], sentence[at[0]:]
	}
	query, skipped := assemble(c.phrases(plainToken.FindAllString(sentence, -1)))
	if len(query.Outputs) == 0 {
		return nil, refuse("%q names no item to get; `coppice market catalogue` lists the items and words, or write MQL: Get ITEM where ...",
			strings.TrimSpace(sentence))
	}
	var err error
	if query.Terms, err = mql.ParseTerms(tail, mql.Terms{}, false); err != nil {
		return nil, refuse("in %q: %v", tail, err)
	}
	return &client.MarketPlain{MQL: query.String(), Skipped: skipped}, nil
}

// phrases takes the longest known phrase at each place.
func (c *Catalogue) phrases(words []string) []phrase {
	var found []phrase
	for len(words) > 0 {
		next, length := phrase{}, min(longestPhrase, len(words))
		for ; length > 0; length-- {
			text := mql.Fold(strings.Join(words[:length], " "))
			if next = c.lookUp(text); next.class == "" {
				next = c.lookUp(strings.TrimSuffix(text, "s"))
			}
			if next.class != "" {
				break
			}
		}
		length = max(length, 1)
		next.text = strings.Join(words[:length], " ")
		found, words = append(found, next), words[length:]
	}
	return found
}

func (c *Catalogue) lookUp(text string) phrase {
	if words := c.wordsFor(text); len(words) > 0 {
		if len(meanings(words, isItem)) > 1 {
			return phrase{class: Item, meaning: text} // A case settles it, once the whole query is known.
		}
		if words[0].Kind == wire.EntryRename {
			return phrase{class: Item, meaning: words[0].Name}
		}
		return phrase{class: words[0].Class, meaning: words[0].Value}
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
	if op := cmp.Or(plainOperators[text], mql.Operator(text)); op != "" {
		return phrase{class: Operator, meaning: op}
	}
	return phrase{}
}

// assemble makes items outputs and values filters. An item before an operator and a word is a filter too.
func assemble(phrases []phrase) (query mql.Query, skipped []string) {
	var scopes []string
	for i := 0; i < len(phrases); i++ {
		switch p := phrases[i]; {
		case p.class == Item:
			name := splitName(p.meaning)
			if where, used := comparison(name, phrases[i+1:]); used > 0 {
				query.Where, i = append(query.Where, where), i+used
			} else if !slices.Contains(query.Outputs, name) {
				query.Outputs = append(query.Outputs, name)
			}
		case p.class == Value:
			where, _ := mql.ParseWhere(p.meaning) // Check parsed it.
			query.Where = append(query.Where, where...)
		case isScope(p.class):
			scopes = append(scopes, p.meaning)
		case !slices.Contains(filler, mql.Fold(p.text)):
			skipped = append(skipped, p.text)
		}
	}
	if scopes = slices.Compact(scopes); len(scopes) == 1 && len(query.Outputs) > 0 {
		query.Outputs[0].Scope = cmp.Or(query.Outputs[0].Scope, scopes[0])
	}
	return query, skipped
}

// comparison reads operators, of which the last counts as in "is over", and then a value.
func comparison(name mql.Name, rest []phrase) (where mql.Condition, used int) {
	for used < len(rest) && rest[used].class == Operator {
		where.Op = mql.Operator(rest[used].meaning)
		used++
	}
	if used == 0 || used == len(rest) || slices.Contains(filler, mql.Fold(rest[used].text)) {
		return where, 0
	}
	where.Name, where.Value = name, rest[used].text
	if quote := where.Value[:1]; quote == `"` || quote == "'" {
		where.Value = strings.Trim(where.Value, quote)
	}
	if rest[used].class == Value {
		meant, _ := mql.ParseWhere(rest[used].meaning) // Check parsed it.
		where.Value = meant[0].Value
	}
	return where, used + 1
}
