package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
)

// boundary checks the links' see, open and credit, and fills each in from the entry for all.
func (c SitesConfig) boundary(limits filter.Limits) (mesh.Boundary, error) {
	boundary, shared := mesh.Boundary{Bounds: mesh.Bounds{}, Credits: map[string]int64{}}, c.Links[anyLink]
	for _, site := range slices.Sorted(maps.Keys(c.Links)) {
		link := c.Links[site]
		link.See = cmp.Or(link.See, shared.See)
		if link.Open != nil && link.See == "" && site != anyLink {
			return boundary, fmt.Errorf(`sites.links.%s.open does nothing, since without a see all is open; for every event, add see: "true"`, site)
		}
		if link.Open == nil {
			link.Open = shared.Open
		}
		open, err := topicsOf(link.Open)
		if err != nil {
			return boundary, fmt.Errorf("sites.links.%s.open: %w", site, err)
		}
		if link.See != "" {
			see, err := limits.Parse(link.See)
			if err != nil {
				return boundary, fmt.Errorf("sites.links.%s.see: %w", site, err)
			}
			boundary.Bounds[site] = mesh.Bound{See: see.Canonical(), Open: open}
		}
		if link.Credit != nil {
			cents := math.Round(*link.Credit * 100)
			if !(cents >= 0 && cents <= float64(client.MostCredits)) {
				return boundary, fmt.Errorf("sites.links.%s.credit is %v; it must be from 0 to %s", site, *link.Credit, client.MostCredits)
			}
			boundary.Credits[site] = int64(cents)
		}
	}
	if shared.Open != nil && len(boundary.Bounds) == 0 {
		return boundary, errors.New(`sites.links.*.open does nothing, since without a see all is open; for every event, add see: "true"`)
	}
	return boundary, nil
}

func topicsOf(names []string) ([]mesh.Topic, error) {
	for _, name := range names {
		if !slices.Contains(mesh.Topics, mesh.Topic(name)) {
			return nil, fmt.Errorf("%q is not one of %v", name, mesh.Topics)
		}
	}
	return slices.DeleteFunc(slices.Clone(mesh.Topics), func(topic mesh.Topic) bool { return !slices.Contains(names, string(topic)) }), nil
}

// logBoundary says what is closed to each site whose bound is new.
func logBoundary(log *slog.Logger, before, after mesh.Boundary) {
	for _, site := range after.Sites() {
		bound, bounded := after.Bounds[site]
		if old := before.Bounds[site]; bounded && (old.See != bound.See || !slices.Equal(old.Open, bound.Open)) {
			log.Info("a site is bounded", "peer", site, "see", bound.See, "closed", bound.Closed(), "open", bound.Open)
		}
	}
}
