package watch

import (
	"fmt"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/table"
)

// A counter has at most mostValues, with mostValueBytes between them.
const (
	mostValues     = 100_000
	mostValueBytes = 8 << 20
)

// A counter turns the events of records into those of counts. The key of a count is a value of the field, and it leaves
// when no record has that value. A nil counter has none.
type counter struct {
	field   filter.Field
	reader  *sorter.Matcher[struct{}]
	slot    filter.Slot
	key     []byte
	tallies map[string]*tally
	bytes   int
	changed []*tally
}

type tally struct {
	key string
	// told is the count that the watcher has.
	count, told int
	changed     bool
}

func newCounter(field filter.Field, limits filter.Limits) *counter {
	reader := sorter.NewMatcher(limits, func(struct{}) sorter.Remedy { return sorter.Admit }) // it has no filters
	return &counter{field: field, reader: reader, slot: reader.Watch(field), tallies: map[string]*tally{}}
}

func (c *counter) count(e *event) *wire.Error {
	if e.before != nil {
		c.add(e.before, -1)
	}
	if e.name != wire.EventLeave {
		c.add(e.after, 1)
	}
	if len(c.tallies) > mostValues || c.bytes > mostValueBytes {
		return wire.Errorf(wire.CodeLimit, "%s has over %d values, or %v of them; count by another field, or narrow the filter", c.field, mostValues, wire.Size(mostValueBytes))
	}
	return nil
}

func (c *counter) add(r *table.Record, n int) {
	valued := false
	if c.reader.Read(r.Message()) == nil {
		c.key, valued = table.AppendValue(append(c.key[:0], '['), c.reader.Value(c.slot))
	}
	if c.key = append(c.key, ']'); !valued || len(c.key) > table.MostKeyBytes {
		c.key = append(c.key[:0], "[null]"...)
	}
	t := c.tallies[string(c.key)]
	if t == nil {
		t = &tally{key: string(c.key)}
		c.tallies[t.key], c.bytes = t, c.bytes+len(t.key)
	}
	if t.count += n; !t.changed {
		t.changed, c.changed = true, append(c.changed, t)
	}
}

// drain sends an event for each count that differs from what the watcher has.
func (c *counter) drain(send func(event)) {
	if c == nil {
		return
	}
	for _, t := range c.changed {
		switch {
		case t.count == t.told:
		case t.told == 0:
			send(event{name: wire.EventEnter, after: t.record(t.count)})
		case t.count == 0:
			send(event{name: wire.EventLeave, reason: wire.LeftFilter, before: t.record(0)})
		default:
			send(event{name: wire.EventUpdate, before: t.record(t.told), after: t.record(t.count)})
		}
		if t.told, t.changed = t.count, false; t.count == 0 {
			delete(c.tallies, t.key)
			c.bytes -= len(t.key)
		}
	}
	c.changed = nil
}

func (t *tally) record(count int) *table.Record {
	return table.Derived(t.key, fmt.Appendf(nil, `{"count":%d}`, count))
}
