package history

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// DeleteBelow is the value under which a message deletes its key's record. No watch wants such a message.
const DeleteBelow = 10

// A Record is a message with its number. A view's key is the publisher and the zone, and its order is the number.
type Record struct {
	N int
	Message
}

// Key spells a key as a watch does.
func Key(publisher string, zone int) string { return fmt.Sprintf("[%q,%d]", publisher, zone) }

// A Watch is a filter over the view of a site, and what it was told.
type Watch struct {
	Name, Site string
	Want       Want
	Stock      bool
	// Bounded says that it asks for more than its Want, which is all that its login may see.
	Bounded bool
	// Began is when it was asked for. Once says that it ended with its snapshot, and Refused why that failed.
	Began   time.Time
	Once    bool
	Refused string `json:",omitempty"`
	// Opening is where earlier rounds left it.
	Opening Board
	Events  []Event
}

// An Event is one that a watch was told. Its Delivery is the record.
type Event struct {
	Kind, Key, Reason string
	Delivery
}

// A Board is what a watch's events add up to.
type Board struct {
	// Shown has the number of each key's record, and Newest the highest that was ever told.
	Shown, Newest map[string]int
	// Ready says that the snapshot is whole, and Started that one has been.
	Ready, Started bool
}

// A model has, for each key, the messages that the views take, in order.
type model map[string]keyRecords

type keyRecords struct {
	publisher *Publisher
	records   []Record
}

func (r *Round) model() model {
	m := model{}
	for _, p := range r.Publishers {
		all := slices.Clone(p.Earlier)
		for i, sent := range p.Sent {
			all = append(all, Record{p.Before + i + 1, sent})
		}
		for _, record := range all {
			if key := Key(p.Name, record.Zone); r.Recorded.Matches(record.Message) {
				m[key] = keyRecords{p, append(m[key].records, record)}
			}
		}
	}
	return m
}

// current returns those that a view may hold once it has all that was acknowledged by a time: the last such one, and all that follow it.
func (k keyRecords) current(by time.Time) []Record {
	for i, record := range slices.Backward(k.records) {
		if record.storedBy(by) {
			return k.records[i:]
		}
	}
	return k.records
}

// checkWatch plays a watch's events, and returns its board. It reports only the first that is out of its place.
func (r *Round) checkWatch(found *findings, m model, w *Watch) Board {
	promise := Exact
	if w.Stock {
		promise = PlainNATS
	} else if w.Once || w.Bounded {
		promise = RightOrRefused
	}
	if w.Refused != "" {
		if !r.disturbed(w.Site, w.Site, w.Began.Add(MostLag)) {
			found.add(NoHoldUp, "%s failed at %s, though its site had no fault: %s", w.Name, clock(w.Began), w.Refused)
		}
		return Board{}
	}
	b := Board{Shown: map[string]int{}, Newest: map[string]int{}, Ready: w.Opening.Ready, Started: w.Opening.Started}
	maps.Copy(b.Shown, w.Opening.Shown)
	maps.Copy(b.Newest, w.Opening.Newest)
	sound := true
	for _, e := range w.Events {
		if wrong := r.misplaced(w, b, e, m[e.Key].records); wrong != "" && sound {
			sound = false
			found.add(promise, "at %s %s was told %s %s of message %d, %s", clock(e.At), w.Name, e.Kind, e.Key, e.N, wrong)
		}
		switch e.Kind {
		case "reset":
			clear(b.Shown)
			b.Ready = false
		case "ready":
			b.Ready, b.Started = true, true
			// The snapshot has all that its own site had acknowledged. What is in a user's stream may not be in yet.
			if wrong := m.differs(w, b, w.Began, func(p *Publisher) bool { return p.Site == w.Site && !p.Streamed }); wrong != "" {
				found.add(promise, "the snapshot that %s had at %s %s", w.Name, clock(e.At), wrong)
			}
		case "enter", "update":
			b.Shown[e.Key], b.Newest[e.Key] = e.N, max(e.N, b.Newest[e.Key])
		case "leave":
			delete(b.Shown, e.Key)
			b.Newest[e.Key] = max(e.N, b.Newest[e.Key])
		}
	}
	if !b.Ready {
		found.owe(promise, "%s has no whole snapshot", w.Name)
	} else if wrong := m.differs(w, b, roundEnd, func(*Publisher) bool { return !w.Once }); wrong != "" {
		found.owe(promise, "the board of %s %s", w.Name, wrong)
	}
	return b
}

// misplaced says what is wrong with an event, given the board before it and the messages of its key.
func (r *Round) misplaced(w *Watch, b Board, e Event, records []Record) string {
	switch e.Kind {
	case "reset":
		if b.Started && !r.disturbed(w.Site, w.Site, e.At) {
			return "though its site had no fault: " + e.Reason
		}
		return ""
	case "ready":
		if b.Ready {
			return "with no reset since the last"
		}
		return ""
	case "enter", "update", "leave":
	default:
		return "though nothing was lost: " + e.Reason
	}
	at := slices.IndexFunc(records, func(record Record) bool { return record.N == e.N && record.Sum == e.Sum })
	shown, onBoard := b.Shown[e.Key]
	switch {
	case w.Bounded && e.Kind == "leave" && e.Reason == "rights":
		if e.N != 0 || !b.Ready || !onBoard || !slices.ContainsFunc(records, func(later Record) bool { return later.N > shown && !w.Want.Matches(later.Message) }) {
			return "which should have no record, and follow one that its login may not see"
		}
		return ""
	case at < 0:
		return "which is no record of that key"
	case w.Bounded && !w.Want.Matches(records[at].Message):
		return "which its login may not see"
	case !b.Ready && e.Kind != "enter":
		return "within a snapshot"
	case onBoard == (e.Kind == "enter"):
		return fmt.Sprint("though the board had message ", shown)
	case e.Kind == "leave" && e.Reason == "deleted":
		if e.N != shown || !slices.ContainsFunc(records[at:], func(later Record) bool { return later.Value < DeleteBelow }) {
			return "which was not the one deleted"
		}
		return ""
	case e.Kind == "leave" && e.Reason != "filter":
		return "for the reason " + e.Reason
	case w.Want.Matches(records[at].Message) == (e.Kind == "leave"):
		return "which its filter says otherwise of"
	case e.N < b.Newest[e.Key] || b.Ready && e.N == b.Newest[e.Key]:
		return fmt.Sprint("after message ", b.Newest[e.Key])
	}
	// A change of the board is never skipped. Only a record that was shown tells from where to count.
	for _, skipped := range records[:at] {
		if b.Ready && onBoard && skipped.N > shown && skipped.Stored() {
			return fmt.Sprint("and nothing of message ", skipped.N)
		}
	}
	return ""
}

// differs describes the first key of the chosen publishers for which a board is older than what was acknowledged by a time.
func (m model) differs(w *Watch, b Board, by time.Time, chosen func(*Publisher) bool) string {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		records := m[key].current(by)
		shown, onBoard := b.Shown[key]
		if chosen(m[key].publisher) && !slices.ContainsFunc(records, func(record Record) bool {
			return record.N == shown || !onBoard && (!w.Want.Matches(record.Message) || !records[0].storedBy(by))
		}) {
			return fmt.Sprintf("has message %d for %s, where %d was acknowledged", shown, key, records[0].N)
		}
	}
	return ""
}
