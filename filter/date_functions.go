package filter

import (
	"math"
	"time"
)

// A Date lies in the years 0 to 9999, so that it has a spelling. These are their bounds, in seconds since 1970.
const firstSecond, lastSecond = -62_167_219_200, 253_402_300_799

// What it costs to read a date that starts with its year, and any other.
const isoDateSteps, writtenDateSteps = 4, 150

func dateValue(t time.Time) Value {
	if t.Unix() < firstSecond || t.Unix() > lastSecond {
		return Value{}
	}
	return Value{kind: Date, bits: uint64(t.Unix()), nanos: int32(t.Nanosecond())}
}

func (e *evaluator) date(v Value) Value {
	if v.kind == Date {
		return v
	}
	const shortest = len("2026-03")
	if !v.isText() || len(v.text) < shortest || !e.spend(pick(isDigit(v.text[3]) && isDigit(v.text[6]), isoDateSteps, writtenDateSteps)) {
		return Value{}
	}
	t, ok := ParseTime(v.text)
	return pick(ok, dateValue(t), Value{})
}

// sinceEpoch reads a count of some part of a second.
func sinceEpoch(perSecond int64) func(*evaluator, Value) Value {
	return ofNumber(func(count Value) Value { return Value{kind: Date}.after(count, perSecond) })
}

// after moves a Date on by a count of some part of a second. A count with a fraction is taken to the nearest microsecond,
// as a float64 holds no more of a present time.
func (v Value) after(count Value, perSecond int64) Value {
	if math.Abs(count.Number()) > float64((lastSecond-firstSecond)*perSecond) {
		return Value{}
	}
	whole, fraction := math.Modf(count.Number())
	micros := int64(whole)%perSecond*(1e6/perSecond) + int64(math.Round(fraction*float64(1e6/perSecond)))
	return dateValue(time.Unix(int64(v.bits)+int64(whole)/perSecond, int64(v.nanos)+1000*micros))
}

// dateArithmetic is in seconds.
func (e *evaluator) dateArithmetic(op op, a, b Value) Value {
	switch {
	case op == opSub && a.kind == Date && b.kind == Date:
		return FloatValue(float64(int64(a.bits)-int64(b.bits)) + float64(a.nanos-b.nanos)/1e9)
	case op == opAdd && b.kind == Date:
		a, b = b, a
	}
	seconds, ok := e.as(b, Number)
	if !ok || op != opAdd && op != opSub {
		return Value{}
	}
	return a.after(pick(op == opAdd, seconds, FloatValue(-seconds.Number())), 1)
}
