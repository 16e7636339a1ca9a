package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
)

// mostBounds is how many parsed bounds a site keeps.
const mostBounds = 4096

// boundsOn returns the filters by which the sites of a path bound a consumer, in order. A site's bound holds wherever its
// consumer is, so the last relay before that applies them all. known is false while one of them has yet to be heard.
func (s *Site) boundsOn(path []string, consumer string) (bounds []string, known bool) {
	known = true
	for _, by := range path {
		bound, bounded := s.view.Bound(by, consumer)
		if bounded {
			bounds = append(bounds, bound.See)
		}
		known = known && s.view.Instance(by) != "" && (!bounded || bound.See != "")
	}
	return union(bounds, nil), known
}

// closer returns the first of some sites that keeps its interests from a site of a path, or "".
func (s *Site) closer(sites, path []string) string {
	for _, by := range sites {
		for _, site := range path {
			if bound, bounded := s.view.Bound(by, site); bounded && !slices.Contains(bound.Open, mesh.Interests) {
				return by
			}
		}
	}
	return ""
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

func (s *Site) parseBound(source string) (bound *filter.Filter, err error) {
	if bound = s.parsed[source]; bound != nil {
		return bound, nil
	}
	if len(s.parsed) >= mostBounds {
		clear(s.parsed)
	}
	s.parsed[source], err = s.config.Limits.Again().Parse(source)
	return s.parsed[source], err
}

// permitted returns the item of a proposal, cut down by bounds. That narrower item is what goes upstream, so the rest
// never leaves the origin.
func (s *Site) permitted(ask *proposal, bounds []string) (*Item, error) {
	f, err := s.config.Limits.Again().Parse(ask.Filter)
	if err != nil {
		return nil, err
	}
	for _, source := range bounds {
		bound, err := s.parseBound(source)
		if err != nil {
			return nil, fmt.Errorf("a bound on it: %w", err)
		}
		if !f.Implies(bound) {
			f = filter.And(f, bound)
		}
	}
	return newItem(ask.Carry, f, ask.Per), nil
}

// boundOf returns the filter that keeps some of its messages from a claim that is served, or "".
func (s *Site) boundOf(c *claim) string {
	biting := slices.DeleteFunc(slices.Clone(c.feeds[0].supply.bounds), func(source string) bool {
		bound, err := s.parseBound(source)
		return err == nil && c.item.Filter.Implies(bound)
	})
	if len(biting) > 1 {
		return "(" + strings.Join(biting, ") && (") + ")"
	}
	return strings.Join(biting, "")
}

// enforceBounds ends the commitments of some origins that were made under other bounds than now hold on their paths.
func (s *Site) enforceBounds(concerned func(*origin) bool) {
	for _, o := range inOrderIf(s.origins, func(o *origin) bool { return concerned(o) && o.supply != nil }) {
		if s.closer([]string{s.config.Name}, o.supply.path) != "" {
			for _, f := range inOrder(o.supply.feeds) {
				s.abandon(f, gap{Reason: fmt.Sprintf("site %s has closed the path to its interests", s.config.Name)})
			}
		}
	}
	outdated := func(g *grant) bool {
		if !concerned(g.origin) {
			return false
		}
		path := s.pathOf(g)
		bounds, known := s.boundsOn(path, g.consumer)
		added := slices.ContainsFunc(bounds, func(bound string) bool { return !slices.Contains(g.bounds, bound) })
		return added || known && len(bounds) != len(g.bounds) || s.closer(g.below, path[:len(path)-1]) != ""
	}
	for _, g := range inOrderIf(s.grants, outdated) {
		s.passGap(g, gap{Reason: fmt.Sprintf("what site %s may have of it has changed", g.consumer), Ended: true})
	}
}

// limitOf returns what a grant's bounds and its offer allow, or nil if that is everything.
func (s *Site) limitOf(g *grant) (limit *filter.Filter) {
	if g.under != nil {
		limit = g.under.within
	}
	for _, source := range g.bounds {
		bound, _ := s.parseBound(source) // its item was cut down by it
		if limit != nil {
			bound = filter.And(limit, bound)
		}
		limit = bound
	}
	return limit
}
