package table

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// ErrCostly says that the view's own filters could not decide on a message. The table is as it was.
var ErrCostly = errors.New(sorter.CostlyReason)

// Why a view has left a message out.
const (
	fullOfKeys  = "it has been at its quota of keys, and left new ones out; raise --max-keys"
	fullOfBytes = "it has been at its quota of bytes, and left records out; raise --max-bytes"
	tooLarge    = "it has left out a record that no event could hold; raise the server's max_payload"
)

type verdict int

const (
	keeps verdict = iota
	deletes
)

// An intake reads all that a view needs of a message in one pass.
type intake struct {
	matcher    *sorter.Matcher[verdict]
	costly     bool
	keySlots   []filter.Slot
	orderSlot  filter.Slot
	key, order []byte
}

func (t *Table) openIntake() {
	t.matcher = sorter.NewMatcher(t.rules.Limits, func(verdict) sorter.Remedy {
		t.costly = true
		return sorter.Admit
	})
	if t.rules.Wanted != nil {
		t.matcher.Yield(t.rules.Wanted)
	}
	t.matcher.Add(t.rules.Filter, keeps)
	if t.rules.Delete != nil {
		t.matcher.Add(t.rules.Delete, deletes)
	}
	t.keySlots, t.orderSlot = nil, t.matcher.Watch(t.rules.Order)
	for _, field := range t.rules.Key {
		t.keySlots = append(t.keySlots, t.matcher.Watch(field))
	}
	for _, c := range t.columns {
		c.slot = t.matcher.Watch(c.field)
	}
}

// Take applies a message that was stored at a time. It fails with ErrCostly, or with filter.ErrStopped.
func (t *Table) Take(now time.Time, m filter.Message) error {
	t.costly = false
	verdicts, err := t.matcher.Match(m)
	if t.costly {
		return ErrCostly
	} else if errors.Is(err, filter.ErrStopped) {
		return err
	}
	kept, deleted := err == nil && slices.Contains(verdicts, keeps), err == nil && slices.Contains(verdicts, deletes)
	entry, reason := bucketEntry(m.Header)
	if reason != "" { // it has no payload, so only its subject says which record it means
		t.removeEntry(now, m.Subject, reason)
		return nil
	}
	keyed := (kept || deleted) && t.readKey()
	if entry && (!keyed || t.entryKey(m.Subject) != string(t.key)) { // the value from which the record was made is no more
		t.removeEntry(now, m.Subject, wire.LeftDeleted)
	}
	if !keyed {
		if kept || deleted {
			t.Keyless++
		}
		return nil
	}
	var before *Record
	var key string
	if slot, found := t.byKey[string(t.key)]; found {
		before = t.slots.get(slot)
		key = before.Key
	} else {
		key = string(t.key)
	}
	switch {
	case !t.readOrder(before, deleted):
	case deleted:
		t.remove(now, key, t.order, wire.LeftDeleted)
	case t.rules.Expire > 0 && now.Sub(m.Time) >= t.rules.Expire:
		t.remove(now, key, t.order, wire.LeftExpired)
	case entry:
		t.put(now, before, newRecord(key, flagEntry, t.order, m))
	default:
		t.put(now, before, newRecord(key, 0, t.order, m))
	}
	return nil
}

// bucketEntry reports whether a message is from a bucket, and for the mark of a delete why its record leaves.
func bucketEntry(header filter.Header) (is bool, reason string) {
	if len(header) == 0 || header.Get(wire.HeaderBucketKey) == "" {
		return false, ""
	}
	switch header.Get(wire.HeaderDeleted) {
	case "":
		return true, ""
	case wire.Expired:
		return true, wire.LeftExpired
	}
	return true, wire.LeftDeleted
}

func (t *Table) entryKey(subject string) string {
	if slot, found := t.byEntry[subject]; found {
		return t.slots.get(slot).Key
	}
	return ""
}

func (t *Table) removeEntry(now time.Time, subject, reason string) {
	if key := t.entryKey(subject); key != "" {
		t.remove(now, key, nil, reason)
	}
}

func (t *Table) readKey() bool {
	t.key = append(t.key[:0], '[')
	for _, slot := range t.keySlots {
		value, fits := t.matcher.Value(slot), false
		if len(value.Text()) > MostKeyBytes {
			return false
		}
		if t.key, fits = AppendValue(t.key, value); !fits {
			return false
		}
		t.key = append(t.key, ',')
	}
	t.key[len(t.key)-1] = ']'
	return len(t.key) <= MostKeyBytes
}

// readOrder reports whether the message follows a key's record, and counts it if not. A delete needs no order.
func (t *Table) readOrder(before *Record, deleted bool) bool {
	if t.rules.Order == (filter.Field{}) {
		return true
	}
	t.order = appendOrder(t.order[:0], t.matcher.Value(t.orderSlot))
	var last []byte
	if before != nil {
		last = before.order()
	}
	switch {
	case len(t.order) == 0 && deleted:
		return true
	case len(t.order) == 0 || len(last) > 0 && last[0] != t.order[0]:
		t.Unordered++
	case bytes.Compare(t.order, last) <= 0:
		t.Late++
	default:
		return true
	}
	return false
}

// put keeps a record if it fits. If not, the one that it should have replaced is out of date, and goes.
func (t *Table) put(now time.Time, before, r *Record) {
	lack := ""
	switch growth := int64(r.Size() - before.Size()); {
	case r.Size()-recordOverhead > t.rules.RecordBytes:
		lack = tooLarge
	case !before.isLive() && t.keys >= t.rules.Keys:
		lack = fullOfKeys
	case growth > 0 && t.bytes+growth > t.rules.Bytes:
		lack = fullOfBytes
	}
	if lack != "" {
		t.leaveOut(now, lack)
		if before != nil {
			t.remove(now, r.Key, r.order(), wire.LeftFull)
		}
		return
	}
	if !before.isLive() {
		before = nil
	}
	t.changes = append(t.changes, Change{Before: before, After: r})
	t.fillColumns(t.write(r.Key, r))
}

func (t *Table) leaveOut(now time.Time, cause string) {
	t.LeftOut++
	t.Harm(now, cause)
}
