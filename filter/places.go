package filter

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter/internal/geo"
)

// The functions of places, and the boxes by which the index looks them up.

const (
	distanceSteps = 8
	// shapeSteps is what it costs to read a byte of a shape that the message holds.
	shapeSteps   = 6
	edgesPerStep = 4
)

var (
	distance = &function{
		name: "distance", result: Number, callAll: (*evaluator).distance, prepare: (*parser).checkPoints,
		takes: []parameter{{"lat1", numeric}, {"lon1", numeric}, {"lat2", numeric}, {"lon2", numeric}},
	}
	within = &function{
		name: "within", result: Bool, callAll: (*evaluator).within, prepare: (*parser).readShape,
		takes: []parameter{{"lat", numeric}, {"lon", numeric}, {"shape", textual | 1<<Object}},
	}
)

// point evaluates a latitude and a longitude.
func (e *evaluator) point(args []*node) (geo.Point, bool) {
	lat, latFits := e.as(e.value(args[0]), Number)
	lon, lonFits := e.as(e.value(args[1]), Number)
	p := geo.Point{Lat: lat.Number(), Lon: lon.Number()}
	return p, latFits && lonFits && p.Valid()
}

func (e *evaluator) distance(n *node) Value {
	from, fromFits := e.point(n.args)
	to, toFits := e.point(n.args[2:])
	if !fromFits || !toFits || !e.spend(distanceSteps) {
		return Value{}
	}
	return FloatValue(geo.Distance(from, to))
}

func (e *evaluator) within(n *node) Value {
	p, fits := e.point(n.args)
	shape := n.fn.shape
	if fits && shape == nil {
		v := e.value(n.args[2])
		if v.kind == Object && v.isBinary() && e.spend(len(v.text)) {
			text, _ := e.toJSON(v) // what is too large has no text
			v = StringValue(view(text))
		}
		if (v.isText() || v.kind == Object) && e.spend(shapeSteps*len(v.text)) {
			shape, _ = geo.Parse(v.text) // what is no shape has no value
		}
	}
	if !fits || shape == nil {
		return Value{}
	}
	holds, work := shape.Holds(p)
	e.spend(1 + work/edgesPerStep)
	return BoolValue(holds)
}

// mostDegrees is the bound on an argument of distance or within.
func mostDegrees(argument int) float64 { return pick(argument%2 == 0, 90.0, 180) }

func (p *parser) checkPoints(n *node) *node {
	for i, arg := range n.args {
		if arg.isConst(Number) && math.Abs(arg.value.Number()) > mostDegrees(i) {
			p.fail(arg.pos, fmt.Sprintf("%v is no %s, as it is beyond ±%v", arg, pick(i%2 == 0, "latitude", "longitude"), mostDegrees(i)),
				"write "+n.fn.signature()+" in degrees, with each latitude first")
		}
	}
	return n
}

// bareShape reads GeoJSON that has no quotes around it, which is easier to paste and to pass through a shell.
func (p *parser) bareShape() *node {
	start := p.tok.pos
	var text json.RawMessage
	if err := json.NewDecoder(strings.NewReader(p.src[start:])).Decode(&text); err != nil {
		p.fail(start, "this shape is not JSON: "+err.Error(), "check that its brackets pair up, and that its keys are in double quotes")
	}
	p.tok.end = start + int32(len(text))
	p.next()
	return constant(StringValue(string(text)), start)
}

// readShape reads a literal shape once, and respells it so that equal shapes make equal filters.
func (p *parser) readShape(n *node) *node {
	literal := n.args[2]
	if !literal.isConst(String) {
		return p.checkPoints(n)
	}
	shape, err := geo.Parse(literal.value.text)
	if err != nil {
		p.fail(literal.pos, "within cannot use this shape: "+err.Error(),
			`write GeoJSON such as {"type":"Polygon","coordinates":[[[-7,53],[-6,53],[-6,54],[-7,53]]]}`)
	}
	fn := *n.fn
	n.fn, fn.shape, n.args[2] = &fn, shape, constant(StringValue(shape.String()), literal.pos)
	p.costlyToParse = true
	return p.checkPoints(n)
}

// A vicinity is a circle in which a term keeps some latitude and longitude.
type vicinity struct {
	lat, lon *node
	geo.Circle
}

// vicinityOf returns the circle of a term that bounds the distance to a fixed point, in any unit.
func vicinityOf(t Term) (v vicinity, ok bool) {
	if t.Op != OpIn || t.Kind != Number || t.Ranges[len(t.Ranges)-1].High.kind == Missing {
		return v, false
	}
	n := t.source
	v.Metres = t.Ranges[len(t.Ranges)-1].High.Number()
	if (n.op == opDiv || n.op == opMul) && n.args[1].isConst(Number) {
		unit := n.args[1].value.Number()
		if unit < 1e-9 || unit > 1e9 { // the product might not keep its digits
			return v, false
		}
		n, v.Metres = n.args[0], pick(n.op == opDiv, v.Metres*unit, v.Metres/unit)
	}
	if n.op != opCall || n.fn != distance {
		return v, false
	}
	fixed, moving := n.args[2:], n.args[:2]
	if moving[0].op == opConst {
		fixed, moving = moving, fixed
	}
	v.lat, v.lon, v.Centre = moving[0], moving[1], geo.Point{Lat: fixed[0].value.Number(), Lon: fixed[1].value.Number()}
	return v, fixed[0].isConst(Number) && fixed[1].isConst(Number)
}

// boxesAround returns ranges of latitude and longitude that hold wherever t does, if t keeps a point in a circle or a shape.
func boxesAround(t Term) (Term, bool) {
	var lat, lon *node
	var boxes []geo.Box
	if v, ok := vicinityOf(t); ok {
		lat, lon, boxes = v.lat, v.lon, v.Boxes()
	} else if n := t.source; t.Op == OpIn && n.op == opCall && n.fn.shape != nil && slices.Equal(t.Ranges, []Range{point(BoolValue(true))}) {
		lat, lon, boxes = n.args[0], n.args[1], n.fn.shape.Boxes()
	}
	if boxes == nil || !isAxis(lat) || !isAxis(lon) {
		return Term{}, false
	}
	between := func(operand *node, low, high float64) Term {
		return setTerm(operand, Number, []Range{{Low: FloatValue(low), High: FloatValue(high)}}, false)
	}
	terms := make([]Term, len(boxes))
	for i, b := range boxes {
		terms[i] = combine(OpAnd, []Term{between(lat, b.South, b.North), between(lon, b.West, b.East)})
	}
	return combine(OpOr, terms), true
}

// isAxis reports whether n can be an axis of boxes. A distance would have boxes of its own, and they would multiply.
func isAxis(n *node) bool { return !n.isLiteral() && !n.calls(distance) }

func (n *node) calls(f *function) bool {
	return n.fn == f || slices.ContainsFunc(n.args, func(arg *node) bool { return arg.calls(f) })
}

// nearer reports whether a keeps a point within a circle that b asks no more than.
func nearer(a, b Term) bool {
	inner, isInner := vicinityOf(a)
	outer, isOuter := vicinityOf(b)
	return isInner && isOuter && len(b.Ranges) == 1 && b.Ranges[0].Low.kind == Missing &&
		nameOf(inner.lat) == nameOf(outer.lat) && nameOf(inner.lon) == nameOf(outer.lon) && inner.Inside(outer.Circle)
}
