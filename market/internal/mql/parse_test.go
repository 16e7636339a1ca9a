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
		Select: Select[Name]{Outputs: []Output[Name]{{Column: Name{Item: "customer"}}}, Where: []Condition[Name]{
			{Column: Name{Item: "make"}, Op: "=", Values: []string{"Ford"}}, {Column: Name{Item: "product"}, Op: "=", Values: []string{"mustang"}},
		}},
		Terms: Terms{Match: 200, Auction: 3, Price: 3000, Deadline: 3600 * time.Second},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for source, column := range map[string]int{
		"":                            1,
		"Get":                         4,
		"Get é where b ~ 1":           15,
		"Get a where b = null":        17,
		"Get a where b = 'c":          17,
		"Get a where (b = 1 or c = 2": 28,
		"Get a where b not = 1":       19,
		"Get a where b in ()":         19,
		"Get median(a)":               5,
		"Get a first 0":               13,
		"Get a group b":               13,
		"Have count(a)":               1,
		"Have a using all sellers":    8,
		"Get a where seller = 'x' using all sellers": 1,
		"Get a then Get b where not b < $a":          24,
		"Get a where " + strings.Repeat("(", 99):     46,
		"Get a where b = $b":                         17,
		"Get a using auction 5":                      21,
		"Get a using colour 5":                       13,
		"Get a with price = -1":                      20,
		"Get a with price = 1.005":                   20,
		"Get a with price = 1e99":                    20,
		"Get a with deadline = '1 month'":            23,
		"Get a with price = 5 and limit = 4":         7,
		"Get a with price = 5 and decay = 1":         7,
		"Have a with price = 5 and limit = 6":        8,
		"Get a then Provide b":                       7,
		"Get a with price = 1 where b = 2":           22,
		"Get a then Get b where c = $b":              28,
		"Get a with price = 99999999999999999":       20,
	} {
		_, err := Parse(source)
		if refusal, ok := errors.AsType[*wire.Error](err); !ok || refusal.Column != column {
			t.Errorf("%q: got %v, want an error at column %d", source, err, column)
		}
	}
}

func TestSpellings(t *testing.T) {
	for source, want := range map[string]string{
		"GET a.b, `c d` WHERE price <> -2.5 WITH PRICE = 30.":                                   "Get a.b, `c d` where price != -2.5 with price = 30",
		`have limit where x == "it's" with deadline = 90 s`:                                     "Provide limit where x = 'it''s' with deadline = '90 s'",
		"Get a using semantic partial evaluate 'My f'":                                          "Get a using semantic partial evaluate 'my f'",
		"Get a. then get b where b >= $A with deadline=2hr":                                     "Get a then Get b where b >= $A with deadline = '2 hr'",
		"Get a where not (b < 1 or c in (1, 'x')) and not d is null":                            "Get a where b >= 1 and c not in (1, 'x') and d is not null",
		"Get a where b = 1 or c = 2 and d between 1e-05 and 2":                                  "Get a where b = 1 or (c = 2 and d >= 1e-05 and d <= 2)",
		"Get a where b not contains 'x' and c = TRUE and d < t.e and f > '5'":                   "Get a where b not contains 'x' and c = 'true' and d < t.e and f > '5'",
		"get DISTINCT a, COUNT(*), count(t.*) group by a order by count(*) desc, a asc first 3": "Get distinct a, count(*), count(t.*) group by a order by count(*) desc, a first 3",
		"Get a using all sellers":                                                               "Get a, seller using all sellers",
		"Get distinct, count, first, order where not = 1 and or = 2 and in = 3":                 "Get `distinct`, count, first, order where `not` = 1 and or = 2 and in = 3",
	} {
		steps, err := Parse(source)
		if got := Format(steps); err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", source, got, err, want)
		}
	}
}

func TestAnyNameAndValueSurviveFormatting(t *testing.T) {
	text := rapid.String().Filter(func(s string) bool { return s != "" && s != Star && !strings.Contains(s, "\x00") })
	rapid.Check(t, func(t *rapid.T) {
		name := Name{text.Draw(t, "scope"), text.Draw(t, "item")}
		want := []Query{{Select: Select[Name]{
			Outputs: []Output[Name]{{Column: name}}, Where: []Condition[Name]{{Column: name, Op: "<=", Values: []string{text.Draw(t, "value")}}},
		}}}
		if got, err := Parse(Format(want)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s came back as %+v, %v", Format(want), got, err)
		}
	})
}

func TestAnyWordsGiveATaskOrAnError(t *testing.T) {
	words := strings.Fields("get have a . , where = $ and using match with price deadline then 1 'x' ` s - semantic or not in ( ) * count between is null group order by first distinct")
	rapid.Check(t, func(t *rapid.T) {
		source := "get " + strings.Join(rapid.SliceOf(rapid.SampledFrom(words)).Draw(t, "words"), rapid.SampledFrom([]string{"", " "}).Draw(t, "gap"))
		if steps, err := Parse(source); (err == nil) == (len(steps) == 0) {
			t.Fatalf("%q gave %v and %v", source, steps, err)
		}
	})
}
