package mql

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestCheck08MQL(t *testing.T) {
	got, err := Parse(`Get customer where make = 'Ford' and product = 'mustang' using match "2" auction "3" with price = "30" and deadline = "1 hr"`)
	testkit.Must(t, err)
	want := []Query{{
		Outputs: []Name{{Item: "customer"}},
		Where:   []Condition{{Name: Name{Item: "make"}, Op: "=", Value: "Ford"}, {Name: Name{Item: "product"}, Op: "=", Value: "mustang"}},
		Terms:   Terms{Match: 200, Auction: 3, Price: 3000, Deadline: 3600 * time.Second},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for source, column := range map[string]int{
		"":                                     1,
		"Get":                                  4,
		"Get é where b ~ 1":                    15,
		"Get a where b = c":                    17,
		"Get a where b = 'c":                   17,
		"Get a where b = 1 or c = 2":           19,
		"Get a where b = $b":                   17,
		"Get a using auction 5":                21,
		"Get a using colour 5":                 13,
		"Get a with price = -1":                20,
		"Get a with price = 1.005":             20,
		"Get a with price = 1e99":              21,
		"Get a with deadline = '1 week'":       23,
		"Get a with price = 5 and limit = 4":   7,
		"Get a with price = 5 and decay = 1":   7,
		"Have a with price = 5 and limit = 6":  8,
		"Get a then Provide b":                 7,
		"Get a with price = 1 where b = 2":     22,
		"Get a then Get b where c = $b":        28,
		"Get a with price = 99999999999999999": 20,
	} {
		_, err := Parse(source)
		if refusal, ok := errors.AsType[*wire.Error](err); !ok || refusal.Column != column {
			t.Errorf("%q: got %v, want an error at column %d", source, err, column)
		}
	}
}

func TestSpellings(t *testing.T) {
	for source, want := range map[string]string{
		"GET a.b, `c d` WHERE price <> -2.5 WITH PRICE = 30.": "Get a.b, `c d` where price != -2.5 with price = 30",
		`have limit where x == "it's" with deadline = 90 s`:   "Provide limit where x = 'it''s' with deadline = '90 s'",
		"Get a using semantic partial evaluate 'My f'":        "Get a using semantic partial evaluate 'my f'",
		"Get a. then get b where b >= $A with deadline=2hr":   "Get a then Get b where b >= $A with deadline = '2 hr'",
	} {
		steps, err := Parse(source)
		if got := Format(steps); err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", source, got, err, want)
		}
	}
}

func TestAnyNameAndValueSurviveFormatting(t *testing.T) {
	text := rapid.String().Filter(func(s string) bool { return s != "" && !strings.Contains(s, "\x00") })
	rapid.Check(t, func(t *rapid.T) {
		name := Name{text.Draw(t, "scope"), text.Draw(t, "item")}
		want := []Query{{Outputs: []Name{name}, Where: []Condition{{Name: name, Op: "<=", Value: text.Draw(t, "value")}}}}
		if got, err := Parse(Format(want)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s came back as %+v, %v", Format(want), got, err)
		}
	})
}

func TestAnyWordsGiveATaskOrAnError(t *testing.T) {
	words := strings.Fields("get have a . , where = $ and using match with price deadline then 1 'x' ` s - semantic")
	rapid.Check(t, func(t *rapid.T) {
		source := "get " + strings.Join(rapid.SliceOf(rapid.SampledFrom(words)).Draw(t, "words"), rapid.SampledFrom([]string{"", " "}).Draw(t, "gap"))
		if steps, err := Parse(source); (err == nil) == (len(steps) == 0) {
			t.Fatalf("%q gave %v and %v", source, steps, err)
		}
	})
}
