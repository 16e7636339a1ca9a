package cluster

import (
	"slices"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/sorter"
)

// Reach lists what the routes carry at present: a cover reaches a subscriber if each route that has its private subject
// has the cover too.
//
// A confirmation does not show that. When two clients of a node subscribe to one subject, NATS leaves it to the first to
// tell the routes, and what the second sends next can get there sooner.
func (n *Node) Reach() sorter.Reach {
	list, err := n.config.Server.Routez(&server.RoutezOptions{SubscriptionsDetail: true})
	if err != nil {
		return func(string, []string) bool { return false }
	}
	var routes []map[string]bool
	for _, route := range list.Routes {
		if route.Account != n.config.Account {
			continue
		}
		carried := map[string]bool{}
		for _, sub := range route.SubsDetail {
			if sub.Queue == "" { // a queue group's messages may go to its members elsewhere
				carried[sub.Subject] = true
			}
		}
		routes = append(routes, carried)
	}
	return func(private string, cover []string) bool {
		return !slices.ContainsFunc(routes, func(carried map[string]bool) bool {
			return carried[private] && slices.ContainsFunc(cover, func(subject string) bool { return !carried[subject] })
		})
	}
}
