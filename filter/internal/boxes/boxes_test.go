package boxes

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func inside(box, point []float64) bool {
	for axis, x := range point {
		if x < box[2*axis] || x > box[2*axis+1] {
			return false
		}
	}
	return true
}

func TestSearchEqualsAScan(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	extremes := []float64{math.Inf(-1), math.Inf(1), -math.MaxFloat64, math.MaxFloat64, 5e-324, 0}
	end := func() float64 {
		if random.IntN(6) == 0 {
			return extremes[random.IntN(len(extremes))]
		}
		return float64(random.IntN(40))
	}
	for axes := 1; axes <= MaxAxes; axes++ {
		var tree Tree[int]
		items, live := make([]Item[int], 1500), make([][]float64, 1500)
		for step := range 6000 {
			i := random.IntN(len(items))
			if live[i] != nil {
				tree.Remove(&items[i])
				live[i] = nil
			} else if step < 3000 {
				for range axes {
					a, b := end(), end()
					live[i] = append(live[i], min(a, b), max(a, b))
				}
				items[i].Value = i
				tree.Insert(live[i], &items[i])
			}
			if step%20 != 0 {
				continue
			}
			point := []float64{end(), end(), end(), end()}[:axes]
			var got, want []int
			for _, item := range new(Searcher[int]).Search(&tree, point) {
				got = append(got, item.Value)
			}
			for j, box := range live {
				if box != nil && inside(box, point) {
					want = append(want, j)
				}
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Fatalf("at %v: got %v, want %v", point, got, want)
			}
		}
		for i, box := range live {
			if box != nil {
				tree.Remove(&items[i])
			}
		}
		if !tree.Empty() {
			t.Errorf("%d axes: the tree is not empty", axes)
		}
	}
}

func (n *node[T]) visits(point []float64) int {
	count := 1
	for i, child := range n.children {
		if inside(n.boxes[i*2*len(point):], point) {
			count += child.visits(point)
		}
	}
	return count
}

// The tree's shape must not depend on the order of insertion, the units, or
// whether an axis is of any use.
func TestSearchesVisitFewNodes(t *testing.T) {
	t.Parallel()
	const n = 20_000
	random := rand.New(rand.NewPCG(3, 4))
	for name, shape := range map[string]struct{ box, point func(i float64) []float64 }{
		"ascending windows": {
			func(i float64) []float64 { return []float64{1e12 + i, 1e12 + i + 3} },
			func(i float64) []float64 { return []float64{1e12 + i} },
		},
		"thresholds that few pass": {
			func(i float64) []float64 { return []float64{i, math.Inf(1)} },
			func(i float64) []float64 { return []float64{i / n} },
		},
		"places with a weight": {
			func(float64) []float64 {
				x, y, w := random.Float64(), random.Float64()*1e6, random.Float64()*20
				return []float64{x, x + 0.02, y, y + 0.02e6, w, w + 20}
			},
			func(float64) []float64 {
				return []float64{random.Float64(), random.Float64() * 1e6, random.Float64() * 40}
			},
		},
	} {
		var tree Tree[int]
		for i := range n {
			tree.Insert(shape.box(float64(i)), &Item[int]{})
		}
		visits := 0
		for i := range 200 {
			visits += tree.root.visits(shape.point(float64(i * n / 200)))
		}
		t.Logf("%s: %.1f nodes a search", name, float64(visits)/200)
		if visits/200 > 30 {
			t.Errorf("%s: %d nodes a search", name, visits/200)
		}
	}
}
