package geo

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
)

// object is any GeoJSON object.
type object struct {
	Type        string          `json:"type"`
	Coordinates json.RawMessage `json:"coordinates"`
	Geometry    *object         `json:"geometry"`
	Geometries  []object        `json:"geometries"`
	Features    []object        `json:"features"`
}

// Parse reads a GeoJSON Polygon or MultiPolygon, or a Feature or collection of them.
func Parse(text string) (*Shape, error) {
	var root object
	if err := json.Unmarshal([]byte(text), &root); err != nil {
		if _, broken := errors.AsType[*json.SyntaxError](err); broken {
			return nil, fmt.Errorf("it is not JSON: %w", err)
		}
		return nil, errors.New("it is not a GeoJSON object")
	}
	s := new(Shape)
	if err := s.add(root); err != nil {
		return nil, err
	}
	if len(s.polygons) == 0 {
		return nil, errors.New("it has no polygon")
	}
	return s, nil
}

func (s *Shape) add(o object) (err error) {
	var polygons [][][][]*float64 // a null would pass for 0
	var parts []object
	switch o.Type {
	case "Polygon":
		polygons = make([][][][]*float64, 1)
		err = json.Unmarshal(o.Coordinates, &polygons[0])
	case "MultiPolygon":
		err = json.Unmarshal(o.Coordinates, &polygons)
	case "Feature":
		if o.Geometry != nil {
			parts = []object{*o.Geometry}
		}
	case "FeatureCollection":
		parts = o.Features
	case "GeometryCollection":
		parts = o.Geometries
	default:
		return fmt.Errorf("its type is %.40q, not Polygon or MultiPolygon", o.Type)
	}
	if err != nil {
		return fmt.Errorf("its coordinates are not nested as those of a %s are", o.Type)
	}
	for i := 0; i < len(polygons) && err == nil; i++ {
		err = s.addPolygon(polygons[i])
	}
	for i := 0; i < len(parts) && err == nil; i++ {
		err = s.add(parts[i])
	}
	return err
}

func (s *Shape) addPolygon(coordinates [][][]*float64) error {
	// Maps that scroll give longitudes past 180, and projected outlines overshoot a pole by a hair.
	const mostLon, mostLat = 360, 90.000001
	rings := make([][]Point, len(coordinates))
	for i, positions := range coordinates {
		for _, position := range positions {
			if len(position) < 2 || position[0] == nil || position[1] == nil {
				return errors.New("a position is not [longitude, latitude]")
			}
			p := Point{Lat: *position[1], Lon: *position[0]}
			if math.Abs(p.Lat) > mostLat || math.Abs(p.Lon) > mostLon {
				return fmt.Errorf("[%v, %v] is not a longitude and then a latitude, in degrees", p.Lon, p.Lat)
			}
			rings[i] = append(rings[i], p)
		}
		for len(rings[i]) > 1 && rings[i][0] == rings[i][len(rings[i])-1] {
			rings[i] = rings[i][:len(rings[i])-1]
		}
		if s.points += len(rings[i]); len(rings[i]) < 3 {
			return errors.New("a ring has fewer than three corners")
		}
	}
	if len(rings) > 0 {
		s.polygons = append(s.polygons, newPolygon(rings))
	}
	return nil
}

// String returns the shape as GeoJSON, with nothing but its corners.
func (s *Shape) String() string {
	out := []byte(`{"type":"MultiPolygon","coordinates":[`)
	closeList := func() { out = append(out[:len(out)-1], "],"...) }
	for _, g := range s.polygons {
		out = append(out, '[')
		for _, ring := range g.rings {
			out = append(out, '[')
			for i := range len(ring) + 1 {
				out = append(strconv.AppendFloat(append(out, '['), ring[i%len(ring)].Lon, 'g', -1, 64), ',')
				out = append(strconv.AppendFloat(out, ring[i%len(ring)].Lat, 'g', -1, 64), "],"...)
			}
			closeList()
		}
		closeList()
	}
	return string(out[:len(out)-1]) + "]}"
}
