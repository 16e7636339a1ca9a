package filter_test

import (
	"fmt"
	"log"

	"github.com/coppice-mq/coppice/filter"
)

func ExampleParse() {
	_, err := filter.Parse(`origin == SFO`)
	fmt.Println(err)

	late, _ := filter.Parse(`origin == "SFO" && delay > 30`)
	fmt.Println(late.Match(filter.Message{Payload: []byte(`{"origin":"SFO","delay":45}`)}))
	// Output:
	// column 11: SFO has no quotes, so it would be read as a field; write "SFO" for the text, or `SFO` if you do mean a field
	// true <nil>
}

func ExampleIndex() {
	index := filter.NewIndex[string](filter.Limits{})
	for courier, src := range map[string]string{"bicycle": `job.kg < 10`, "van": `job.kg in 10..500`} {
		f, err := filter.Parse(src)
		if err != nil {
			log.Fatal(err)
		}
		index.Add(f, courier)
	}
	fmt.Println(index.NewMatcher().Match(filter.Message{Payload: []byte(`<job><kg>9.5</kg></job>`)}))
	// Output: [bicycle] <nil>
}
