// Package value is the one definition of how the market compares values.
//
// A cell is nil, a json.Number or a string, as rows travel. Its column's Type turns it into a key: text that is equal
// when the values are, and that sorts as they do. A value that cannot be read as its type is an error, never a guess.
//
// Each error completes a sentence that starts with the name of a column, and none shows a value of the data.
package value

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A Type is what a column holds. The zero Type is unknown, and goes by each cell.
type Type struct {
	// Kind is one of the wire's column types, and Collation, for text, one of its collations.
	Kind      string `json:"kind,omitempty"`
	Collation string `json:"collation,omitempty"`
	// Labels are an enum's, in order.
	Labels []string `json:"labels,omitempty"`
}

// The types that need no more description. They must not be changed.
var (
	Unknown = &Type{}
	Text    = &Type{Kind: wire.ColumnText}
	Number  = &Type{Kind: wire.ColumnNumber}
	Time    = &Type{Kind: wire.ColumnTime}
	// Other can only be passed on, or tested for null.
	Other = &Type{Kind: wire.ColumnOther}
	// Doubtful is text from a seller that may call any type text.
	Doubtful = &Type{Kind: "doubtful"}
	// mixed is a column whose sellers give it different types.
	mixed = &Type{Kind: "mixed"}
)

// Of returns the type that a seller describes.
func Of(kind, collation string, labels []string) *Type {
	for _, t := range []*Type{Unknown, Text, Number, Time} {
		if t.Kind == kind && collation == "" {
			return t
		}
	}
	return &Type{kind, collation, labels}
}

// Guess returns the type that a literal looks like.
func Guess(literal string) *Type {
	if _, ok := parseDecimal(literal); ok {
		return Number
	}
	if _, ok := timeKey(literal); ok {
		return Time
	}
	return Text
}

// Fold gives the form in which conditions compare text.
func Fold(text string) string { return strings.ToLower(text) }

// Spell returns a cell that is not null as text.
func Spell(cell any) string {
	if number, ok := cell.(json.Number); ok {
		return string(number)
	}
	text, _ := cell.(string)
	return text
}

// Common returns the type of a column that has the values of both.
func Common(x, y *Type) *Type {
	switch {
	case x.Kind == "":
		return y
	case y.Kind == "":
		return x
	case x.Kind != y.Kind || !slices.Equal(x.Labels, y.Labels):
		return mixed
	case x.Collation == y.Collation:
		return x
	case x.equalsByBytes() && y.equalsByBytes():
		return &Type{Kind: x.Kind, Collation: wire.CollationLocale}
	}
	return &Type{Kind: x.Kind, Collation: wire.CollationOther}
}

func (t *Type) equalsByBytes() bool { return t.Collation == "" || t.Collation == wire.CollationLocale }

// Joining returns the type in which a foreign key is compared with the key that it refers to. That is the key's own,
// unless only the other says how to read the text of both.
func Joining(foreign, key *Type) *Type {
	switch {
	case foreign.Kind == key.Kind, foreign.Kind == "", foreign.Kind == wire.ColumnText && key.Kind != "":
		return key
	case key.Kind == "", key.Kind == wire.ColumnText:
		return foreign
	}
	return mixed
}

// Key returns what tells a cell, which is not null, from others: in a join, a group or a distinct row.
func (t *Type) Key(cell any) (string, error) {
	text := Spell(cell)
	switch {
	case t.Kind == "":
		if _, isNumber := cell.(json.Number); isNumber {
			key, err := Number.Key(cell)
			return "n" + key, err
		}
		return "t" + text, nil
	case t.Kind != wire.ColumnText:
		return t.cellKey(text)
	case t.equalsByBytes():
		return text, nil
	case t.Collation == wire.CollationNoCase:
		return strings.Map(lowerASCII, text), nil
	case t.Collation == wire.CollationCaseless:
		return Fold(text), nil
	}
	return "", t.Keys()
}

// Keys returns an error unless Key can tell the type's values apart.
func (t *Type) Keys() error {
	if t.Kind == wire.ColumnText && !t.equalsByBytes() && t.Collation != wire.CollationNoCase && t.Collation != wire.CollationCaseless {
		return errors.New("is compared by a collation that only its own database knows")
	}
	return t.Compares()
}

// IsMixed reports whether it is the Common of types that have nothing in common.
func (t *Type) IsMixed() bool { return t.Kind == mixed.Kind }

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r - 'A' + 'a'
	}
	return r
}

// JoinKey is Key, except that with no type to go by, a number equals the text that spells it.
func (t *Type) JoinKey(cell any) (string, error) {
	if text, isText := cell.(string); t.Kind == "" && isText {
		if d, ok := parseDecimal(text); ok && d.String() == text {
			cell = json.Number(text)
		}
	}
	return t.Key(cell)
}

// Sorts returns an error unless keys sort as the column's own database sorts it.
func (t *Type) Sorts() error {
	if t.Collation != "" && t.Collation != wire.CollationNoCase {
		return errors.New("is sorted by a collation that only its own database knows")
	}
	return t.Compares()
}

// Compares returns an error for a type that has no keys.
func (t *Type) Compares() error {
	switch _, known := kinds[t.Kind]; {
	case t.IsMixed():
		return errors.New("has different types at different sellers")
	case t.Kind == Doubtful.Kind:
		return errors.New("can be compared only by its seller, which must upgrade its proxy to answer such a question")
	case !known && t.Kind != "":
		return errors.New("has a type that the market cannot compare")
	}
	return nil
}

func (t *Type) cellKey(text string) (string, error) {
	if err := t.Compares(); err != nil {
		return "", err
	}
	key, ok := kinds[t.Kind].key(t, text)
	if !ok {
		return "", fmt.Errorf("holds %s, and a row has something else there", kinds[t.Kind].holds)
	}
	return key, nil
}

// Literal returns the key of a value in a condition, where text ignores case. The type must be known.
func (t *Type) Literal(text string) (string, error) {
	if err := t.Compares(); err != nil {
		return "", err
	}
	kind := kinds[t.Kind]
	key, ok := kind.key(t, text)
	switch {
	case ok:
		return key, nil
	case t.Kind == wire.ColumnEnum:
		return "", fmt.Errorf("holds one of %.200s, and %.40q is none", strings.Join(t.Labels, ", "), text)
	}
	return "", fmt.Errorf("holds %s, and %.40q is not one%s", kind.holds, text, kind.example)
}
