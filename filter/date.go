package filter

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

// ParseTime reads a date as the function date() does, and reports whether it could. It takes every spelling that has one
// meaning: ISO 8601, and any other with the year first or the month by its English name. A time with no zone is in UTC.
func ParseTime(text string) (time.Time, bool) {
	if len(text) > longestDate {
		return time.Time{}, false
	}
	if len(text) >= len("2026-03-01T09:30:00Z") && text[10] == 'T' && text[len(text)-1] == 'Z' { // the usual spelling is read faster so
		if t, err := time.Parse(time.RFC3339, text); err == nil && dateValue(t).kind == Date {
			return t, true
		}
	}
	d := dateReader{rest: strings.TrimSpace(text)}
	t := d.day()
	if d.beginsClock() {
		t = t.Add(d.clock())
		d.spaces()
		t = t.Add(-d.zone())
	} else if !d.accept("Z") {
		d.rest = strings.TrimPrefix(d.rest, " UTC")
	}
	if d.bad || d.rest != "" || dateValue(t).kind != Date {
		return time.Time{}, false
	}
	return t, true
}

const longestDate = 256

var (
	// A day may be written in these ways, besides those of ISO 8601. Spaces come singly.
	dayFirst   = regexp.MustCompile(`^` + weekday + ordinal + `\.?(?: of)?[ /-]?` + monthName + `,?[ /-]?(?P<year>\d{4})`)
	monthFirst = regexp.MustCompile(`^` + weekday + monthName + `[ -]` + ordinal + `(?:, ?|[ -])(?P<year>\d{4})`)
	yearFirst  = regexp.MustCompile(`^(?P<year>\d{4})[ /-]` + monthName + `[ /-]` + ordinal)
	cjk        = regexp.MustCompile(`^(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]`)
	// yearLast is how C and the date command print a time.
	yearLast = regexp.MustCompile(`^(` + weekday + monthName + ` \d\d?) (\d\d?:.*) (\d{4})$`)
	// zoneName is what may follow an offset and add nothing: as Go, JavaScript or mail, and Java print it.
	zoneName = regexp.MustCompile(`^(?: (?:[A-Z][A-Za-z]{2,4}|[+-]\d{2,4})(?: m=[+-]\d+\.\d+)?| \([^()]+\)|\[[\w/+:-]+\])$`)
	meridiem = regexp.MustCompile(`^[ \x{a0}\x{202f}]?(?i:([ap])(?:m\b|\.m\.))`)
)

const (
	weekday   = `(?i:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day|\.)?,? )?`
	ordinal   = `(?P<day>\d\d?)(?i:st|nd|rd|th)?`
	monthName = `(?P<month>[A-Za-z]{3,9})\.?`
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

func (d *dateReader) spaces() { d.rest = strings.TrimLeft(d.rest, " ") }

// writtenDay reads a day that has letters in it.
func (d *dateReader) writtenDay() time.Time {
	d.rest = strings.Join(strings.Fields(d.rest), " ")
	if found := yearLast.FindStringSubmatch(d.rest); found != nil {
		d.rest = found[1] + " " + found[4] + " " + found[3]
	}
	for _, form := range [...]*regexp.Regexp{dayFirst, monthFirst, yearFirst, cjk} {
		if found := form.FindStringSubmatch(d.rest); found != nil {
			year, _ := strconv.Atoi(found[form.SubexpIndex("year")])
			day, _ := strconv.Atoi(found[form.SubexpIndex("day")])
			month := monthOf(found[form.SubexpIndex("month")])
			t := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
			d.rest, d.bad = d.rest[len(found[0]):], t.Month() != month
			return t
		}
	}
	d.bad = true
	return time.Time{}
}

// monthOf returns 0 for a word that is no month.
func monthOf(word string) time.Month {
	for month := time.January; month <= time.December; month++ {
		if name := month.String(); strings.EqualFold(word, name) || strings.EqualFold(word, name[:3]) {
			return month
		}
	}
	number, _ := strconv.Atoi(strings.Replace(strings.ToLower(word), "sept", "9", 1))
	return time.Month(number)
}

func (d *dateReader) day() time.Time {
	if r := d.rest; d.digitsAhead() < 4 || len(r) > 5 && !isDigit(r[5]) && r[5] != 'W' {
		return d.writtenDay()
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

// beginsClock reads what stands between a day and its time, if a time follows.
func (d *dateReader) beginsClock() bool {
	before := d.rest
	if !d.accept("Tt:_") { // a web server's log has the colon
		d.rest = strings.TrimPrefix(strings.TrimLeft(d.rest, ", "), "at ")
	}
	if d.rest == before || d.digitsAhead() == 0 {
		d.rest = before
		return false
	}
	return true
}

// more reports whether another part of a time follows.
func (d *dateReader) more() bool { return d.accept(":") || d.digitsAhead() > 0 }

func (d *dateReader) clock() time.Duration {
	short, written := d.digitsAhead() == 1, d.rest
	hours := d.short(0, 24)
	t, unit := time.Duration(hours)*time.Hour, time.Hour
	for _, most := range [...]int{59, 60} { // a leap second is 60
		if d.more() {
			unit /= 60
			t += time.Duration(d.number(2, 0, most)) * unit
		}
	}
	onlyISO := false
	if d.accept(".,") {
		onlyISO = unit > time.Second // 9.30 pm has no fraction of an hour
		var digits string
		digits, d.rest = cutDigits(d.rest)
		d.bad = d.bad || digits == ""
		for _, c := range digits {
			unit /= 10
			t += time.Duration(c-'0') * unit
		}
	}
	if len(d.rest) > 1 && (strings.IndexByte(d.rest, 'm') > 0 || strings.IndexByte(d.rest, 'M') > 0) {
		if found := meridiem.FindStringSubmatch(d.rest); found != nil {
			d.rest, d.bad = d.rest[len(found[0]):], d.bad || hours < 1 || hours > 12 || onlyISO
			return t + time.Duration(hours%12-hours+pick(found[1] == "p" || found[1] == "P", 12, 0))*time.Hour
		}
	}
	d.bad = d.bad || hours == 24 && t != 24*time.Hour || short && !strings.HasPrefix(written[1:], ":")
	return t
}

func (d *dateReader) zone() (offset time.Duration) {
	named := strings.HasPrefix(d.rest, "UTC") || strings.HasPrefix(d.rest, "GMT")
	if named {
		d.rest = d.rest[len("UTC"):]
	}
	switch west := strings.HasPrefix(d.rest, "-"); {
	case d.accept("+-"):
		offset = time.Duration(d.number(2, 0, 23)) * time.Hour
		if d.more() || named { // in the shorter UTC+01, POSIX gives the offset the opposite sign
			offset += time.Duration(d.number(2, 0, 59)) * time.Minute
		}
		offset = pick(west, -offset, offset)
	case !named && !d.accept("Zz"):
		return 0
	}
	if d.rest != "" && zoneName.MatchString(d.rest) {
		d.rest = ""
	}
	return offset
}
