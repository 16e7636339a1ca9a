package table

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
)

// A page is a run of entries, each a byte for its kind and then its parts. Its last is the State.
const (
	// entryPut has a key, a record's data, and its time in eight bytes.
	entryPut = 1 + iota
	// entryDrop has a key.
	entryDrop
	// entryState has JSON.
	entryState
)

const (
	// A page with so many bytes is full. With the record that filled it, it mostly fits one message.
	pageBytes = 768 << 10
	// leastSwept is how much of a page a sweep fills, and it may add as much again as the page's own changes.
	leastSwept = 128 << 10
)

var errDamaged = errors.New("a page is cut short, or has an entry of no known kind")

func appendEntry(page []byte, key string, r *Record) []byte {
	if r == nil {
		return appendPart(append(page, entryDrop), key)
	}
	page = appendPart(appendPart(append(page, entryPut), key), r.data)
	return binary.LittleEndian.AppendUint64(page, uint64(r.arrived))
}

// PageIsEmpty reports whether no record has changed since the last page.
func (t *Table) PageIsEmpty() bool { return len(t.page) == 0 }

// PageIsFull reports whether it is time for a page. The rest of its room is a sweep's.
func (t *Table) PageIsFull() bool {
	return len(t.page) >= pageBytes || t.sweep.running && len(t.page) >= pageBytes/2
}

// Page returns all that has changed since the last one, and the State. It lasts until the table next changes.
func (t *Table) Page() []byte {
	if s := &t.sweep; s.running {
		for room := len(t.page) + max(len(t.page), leastSwept); s.next < t.slots.used && len(t.page) < room; s.next++ {
			if r := t.slots.get(s.next); r != nil && s.rounds[s.next] != s.round {
				t.page = appendEntry(t.page, r.Key, r)
				s.mark(s.next)
			}
		}
		s.running = s.next < t.slots.used
	}
	state, _ := json.Marshal(t.State) // numbers, a string and a time
	page := appendPart(append(t.page, entryState), state)
	if t.page = page[:0]; cap(page) > 2*pageBytes {
		t.page = nil
	}
	return page
}

// Load applies a page, of which it keeps no part.
func (t *Table) Load(page []byte) error {
	for len(page) > 0 {
		first, rest, whole := cutPart(page[1:])
		switch kind := page[0]; {
		case whole && kind == entryState:
			t.State = State{}
			return json.Unmarshal(first, &t.State)
		case whole && kind == entryDrop:
			t.set(string(first), nil)
			page = rest
		case whole && kind == entryPut:
			data, rest, _ := cutPart(rest)
			if len(data) == 0 || len(rest) < 8 {
				return errDamaged
			}
			r := &Record{arrived: int64(binary.LittleEndian.Uint64(rest)), data: bytes.Clone(data)}
			if _, _, _, _, whole := r.parts(); !whole {
				return errDamaged
			}
			if slot, found := t.byKey[string(first)]; found {
				r.Key = t.slots.get(slot).Key
			} else {
				r.Key = string(first)
			}
			t.set(r.Key, r)
			page = rest[8:]
		default:
			return errDamaged
		}
	}
	return errDamaged
}

// A sweep writes every record to a page again, some with each page, after which the pages before it are not needed.
type sweep struct {
	running bool
	next    int32
	// round differs for each sweep, and rounds has the one in which each slot was last written.
	round  uint8
	rounds []uint8
}

func (s *sweep) mark(slot int32) {
	for len(s.rounds) <= int(slot) {
		s.rounds = append(s.rounds, 0)
	}
	s.rounds[slot] = s.round
}

// Sweep begins a sweep with the next page. Call it just after Page.
func (t *Table) Sweep() {
	t.sweep.running, t.sweep.next = true, 0
	t.sweep.round++
}

// Sweeping reports whether a sweep needs more pages.
func (t *Table) Sweeping() bool { return t.sweep.running }
