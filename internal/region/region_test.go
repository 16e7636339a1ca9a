package region

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func regionOf(t *testing.T, source string) *Region {
	t.Helper()
	f, err := filter.Parse(source)
	testkit.Must(t, err)
	return Of(f)
}

func TestTermsOnOneAxisBecomeOneAtom(t *testing.T) {
	for source, want := range map[string]string{
		"n >= 1 && n < 5":                "n >= 1 && n < 5",
		"n < 1 || n > 5":                 "(n < 1 || n > 5)",
		"n < 3 || n >= 3":                "(n < 0 || n >= 0)",
		"n != 1 && n != 2":               "n not in [1, 2]",
		`s == "b" || s == "a"`:           `s in ["a", "b"]`,
		"!(n in 2..4) && n > 0 && n < 3": "n > 0 && n < 2",
		"!ok":                            "ok == false",
	} {
		r := regionOf(t, source)
		if len(r.Atoms) != 1 || !r.Atoms[0].Required || Spell(r.Atoms[0].Axis, r.Atoms[0].Set) != want {
			t.Errorf("%s: got %+v, want %s", source, r.Atoms, want)
		}
	}
}

func TestAtomsBeyondTheLimitAreNeverTakenForTrue(t *testing.T) {
	var terms []string
	for i := range MaxAtoms + 1 {
		terms = append(terms, fmt.Sprintf("f%d == 1", i))
	}
	if verdict, _ := regionOf(t, strings.Join(terms, " && ")).Judge(State{Yes: ^uint64(0)}); verdict != Maybe {
		t.Errorf("got %v", verdict)
	}
	if verdict, _ := regionOf(t, strings.Join(terms, " || ")).Judge(State{No: ^uint64(0)}); verdict != Maybe {
		t.Errorf("got %v", verdict)
	}
}
