package strictyaml_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/internal/wire/strictyaml"
)

type link struct {
	Name string
	Cost time.Duration `yaml:"cost"`
}

type config struct {
	Retain time.Duration
	Own    link `yaml:",inline"`
	Links  []*link
	Costs  map[string]time.Duration `yaml:"domain_costs"`
}

func TestEveryLengthOfTimeMayBeInDays(t *testing.T) {
	const day = 24 * time.Hour
	var got config
	err := strictyaml.NewDecoder([]byte(`
retain: &week 7d
name: *week
cost: 0
links: [&first {name: 1d, cost: 1d12h}, {<<: *first, name: b}, {cost: *week}, {cost: }]
domain_costs: {eu: 2 days}
`)).Decode(&got)
	want := config{7 * day, link{"7d", 0}, []*link{{"1d", 36 * time.Hour}, {"b", 36 * time.Hour}, {"", 7 * day}, {}}, map[string]time.Duration{"eu": 2 * day}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for text, want := range map[string]string{
		"name: a\nretain: 7":         `line 2: "7" is not a length of time`,
		"retain: 1d\n\nretian: 1d":   "line 3: field retian not found",
		"links: &a [{cost: 1d}, *a]": "cannot unmarshal",
	} {
		if err := strictyaml.NewDecoder([]byte(text)).Decode(new(config)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
