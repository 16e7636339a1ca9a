package hierarchy

import (
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
)

// A Split describes how a channel divides. Its children are its branches, then "other" for the remaining values of
// the kind (left out if none remain), then "none" for messages in which the field is missing, null or of another kind.
//
// A Split is only a description. Several may point to the same one, and once it is in a Plan it must not change.
type Split struct {
	Field filter.Field
	// Kind is filter.String, filter.Number or filter.Bool. Text from XML or a header is read as a filter would read it.
	Kind     filter.Kind
	Branches []Branch
	// Next is how every child splits in turn, unless it has a split of its own. With nil they are leaves.
	Next *Split
	// Other and None are the own splits of those children.
	Other, None *Split
}

// A Branch is a child that takes one value, or a range of numbers.
type Branch struct {
	Range filter.Range
	// Own is how this child splits, in place of its parent's Next.
	Own *Split
}

// ByValue returns a split with a branch for each of the values, which are of one kind.
func ByValue(field filter.Field, values ...filter.Value) *Split {
	split := &Split{Field: field}
	for _, value := range values {
		split.Kind = value.Kind()
		split.Branches = append(split.Branches, Branch{Range: region.Point(value).Range()})
	}
	return split
}

// ByRange returns a split that cuts the numbers just below each of the bounds: ByRange(weight, 10) has the branches
// weight < 10 and weight >= 10.
func ByRange(field filter.Field, bounds ...float64) *Split {
	var cuts []region.Cut
	for _, bound := range bounds {
		cuts = append(cuts, region.Cut{Value: filter.FloatValue(bound), Side: region.Before})
	}
	split := &Split{Field: field, Kind: filter.Number}
	for _, span := range region.Divide(cuts) {
		split.Branches = append(split.Branches, Branch{Range: span.Range()})
	}
	return split
}

// Walk calls visit once for s and once for each distinct split beneath it, parents first. s may be nil.
func (s *Split) Walk(visit func(*Split)) {
	seen := map[*Split]bool{nil: true}
	for queue := []*Split{s}; len(queue) > 0; queue = queue[1:] {
		split := queue[0]
		if seen[split] {
			continue
		}
		seen[split] = true
		visit(split)
		queue = append(queue, split.Next)
		for _, branch := range split.Branches {
			if branch.Own != nil {
				queue = append(queue, branch.Own)
			}
		}
		queue = append(queue, split.Other, split.None)
	}
}
