package filter_test

import (
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

func TestParseTimeReadsEachSpellingThatHasOneMeaning(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2026-03-02T00:00:00Z": {"2026/03/02", "2026.03.02", "2026/3/2", "2026-3-2", "2 Mar 2026", "02-MAR-2026", "02Mar2026", "March 2, 2026",
			"Monday, 2nd March 2026", "Mar. 2nd 2026", "2026-Mar-02", "2026年3月2日", "2026-03-02 12:00 am", "2026-03-02 UTC"},
		"2026-09-02T21:00:00Z": {"Sept 2, 2026 at 9pm", "2 September 2026, 9:00 p.m.", "Sep 2, 2026, 9:00:00\u202fPM"},
		"2026-03-02T09:05:00Z": {
			"2026/03/02 09:05", "2026/3/2 9:05", "2026-03-02 09:05:00 UTC", "2026-03-02T09:05GMT", "2026-03-02 09:05:00+00",
			"2026-03-02 09:05:00.000 +00:00", "2026-03-02 09:05:00 +0000 UTC", "2026-03-02 10:05:00 +0100 CET m=+0.014533293",
			"2026-03-02 06:05:00 -0300 -03", "Mon, 02 Mar 2026 09:05:00 GMT", "Mon, 2 Mar 2026 04:05:00 -0500",
			"Mon, 2 Mar 2026 04:05:00 -0500 (EST)", "Mon Mar  2 09:05:00 2026", "Mon Mar  2 09:05:00 UTC 2026", "Mon Mar 02 10:05:00 +0100 2026",
			"02/Mar/2026:02:05:00 -0700", "Mon Mar 02 2026 10:05:00 GMT+0100 (Central European Standard Time)", "2026-03-02 9:05 AM",
			"2026-03-02T10:05+01:00[Europe/Paris]", "2026-03-02  09:05", "20260302_090500",
		},
		"": {
			"03/02/2026", "02.03.2026", "2026/03", "2026.03", "2026.061", "2026/03-02", "2026/02/30", "2026-3", "202603",
			"2026-03-02 09:05 CST", "2026-03-02 09:05 UTC+1", "Mon, 02 Mar 2026 09:05:00 EST", "30 Feb 2026", "2026-03-02 13:05 PM", "2026-03-02 9.30 pm", "2026-03-02 9", "2 Mar 26", "2 Mai 2026",
			"25/12/2026", "Mar 2026", "2026-03-02 09:05 GMT+01", "2026-03-02T09:05[Europe/Paris]", "Mon Mar  2 09:05:00 CST 2026", "2 Mar 20260", "2026年13月1日",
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
