// Package mql reads and writes the market's query language.
package mql

import (
	"fmt"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
)

// DefaultLife is the deadline of a task that gives none.
const DefaultLife = time.Hour

// A Query is one step of a task.
type Query struct {
	Offer   bool
	Outputs []Name
	Where   []Condition
	Terms   Terms
}

// A Name is an item, and perhaps the entity, subject or application that it must come from.
type Name struct{ Scope, Item string }

// A Condition compares an item with a value, or with a column of the previous step.
type Condition struct {
	Name     Name
	Op       string
	Value    string
	Previous bool
}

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

func join[T fmt.Stringer](parts []T, separator string) string {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.String()
	}
	return strings.Join(texts, separator)
}

func (q Query) String() string {
	text := "Get "
	if q.Offer {
		text = "Provide "
	}
	text += join(q.Outputs, ", ")
	if len(q.Where) > 0 {
		text += " where " + FormatWhere(q.Where)
	}
	return strings.TrimSpace(text + " " + q.Terms.String())
}

// FormatWhere writes conditions so that ParseWhere reads them back.
func FormatWhere(where []Condition) string { return join(where, " and ") }

func (n Name) String() string {
	if n.Scope == "" {
		return quoteName(n.Item)
	}
	return quoteName(n.Scope) + "." + quoteName(n.Item)
}

func (c Condition) String() string {
	value := Literal(c.Value)
	if c.Previous {
		value = "$" + quoteName(c.Value)
	}
	return c.Name.String() + " " + c.Op + " " + value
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
func Literal(value string) string {
	if IsNumber(value) {
		return value
	}
	return "'" + strings.ReplaceAll(value, "'", "''") + "'"
}

func quoteName(name string) string {
	if name != "" && wordLength(name) == len(name) && !reserved(name) {
		return name
	}
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}

// Fold gives the form in which names and text are compared.
func Fold(text string) string { return strings.ToLower(text) }
