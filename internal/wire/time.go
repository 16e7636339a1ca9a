package wire

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Duration is a time.Duration that JSON spells as text, such as "1m30s".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := ParseLength(string(text))
	if err == nil {
		*d = Duration(parsed)
	}
	return err
}

func (d Duration) String() string { return time.Duration(d).String() }

var (
	lengthPart = regexp.MustCompile(`^([0-9.]+) *(\pL+) *`)
	// lengthUnits has each unit as a multiple of one of Go's. Months and years have no one length.
	lengthUnits = []struct {
		names *regexp.Regexp
		base  string
		times time.Duration
	}{
		{regexp.MustCompile(`^ns$`), "ns", 1},
		{regexp.MustCompile(`^[uµμ]s$`), "us", 1},
		{regexp.MustCompile(`^ms$`), "ms", 1},
		{regexp.MustCompile(`^(?i)(s|secs?|seconds?)$`), "s", 1},
		{regexp.MustCompile(`^(m|(?i)mins?|minutes?)$`), "m", 1},
		{regexp.MustCompile(`^(?i)(h|hrs?|hours?)$`), "h", 1},
		{regexp.MustCompile(`^(?i)(d|days?)$`), "h", 24},
		{regexp.MustCompile(`^(?i)(w|weeks?)$`), "h", 7 * 24},
	}
)

// ParseLength is the one reader of lengths of time, for flags, the config, requests and the market. It reads Go's
// spelling, days of 24 hours, weeks, and units as words: "1h30m", "7d", "1.5 days". No length is negative.
func ParseLength(text string) (time.Duration, error) {
	var length time.Duration
	rest := strings.TrimPrefix(strings.TrimSpace(text), "+")
	if rest == "0" {
		return 0, nil
	}
	for found := lengthPart.FindStringSubmatch(rest); found != nil; found = lengthPart.FindStringSubmatch(rest) {
		part, ok := lengthOf(found[1], found[2])
		if !ok || part > math.MaxInt64-length {
			break
		}
		if length, rest = length+part, rest[len(found[0]):]; rest == "" {
			return length, nil
		}
	}
	return 0, fmt.Errorf(`%.80q is not a length of time; write it like "500ms", "30s", "24h" or "7d"`, text)
}

func lengthOf(number, name string) (time.Duration, bool) {
	for _, unit := range lengthUnits {
		if unit.names.MatchString(name) {
			base, err := time.ParseDuration(number + unit.base)
			return base * unit.times, err == nil && base <= math.MaxInt64/unit.times
		}
	}
	return 0, false
}

// AppendTime appends the header line of HeaderTime, unless t is zero.
func AppendTime(lines []byte, t time.Time) []byte {
	if t.IsZero() {
		return lines
	}
	return append(strconv.AppendInt(append(lines, HeaderTime+": "...), t.UnixNano(), 10), "\r\n"...)
}

// ParseTime reads the value of HeaderTime. It returns the zero time if there is none.
func ParseTime(value string) time.Time {
	if value == "" {
		return time.Time{}
	}
	nanos, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}
