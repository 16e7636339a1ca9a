package wire_test

import (
	"testing"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

func TestLengthsOfTime(t *testing.T) {
	for want, spellings := range map[time.Duration][]string{
		0:                       {"0", "0s", "0d"},
		1500 * time.Microsecond: {"1.5ms", "1500µs", "1ms500us"},
		90 * time.Minute:        {"90m", "1h30m", "1h 30m", "1.5 hours", "90 MIN", " 1h30m0s "},
		36 * time.Hour:          {"1.5d", "1d12h", "1 day 12 hr"},
		14 * 24 * time.Hour:     {"14d", "14D", "2w"},
		-1:                      {"", "7", "d", "-1h", "1M", "1y", "1 month", "1h30", "1.2.3s", "200000d", "100000d100000d", "1,5h"},
	} {
		for _, text := range spellings {
			if got, err := wire.ParseLength(text); err == nil && got != want || err != nil && want >= 0 {
				t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
			}
		}
	}
}

func TestSinceReadsWhatAFilterDoes(t *testing.T) {
	for _, text := range []string{"2026/01/31 09:30", "2026-01-31 09:30:00 UTC", "Sat, 31 Jan 2026 10:30:00 +0100"} {
		var when wire.When
		if err := when.UnmarshalText([]byte(text)); err != nil || when.String() != "2026-01-31T09:30:00Z" {
			t.Errorf("%q: got %v, %v", text, when, err)
		}
	}
}
