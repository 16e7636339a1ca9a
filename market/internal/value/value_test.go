package value

import (
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestNumbersSortAndAddAsFractionsDo(t *testing.T) {
	number := rapid.StringMatching(`-?[0-9]{1,22}(\.[019]{1,4})?(e-?[0-9])?`)
	rapid.Check(t, func(t *rapid.T) {
		x, y := number.Draw(t, "x"), number.Draw(t, "y")
		a, _ := new(big.Rat).SetString(x)
		b, _ := new(big.Rat).SetString(y)
		keyX, _ := numberKey(x)
		keyY, _ := numberKey(y)
		if strings.Compare(keyX, keyY) != a.Cmp(b) {
			t.Fatalf("%s and %s are in the wrong order", x, y)
		}
		var sum Sum
		if sum.Add(json.Number(x)) != nil || sum.Add(json.Number(y)) != nil {
			t.Fatalf("%s and %s were not added", x, y)
		}
		if got, _ := new(big.Rat).SetString(string(sum.Total())); got.Cmp(a.Add(a, b)) != 0 {
			t.Fatalf("%s + %s = %s", x, y, sum.Total())
		}
	})
}

// Each list rises, and "=" parts the spellings of one value.
func TestEachTypeHasItsOwnOrder(t *testing.T) {
	for kind, rising := range map[*Type][]string{
		Number:                           {"-Infinity", "-10", "-1.01", "-1=-1.0", "0=-0=0.00", "1e-05=0.00001", "9", "10=1e1=+10", "Infinity", "NaN"},
		Time:                             {"-infinity", "1066-10-14", "2026-01-01=2026/1/1=2026-01-01 01:00+01", "2026-01-01 00:00:00.000000001", "infinity"},
		{Kind: wire.ColumnBoolean}:       {"false=F=0=no", "true=t=1=ON"},
		{Kind: wire.ColumnClock}:         {"0:00", "9:30=09:30:00.000", "10:00", "24:00:00"},
		{Kind: wire.ColumnInterval}:      {"-1 days +02:00:00=-22 hours", "90 min=1.5 hours=01:30", "1 day=24:00:00", "1 mon=30 days", "1 year=12 months"},
		{Kind: wire.ColumnUUID}:          {"{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}=a0eebc999c0b4ef8bb6d6bb9bd380a11", "b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
		{wire.ColumnEnum, "", sizes}:     {"small=SMALL", "large"},
		{wire.ColumnText, "nocase", nil}: {"a=A", "b", "Ö", "ö"},
	} {
		previous := ""
		for _, spellings := range rising {
			first, err := kind.Key(strings.Split(spellings, "=")[0])
			testkit.Must(t, err)
			for spelling := range strings.SplitSeq(spellings, "=") {
				if key, err := kind.Key(spelling); err != nil || key != first || key <= previous {
					t.Errorf("%s %q is out of place: %v", kind.Kind, spelling, err)
				}
			}
			previous = first
		}
	}
	for kind, bad := range map[*Type][]string{
		Number: {"", "-", ".", "1e", "1e9999", "1,5", "0x10"}, Time: {"03/04/2026", "2026"}, {Kind: wire.ColumnClock}: {"25:00", "9", "9:30 pm"},
		{Kind: wire.ColumnInterval}: {"", "5", "1.5 years", "3 fortnights", "99999999999999 days"}, Other: {"1"},
	} {
		for _, literal := range bad {
			if _, err := kind.Literal(literal); err == nil {
				t.Errorf("%q was read as a %s", literal, kind.Kind)
			}
		}
	}
}

var sizes = []string{"small", "large"}

func TestAnAverageKeepsItsDigits(t *testing.T) {
	for total, want := range map[string]string{"1": "0.33333333333333333", "-6": "-2", "0": "0", "3e-30": "0." + strings.Repeat("0", 29) + "1", "3e20": "1" + strings.Repeat("0", 20)} {
		var sum Sum
		testkit.Must(t, sum.Add(total))
		if got := fmt.Sprint(sum.Over(3)); got != want {
			t.Errorf("a third of %s is %s, want %s", total, got, want)
		}
	}
}
