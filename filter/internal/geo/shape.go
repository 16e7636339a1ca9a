package geo

import (
	"cmp"
	"math"
	"slices"
)

// A Shape is some polygons, drawn with straight lines on the plane of longitude and latitude.
type Shape struct {
	polygons []polygon
	points   int
}

// A polygon is an outline and then its holes. No ring repeats its first point.
type polygon struct {
	rings [][]Point
	box   Box
}

const (
	// edgeWidth is how far off an edge a point may be and still lie on it, since decimal digits are rounded when they are
	// read. It is about a ten-thousandth of a millimetre.
	edgeWidth = 1e-12
	// mostBoxes is about how many an index files for one shape.
	mostBoxes = 32
)

func newPolygon(rings [][]Point) polygon {
	box := Box{math.Inf(1), math.Inf(-1), math.Inf(1), math.Inf(-1)}
	for _, p := range rings[0] {
		box = box.with(Box{p.Lat - edgeWidth, p.Lat + edgeWidth, p.Lon - edgeWidth, p.Lon + edgeWidth})
	}
	return polygon{rings, box}
}

// Points returns how many corners the shape has.
func (s *Shape) Points() int { return s.points }

// Holds reports whether a valid point is inside the shape or on its boundary, and how many edges and boxes it tried.
func (s *Shape) Holds(p Point) (holds bool, work int) {
	for _, g := range s.polygons {
		work++
		for _, turn := range turns {
			if at := (Point{p.Lat, p.Lon + turn}); g.box.holds(at) {
				for _, ring := range g.rings {
					work += len(ring)
				}
				if g.holds(at) {
					return true, work
				}
			}
		}
	}
	return false, work
}

func (g polygon) holds(p Point) bool {
	if inside, onEdge := locate(p, g.rings[0]); onEdge || !inside {
		return onEdge
	}
	for _, hole := range g.rings[1:] {
		if inside, onEdge := locate(p, hole); inside && !onEdge {
			return false
		}
	}
	return true
}

// locate counts the edges that lie east of p, so the ring may wind either way.
func locate(p Point, ring []Point) (inside, onEdge bool) {
	a := ring[len(ring)-1]
	for _, b := range ring {
		south, north := a, b
		if a = b; south.Lat > north.Lat {
			south, north = north, south
		}
		if p.Lat < south.Lat-edgeWidth || p.Lat > north.Lat+edgeWidth {
			continue
		}
		across, up := north.Lon-south.Lon, north.Lat-south.Lat
		// The conversions keep a processor from fusing the products, so that all sites give one answer.
		west := float64(across*(p.Lat-south.Lat)) - float64(up*(p.Lon-south.Lon))
		if math.Abs(west) <= edgeWidth*(math.Abs(across)+up) &&
			p.Lon >= min(south.Lon, north.Lon)-edgeWidth && p.Lon <= max(south.Lon, north.Lon)+edgeWidth {
			return false, true
		}
		if west > 0 && p.Lat >= south.Lat && p.Lat < north.Lat {
			inside = !inside
		}
	}
	return inside, false
}

// Boxes returns a few boxes that hold the shape between them.
func (s *Shape) Boxes() (boxes []Box) {
	westFirst := slices.SortedFunc(slices.Values(s.polygons), func(a, b polygon) int { return cmp.Compare(a.box.West, b.box.West) })
	for group := range slices.Chunk(westFirst, (len(westFirst)+mostBoxes-1)/mostBoxes) {
		box := group[0].box
		for _, g := range group {
			box = box.with(g.box)
		}
		boxes = append(boxes, box.wrapped()...)
	}
	return boxes
}
