package reflection

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
)

const (
	// leastEntropy lets a split of 9 to 1 just pass, and fullEntropy is that of five even branches: more are no easier to browse.
	leastEntropy = 0.3
	fullEntropy  = 1.6
	// leastMerit keeps out a split that is both lopsided and on an unlikely field.
	leastMerit = 0.15
)

// A division is one way to split some rows.
type division struct {
	*column
	spans region.Set
	// merit is how good it is for the rows that have the field, and score the same for all the rows. 0 is unfit.
	merit, score float64
}

// divisions returns the fit ways to split rows, best first. A field must be in at least so many of them.
func (a *analysis) divisions(v *View, rows []*row, above []filter.Field, least int) (all []division) {
	byColumn := map[*column][]filter.Value{}
	for _, r := range rows {
		for _, c := range r.cells {
			byColumn[c.column] = append(byColumn[c.column], c.value)
		}
	}
	for c, values := range byColumn {
		if c.spoiled || len(values) < least || slices.Contains(above, c.Field) {
			continue
		}
		if d := judge(c, a.branches(v, c, values), rows); d.merit > 0 {
			all = append(all, d)
		}
	}
	slices.SortFunc(all, func(x, y division) int { return cmp.Or(cmp.Compare(y.score, x.score), compareAxes(x.Axis, y.Axis)) })
	return all
}

// sort returns the rows of each branch, then those of "other", then those of "none".
func (d division) sort(rows []*row) [][]*row {
	children := make([][]*row, len(d.spans)+2)
	for _, r := range rows {
		child := len(d.spans) + 1
		if value, has := r.value(d.column); has {
			if child = d.spans.Find(value); child < 0 {
				child = len(d.spans)
			}
		}
		children[child] = append(children[child], r)
	}
	return children
}

// judge scores a split by how evenly its branches divide the rows, and how few it leaves to "other".
func judge(c *column, spans region.Set, rows []*row) division {
	d := division{column: c, spans: spans}
	if len(spans) == 0 {
		return d
	}
	children := d.sort(rows)
	having := float64(len(rows) - len(children[len(spans)+1]))
	entropy, other := 0.0, float64(len(children[len(spans)]))/having
	for _, child := range children[:len(spans)] {
		if share := float64(len(child)) / having; len(child) > 0 {
			entropy -= share * math.Log(share)
		}
	}
	merit, mostOther := c.appeal*min(entropy/fullEntropy, 1)*(1-other/2), 0.25
	switch {
	case having == 0:
		return d
	case c.asked:
		d.merit = c.appeal * (1.01 - other)
		d.score = d.merit * having / float64(len(rows))
		return d
	case c.category:
		mostOther = 0.4
	case c.Kind == filter.Number && spans.Points():
		merit /= 2 // a code that nobody has put a name to
	case c.Kind == filter.Number:
		merit *= 0.9 // the publisher's own classes come before ours
	}
	if entropy >= leastEntropy && other <= mostOther && merit >= leastMerit {
		d.merit, d.score = merit, merit*having/float64(len(rows))
	}
	return d
}

// branches returns those that a column would have: the ranges of the vocabulary, round ranges of a quantity, or its
// common values. A field with new values all the time gets none.
func (a *analysis) branches(v *View, c *column, values []filter.Value) region.Set {
	const fewNumbers = 8
	counts := map[filter.Value]int{}
	for _, value := range values {
		counts[value]++
	}
	if c.Kind == filter.Number {
		if cuts := v.vocabulary.cuts(c.Field); len(cuts) > 0 {
			return region.Divide(cuts)
		}
		whole := !slices.ContainsFunc(values, func(value filter.Value) bool { _, ok := value.Int(); return !ok })
		huge := slices.ContainsFunc(values, func(value filter.Value) bool { return math.Abs(value.Number()) >= 1e7 })
		serial := whole && (huge || len(counts)*10 > len(values)*9)
		if !c.asked && (serial || math.Abs(values[0].Number()) >= 1e9) {
			return nil // ids, serial numbers or times
		}
		codes := whole && (c.category || c.asked && len(counts) <= a.Values)
		if len(counts) > fewNumbers && !codes {
			return roundRanges(values)
		}
	}
	most := a.Values
	if c.asked {
		most *= 10
	} else if len(counts)*3 > len(values) {
		return nil
	}
	common := slices.SortedFunc(maps.Keys(counts), func(x, y filter.Value) int { return cmp.Or(counts[y]-counts[x], x.Compare(y)) })
	var points []region.Span
	for _, value := range common[:min(len(common), most)] {
		if c.asked || counts[value] >= 3 && counts[value]*100 >= len(values) && len(value.Text()) <= longestValue {
			points = append(points, region.Point(value))
		}
	}
	return region.Union(points...)
}

// roundRanges cuts numbers at the roundest figures near each fifth of them, and once more in the tail, where the
// remarkable ones are.
func roundRanges(values []filter.Value) region.Set {
	numbers := make([]float64, len(values))
	for i, value := range values {
		numbers[i] = value.Number()
	}
	slices.Sort(numbers)
	at := func(share float64) float64 { return numbers[int(share*float64(len(numbers)-1))] }
	var cuts []region.Cut
	below := 0
	for _, near := range [][2]float64{{0.1, 0.3}, {0.3, 0.5}, {0.5, 0.7}, {0.7, 0.88}, {0.9, 0.98}} {
		bound := roundest(at(near[0]), at(near[1]))
		// A bound that has next to nothing between it and the last would make an empty channel.
		if n, _ := slices.BinarySearch(numbers, bound); (n-below)*25 >= len(numbers) {
			cuts, below = append(cuts, region.Cut{Value: filter.FloatValue(bound), Side: region.Before}), n
		}
	}
	if len(cuts) == 0 {
		return nil
	}
	return region.Divide(cuts)
}

// roundest returns the number from low to high with the fewest digits that matter, where a last 5 counts as half a digit.
func roundest(low, high float64) float64 {
	if low <= 0 && high >= 0 {
		return 0
	}
	top := int(math.Ceil(math.Log10(min(max(math.Abs(low), math.Abs(high)), math.MaxFloat64))))
	for power := top; power > top-15; power-- {
		for _, step := range []float64{math.Pow10(power), math.Pow10(power) / 2} {
			// Going through the digits sheds the error of the multiplication.
			near, _ := strconv.ParseFloat(strconv.FormatFloat(math.Round((low/2+high/2)/step)*step, 'g', 15, 64), 64)
			if near >= low && near <= high {
				return near
			}
		}
	}
	return high
}

func compareAxes(a, b region.Axis) int {
	return cmp.Or(cmp.Compare(a.Field.String(), b.Field.String()), cmp.Compare(a.Kind, b.Kind))
}
