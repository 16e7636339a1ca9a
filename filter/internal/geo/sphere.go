// Package geo measures distances on the earth, and tests points against GeoJSON polygons. Angles are in degrees.
package geo

import "math"

const (
	// earthRadius is the mean one, in metres.
	earthRadius = 6_371_008.8
	radian      = math.Pi / 180
)

// A Point is a place on the earth.
type Point struct{ Lat, Lon float64 }

// Valid reports whether the latitude is within ±90, and the longitude within ±180.
func (p Point) Valid() bool { return math.Abs(p.Lat) <= 90 && math.Abs(p.Lon) <= 180 }

// A Box holds its edges, and does not cross longitude 180.
type Box struct{ South, North, West, East float64 }

func (b Box) holds(p Point) bool {
	return p.Lat >= b.South && p.Lat <= b.North && p.Lon >= b.West && p.Lon <= b.East
}

func (b Box) with(c Box) Box {
	return Box{min(b.South, c.South), max(b.North, c.North), min(b.West, c.West), max(b.East, c.East)}
}

// wrapped returns the boxes that hold the same places as one that may run past longitude 180.
func (b Box) wrapped() (boxes []Box) {
	if b.East-b.West >= 360 {
		return []Box{{b.South, b.North, -180, 180}}
	}
	for _, turn := range turns {
		if west, east := max(b.West+turn, -180), min(b.East+turn, 180); west <= east {
			boxes = append(boxes, Box{b.South, b.North, west, east})
		}
	}
	return boxes
}

// turns are what may be added to a longitude without moving it.
var turns = [...]float64{0, 360, -360}

// Distance returns the metres between two valid points, along a great circle.
func Distance(a, b Point) float64 {
	across := math.Abs(a.Lon - b.Lon)
	north, east := math.Sin((a.Lat-b.Lat)*radian/2), math.Sin(min(across, 360-across)*radian/2)
	haversine := north*north + breadth(a.Lat)*breadth(b.Lat)*east*east
	return 2 * earthRadius * math.Asin(math.Sqrt(min(haversine, 1)))
}

// breadth is the cosine of a latitude, and exactly 0 at a pole.
func breadth(lat float64) float64 { return math.Sin((90 - math.Abs(lat)) * radian) }

// A Circle holds the points up to so many metres from its centre.
type Circle struct {
	Centre Point
	Metres float64
}

// padded is a length with room for all that Distance can lose by rounding, which is most near the far side of the earth.
func padded(metres float64) float64 { return max(metres, 0)*(1+1e-6) + 1e-5 }

// Boxes returns one or two boxes that hold the circle between them.
func (c Circle) Boxes() []Box {
	angle := padded(c.Metres) / earthRadius
	box := Box{c.Centre.Lat - angle/radian, c.Centre.Lat + angle/radian, -180, 180}
	if box.South > -90 && box.North < 90 { // or it goes round a pole
		half := math.Asin(min(math.Sin(angle)/breadth(c.Centre.Lat), 1)) / radian
		box.West, box.East = c.Centre.Lon-half, c.Centre.Lon+half
	}
	return box.wrapped()
}

// Inside reports whether c surely lies within outer, and off its edge.
func (c Circle) Inside(outer Circle) bool {
	return padded(Distance(c.Centre, outer.Centre)+max(c.Metres, 0)) < outer.Metres
}
