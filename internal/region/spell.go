package region

import (
	"strings"

	"github.com/coppice-mq/coppice/filter"
)

// Spell writes a filter that is true for just the values in a set, which is not empty. It can stand beside &&.
func Spell(axis Axis, set Set) string {
	field := axis.Field.String()
	if set.Points() {
		return spellList(field, "==", "in", set)
	}
	switch lacking := set.Complement(axis.Kind); {
	case len(lacking) == 0 && axis.Kind == filter.String:
		return field + ` >= ""`
	case len(lacking) == 0:
		return "(" + field + " < 0 || " + field + " >= 0)"
	case lacking.Points():
		return spellList(field, "!=", "not in", lacking)
	}
	terms := make([]string, len(set))
	for i, span := range set {
		terms[i] = spellSpan(field, span)
	}
	if len(terms) == 1 {
		return terms[0]
	}
	return "(" + strings.Join(terms, " || ") + ")"
}

func spellList(field, one, several string, points Set) string {
	items := make([]string, len(points))
	for i, point := range points {
		items[i] = point.From.Value.String()
	}
	if len(items) == 1 {
		return field + " " + one + " " + items[0]
	}
	return field + " " + several + " [" + strings.Join(items, ", ") + "]"
}

func spellSpan(field string, span Span) string {
	if span.IsPoint() {
		return spellList(field, "==", "in", Set{span})
	}
	var ends []string
	if from := span.From; from.Finite() {
		ends = append(ends, field+map[Side]string{Before: " >= ", After: " > "}[from.Side]+from.Value.String())
	}
	if to := span.To; to.Finite() {
		ends = append(ends, field+map[Side]string{Before: " < ", After: " <= "}[to.Side]+to.Value.String())
	}
	return strings.Join(ends, " && ")
}
