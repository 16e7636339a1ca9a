// Package table holds a view's latest record for each key, and says what each message changes. It has no clock, and does
// no storing: it writes each change to a page, and a replay of its pages gives the same table.
package table

import (
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Rules define a view.
type Rules struct {
	// Filter picks the messages that are records, and Delete, if set, those that remove their keys.
	Filter, Delete *filter.Filter
	Key            []filter.Field
	// Order, if set, is a field whose value must rise for each key.
	Order filter.Field
	// Expire, if set, is how long a record lasts, and Remember how long its order does once it has gone.
	Expire, Remember time.Duration
	Limits           filter.Limits
	// Wanted, if set, ends a long match by reporting false.
	Wanted func() bool
	Quota
}

// A Quota bounds a table.
type Quota struct {
	Keys, Bytes int64
	// RecordBytes bounds the key, the headers and the payload of one record.
	RecordBytes int
}

// A Table is for one goroutine. An Image of it is for any.
type Table struct {
	rules Rules
	State
	intake
	slots slots
	// byKey and byEntry give the slot of each key, and of each entry of a bucket by its subject.
	byKey, byEntry map[string]int32
	deadlines      deadlines
	keys, bytes    int64

	changes []Change
	page    []byte
	sweep   sweep
	columns []*column
}

// State is what each page says of the whole view. Its JSON is part of the stored format.
type State struct {
	// Place is the sequence of the retained stream up to which messages have been taken.
	Place uint64 `json:"place"`
	// These count the messages that were not taken: for want of a key, of a value to order by, of a higher value, and of room.
	Keyless   uint64 `json:"keyless,omitempty"`
	Unordered uint64 `json:"unordered,omitempty"`
	Late      uint64 `json:"late,omitempty"`
	LeftOut   uint64 `json:"left_out,omitempty"`
	// Missed counts those that were gone before they could be read, as far as that is known.
	Missed uint64 `json:"missed,omitempty"`
	// Incomplete says why the view may lack records or have old ones, and HarmedAt when that last happened.
	Incomplete string    `json:"incomplete,omitempty"`
	HarmedAt   time.Time `json:"harmed_at,omitzero"`
	// Gap says why it may have missed messages, if there were any, and GapAt when that last happened.
	Gap   string    `json:"gap,omitempty"`
	GapAt time.Time `json:"gap_at,omitzero"`
	// Seeded says that it has had what the site's buckets held when it was added.
	Seeded bool `json:"seeded,omitempty"`
}

// New returns an empty table.
func New(rules Rules) *Table {
	t := &Table{rules: rules, byKey: map[string]int32{}, byEntry: map[string]int32{}}
	t.openIntake()
	return t
}

// Size returns the number of records, and what they and the orders that are remembered count against the quota.
func (t *Table) Size() (keys, bytes int64) { return t.keys, t.bytes }

// SetQuota applies to what is taken from now on.
func (t *Table) SetQuota(quota Quota) { t.rules.Quota = quota }

// Changes returns what has changed since the last call, in order.
func (t *Table) Changes() []Change {
	changes := t.changes
	t.changes = nil
	return changes
}

// Harm records that the view no longer has all that it should.
func (t *Table) Harm(now time.Time, cause string) { t.Incomplete, t.HarmedAt = cause, now }

// Forgive has the view count as whole, for whatever happened before a time.
func (t *Table) Forgive(before time.Time) {
	if t.HarmedAt.Before(before) {
		t.Harm(time.Time{}, "")
	}
	if t.GapAt.Before(before) {
		t.Gap, t.GapAt = "", time.Time{}
	}
}

// Delete removes a record, unless a later one has taken its place.
func (t *Table) Delete(now time.Time, r *Record) {
	if t.get(r.Key) == r {
		t.remove(now, r.Key, nil, wire.LeftDeleted)
	}
}

// Advance removes what has expired by a time. It stops when the page is full, and then reports false.
func (t *Table) Advance(now time.Time) bool {
	for nanos := now.UnixNano(); ; {
		slot, due := t.deadlines.first()
		if due > nanos {
			break
		}
		if t.PageIsFull() {
			return false
		}
		if r := t.slots.get(slot); r.isLive() {
			t.remove(time.Unix(0, due), r.Key, nil, wire.LeftExpired)
		} else {
			t.write(r.Key, nil)
		}
	}
	if t.rules.Expire > 0 && t.Incomplete+t.Gap != "" {
		t.Forgive(now.Add(-t.rules.Expire)) // whatever it lacked then would have expired by now
	}
	return true
}

// Next returns when Advance next has something to remove, or false if it has nothing.
func (t *Table) Next() (time.Time, bool) {
	_, due := t.deadlines.first()
	return time.Unix(0, due), due != never
}

func (t *Table) get(key string) *Record {
	if slot, found := t.byKey[key]; found {
		return t.slots.get(slot)
	}
	return nil
}

// remove takes a key's record out. Its order, or the higher one given, is remembered.
func (t *Table) remove(now time.Time, key string, order []byte, reason string) {
	before := t.get(key)
	if len(order) == 0 && before != nil {
		order = before.order()
	}
	if before.isLive() {
		t.changes = append(t.changes, Change{Before: before, Reason: reason})
	}
	var rest *Record
	if len(order) > 0 {
		rest = newRecord(key, flagGone, order, filter.Message{Time: now})
	}
	if before == nil && rest != nil && t.bytes+int64(rest.Size()) > t.rules.Bytes {
		t.leaveOut(now, fullOfBytes)
	} else if before != nil || rest != nil {
		t.write(key, rest)
	}
}

// write gives a key a record, or none, and notes that on the page. It returns the record's slot.
func (t *Table) write(key string, r *Record) int32 {
	t.page = appendEntry(t.page, key, r)
	return t.set(key, r)
}

func (t *Table) set(key string, r *Record) int32 {
	slot, found := t.byKey[key]
	switch {
	case found:
		t.count(slot, t.slots.get(slot), -1)
	case r == nil:
		return -1
	default:
		slot = t.slots.take(t.columns)
		t.byKey[key] = slot
	}
	t.slots.set(slot, r)
	if r == nil {
		delete(t.byKey, key)
		t.deadlines.set(slot, never)
		return slot
	}
	t.count(slot, r, 1)
	t.sweep.mark(slot)
	switch {
	case !r.isLive():
		t.deadlines.set(slot, later(r.arrived, t.rules.Remember))
	case t.rules.Expire > 0:
		t.deadlines.set(slot, later(r.arrived, t.rules.Expire))
	default:
		t.deadlines.set(slot, never)
	}
	return slot
}

// count adds a record to the totals, or with a sign of -1 takes it off.
func (t *Table) count(slot int32, r *Record, sign int64) {
	t.bytes += sign * int64(r.Size())
	if r.isLive() {
		t.keys += sign
	}
	if !r.isEntry() {
		return
	}
	if subject := r.Message().Subject; sign > 0 {
		t.byEntry[subject] = slot
	} else if t.byEntry[subject] == slot {
		delete(t.byEntry, subject)
	}
}
