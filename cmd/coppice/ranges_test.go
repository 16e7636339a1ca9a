package main

import "testing"

func TestRangeFlags(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{"5": "5", "0.5..2": "0.5..2", "0..0": "0..0", "3..2": "", "-1": "", "NaN": "", "1..Inf": "", "..2": ""} {
		price := priceFlag()
		if err := price.Set(text); (err != nil) != (want == "") || err == nil && price.String() != want {
			t.Errorf("--price %s is %v, %v", text, &price, err)
		}
	}
	for text, want := range map[string]string{"1s": "1s", "0..1.5s": "0s..1.5s", "2s..1s": "", "5": "", "-1s": ""} {
		delay := delayFlag()
		if err := delay.Set(text); (err != nil) != (want == "") || err == nil && delay.String() != want {
			t.Errorf("--delay %s is %v, %v", text, &delay, err)
		}
	}
}
