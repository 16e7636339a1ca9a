package filter

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter/internal/jsonscan"
)

// A derivation is a pure function of a message's fields, which the index looks up as it does a field. It is worked out
// at most once a message, when a lookup first needs it. Its slot is negative.
type derivation struct {
	// arrays, if any, lead to the items for each of which value is worked out. Each but the first lies in an item of the one before.
	arrays []*node
	value  *node
	// extreme, if not 0, keeps of the items' values that can be read as kind only the least (-1) or the greatest (1).
	extreme int
	kind    Kind

	key  string
	uses int
	// anchor is the slot of a field without which there is no value, or noAnchor.
	anchor int32
}

const noAnchor = -1

// derivable reports whether the index can work out n by itself, which takes time in proportion to the message at most.
// In an array's items it must read nothing but the item.
func derivable(n *node, inItem bool) bool {
	return !n.isLiteral() && n.isLinear(inItem)
}

func (n *node) isLinear(inItem bool) bool {
	switch n.op {
	case opField:
		return !inItem
	case opIn:
		if inItem && n.args[0].op != opConst {
			return false
		}
	case opAny, opAll, opCount:
		return n.args[0].op != opList && n.args[0].isLinear(inItem) && n.args[1].isLinear(true)
	}
	return every(n.args, func(arg *node) bool { return arg.isLinear(inItem) })
}

// hasParameter reports whether n holds a literal other than a key. Few filters are then likely to share it.
func (n *node) hasParameter() bool {
	if n.op == opMember && n.args[1].op == opConst {
		return n.args[0].hasParameter()
	}
	return n.op == opConst || n.op == opInSet || n.op == opMatches || slices.ContainsFunc(n.args, (*node).hasParameter)
}

// acquireDerived returns the slot of a derivation. Each call needs one of release.
func (t *fieldTable) acquireDerived(d derivation) int32 {
	var key strings.Builder
	for _, array := range d.arrays {
		key.WriteString(array.String() + "\n")
	}
	fmt.Fprintf(&key, "%v\n%d %d", d.value, d.extreme, d.kind)
	slot := t.derivedSlots.get(key.String())
	if slot == 0 {
		d.key = key.String()
		slot = t.addDerived(d)
	}
	t.derived[^slot].uses++
	return slot
}

func (t *fieldTable) addDerived(d derivation) int32 {
	d.value, d.arrays, d.anchor = t.bind(d.value), slices.Clone(d.arrays), noAnchor
	for i, array := range d.arrays {
		d.arrays[i] = t.bind(array)
	}
	outermost := d.value
	if len(d.arrays) > 0 {
		outermost = d.arrays[0]
	}
	if field := neededField(outermost); field != nil {
		d.anchor = field.slot
	}
	slot := ^int32(len(t.derived))
	if n := len(t.freeDerived); n > 0 {
		slot, t.freeDerived = t.freeDerived[n-1], t.freeDerived[:n-1]
		t.derived[^slot] = &d
	} else {
		t.derived = append(t.derived, &d)
	}
	t.derivedSlots.put(d.key, slot)
	return slot
}

func (t *fieldTable) releaseDerived(slot int32) {
	d := t.derived[^slot]
	if d.uses--; d.uses > 0 {
		return
	}
	t.unbind(d.value)
	for _, array := range d.arrays {
		t.unbind(array)
	}
	t.derived[^slot], t.freeDerived = nil, append(t.freeDerived, slot)
	if t.derivedSlots.delete(d.key); t.derivedSlots.len() == 0 {
		t.derived, t.freeDerived = nil, nil
	}
}

// anchor returns the slot of a field that a message must have to fill slot, or noAnchor.
func (t *fieldTable) anchor(slot int32) int32 {
	if slot < 0 {
		return t.derived[^slot].anchor
	}
	return slot
}

// results are what has been derived from one message.
type results struct {
	known  []result // by derivation
	filled []int32
	// values and texts are the room for them. Within a message they only grow, or are left to whoever still reads them.
	values []Value
	texts  []byte
}

type result struct {
	values []Value
	done   bool
}

const (
	// mostResultBytes bounds what is remembered of one message. Beyond it, results are derived again.
	mostResultBytes = 8 << 20
	valueBytes      = 32
	// itemSteps is what it costs to keep an item's value and look it up.
	itemSteps = 4
)

// forget drops the results, and their room if that takes more than keptBytes.
func (r *results) forget(keptBytes int) {
	for _, slot := range r.filled {
		r.known[^slot] = result{}
	}
	r.filled, r.values, r.texts = r.filled[:0], r.values[:0], r.texts[:0]
	if r.bytes() > keptBytes {
		r.values, r.texts = nil, nil
	}
}

func (r *results) bytes() int { return cap(r.values)*valueBytes + cap(r.texts) }

// derive works out a slot's values, none of them missing, and remembers them unless it runs out of steps.
func (e *evaluator) derive(slot int32, r *results) []Value {
	if r.bytes() > mostResultBytes {
		r.forget(0)
	}
	// Evaluations give their scratch space back as they end, and these texts must outlast them.
	start, scratch := len(r.values), e.scratch
	e.scratch = r.texts
	d := e.fields.derived[^slot]
	e.gather(d, d.arrays, r, start)
	r.texts, e.scratch = e.scratch, scratch
	if e.exhausted() {
		r.values = r.values[:start]
		return nil
	}
	r.known[^slot], r.filled = result{r.values[start:], true}, append(r.filled, slot)
	return r.values[start:]
}

// gather adds a derivation's value for each item that arrays lead to. Its earlier ones lie in r.values from start.
func (e *evaluator) gather(d *derivation, arrays []*node, r *results, start int) {
	if len(arrays) == 0 {
		r.add(d, e.value(d.value), start)
		return
	}
	array := e.value(arrays[0])
	if key, ok := d.value.itemKey(); ok && len(arrays) == 1 && array.kind == Array && !array.xml && !array.isBinary() {
		e.gatherMembers(d, array.text, key, r, start)
		return
	}
	for items := e.items(array); e.advance(&items) && e.spend(itemSteps); {
		e.item = items.value
		e.gather(d, arrays[1:], r, start)
	}
}

// itemKey returns the key, if n is a member of the item, such as .sku.
func (n *node) itemKey() (string, bool) {
	if n.op != opMember || n.args[0].op != opItem || !n.args[1].isConst(String) {
		return "", false
	}
	return n.args[1].value.text, true
}

// gatherMembers is gather for one key of each object in a JSON array, which takes a single pass.
func (e *evaluator) gatherMembers(d *derivation, array, key string, r *results, start int) {
	for i := jsonscan.Space(array, 1); i < len(array)-1; {
		from, v := i, Value{}
		if array[i] == '{' {
			i = e.jsonMember(array, i, key, &v)
		} else {
			i = e.json.Skip(array, i, deepestNesting)
		}
		if !e.spend(itemSteps + (i-from)/bytesPerStep) {
			return
		}
		r.add(d, v, start)
		i = jsonscan.Space(array, jsonscan.Space(array, i)+1)
	}
}

func (r *results) add(d *derivation, v Value, start int) {
	if d.extreme != 0 {
		v, _ = v.As(d.kind)
	}
	switch {
	case v.kind == Missing:
	case d.extreme == 0 || len(r.values) == start:
		r.values = append(r.values, v)
	case v.Compare(r.values[start]) == d.extreme:
		r.values[start] = v
	}
}
