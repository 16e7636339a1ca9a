package seen

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func warnings(t *testing.T, c *Catalogue, source string) string {
	t.Helper()
	f, err := filter.Parse(source)
	testkit.Must(t, err)
	return strings.Join(c.Warnings(f), "\n")
}

func TestWarnings(t *testing.T) {
	c := New(filter.Limits{})
	if got := warnings(t, c, "delay > 1"); got != "" {
		t.Errorf("with no traffic: %s", got)
	}
	c.Add(filter.Message{Payload: []byte(`{"delay":5,"zip":"01234","tags":["a"],"properties":{"mag":4},"felt":null,"total":"25","sec":1772452800,"ms":1772452800000,"at":"2026/03/02","mixed":1}`)}, 1)
	c.Add(filter.Message{Payload: []byte(`{"mixed":"one"}`), Header: filter.NewHeader(map[string][]string{"X-Count": {"7"}})}, 1)
	c.Add(filter.Message{Payload: []byte(`<job><weight>9.5</weight><city>Cork</city></job>`)}, 1)
	for source, want := range map[string]string{
		`dealy > 30`:                       "dealy has never been seen (messages sampled: 3); did you mean delay?",
		`Delay > 30`:                       "did you mean delay?",
		`mag > 4`:                          "did you mean properties.mag?",
		`$header["X-Cuont"] > 1`:           `did you mean $header["x-count"]?`,
		`altitude > 4`:                     "(messages sampled: 3)",
		`zip == 1234`:                      `zip is compared with a number, but has always been a string, such as "01234"; put the value in quotes`,
		`delay == "5"`:                     "such as 5; drop the quotes",
		`job.city > 1`:                     "put the value in quotes",
		`tags == "a"`:                      "write VALUE in tags",
		`delay in [5, "5"] || mixed == 1`:  "",
		`"a" in tags && has(properties)`:   "",
		`felt > 1 && tags[20] == "a"`:      "",
		`job.weight < 10 || $ce.id == "1"`: "",
		`$header["x-count"] == 7`:          "",
		`total > 100`:                      `total has always been a string, such as "25"; a string is no number, so write number(total)`,
		`total > "100"`:                    "write number(total) > 100",
		`total * 2 > 100`:                  "write number(total)",
		`distance(total, delay, 1, 2) < 9`: "write number(total)",
		`distance(sec, delay, 1, 2) < 9`:   "with each latitude first",
		`date(sec) > date("2026-01-01")`:   "write unix(sec)",
		`date(ms) > date("2026-01-01")`:    "write unixMilli(ms)",
		`unix(ms) > date("2026-01-01")`:    "write unixMilli(ms)",
		`unixMilli(sec) > $time`:           "unixMilli makes that 1970-01-21; write unix(sec)",
		`unix(at) > $time`:                 "write date(at) for text",
		`cidr(at, "10.0.0.0/8")`:           `a network such as "10.0.0.0/8"`,
		`zip == "1" && zip == "2"`:         "join them with ||",
		`number(total) > 100 && unix(sec) < $time && unixMilli(ms) > date(at) && zip >= "01000" && abs(mixed) > 1`: "",
	} {
		if got := warnings(t, c, source); !strings.HasSuffix(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", source, got, want)
		}
	}
}

func TestFields(t *testing.T) {
	c := New(filter.Limits{})
	var recent []filter.Message
	for _, payload := range []string{`{"rare":true}`, `{"n":1}`, `{"n":"x"}`, `{"n":1}`, `{"broken`} {
		recent = append(recent, filter.Message{Payload: []byte(payload)})
		c.Add(recent[len(recent)-1], 1)
	}
	if got := fmt.Sprint(c.Fields(recent[1:])); !strings.HasSuffix(got, `{n [number string] 0.75 [1 "x"]} {rare [boolean] 0.25 [true]}]`) {
		t.Error(got)
	}
}

func TestIDsAsKeysDoNotGrowTheCatalogue(t *testing.T) {
	c := New(filter.Limits{})
	for i := range 5 * maxFields {
		c.Add(filter.Message{Payload: fmt.Appendf(nil, `{"kind":"a","k%d":{"n":1}}`, i)}, 1)
	}
	if len(c.entries) > maxFields || len(c.containers) > 4*maxFields {
		t.Errorf("%d entries, %d containers", len(c.entries), len(c.containers))
	}
	if got := warnings(t, c, "k7.n == 1 && kind == 1"); strings.Contains(got, "never") || !strings.Contains(got, "kind is compared") {
		t.Error(got)
	}
}
