package boxes

import (
	"cmp"
	"math"
	"slices"
)

// A search enters a node as often as its box contains the point, so the tree
// is shaped to keep volumes small. None of this affects what a search finds.

// frame is the finite span of some boxes on each axis. Measured within it,
// axes of any unit weigh the same, and infinite boxes have a volume.
type frame [MaxAxes]struct{ low, high, scale float64 }

func frameOf(width int, lists ...[]float64) (f frame) {
	for axis := range width / 2 {
		low, high := math.Inf(1), math.Inf(-1)
		for _, boxes := range lists {
			for i := 2 * axis; i < len(boxes); i += width {
				for _, x := range boxes[i : i+2] {
					if math.Abs(x) < 1e300 {
						low, high = lesser(low, x), greater(high, x)
					}
				}
			}
		}
		if low > high {
			low, high = 0, 0
		}
		margin := (high - low) / 8
		if margin < 1e-300 {
			margin = 1 + math.Abs(low)
		}
		f[axis].low, f[axis].high, f[axis].scale = low-margin, high+margin, 1/(high-low+2*margin)
	}
	return f
}

// volume gives each side a little thickness, so that flat boxes still differ.
func (f *frame) volume(box []float64) float64 {
	v := 1.0
	for axis := range len(box) / 2 {
		side := lesser(box[2*axis+1], f[axis].high) - greater(box[2*axis], f[axis].low)
		v *= greater(side, 0)*f[axis].scale + 0.01
	}
	return v
}

// lesser and greater are min and max without their costly care for NaN.
func lesser(a, b float64) float64 {
	if b < a {
		return b
	}
	return a
}

func greater(a, b float64) float64 {
	if b > a {
		return b
	}
	return a
}

func extend(box, by []float64) {
	for i := 0; i < len(by); i += 2 {
		box[i], box[i+1] = lesser(box[i], by[i]), greater(box[i+1], by[i+1])
	}
}

func enclosing(boxes []float64, width int) (bounds [2 * MaxAxes]float64) {
	copy(bounds[:], boxes[:width])
	for i := width; i < len(boxes); i += width {
		extend(bounds[:], boxes[i:i+width])
	}
	return bounds
}

// bestHome returns which of boxes grows least by taking in box; of those, the smallest.
func bestHome(boxes, box []float64) (best int) {
	width := len(box)
	f := frameOf(width, boxes, box)
	leastGrowth, leastVolume := math.Inf(1), math.Inf(1)
	for i := range len(boxes) / width {
		var grown [2 * MaxAxes]float64
		copy(grown[:], boxes[i*width:(i+1)*width])
		volume := f.volume(grown[:width])
		extend(grown[:], box)
		if growth := f.volume(grown[:width]) - volume; growth < leastGrowth || growth == leastGrowth && volume < leastVolume {
			best, leastGrowth, leastVolume = i, growth, volume
		}
	}
	return best
}

// bestSplit sorts the boxes of an overfull node by each end in turn, and
// returns the order and the cut that leave the least volume.
func bestSplit(boxes []float64, width int) (best [most + 1]int, cut int) {
	f := frameOf(width, boxes)
	leastVolume := math.Inf(1)
	var order [most + 1]int
	for i := range order {
		order[i] = i
	}
	best, cut = order, most/2
	for end := range width {
		slices.SortFunc(order[:], func(a, b int) int { return cmp.Compare(boxes[a*width+end], boxes[b*width+end]) })
		reversed := order
		slices.Reverse(reversed[:])
		first, last := f.runningVolumes(boxes, order), f.runningVolumes(boxes, reversed)
		for n := least; n <= len(order)-least; n++ {
			// The slight weight on size makes even cuts win ties.
			lopsided := math.Abs(float64(2*n - len(order)))
			if volume := (first[n-1] + last[len(order)-n-1]) * (1 + lopsided/100); volume < leastVolume {
				best, cut, leastVolume = order, n, volume
			}
		}
	}
	return best, cut
}

// runningVolumes returns the volume that encloses the first one, two, ... boxes.
func (f *frame) runningVolumes(boxes []float64, order [most + 1]int) (volumes [most + 1]float64) {
	width := len(boxes) / len(order)
	bounds := enclosing(boxes[order[0]*width:][:width], width)
	for rank, i := range order {
		extend(bounds[:], boxes[i*width:][:width])
		volumes[rank] = f.volume(bounds[:width])
	}
	return volumes
}
