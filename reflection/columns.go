package reflection

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
)

const (
	mostFields   = 4096
	mostCells    = 100
	longestValue = 40
)

// A row is one sampled message, with those of its fields that could become channels.
type row struct {
	filter.Message
	kind  *kind
	cells []cell
}

type cell struct {
	*column
	value filter.Value
}

// A column is what is known of one axis over all the rows.
type column struct {
	region.Axis
	// appeal is how likely a person is to browse by it, going by its name and its place: 1 for the first field of a message.
	appeal float64
	// category says that its name promises classes of things, and asked that the config names it.
	category, asked bool
	// spoiled says that it has had a value which must not become a channel.
	spoiled bool
}

func (r *row) value(c *column) (filter.Value, bool) {
	if i := slices.IndexFunc(r.cells, func(cell cell) bool { return cell.column == c }); i >= 0 {
		return r.cells[i].value, true
	}
	return filter.Value{}, false
}

var (
	// These go by the last word of a field's name. The unique ones identify, date or locate a message.
	uniqueWords = strings.Fields("id ids uid uuid guid key hash sha url uri href traceparent seq sequence serial nonce number " +
		"time timestamp ts at date datetime lat latitude lon lng longitude coordinates")
	categoryWords = strings.Fields("type kind category class action event status state level severity priority " +
		"country region zone division department phase")
	dullWords = strings.Fields("count size name login title description message text body version heading course cog bearing azimuth")
	// uniqueText matches a date, a time of day, a digest or a UUID, however seldom it changes.
	uniqueText = regexp.MustCompile(`\d{4}[-/.]\d\d[-/.]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?:\d\d|[0-9a-fA-F-]{16}|\d{8}`)
)

// A reader turns samples into rows.
type reader struct {
	view    *View
	ignore  []filter.Field
	usable  map[filter.Field]bool
	columns map[region.Axis]*column
	// spoils remembers the verdict on each value.
	spoils map[filter.Value]bool
}

func readRows(v *View, kinds []*kind, ignore []filter.Field) (rows []*row) {
	r := reader{v, ignore, map[filter.Field]bool{}, map[region.Axis]*column{}, map[filter.Value]bool{}}
	for _, k := range kinds {
		for _, m := range k.messages {
			next := &row{Message: m, kind: k}
			_ = v.messages.Walk(m, func(field filter.Field, value filter.Value) { r.read(next, field, value) }) // what was sorted can be read
			rows = append(rows, next)
		}
	}
	return rows
}

func (r *reader) read(into *row, field filter.Field, value filter.Value) {
	asked := slices.Contains(r.view.fields.Split, field)
	use, known := r.usable[field]
	if !known && (asked || len(r.usable) < mostFields) {
		use = r.view.Allows(field) && (asked || r.browsable(field))
		r.usable[field] = use
	}
	if !use || !asked && len(into.cells) >= mostCells {
		return
	}
	if _, spelled := filter.ParseNumber(value.Text()); value.Kind() == filter.Text && !spelled {
		value, _ = value.As(filter.String) // an enum's channels go by its names
	}
	for _, kind := range []filter.Kind{filter.Number, filter.String, filter.Bool} {
		read, ok := value.As(kind)
		if !ok {
			continue
		}
		axis := region.Axis{Field: field, Kind: kind}
		c := r.columns[axis]
		if c == nil {
			c = r.newColumn(axis, len(into.cells))
			r.columns[axis] = c
		}
		if !c.spoiled {
			read = read.Clone()
			c.spoiled = !asked && r.spoil(read)
			into.cells = append(into.cells, cell{c, read})
		}
		return
	}
}

func (r *reader) browsable(field filter.Field) bool {
	name := field.String()
	inList := strings.Contains(name, "[") && !strings.HasPrefix(name, "$")
	return !inList && strings.Count(name, ".") < 4 && !slices.Contains(uniqueWords, lastWord(field)) &&
		!slices.Contains(r.ignore, field) && !r.view.fields.guards(field)
}

func (r *reader) spoil(value filter.Value) bool {
	if value.Kind() != filter.String {
		return false
	}
	spoils, known := r.spoils[value]
	if !known {
		spoils = len(value.Text()) > 4*longestValue || uniqueText.MatchString(value.Text()) || sensitiveValue(value)
		r.spoils[value] = spoils
	}
	return spoils
}

// newColumn weighs a field that has so many before it. Publishers tend to put first, and at the top, what matters most.
func (r *reader) newColumn(axis region.Axis, position int) *column {
	c := &column{Axis: axis, category: slices.Contains(categoryWords, lastWord(axis.Field))}
	c.appeal = math.Pow(0.8, float64(strings.Count(axis.Field.String(), "."))) / (1 + 0.03*float64(position))
	rank := slices.Index(r.view.fields.Split, axis.Field)
	switch {
	case rank >= 0:
		c.asked, c.appeal = true, math.Pow(100, float64(len(r.view.fields.Split)-rank))*100
	case r.view.vocabulary.names(axis.Field):
		c.appeal = 2
	case c.category:
		c.appeal *= 1.5
	case slices.Contains(dullWords, lastWord(axis.Field)):
		c.appeal *= 0.25
	}
	return c
}
