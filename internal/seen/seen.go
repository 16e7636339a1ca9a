// Package seen remembers which fields messages have had, and of what kinds, so as to warn of a filter that cannot
// mean what its author thinks.
package seen

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter"
)

const (
	maxFields = 4096
	// maxValueBytes bounds a value that is kept as an example.
	maxValueBytes = 100
	// maxValues bounds the values that are counted for one field.
	maxValues = 512
)

// A Catalogue sums up the messages that it has been given. It is not safe for concurrent use.
type Catalogue struct {
	limits  filter.Limits
	entries map[filter.Field]*entry
	// containers holds the spellings of the arrays and objects in which fields lay.
	containers map[string]bool
	// Sampled is the number of messages given, and weight the number that they stand for.
	Sampled int
	weight  float64
	// forgot says that there have been too many fields to keep, so an absent one may have been seen.
	forgot bool
	// aliases holds the JSON names of Protobuf's fields and of what holds them, to which they answer too.
	aliases map[string]bool
	// unknownType is the latest Protobuf type that could not be read.
	unknownType string
}

type entry struct {
	spelling string
	weight   float64
	// kinds has a bit for each kind that the field has had, and readsAs for each with which it could be compared.
	kinds, readsAs uint
	example        filter.Value
	aliased        bool
}

// New returns an empty catalogue.
func New(limits filter.Limits) *Catalogue {
	return &Catalogue{limits: limits, entries: map[filter.Field]*entry{}, containers: map[string]bool{}, aliases: map[string]bool{}}
}

// Clone returns a copy. Any number of goroutines may read one that none of them adds to.
func (c *Catalogue) Clone() *Catalogue {
	clone := *c
	clone.entries, clone.containers = make(map[filter.Field]*entry, len(c.entries)), maps.Clone(c.containers)
	clone.aliases = maps.Clone(c.aliases)
	entries := make([]entry, 0, len(c.entries))
	for field, e := range c.entries {
		entries = append(entries, *e)
		clone.entries[field] = &entries[len(entries)-1]
	}
	return &clone
}

// Add takes in a message that stands for weight messages. One that cannot be read is left out.
func (c *Catalogue) Add(m filter.Message, weight float64) {
	if len(c.entries) >= maxFields {
		c.forgetRarest()
	}
	media := m.Header.MediaType()
	if name := c.unknownTypeOf(m); name != "" {
		c.unknownType = name
	}
	err := c.limits.Walk(m, func(field filter.Field, value filter.Value) {
		e := c.entries[field]
		if e == nil {
			e = c.enter(field)
			if e == nil {
				return
			}
		}
		if media.Format == filter.FormatProtobuf && !e.aliased {
			c.addAliases(e)
		}
		e.weight += weight
		e.kinds |= 1 << value.Kind()
		for _, kind := range []filter.Kind{filter.Bool, filter.Number, filter.String} {
			if _, reads := value.As(kind); reads {
				e.readsAs |= 1 << kind
			}
		}
		if e.example.Kind() <= filter.Null && len(value.Text()) <= maxValueBytes {
			e.example = value.Clone()
		}
	})
	if err == nil {
		c.Sampled, c.weight = c.Sampled+1, c.weight+weight
	}
}

func (c *Catalogue) enter(field filter.Field) *entry {
	if len(c.entries) >= maxFields {
		c.forgot = true
		return nil
	}
	e := &entry{spelling: field.String()}
	c.entries[field] = e
	for i := range len(e.spelling) {
		if strings.IndexByte(".[", e.spelling[i]) >= 0 && len(c.containers) < 4*maxFields {
			c.containers[e.spelling[:i]] = true
		}
	}
	return e
}

// forgetRarest makes room, for traffic that uses ids as keys.
func (c *Catalogue) forgetRarest() {
	for _, field := range c.byWeight()[maxFields/2:] {
		delete(c.entries, field)
	}
	c.forgot = true
}

func (c *Catalogue) byWeight() []filter.Field {
	return slices.SortedFunc(maps.Keys(c.entries), func(a, b filter.Field) int {
		x, y := c.entries[a], c.entries[b]
		return cmp.Or(cmp.Compare(y.weight, x.weight), cmp.Compare(x.spelling, y.spelling))
	})
}

// A Field is what is known of one field.
type Field struct {
	Field filter.Field
	Kinds []filter.Kind
	// Share is the part of the messages that had it.
	Share float64
	// Values are those that were counted, the most common first, or else just an example.
	Values []filter.Value
}

// Fields lists the fields, the most common first. Their values are counted in recent, which is a sample.
func (c *Catalogue) Fields(recent []filter.Message) []Field {
	countsByField := map[filter.Field]map[filter.Value]int{}
	for _, m := range recent {
		_ = c.limits.Walk(m, func(field filter.Field, value filter.Value) { // one that cannot be read has no values
			if c.entries[field] == nil || len(value.Text()) > maxValueBytes || len(countsByField[field]) >= maxValues && countsByField[field][value] == 0 {
				return
			}
			if countsByField[field] == nil {
				countsByField[field] = map[filter.Value]int{}
			}
			countsByField[field][value.Clone()]++
		})
	}
	var fields []Field
	for _, field := range c.byWeight() {
		e, counts := c.entries[field], countsByField[field]
		values := slices.SortedFunc(maps.Keys(counts), func(a, b filter.Value) int { return cmp.Or(counts[b]-counts[a], a.Compare(b)) })
		if len(values) == 0 && e.example.Kind() != filter.Missing {
			values = append(values, e.example)
		}
		fields = append(fields, Field{field, kindsOf(e.kinds), min(e.weight/c.weight, 1), values})
	}
	return fields
}

func kindsOf(bits uint) []filter.Kind {
	var kinds []filter.Kind
	for kind := filter.Null; kind <= filter.Object; kind++ {
		if bits&(1<<kind) != 0 {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}
