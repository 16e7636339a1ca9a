package filter

import (
	"strings"
	"time"
)

// parseDate reads ISO 8601: a calendar, ordinal or week date, then perhaps a
// time and a zone, with or without separators. Anything else is Missing.
func parseDate(s string) Value {
	d := dateReader{rest: strings.TrimSpace(s)}
	t := d.day()
	if d.accept("Tt ") {
		t = t.Add(d.clock())
		d.accept(" ")
		t = t.Add(-d.zone())
	} else {
		d.accept("Z")
	}
	if d.bad || d.rest != "" || t.Year() < 0 || t.Year() > 9999 {
		return Value{}
	}
	return Value{kind: instant, bits: uint64(t.Unix()), nanos: int32(t.Nanosecond())}
}

type dateReader struct {
	rest string
	bad  bool
}

func (d *dateReader) accept(oneOf string) bool {
	if d.rest == "" || strings.IndexByte(oneOf, d.rest[0]) < 0 {
		return false
	}
	d.rest = d.rest[1:]
	return true
}

func (d *dateReader) digitsAhead() int {
	digits, _ := cutDigits(d.rest)
	return len(digits)
}

// number reads exactly width digits, whose value must be from least to most.
func (d *dateReader) number(width, least, most int) int {
	if d.digitsAhead() < width {
		d.bad = true
		return least
	}
	n := 0
	for _, c := range d.rest[:width] {
		n = n*10 + int(c-'0')
	}
	d.rest, d.bad = d.rest[width:], d.bad || n < least || n > most
	return n
}

func (d *dateReader) day() time.Time {
	year := d.number(4, 0, 9999)
	on := func(month, day int) time.Time { return time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC) }
	dashed := d.accept("-")
	switch {
	case d.accept("W"):
		week := d.number(2, 1, 53)
		d.accept("-")
		firstMonday := 4 - (int(on(1, 4).Weekday())+6)%7 // week 1 holds 4 January
		t := on(1, firstMonday+(week-1)*7+d.number(1, 1, 7)-1)
		_, got := t.ISOWeek()
		d.bad = d.bad || got != week
		return t
	case d.digitsAhead() == 3:
		t := on(1, d.number(3, 1, 366))
		d.bad = d.bad || t.Year() != year
		return t
	}
	month := d.number(2, 1, 12)
	if dashed && d.rest == "" {
		return on(month, 1)
	}
	d.bad = d.accept("-") != dashed || d.bad
	t := on(month, d.number(2, 1, 31))
	d.bad = d.bad || int(t.Month()) != month
	return t
}

// more reports whether another part of a time follows.
func (d *dateReader) more() bool { return d.accept(":") || d.digitsAhead() > 0 }

func (d *dateReader) clock() time.Duration {
	hours := d.number(2, 0, 24)
	t, unit := time.Duration(hours)*time.Hour, time.Hour
	for _, most := range [...]int{59, 60} { // a leap second is 60
		if d.more() {
			unit /= 60
			t += time.Duration(d.number(2, 0, most)) * unit
		}
	}
	if d.accept(".,") {
		var digits string
		digits, d.rest = cutDigits(d.rest)
		d.bad = d.bad || digits == ""
		for _, c := range digits {
			unit /= 10
			t += time.Duration(c-'0') * unit
		}
	}
	d.bad = d.bad || hours == 24 && t != 24*time.Hour
	return t
}

func (d *dateReader) zone() time.Duration {
	west := strings.HasPrefix(d.rest, "-")
	if d.accept("Zz") || !d.accept("+-") {
		return 0
	}
	offset := time.Duration(d.number(2, 0, 23)) * time.Hour
	if d.more() {
		offset += time.Duration(d.number(2, 0, 59)) * time.Minute
	}
	return pick(west, -offset, offset)
}
