package cover

import (
	"maps"
	"slices"

	"github.com/coppice-mq/coppice/market/internal/value"
)

// null is a place on every line. The literals, in order, are at the odd places, and the gaps around them at the even.
const null = -1

// A line is a column's values, divided by the literals that it is compared with. No condition can tell apart two values
// at one place, so trying each place tries them all.
type line struct {
	Column
	variable
	literals []string
	places   map[string]int
	// guessed is true if only the literals say what the type is, and unread if some literal is not of the type.
	guessed, unread bool
}

func (l *line) divide() {
	if l.Type.Kind == "" {
		l.guessed = true
		for _, literal := range l.literals {
			l.Type = value.Common(l.Type, value.Guess(literal))
		}
	}
	keys, spelt := map[string]string{}, map[string]string{}
	for _, literal := range l.literals {
		key, err := l.Type.Literal(literal)
		if err != nil {
			l.unread, keys, spelt = true, nil, nil
			break
		}
		keys[literal], spelt[key] = key, literal
	}
	sorted := slices.Sorted(maps.Keys(spelt))
	l.places = make(map[string]int, len(keys))
	for literal, key := range keys {
		at, _ := slices.BinarySearch(sorted, key)
		l.places[literal] = 2*at + 1
	}
	for i, key := range sorted {
		sorted[i] = spelt[key]
	}
	l.choices = l.occupied(sorted)
	if !l.NotNull {
		l.choices = append(l.choices, null)
	}
}

// occupied returns the places that can hold a value. Among whole values, there is nothing between 10 and 11.
func (l *line) occupied(literals []string) (places []int) {
	size := l.Type.Size()
	whole := l.Whole || size > 0
	// next is the least whole value above the literals so far, if that is known.
	next, known := int64(0), size > 0
	for i, literal := range literals {
		floor, exact, ok := int64(0), false, false
		if whole {
			floor, exact, ok = l.Type.Step(literal)
		}
		if !ok || !known || next < floor || next == floor && !exact {
			places = append(places, 2*i)
		}
		if !ok || exact {
			places = append(places, 2*i+1)
		}
		next, known = floor+1, ok
	}
	if size == 0 || !known || next < size {
		places = append(places, 2*len(literals))
	}
	return places
}

// understands reports whether the places decide a comparison. A guess does not order text, which may be an enum's, nor a
// number in quotes, which may be text.
func (l *line) understands(op string, quoted bool) bool {
	doubtful := l.guessed && value.Orders(op) && (quoted || l.Type == value.Text)
	return !l.unread && !doubtful
}

func (l *line) placesOf(literals []string) []int {
	places := make([]int, len(literals))
	for i, literal := range literals {
		places[i] = l.places[literal]
	}
	slices.Sort(places)
	return places
}
