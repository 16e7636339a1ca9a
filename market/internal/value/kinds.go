package value

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

type kind struct {
	holds, example string
	key            func(t *Type, text string) (string, bool)
}

var kinds = map[string]kind{
	wire.ColumnText:     {"text", "", func(_ *Type, text string) (string, bool) { return Fold(text), true }},
	wire.ColumnNumber:   {"numbers", "", func(_ *Type, text string) (string, bool) { return numberKey(text) }},
	wire.ColumnTime:     {"times", "; write '2024-03-31' or '2024-03-31 14:00:00'", func(_ *Type, text string) (string, bool) { return timeKey(text) }},
	wire.ColumnBoolean:  {"booleans", "; write true or false", countKey},
	wire.ColumnEnum:     {"labels", "", countKey},
	wire.ColumnClock:    {"times of day", "; write '14:30:00'", countKey},
	wire.ColumnInterval: {"intervals", "; write '2 days 03:00:00' or '90 minutes'", countKey},
	wire.ColumnUUID:     {"UUIDs", "", func(_ *Type, text string) (string, bool) { return uuidKey(text) }},
}

func appendSigned(key []byte, n int64) []byte {
	return binary.BigEndian.AppendUint64(key, uint64(n)^1<<63)
}

func countKey(t *Type, text string) (string, bool) {
	n, ok := t.count(text)
	return string(appendSigned(nil, n)), ok
}

// count reads a value that is a whole number at heart: a truth, a label's place, or microseconds.
func (t *Type) count(text string) (int64, bool) {
	switch t.Kind {
	case wire.ColumnBoolean:
		at := slices.Index([]string{"false", "true", "f", "t", "no", "yes", "n", "y", "off", "on", "0", "1"}, Fold(strings.TrimSpace(text)))
		return int64(at % 2), at >= 0
	case wire.ColumnEnum:
		return t.label(text)
	case wire.ColumnClock:
		micros, ok := parseClock(text)
		return micros, ok && micros <= microsInDay
	}
	return parseInterval(text)
}

// label finds a label by its exact spelling, or else the only one that differs just in case.
func (t *Type) label(text string) (int64, bool) {
	if at := slices.Index(t.Labels, text); at >= 0 {
		return int64(at), true
	}
	alike := func(label string) bool { return Fold(label) == Fold(text) }
	at := slices.IndexFunc(t.Labels, alike)
	return int64(at), at >= 0 && !slices.ContainsFunc(t.Labels[at+1:], alike)
}

func timeKey(text string) (string, bool) {
	switch text { // as PostgreSQL has them
	case "-infinity":
		return "0", true
	case "infinity":
		return "2", true
	}
	at, ok := filter.ParseTime(text)
	if !ok {
		return "", false
	}
	return string(binary.BigEndian.AppendUint32(appendSigned([]byte{'1'}, at.Unix()), uint32(at.Nanosecond()))), true
}

func uuidKey(text string) (string, bool) {
	digits := Fold(strings.ReplaceAll(strings.Trim(text, "{}"), "-", ""))
	bytes, err := hex.DecodeString(digits)
	return digits, err == nil && len(bytes) == 16
}

const (
	microsInSecond = int64(time.Second / time.Microsecond)
	microsInDay    = 24 * 3600 * microsInSecond
)

var clockPattern = regexp.MustCompile(`^(\d{1,9}):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,6})0*)?)?$`)

func parseClock(text string) (micros int64, ok bool) {
	parts := clockPattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return 0, false
	}
	number := func(digits string) int64 {
		n, _ := strconv.ParseInt(digits, 10, 64) // 0 for a part that is left out
		return n
	}
	seconds := number(parts[1])*3600 + number(parts[2])*60 + number(parts[3])
	return seconds*microsInSecond + number((parts[4] + "000000")[:6]), true
}

