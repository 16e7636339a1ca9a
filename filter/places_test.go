package filter_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func readData(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(testkit.Data(t, name))
	testkit.Must(t, err)
	return data
}

// regions indexes a filter for each feature of a map, and returns a function that names those which hold a message's place.
func regions(t *testing.T, file string) func(m filter.Message) []string {
	t.Helper()
	var collection struct {
		Features []struct {
			Properties struct{ Name string }
			Geometry   json.RawMessage
		}
	}
	testkit.Must(t, json.Unmarshal(readData(t, file), &collection))
	ix, filters := filter.NewIndex[string](filter.Limits{}), map[string]*filter.Filter{}
	for _, feature := range collection.Features {
		f, err := filter.Parse(fmt.Sprintf("within(latitude, longitude, '%s')", feature.Geometry))
		testkit.Must(t, err)
		ix.Add(f, feature.Properties.Name)
		filters[feature.Properties.Name] = parse(t, f.Canonical())
	}
	matcher := ix.NewMatcher()
	return func(m filter.Message) []string {
		names, err := matcher.Match(m)
		testkit.Must(t, err)
		for name, f := range filters {
			if alone, _ := f.Match(m); alone != slices.Contains(names, name) {
				t.Errorf("%s in %s: the index says %v", m.Payload, name, !alone)
			}
		}
		return slices.Sorted(slices.Values(names))
	}
}

func place(lat, lon float64) filter.Message {
	return payload(fmt.Sprintf(`{"latitude":%v,"longitude":%v}`, lat, lon))
}

func TestAirportsByState(t *testing.T) {
	t.Parallel()
	statesOf, counts := regions(t, "geo/us-states.geojson"), map[string]int{}
	for line := range bytes.Lines(readData(t, "events/airports.jsonl")) {
		for _, state := range statesOf(filter.Message{Payload: line}) {
			counts[state]++
		}
	}
	if counts["Colorado"] != 49 || counts["Hawaii"] != 10 {
		t.Errorf("Colorado has %d airports and Hawaii %d, want 49 and 10", counts["Colorado"], counts["Hawaii"])
	}
}

func TestCountriesWithHolesAndAcrossLongitude180(t *testing.T) {
	t.Parallel()
	countriesOf := regions(t, "geo/countries.geojson")
	for at, want := range map[[2]float64]string{
		{-29.5, 28.3}: "[Lesotho]", {-29.1, 26.2}: "[South Africa]", {-28.955596612261711, 28.978262566857243}: "[Lesotho South Africa]",
		{-17.8, 178}: "[Fiji]", {-16.3, 179.95}: "[Fiji]", {-16.3, -179.95}: "[Fiji]", {-16.3, 180}: "[Fiji]", {-16.3, -180}: "[Fiji]",
		{-16.3, -179}: "[]", {-16.3, 0}: "[]", {67, 180}: "[Russia]", {67, -175}: "[Russia]", {-90, 0}: "[Antarctica]", {-89, -180}: "[Antarctica]", {90, 0}: "[]",
	} {
		if got := fmt.Sprint(countriesOf(place(at[0], at[1]))); got != want {
			t.Errorf("%v is in %s, want %s", at, got, want)
		}
	}
}

func TestShapes(t *testing.T) {
	const triangle = `{"type":"Polygon","coordinates":[[[0,0],[3,1],[0,1],[0,0]]]}`
	for _, c := range []struct {
		shape   string
		in, out [][2]float64
	}{
		{triangle, [][2]float64{{0.1, 0.3}, {0.7, 2.1}, {0, 0}, {1, 3}, {1, 2}, {0.5, 0}}, [][2]float64{{0.1, 0.300001}, {1, 3.1}, {1, -1}, {0, -1}, {0, 1}}},
		{`{"type":"Polygon","coordinates":[[[0,0,9],[0,1,9],[3,1,9]]]}`, [][2]float64{{0.1, 0.3}, {0.5, 1}}, [][2]float64{{0.5, 2}}},
		{`{"type":"FeatureCollection","features":[{"type":"Feature","geometry":null},{"type":"Feature","geometry":` + triangle + `}]}`, [][2]float64{{0.5, 1}}, [][2]float64{{0.5, 2}}},
		{`{"type":"Polygon","coordinates":[[[170,0],[190,0],[190,9],[170,9]]]}`, [][2]float64{{1, 175}, {1, -175}, {1, -170}, {1, -180}}, [][2]float64{{1, 0}, {1, -169}}},
		{`{"type":"Polygon","coordinates":[[[170,0],[180,0],[180,9],[170,9]]]}`, [][2]float64{{1, 180}, {1, -180}}, [][2]float64{{1, -179.9}}},
	} {
		for i, at := range slices.Concat(c.in, c.out) {
			check(t, "within(latitude, longitude, '"+c.shape+"')", place(at[0], at[1]), i < len(c.in))
			check(t, "within(latitude, longitude, "+c.shape+" ) && true", place(at[0], at[1]), i < len(c.in))
			for _, held := range []string{c.shape, fmt.Sprintf("%q", c.shape)} {
				check(t, fmt.Sprintf("within(%v, %v, area)", at[0], at[1]), payload(`{"area":`+held+`}`), i < len(c.in))
			}
		}
	}
}

