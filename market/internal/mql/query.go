// Package mql reads and writes the market's query language.
package mql

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// DefaultLife is the deadline of a task that gives none.
const DefaultLife = time.Hour

// Seller is the item that says whose a row is, in a query that uses all sellers.
const Seller = "seller"

// A Query is one step of a task.
type Query struct {
	Offer bool
	Select[Name]
	Terms Terms
}

// A Name is an item, and perhaps the entity, subject or application that it must come from.
type Name struct{ Scope, Item string }

// Terms are the "using" and "with" parts of a query. The zero value holds the defaults.
type Terms struct {
	Price client.Credits `json:"price,omitempty"`
	// Limit is how far the price may move, if Limited. Decay is how far it moves each minute.
	Limit client.Credits `json:"limit,omitempty"`
	Decay client.Credits `json:"decay,omitempty"`
	// Deadline is 0 if none was given.
	Deadline time.Duration `json:"deadline,omitempty"`
	Evaluate string        `json:"evaluate,omitempty"`
	// Match is the tolerance, in hundredths of a percent.
	Match int32 `json:"match,omitempty"`
	// Auction is the regime, or 0 for the first.
	Auction int8 `json:"auction,omitempty"`
	Limited bool `json:"limited,omitempty"`
	Partial bool `json:"partial,omitempty"`
	// AllSellers unites the rows of every seller that will deal.
	AllSellers bool `json:"all_sellers,omitempty"`
}

// Life is how long the task stands.
func (t Terms) Life() time.Duration {
	if t.Deadline == 0 {
		return DefaultLife
	}
	return t.Deadline
}

// Ceiling is the most that a bid will pay.
func (t Terms) Ceiling(bid client.Credits) client.Credits {
	return bid + bid*client.Credits(t.Match)/10_000
}

// Format writes a task so that Parse reads it back.
func Format(steps []Query) string { return join(steps, " then ") }

func join[T any](parts []T, separator string) string {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = fmt.Sprint(part)
	}
	return strings.Join(texts, separator)
}

func (q Query) String() string {
	text := "Get "
	if q.Offer {
		text = "Provide "
	}
	return strings.TrimSpace(text + q.Select.String() + " " + q.Terms.String())
}

// IsSeller reports whether the name is Seller, with no scope.
func (n Name) IsSeller() bool { return n.Scope == "" && Fold(n.Item) == Seller }

func (n Name) String() string {
	if n.Item == Star && n.Scope != "" {
		return quoteName(n.Scope) + ".*"
	}
	if n.Scope == "" {
		return quoteName(n.Item)
	}
	return quoteName(n.Scope) + "." + quoteName(n.Item)
}

func (t Terms) String() string {
	var options, terms []string
	add := func(to *[]string, given bool, format string, value any) {
		if given {
			*to = append(*to, fmt.Sprintf(format, value))
		}
	}
	add(&options, t.Match != 0, "match %s", short(client.Credits(t.Match)))
	add(&options, t.Auction != 0, "auction %d", t.Auction)
	add(&options, t.Partial, "semantic %s", "partial")
	add(&options, t.AllSellers, "all %s", "sellers")
	add(&options, t.Evaluate != "", "evaluate %s", Literal(t.Evaluate))
	add(&terms, t.Price != 0, "price = %s", short(t.Price))
	add(&terms, t.Limited, "limit = %s", short(t.Limit))
	add(&terms, t.Decay != 0, "decay = %s", short(t.Decay))
	add(&terms, t.Deadline != 0, "deadline = '%s'", formatLife(t.Deadline))
	var parts []string
	add(&parts, len(options) > 0, "using %s", strings.Join(options, " "))
	add(&parts, len(terms) > 0, "with %s", strings.Join(terms, " and "))
	return strings.Join(parts, " ")
}

func short(c client.Credits) string { return strings.TrimSuffix(c.String(), ".00") }

// Literal spells a value, so that no text can be read as more than one.
func Literal(text string) string {
	if IsNumber(text) {
		return text
	}
	return quoteText(text)
}

func quoteText(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// confusable holds the words that could be read as keywords in some place where a name can stand.
var confusable = []string{"not", "distinct", "true", "false", "null"}

func quoteName(name string) string {
	if name != "" && wordLength(name) == len(name) && !reserved(name) && !slices.Contains(confusable, Fold(name)) {
		return name
	}
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}

// Fold gives the form in which names and text are compared.
func Fold(text string) string { return value.Fold(text) }
