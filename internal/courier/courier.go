// Package courier makes up the jobs of a courier firm, and two crowds that want them, for the demo and for tests.
package courier

import (
	"fmt"
	"math/rand/v2"
)

var countries = []struct {
	code   string
	cities []string
}{
	{"IE", []string{"Dublin", "Cork", "Galway"}},
	{"FR", []string{"Paris", "Lyon", "Nantes"}},
	{"DE", []string{"Berlin", "Köln", "Hamburg"}},
	{"ES", []string{"Madrid", "Bilbao", "Sevilla"}},
}

// Job returns the JSON of a random job with the given number.
func Job(r *rand.Rand, number int) []byte {
	country := countries[r.IntN(len(countries))]
	return fmt.Appendf(nil, `{"job_id":%d,"country":%q,"city":%q,"days":%d,"weight":%.1f,"hours":%d}`,
		number, country.code, country.cities[r.IntN(len(country.cities))], 1+r.IntN(5), 0.1+r.ExpFloat64()*12, 1+r.IntN(8))
}

// Continental returns the filters of couriers who go by where a job is bound, and by the days that it allows.
func Continental() []string {
	var filters []string
	for _, country := range countries[:2] {
		filters = append(filters, fmt.Sprintf("country == %q", country.code))
		for _, city := range country.cities[:2] {
			filters = append(filters, fmt.Sprintf("country == %q && city == %q", country.code, city))
		}
		for _, days := range []string{"days <= 2", "days <= 2", "days > 2"} {
			filters = append(filters, fmt.Sprintf("country == %q && city == %q && %s", country.code, country.cities[0], days))
		}
	}
	return filters
}

// Metropolitan returns the filters of couriers who go by what a job weighs, and by the hours that it allows.
func Metropolitan() []string {
	var filters []string
	for _, weight := range []string{"weight < 10", "weight >= 10 && weight < 30"} {
		for _, hours := range []string{"", "", " && hours <= 2", " && hours <= 2", " && hours > 2"} {
			filters = append(filters, weight+hours)
		}
	}
	return append(filters, "weight >= 30")
}
