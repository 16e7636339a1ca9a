// Package wider finds, among many filters, the few that might include a given one, or lie within it.
package wider

import (
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter"
)

// The search is bounded, so that the cost of a new interest does not grow with
// the feeds held. What it misses costs a commitment, never a message.
const (
	maxAnchors    = 16
	maxCandidates = 128
	maxTogether   = 32
)

// An anchor is a value that a field must have for a filter to match.
type anchor struct {
	field filter.Field
	value filter.Value
}

// An Entry is something that has a filter.
type Entry interface {
	comparable
	Filter() *filter.Filter
}

// An Index holds entries. Its zero value is empty and ready.
type Index[T Entry] struct {
	// anchored holds each entry under the values of one field that it demands,
	// or under the zero anchor if it demands none.
	anchored map[anchor][]T
}

// Add adds an entry.
func (ix *Index[T]) Add(entry T) { ix.add(entry, home(entry.Filter())) }

func (ix *Index[T]) add(entry T, anchors []anchor) {
	if ix.anchored == nil {
		ix.anchored = map[anchor][]T{}
	}
	for _, a := range anchors {
		ix.anchored[a] = append(ix.anchored[a], entry)
	}
}

// Remove undoes Add.
func (ix *Index[T]) Remove(entry T) { ix.remove(entry, home(entry.Filter())) }

func (ix *Index[T]) remove(entry T, anchors []anchor) {
	for _, a := range anchors {
		if i := slices.Index(ix.anchored[a], entry); i >= 0 {
			ix.anchored[a] = slices.Delete(ix.anchored[a], i, i+1)
		}
		if len(ix.anchored[a]) == 0 {
			delete(ix.anchored, a)
		}
	}
}

// Covering returns the usable entries that each include want. If there are
// none, it returns as together some pieces whose union does, if it finds them.
func (ix *Index[T]) Covering(want *filter.Filter, usable, piece func(T) bool) (each, together []T) {
	if len(ix.anchored) == 0 {
		return nil, nil
	}
	var candidates []T
	for _, a := range everywhere(want) {
		near := ix.anchored[a]
		for _, entry := range near[:min(len(near), maxCandidates)] {
			if len(candidates) < 2*maxCandidates && usable(entry) && !slices.Contains(candidates, entry) {
				candidates = append(candidates, entry)
			}
		}
	}
	for _, entry := range candidates {
		if want.Implies(entry.Filter()) {
			each = append(each, entry)
		}
	}
	if len(each) > 0 {
		return each, nil
	}
	for _, entry := range candidates {
		if len(together) < maxTogether && piece(entry) {
			together = append(together, entry)
		}
	}
	if !cover(together, want) {
		return nil, nil
	}
	for i := len(together) - 1; i >= 0; i-- {
		if fewer := slices.Delete(slices.Clone(together), i, i+1); cover(fewer, want) {
			together = fewer
		}
	}
	return nil, together
}

func cover[T Entry](entries []T, want *filter.Filter) bool {
	const longest = 16 << 10
	var sources []string
	size := 0
	for _, entry := range entries {
		source := "(" + entry.Filter().Canonical() + ")"
		sources, size = append(sources, source), size+len(source)
		if size > longest {
			return false
		}
	}
	if len(entries) < 2 {
		return false
	}
	whole, err := filter.Parse(strings.Join(sources, " || "))
	return err == nil && want.Implies(whole)
}

func home(f *filter.Filter) []anchor {
	if all := demands(f); len(all) > 0 {
		return all[0]
	}
	return []anchor{{}}
}

// demands lists, for each field that f allows only a few values, those values.
func demands(f *filter.Filter) [][]anchor {
	terms := []filter.Term{f.Terms()}
	if terms[0].Op == filter.OpAnd {
		terms = terms[0].Terms
	}
	var all [][]anchor
	for _, term := range terms {
		if term.Op != filter.OpIn || len(term.Ranges) == 0 || len(term.Ranges) > maxAnchors {
			continue
		}
		var anchors []anchor
		for _, r := range term.Ranges {
			if value, single := r.Single(); single {
				anchors = append(anchors, anchor{term.Field, value})
			}
		}
		if len(anchors) == len(term.Ranges) {
			all = append(all, anchors)
		}
	}
	return all
}
