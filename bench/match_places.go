package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
)

func init() {
	register("match-places", "50,000 circles or polygons beside 5,000, for as many matches", matchPlaces)
}

// A placeShape spells a filter that holds a share of the world about a point.
type placeShape struct {
	name   string
	source func(lat, lon, share float64) string
}

var placeShapes = []placeShape{
	{"circles", func(lat, lon, share float64) string {
		return fmt.Sprintf("distance(at.lat, at.lon, %.5f, %.5f) < %.0f", lat, lon, 2*6_371_008.8*math.Asin(math.Sqrt(share)))
	}},
	{"polygons", func(lat, lon, share float64) string {
		up := math.Sqrt(share*2*math.Pi) * 180 / math.Pi
		across := min(up/math.Cos(lat*math.Pi/180), 90)
		return fmt.Sprintf(`within(at.lat, at.lon, '{"type":"Polygon","coordinates":[[[%.4f,%.4f],[%.4f,%.4f],[%.4f,%[2]f],[%[3]f,%.4[6]f]]]}')`,
			lon-across, lat, lon, min(lat+up, 90), lon+across, max(lat-up, -90))
	}},
}

// anywhere returns a point, evenly over the globe, so the poles and longitude 180 have their share.
func anywhere(random *rand.Rand) (lat, lon float64) {
	return math.Asin(2*random.Float64()-1) * 180 / math.Pi, 360*random.Float64() - 180
}

// matchPlaces makes the shapes smaller as they get more, so that a message lies in as many of either set.
func matchPlaces(context.Context) error {
	random, messages := rand.New(rand.NewPCG(7, 8)), make([][]byte, 50_000)
	for id := range messages {
		lat, lon := anywhere(random)
		messages[id] = fmt.Appendf(nil, `{"id":%d,"sent":"2026-03-01T10:00:00Z","kind":"ferry","speed":12.5,"at":{"lat":%.5f,"lon":%.5f}}`, id, lat, lon)
	}
	for _, shape := range placeShapes {
		for _, wanted := range []float64{1, 10} {
			var contenders []func() (float64, error)
			var matches []int
			for _, n := range []int{5000, 50_000} {
				ix, err := newMatchIndex(n, func(int) string {
					lat, lon := anywhere(random)
					return shape.source(lat, lon, wanted/float64(n))
				})
				if err != nil {
					return err
				}
				mean, err := meanMatches(ix, messages[:5000])
				if err != nil {
					return err
				}
				contenders, matches = append(contenders, matchTime(ix.match, messages)), append(matches, mean)
			}
			runtime.GC()
			times, err := inTurns(matchRounds, contenders...)
			if err != nil {
				return err
			}
			fmt.Printf("%s: 5,000 have %d matches in %.0f ns; 50,000 have %d in %.0f ns\n", shape.name, matches[0], times[0], matches[1], times[1])
			atMost("  time of 50,000 over that of 5,000", times[1]/times[0], 2)
		}
	}
	return nil
}