// As in PostgreSQL, intervals compare as if a month had 30 days.
var intervalUnits = map[string]int64{
	"microsecond": 1, "millisecond": 1000, "ms": 1000,
	"second": microsInSecond, "sec": microsInSecond, "s": microsInSecond,
	"minute": 60 * microsInSecond, "min": 60 * microsInSecond, "m": 60 * microsInSecond,
	"hour": 3600 * microsInSecond, "hr": 3600 * microsInSecond, "h": 3600 * microsInSecond,
	"day": microsInDay, "d": microsInDay, "week": 7 * microsInDay, "w": 7 * microsInDay,
	"month": 30 * microsInDay, "mon": 30 * microsInDay, "year": 360 * microsInDay, "yr": 360 * microsInDay, "y": 360 * microsInDay,
}

var intervalPart = regexp.MustCompile(`^\s*([+-]?)(?:(\d+:[\d:.]+)|(\d{1,20}(?:\.\d{1,9})?)\s*([a-z]+))`)

func parseInterval(text string) (micros int64, ok bool) {
	total := new(big.Rat)
	for rest := Fold(strings.TrimSpace(text)); ; {
		found := intervalPart.FindStringSubmatch(rest)
		if found == nil {
			return 0, false
		}
		length, ok := intervalLength(found[2], found[3], found[4])
		if !ok {
			return 0, false
		}
		if found[1] == "-" {
			length.Neg(length)
		}
		total.Add(total, length)
		rest = rest[len(found[0]):]
		if rest == "" {
			return total.Num().Int64(), total.IsInt() && total.Num().IsInt64()
		}
	}
}

func intervalLength(clock, amount, unit string) (*big.Rat, bool) {
	if clock != "" {
		micros, ok := parseClock(clock)
		return big.NewRat(micros, 1), ok
	}
	size, known := intervalUnits[unit]
	if !known {
		size, known = intervalUnits[strings.TrimSuffix(unit, "s")]
	}
	length, _ := new(big.Rat).SetString(amount) // The pattern lets only a decimal through.
	// PostgreSQL rounds a fraction of a year to months.
	return length.Mul(length, big.NewRat(size, 1)), known && (size <= 30*microsInDay || !strings.Contains(amount, "."))
}

// Standard spells a value that Literal accepts in the one way that PostgreSQL reads as this package does.
// It is false for a value that PostgreSQL would round.
func (t *Type) Standard(text string) (string, bool) {
	switch t.Kind {
	case wire.ColumnText:
		return Fold(text), true
	case wire.ColumnNumber:
		d, finite := parseDecimal(text)
		return d.String(), finite
	case wire.ColumnTime:
		at, ok := filter.ParseTime(text)
		return at.Format("2006-01-02 15:04:05.999999Z07"), ok && at.Nanosecond()%1000 == 0 && at.Year() > 0
	case wire.ColumnUUID:
		return uuidKey(text)
	}
	n, ok := t.count(text)
	switch {
	case !ok:
		return "", false
	case t.Kind == wire.ColumnBoolean:
		return strconv.FormatBool(n == 1), true
	case t.Kind == wire.ColumnEnum:
		return t.Labels[n], true
	case t.Kind == wire.ColumnInterval:
		return strconv.FormatInt(n/microsInDay, 10) + " days " + strconv.FormatInt(n%microsInDay, 10) + " microseconds", true
	}
	return strings.TrimSpace(text), true
}

// Step places a literal among the whole values of its type: integers, days, truths or labels. It returns the last one
// that is not above it, and whether that is the literal itself.
func (t *Type) Step(text string) (floor int64, exact, ok bool) {
	switch t.Kind {
	case wire.ColumnNumber:
		d, finite := parseDecimal(text)
		if !finite {
			return 0, false, false
		}
		whole, rest := new(big.Int).DivMod(d.units(d.scale()), tenTo(d.scale()), new(big.Int))
		return whole.Int64(), rest.Sign() == 0, whole.IsInt64() && whole.Int64() < math.MaxInt64
	case wire.ColumnTime:
		at, ok := filter.ParseTime(text)
		midnight := at.Truncate(24 * time.Hour)
		return midnight.Unix() / (24 * 3600), midnight.Equal(at), ok
	case wire.ColumnBoolean, wire.ColumnEnum:
		n, ok := t.count(text)
		return n, true, ok
	}
	return 0, false, false
}

// Size returns how many values the type has, or 0 if there is no end to them.
func (t *Type) Size() int64 {
	if t.Kind == wire.ColumnBoolean {
		return 2
	}
	return int64(len(t.Labels))
}
