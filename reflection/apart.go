package reflection

import (
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
)

const (
	// mostCounted bounds the fields of a census, which has a count for each pair.
	mostCounted = 32
	// leastSightings is how often each of two fields must have been seen before they can be called apart.
	leastSightings = 5
	fromEachKind   = 128
)

// A census counts how often the fields that subscribers filter on have come in one message. It outlasts the samples, so
// a kind of message that falls silent is still known.
type census struct {
	fields []filter.Field
	// together holds, for a field and itself, the sightings of that field.
	together map[[2]filter.Field]int
	sampled  uint64
	due      time.Time
}

// apart reports whether two fields belong to different kinds of message. A rare hybrid does not join them.
func (c *census) apart(a, b filter.Field) bool {
	sightings := min(c.together[[2]filter.Field{a, a}], c.together[[2]filter.Field{b, b}])
	return sightings >= leastSightings && c.together[[2]filter.Field{a, b}]*100 < sightings
}

func (c *census) pairsApart() (n int) {
	for i, a := range c.fields {
		for _, b := range c.fields[:i] {
			if c.apart(a, b) {
				n++
			}
		}
	}
	return n
}

// follow has the census count these fields from now on.
func (c *census) follow(fields []filter.Field) {
	fields = fields[:min(len(fields), mostCounted)]
	if slices.ContainsFunc(fields, func(f filter.Field) bool { return !slices.Contains(c.fields, f) }) {
		c.sampled, c.due = 0, time.Time{}
	}
	c.fields = fields
	maps.DeleteFunc(c.together, func(pair [2]filter.Field, _ int) bool {
		return !slices.Contains(fields, pair[0]) || !slices.Contains(fields, pair[1])
	})
}

// count reads some of the samples that are new, and reports whether more fields have proved to be apart.
func (c *census) count(v *View) bool {
	if len(c.fields) < 2 || c.sampled == v.Sampled || v.Now.Before(c.due) {
		return false
	}
	var messages []filter.Message
	room, before := 256<<10, c.pairsApart()
	if c.sampled == 0 { // a new field is looked for in all that is known
		room = maxSampleBytes
		for _, k := range v.kinds {
			messages = append(messages, k.messages[max(len(k.messages)-fromEachKind, 0):]...)
		}
	}
	for _, sample := range slices.Backward(v.newest(c.sampled)) {
		if room > 0 {
			messages, room = append(messages, sample.Message), room-len(sample.Payload)
		}
	}
	c.sampled, c.due = v.Sampled, v.Now.Add(2*time.Second)
	if c.together == nil {
		c.together = map[[2]filter.Field]int{}
	}
	matcher, slots := sorter.NewMatcher[struct{}](v.messages, nil), make([]filter.Slot, len(c.fields))
	for i, field := range c.fields {
		slots[i] = matcher.Watch(field)
	}
	sets := map[uint32]int{}
	for _, m := range messages {
		if _, err := matcher.Match(m); err != nil {
			continue
		}
		var set uint32
		for bit, slot := range slots {
			if matcher.Value(slot).Kind() != filter.Missing {
				set |= 1 << bit
			}
		}
		sets[set]++
	}
	for set, n := range sets {
		for i, a := range c.fields {
			for j, b := range c.fields {
				if set>>i&(set>>j)&1 == 1 {
					c.together[[2]filter.Field{a, b}] += n
				}
			}
		}
	}
	return c.pairsApart() > before
}
