package filter

import (
	"math"
	"slices"
	"strings"
)

// probe is a test of one slot that the index can answer by a lookup.
type probe struct {
	route
	bits uint64  // the number or boolean sought, a range's low end, or the name of a list of barred values
	high float64 // a range's high end
	text string  // the string or prefix sought
}

// route is what the probes that share a lookup have in common.
type route struct {
	slot int32
	op   probeOp
	kind Kind
	form form  // of the number sought
	skip uint8 // of a range of strings: the bytes that all of them start with
}

// probeOp is in the order that a clause applies its probes.
type probeOp uint8

const (
	probeEqual probeOp = iota
	probePrefix
	probeItem   // the field is an array with this item
	probeWithin // the field is a string that contains this short one
	probePresent
	probeRange
	probeOther // the field is of the route's kind, and none of the barred values
)

// scans reports whether a probe goes through its field, however long that is.
func (op probeOp) scans() bool { return op == probeItem || op == probeWithin }

// isLast reports whether a clause ends with such probes. They are looked up together.
func (op probeOp) isLast() bool { return op >= probeRange }

// steps returns what it costs to apply one probe to a value.
func (op probeOp) steps(v *Value) int {
	switch {
	case op == probeItem && v.xml:
		return itemSteps * int(uint32(v.bits))
	case op == probeItem:
		return 1 + len(v.text)/4
	case op == probeWithin:
		return 1 + len(v.text)/bytesPerStep
	}
	return 1
}

func valueProbe(slot int32, op probeOp, v Value) probe {
	return probe{route: route{slot: slot, op: op, kind: v.kind, form: v.form}, bits: v.bits, text: v.text}
}

func (p *probe) low() float64 { return math.Float64frombits(p.bits) }

// coordinate places a value on the axis of a range. A string goes by the six
// bytes after skip, which a float64 holds exactly. A date goes by twice its
// microseconds, and one more if it lies between two of them.
func (r route) coordinate(v *Value) (float64, bool) {
	switch {
	case r.kind == Number && v.kind == Number:
		return v.Number(), true
	case r.kind == Number:
		n, ok := v.As(Number)
		return n.Number(), ok
	case r.kind == Date:
		return float64(2*(int64(v.bits)*1e6+int64(v.nanos/1000)) + int64(min(v.nanos%1000, 1))), v.kind == Date
	}
	var n int64
	for i := int(r.skip); i < int(r.skip)+6; i++ {
		if n <<= 8; i < len(v.text) {
			n |= int64(v.text[i])
		}
	}
	return float64(n), v.isText()
}

// read returns v as the route's lookup takes it, or false if no probe of the
// route can be equal to it.
func (r route) read(v *Value) (bits uint64, text string, ok bool) {
	if v.kind == r.kind {
		return v.bits, v.text, v.form == r.form
	}
	w, ok := v.As(r.kind)
	return w.bits, w.text, ok && w.form == r.form
}

func (p *probe) equals(v *Value) bool {
	bits, text, ok := p.read(v)
	return ok && bits == p.bits && text == p.text
}

func (r *reader) passes(p *probe, v *Value) (ok bool) {
	switch p.op {
	case probeEqual:
		return p.equals(v)
	case probePrefix:
		return v.isText() && strings.HasPrefix(v.text, p.text)
	case probeWithin:
		return v.isText() && strings.Contains(v.text, p.text)
	case probeItem:
		made := len(r.scratch)
		for items := r.items(*v); !ok && r.next(&items); r.scratch = r.scratch[:made] {
			ok = p.equals(&items.value)
		}
		return ok
	case probeRange:
		x, fits := p.coordinate(v)
		return fits && x >= p.low() && x <= p.high
	case probeOther:
		w, fits := v.As(p.kind)
		_, barred := slices.BinarySearchFunc(r.fields.barred.get(p.bits), w, Value.Compare)
		return fits && !barred
	default:
		return v.kind != Missing
	}
}

// rangeProbes returns probes that every value in r passes, and whether no
// other value does.
func rangeProbes(slot int32, kind Kind, r Range) (_ []probe, exact bool) {
	if v, ok := r.Single(); ok && kind != Date {
		return []probe{valueProbe(slot, probeEqual, v)}, true
	}
	axis := route{slot: slot, op: probeRange, kind: kind}
	var probes []probe
	if kind == String {
		if r.Low.text != "" && r == prefixRange(r.Low.text) {
			return []probe{valueProbe(slot, probePrefix, r.Low)}, true
		}
		// Timestamps in a window differ only after a long prefix.
		low, high := r.Low.text, r.High.text
		for int(axis.skip) < min(len(low), len(high), math.MaxUint8) && low[axis.skip] == high[axis.skip] {
			axis.skip++
		}
		if axis.skip > 0 {
			probes = append(probes, valueProbe(slot, probePrefix, StringValue(low[:axis.skip])))
		}
	}
	low, lowExact := axis.end(r.Low, r.LowOpen, math.Inf(-1))
	high, highExact := axis.end(r.High, r.HighOpen, math.Inf(1))
	return append(probes, probe{route: axis, bits: math.Float64bits(low), high: high}), lowExact && highExact
}

// end returns a closed end on the axis. From 2^53 several integers share a
// coordinate, as strings always may, so there the end takes in all of them.
func (r route) end(v Value, open bool, outward float64) (_ float64, exact bool) {
	if v.kind == Missing {
		return outward, true
	}
	x, _ := r.coordinate(&v)
	switch {
	case r.kind == String || v.nanos%1000 != 0 || math.Abs(x) >= 1<<53:
		return x, false
	case open:
		return math.Nextafter(x, -outward), true
	}
	return x, true
}
