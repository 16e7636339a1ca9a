package filter_test

import (
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

func TestParseTimeReadsEachSpellingThatHasOneMeaning(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2026-03-02T00:00:00Z": {"2026/03/02", "2026.03.02", "2026/3/2", "2026-3-2", "2 Mar 2026"},
		"2026-03-02T09:05:00Z": {
			"2026/03/02 09:05", "2026/3/2 9:05", "2026-03-02 09:05:00 UTC", "2026-03-02T09:05GMT", "2026-03-02 09:05:00+00",
			"2026-03-02 09:05:00.000 +00:00", "2026-03-02 09:05:00 +0000 UTC", "2026-03-02 10:05:00 +0100 CET m=+0.014533293",
			"2026-03-02 06:05:00 -0300 -03", "Mon, 02 Mar 2026 09:05:00 GMT", "Mon, 2 Mar 2026 04:05:00 -0500",
		},
		"": {
			"03/02/2026", "02.03.2026", "2026/03", "2026.03", "2026.061", "2026/03-02", "2026/02/30", "2026-3", "202603",
			"2026-03-02 09:05 CST", "2026-03-02 09:05 UTC+1", "Mon, 02 Mar 2026 09:05:00 EST", "30 Feb 2026", "2026-03-02 9:05 PM",
			"2026-03-02 09:05 +01 PM", "1.2.3",
		},
	} {
		for _, text := range spellings {
			got := ""
			if at, ok := filter.ParseTime(text); ok {
				got = at.Format(time.RFC3339Nano)
			}
			if got != want {
				t.Errorf("%q is read as %q, want %q", text, got, want)
			}
		}
	}
}