// TestTheIndexMissesNoCircle favours the poles and longitude 180, and circles whose edge runs through a point.
func TestTheIndexMissesNoCircle(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	degrees := func(most float64) float64 {
		near := []float64{0, 1e-7, 0.01, 3, 2 * most}[random.IntN(5)] * random.Float64()
		return (most - near) * float64(1-2*random.IntN(2))
	}
	points := make([][2]float64, 300)
	for i := range points {
		points[i] = [2]float64{degrees(90), degrees(180)}
	}
	ix := filter.NewIndex[int](filter.Limits{})
	var circles [][3]float64
	var filters []*filter.Filter
	for i, edge := range points {
		lat, lon := degrees(90), degrees(180)
		if i%2 == 0 {
			lat = edge[0]
		}
		metres := metresBetween(lat, lon, edge[0], edge[1])
		circles, filters = append(circles, [3]float64{lat, lon, metres}), append(filters, parse(t, fmt.Sprintf("distance(latitude, longitude, %v, %v) <= %v", lat, lon, metres)))
		ix.Add(filters[i], i)
	}
	matcher := ix.NewMatcher()
	for _, at := range points {
		m := place(at[0], at[1])
		got, err := matcher.Match(m)
		testkit.Must(t, err)
		for i, c := range circles {
			alone, _ := filters[i].Match(m)
			beyond := metresBetween(c[0], c[1], at[0], at[1]) - c[2]
			if alone != slices.Contains(got, i) || alone != (beyond < 0) && math.Abs(beyond) > 1e-6+1e-7*c[2] {
				t.Fatalf("%s on %v, which is %v m beyond its edge: alone %v, in the index %v", filters[i], at, beyond, alone, slices.Contains(got, i))
			}
		}
	}
}

func TestPlacesAndNetworksAreLookedUp(t *testing.T) {
	ix := filter.NewIndex[int](filter.Limits{})
	for i := range 2000 {
		lat, lon := float64(i/50), float64(i%50)
		ix.Add(parse(t, fmt.Sprintf("distance(at[1], at[0], %v, %v) < 5000", lat, lon)), i)
		ix.Add(parse(t, fmt.Sprintf(`within(at[1], at[0], '{"type":"Polygon","coordinates":[[[%v,%v],[%[1]v.5,%[2]v],[%[1]v,%[2]v.5]]]}')`, lon, lat)), i)
		ix.Add(parse(t, fmt.Sprintf(`cidr(ip, "10.%d.%d.0/24")`, i/50, i%50)), i)
		ix.Add(parse(t, fmt.Sprintf(`$time in unix(%d)..unix(%[1]d.5)`, noon.Unix()+int64(i-107))), i)
	}
	matcher := ix.NewMatcher()
	matcher.Share(func(int) string { return "one payer" })
	m := filter.Message{Payload: []byte(`{"at":[7.01,2.01],"ip":"10.2.7.9"}`), Time: noon}
	got, err := matcher.Match(m)
	if !slices.Equal(got, []int{107, 107, 107, 107}) || err != nil || matcher.Overspent() > -900 {
		t.Errorf("got %v, %v, with %d steps over what the message earned", got, err, matcher.Overspent())
	}
	if allocations := testing.AllocsPerRun(10, func() { _, _ = matcher.Match(m) }); allocations > 0 {
		t.Errorf("a match allocates %v times", allocations)
	}
}
