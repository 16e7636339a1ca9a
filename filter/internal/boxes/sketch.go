package boxes

// A sketch is a node's boxes, rounded outward to one word each. It settles most of them with a subtraction, and takes
// a fraction of their cache lines, which is what a search of a large tree waits for.
type sketch struct {
	axes [MaxAxes]ruler
	// marks have two bytes for each axis: the grade of the low end, and topGrade less that of the high end.
	marks [most + 1]uint64
}

const (
	topGrade = 0x7f
	// borrows has the bit above each grade.
	borrows = 0x8080808080808080
)

// A ruler grades one axis. A greater number never has a lesser grade, so any ruler is correct, and one that fits is quick.
type ruler struct{ low, scale float64 }

func (r ruler) grade(x float64) uint64 {
	return uint64(int(lesser(greater((x-r.low)*r.scale, 0), topGrade))) //nolint:gosec // 0 to topGrade
}

// draw fits the rulers to all of a node's boxes, and marks them.
func (s *sketch) draw(boxes []float64, width int) {
	f := frameOf(width, boxes)
	for axis := range width / 2 {
		s.axes[axis] = ruler{f[axis].low, f[axis].scale * topGrade}
	}
	for i := range len(boxes) / width {
		s.mark(i, boxes[i*width:][:width])
	}
}

func (s *sketch) mark(i int, box []float64) {
	s.marks[i] = 0
	for axis, r := range s.axes[:len(box)/2] {
		s.marks[i] |= (r.grade(box[2*axis]) | (topGrade-r.grade(box[2*axis+1]))<<8) << (16 * axis)
	}
}

// probe grades a point as marks grade a box. step has a 1 in each byte that is in use.
func (s *sketch) probe(point []float64) (probe, step uint64) {
	probe = borrows
	for axis, x := range point {
		grade := s.axes[axis].grade(x)
		probe |= (grade | (topGrade-grade)<<8) << (16 * axis)
		step |= 0x0101 << (16 * axis)
	}
	return probe, step
}

// mayContain returns a bit for each of the first count boxes that the point is not plainly outside.
func (s *sketch) mayContain(probe uint64, count int) (hits uint) {
	for i := count - 1; i >= 0; i-- {
		if hits <<= 1; s.admits(probe, i) {
			hits |= 1
		}
	}
	return hits
}

// admits reports whether a probe's grades lie within those of a box. If they do so a step short, the point is plainly inside.
func (s *sketch) admits(probe uint64, i int) bool { return (probe-s.marks[i])&borrows == borrows }
