package main

import (
	"encoding/json"
	"testing"
)

func TestMarketCSVIsNeverAFormula(t *testing.T) {
	for want, row := range map[string][]any{
		"'=1+1,'+1,'-A1,'@SUM(A1)\n":         {"=1+1", "+1", "-A1", "@SUM(A1)"},
		"' =1,\"'\t=1\",\"'\r=1\",'＝1\n":     {" =1", "\t=1", "\r=1", "＝1"},
		"\"a;=1\",\"a,=1\",\"\"\"=1\"\"\"\n": {"a;=1", "a,=1", `"=1"`},
		"-5,-2.5,a=b,,\"\"\n":                {json.Number("-5"), "-2.5", "a=b", nil, ""},
		"\"\"\n":                             {nil},
	} {
		if got := marketCSVLine(row, false, false); got != want {
			t.Errorf("%q became %q, want %q", row, got, want)
		}
	}
	if got := marketCSVLine([]any{"=1", "\x1b[2J"}, true, true); got != "=1,\\x1b[2J\n" {
		t.Errorf("raw text on a terminal became %q", got)
	}
}
