package cluster

import (
	"slices"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
)

// Reach lists what the routes carry at present: a cover reaches a subscriber if each route that has its private subject
// has the cover too.
//
// A confirmation does not show that. When two clients of a node subscribe to one subject, NATS leaves it to the first to
// tell the routes, and what the second sends next can get there sooner.
func (c *Cluster) Reach() sorter.Reach {
	routes, err := c.config.Server.Routes(true)
	return func(private string, cover []string) bool {
		return err == nil && !slices.ContainsFunc(routes, func(route natsd.Route) bool {
			return route.Subjects[private] && slices.ContainsFunc(cover, func(subject string) bool { return !route.Subjects[subject] })
		})
	}
}
