package filter

import (
	"regexp"
	"strings"
	"time"
)

// ParseTime reads a date as the function date() does, and reports whether it could. It takes every spelling that has one
// meaning: ISO 8601, a year-first date with / or ., and those of Go and RFC 1123. A time with no zone is in UTC.
func ParseTime(text string) (time.Time, bool) {
	d := dateReader{rest: strings.TrimSpace(text)}
	t := d.day()
	if d.accept("Tt ") {
		t = t.Add(d.clock())
		d.accept(" ")
		t = t.Add(-d.zone())
	} else {
		d.accept("Z")
	}
	if d.bad || d.rest != "" || t.Year() < 0 || t.Year() > 9999 {
		return time.Time{}, false
	}
	return t, true
}

func parseDate(s string) Value {
	t, ok := ParseTime(s)
	if !ok {
		return Value{}
	}
	return dateValue(t)
}

func dateValue(t time.Time) Value {
	return Value{kind: Date, bits: uint64(t.Unix()), nanos: int32(t.Nanosecond())}
}

var (
	// mailDay is the day as RFC 1123 has it.
	mailDay = regexp.MustCompile(`^(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun), )?(\d\d? [A-Za-z]{3} \d{4})`)
	// goZoneName is what Go prints after an offset: the zone's name, and perhaps the monotonic clock.
	goZoneName = regexp.MustCompile(`^ (?:[A-Z][A-Za-z]{2,4}|[+-]\d{2,4})(?: m=[+-]\d+\.\d+)?$`)
)

type dateReader struct {
	rest string
	bad  bool
}

func (d *dateReader) accept(oneOf string) bool {
	for i := 0; d.rest != "" && i < len(oneOf); i++ {
		if d.rest[0] == oneOf[i] {
			d.rest = d.rest[1:]
			return true
		}
	}
	return false
}

func (d *dateReader) digitsAhead() int {
	digits, _ := cutDigits(d.rest)
	return len(digits)
}

// number reads exactly width digits, whose value must be from least to most.
func (d *dateReader) number(width, least, most int) int {
	n := 0
	for i := range width {
		if i >= len(d.rest) || !isDigit(d.rest[i]) {
			d.bad = true
			return least
		}
		n = n*10 + int(d.rest[i]-'0')
	}
	d.rest, d.bad = d.rest[width:], d.bad || n < least || n > most
	return n
}

// short reads a number of two digits, or of one if that is all there is.
func (d *dateReader) short(least, most int) int {
	return d.number(pick(d.digitsAhead() == 1, 1, 2), least, most)
}

func (d *dateReader) mailDay() time.Time {
	found := mailDay.FindStringSubmatch(d.rest)
	if found == nil {
		d.bad = true
		return time.Time{}
	}
	t, err := time.Parse("2 Jan 2006", found[1])
	d.rest, d.bad = d.rest[len(found[0]):], err != nil
	return t
}

func (d *dateReader) day() time.Time {
	if d.digitsAhead() < 4 {
		return d.mailDay()
	}
	year := d.number(4, 0, 9999)
	on := func(month, day int) time.Time { return time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC) }
	separator := d.rest[:min(len(d.rest), 1)]
	if !d.accept("-/.") {
		separator = ""
	}
	switch {
	case separator == "/" || separator == ".":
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
	if separator == "-" && len(d.rest) == 2 {
		return on(d.number(2, 1, 12), 1)
	}
	month := d.short(1, 12)
	d.bad = d.bad || separator != "" && !d.accept(separator) || separator == "" && d.digitsAhead() < 2
	t := on(month, d.short(1, 31))
	d.bad = d.bad || int(t.Month()) != month
	return t
}

// more reports whether another part of a time follows.
func (d *dateReader) more() bool { return d.accept(":") || d.digitsAhead() > 0 }

func (d *dateReader) clock() time.Duration {
	hours := d.number(pick(strings.IndexByte(d.rest, ':') == 1, 1, 2), 0, 24)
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
	if strings.HasPrefix(d.rest, "UTC") || strings.HasPrefix(d.rest, "GMT") {
		d.rest = d.rest[len("UTC"):]
		return 0 // An offset after the name is left unread, as POSIX gives it the opposite sign.
	}
	west := strings.HasPrefix(d.rest, "-")
	if d.accept("Zz") || !d.accept("+-") {
		return 0
	}
	offset := time.Duration(d.number(2, 0, 23)) * time.Hour
	if d.more() {
		offset += time.Duration(d.number(2, 0, 59)) * time.Minute
	}
	if d.rest != "" && goZoneName.MatchString(d.rest) {
		d.rest = ""
	}
	return pick(west, -offset, offset)
}
