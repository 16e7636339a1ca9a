package reflection

import (
	"errors"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/region"
)

// A Vocabulary gives people's names to fields and to their values. The tree's subjects never depend on it, so it can change
// freely. Each word that means something is also a named channel.
type Vocabulary []Word

// A Word names either a field or what a branch holds.
type Word struct {
	Name        string `yaml:"name"`
	Description string `yaml:"description"`
	// Field is a field as a filter spells it.
	Field string `yaml:"field"`
	// Means is a filter for one value or one range of one field, such as "weight < 10".
	Means string `yaml:"means"`
}

// A meaning is a Word, parsed. The span of a word for a field is empty.
type meaning struct {
	Word
	field filter.Field
	span  region.Span
}

func (v Vocabulary) compile() ([]meaning, error) {
	meanings := make([]meaning, len(v))
	for i, word := range v {
		var err error
		if meanings[i], err = word.compile(); err != nil {
			return nil, fmt.Errorf("reflection.vocabulary, word %d (%q): %w", i+1, word.Name, err)
		}
		if slices.ContainsFunc(v[:i], func(earlier Word) bool { return earlier.Name == word.Name }) {
			return nil, fmt.Errorf("reflection.vocabulary has the name %q twice; rename one", word.Name)
		}
	}
	return meanings, nil
}

func (w Word) compile() (meaning, error) {
	switch {
	case w.Name == "":
		return meaning{}, errors.New("give it a name")
	case (w.Field == "") == (w.Means == ""):
		return meaning{}, errors.New(`give it either "field: weight" or "means: weight < 10"`)
	case w.Field != "":
		field, err := filter.ParseField(w.Field)
		return meaning{Word: w, field: field}, err
	}
	f, err := filter.Parse(w.Means)
	if err != nil {
		return meaning{}, err
	}
	r := region.Of(f)
	if r.Opaque || len(r.Atoms) != 1 || len(r.Atoms[0].Set) != 1 {
		return meaning{}, fmt.Errorf("%q is not one value or one range of one field, as `weight >= 10 && weight < 20` is", w.Means)
	}
	return meaning{w, r.Atoms[0].Field, r.Atoms[0].Set[0]}, nil
}

// Namer returns a function that finds the words for a channel's field and for its branch. Either may be the zero Word.
// Words that Config.Check would refuse name nothing.
func (v Vocabulary) Namer() func(hierarchy.Channel) (field, branch Word) {
	meanings, _ := v.compile()
	return func(c hierarchy.Channel) (field, branch Word) {
		splitField, values, isBranch := c.Branch()
		for _, m := range meanings {
			switch {
			case m.field != splitField:
			case m.Field != "":
				field = m.Word
			case isBranch && m.span.Same(region.SpanOf(values)):
				branch = m.Word
			}
		}
		return field, branch
	}
}

// cuts returns the ends of the named ranges of a field.
func (v Vocabulary) cuts(field filter.Field) []region.Cut {
	meanings, _ := v.compile()
	var cuts []region.Cut
	for _, m := range meanings {
		if m.field == field && m.Means != "" && m.span.Kind() == filter.Number && !m.span.IsPoint() {
			cuts = append(cuts, m.span.Ends()...)
		}
	}
	return cuts
}

// names reports whether the vocabulary has a word for a field, or for one of its values or ranges.
func (v Vocabulary) names(field filter.Field) bool {
	meanings, _ := v.compile()
	return slices.ContainsFunc(meanings, func(m meaning) bool { return m.field == field })
}
