package filter

import (
	"slices"
	"strings"
)

// Walk's bounds keep its cost in proportion to the message.
const (
	walkedItems     = 16
	walkedNameBytes = 1024
	// walkedValues bounds what Protobuf's defaults and packing can make of a few bytes.
	walkedValues = 1 << 16
)

// Walk calls visit for the subject, each header and each scalar field of m,
// nulls included. It takes the first 16 items of an array, and leaves out
// fields whose spelling is over 1 KiB, and all beyond 65,536. The Field may be kept; Clone the Value
// to keep it. Walk fails, before any call, if the payload would be rejected.
func (l Limits) Walk(m Message, visit func(Field, Value)) error {
	w := walker{reader: reader{fields: newFieldTable(), limits: l.withDefaults()}, visit: visit}
	if err := w.read(m); err != nil {
		return err
	}
	if m.Subject != "" {
		visit(path{origin: inSubject}.field(), StringValue(m.Subject))
	}
	var headers []cursor
	for name, value := range m.Header.all() {
		headers = append(headers, cursor{key: string(appendLower(nil, name)), value: Value{kind: Text, text: value}})
	}
	for _, h := range lastOfEachKey(headers) {
		visit(path{inHeader, []step{keyStep(h.key)}}.field(), h.value)
	}
	w.walk("", w.root())
	return nil
}

type walker struct {
	reader
	visit  func(Field, Value)
	walked int
}

// walk visits v and what it holds. The whole payload has the empty name.
func (w *walker) walk(name string, v Value) {
	if w.walked++; w.walked > walkedValues || len(name) > walkedNameBytes || v.kind == Missing {
		return
	}
	spelled := pick(name == "", originNames[inPayload], name)
	if v.kind == Array {
		for i, items := 0, w.items(v); i < walkedItems && w.next(&items); i++ {
			w.walk(spelled+step{index: i}.String(), items.value)
		}
		return
	}
	if v.kind != Object {
		w.visit(Field{spelled}, v.detached())
	}
	var all []cursor
	for members := w.members(v); w.next(&members); {
		if !members.alias {
			all = append(all, members)
		}
	}
	for _, m := range lastOfEachKey(all) {
		if name == "" {
			w.walk(strings.Clone(spellFirstKey(m.key)), m.value)
		} else {
			w.walk(name+keyStep(m.key).String(), m.value)
		}
	}
}

func lastOfEachKey(members []cursor) []cursor {
	left := make(map[string]int, len(members))
	for _, m := range members {
		left[m.key]++
	}
	if len(left) == len(members) {
		return members
	}
	kept := slices.Grow([]cursor(nil), len(left))
	for _, m := range members {
		if left[m.key]--; left[m.key] == 0 {
			kept = append(kept, m)
		}
	}
	return kept
}
