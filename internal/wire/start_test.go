package wire

import "testing"

func TestWhenReadsLengthsAndTimes(t *testing.T) {
	for text, want := range map[string]string{
		"90m": "1h30m0s", "7d": "168h0m0s", "1.5d": "36h0m0s", "1d12h": "36h0m0s", "0s": "0s",
		"2026-01-31":                  "2026-01-31T00:00:00Z",
		"2026-01-31 09:30":            "2026-01-31T09:30:00Z",
		"2026-01-31T09:30:00.5+02:00": "2026-01-31T07:30:00.5Z",
		"2026-01-31t09:30:00z":        "2026-01-31T09:30:00Z",
		"0001-01-01":                  "1970-01-01T00:00:00Z",
		"":                            "", "7": "", "d": "", "-1h": "", "-1d": "", "1h2y": "", "999999d": "", "31/01/2026": "", "2026-02-30": "",
	} {
		var w When
		if err := w.UnmarshalText([]byte(text)); (err != nil) != (want == "") || err == nil && w.String() != want {
			t.Errorf("%q is %v, %v; want %q", text, w, err, want)
		}
	}
}
