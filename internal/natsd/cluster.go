package natsd

import (
	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/stream"
)

// ClusterName is the name that the server gives clients for its cluster.
func (s *Server) ClusterName() string { return s.nats.ClusterName() }

// Neighbours is how many other servers this one has a route to at this instant.
func (s *Server) Neighbours() int { return s.nats.NumRemotes() }

// RaftID is this server's name in JetStream's elections.
func (s *Server) RaftID() string { return s.nats.NodeName() }

// LeadsJetStream reports whether this server decides where streams go. One that stands alone does.
func (s *Server) LeadsJetStream() bool { return s.nats.JetStreamIsLeader() }

// JetStreamIsCurrent reports whether this server has caught up with JetStream's leader.
func (s *Server) JetStreamIsCurrent() bool { return s.nats.JetStreamIsCurrent() }

// ClusterSize is the number of servers that JetStream counts, live or not, or 0 if it does not know yet.
func (s *Server) ClusterSize() int {
	if info, err := s.nats.Jsz(nil); err == nil && info.Meta != nil {
		return info.Meta.Size
	}
	return 0
}

// Leaders names the leaders of JetStream, and of each of the broker's replicated streams and consumers on this server.
// The name is empty for one that has none.
func (s *Server) Leaders() []string {
	info, err := s.nats.Jsz(&server.JSzOptions{Account: s.account.Name, Accounts: true, Streams: true, Consumer: true, Config: true})
	if err != nil || info.Meta == nil {
		return []string{""}
	}
	leaders := []string{info.Meta.Leader}
	add := func(group *server.ClusterInfo) {
		if group != nil {
			leaders = append(leaders, group.Leader)
		}
	}
	for _, account := range info.AccountDetails {
		for _, detail := range account.Streams {
			if detail.Config == nil || detail.Config.Metadata[stream.FormatKey] == "" {
				continue
			}
			add(detail.Cluster)
			for _, consumer := range detail.Consumer {
				add(consumer.Cluster)
			}
		}
	}
	return leaders
}

// A Route carries Coppice's account to another server.
type Route struct {
	Server string
	// ID changes when the route is made anew.
	ID uint64
	// Subjects, if they were asked for, are those that the other server's clients subscribe to outside queue groups.
	Subjects map[string]bool
}

// Routes lists the routes. Listing their subjects holds the server up.
func (s *Server) Routes(withSubjects bool) ([]Route, error) {
	list, err := s.nats.Routez(&server.RoutezOptions{SubscriptionsDetail: withSubjects})
	if err != nil {
		return nil, err
	}
	var routes []Route
	for _, info := range list.Routes {
		if info.Account != s.account.Name {
			continue
		}
		route := Route{Server: info.RemoteName, ID: info.Rid, Subjects: map[string]bool{}}
		for _, sub := range info.SubsDetail {
			if sub.Queue == "" {
				route.Subjects[sub.Subject] = true
			}
		}
		routes = append(routes, route)
	}
	return routes, nil
}

// A RaftGroup is this server's member of one of JetStream's replicated groups.
type RaftGroup interface {
	Group() string
	Leaderless() bool
	// GroupLeader is a RaftID.
	GroupLeader() string
	Campaign() error
}

// RaftGroups returns the server's members of JetStream's groups. The server exports their type, but no way to come by one.
func (s *Server) RaftGroups() []RaftGroup {
	mu, groups := serverRaftLock.of(addressOf(s.nats)), serverRaftGroups.of(addressOf(s.nats))
	mu.RLock()
	defer mu.RUnlock()
	all := make([]RaftGroup, 0, len(*groups))
	for _, group := range *groups {
		all = append(all, group)
	}
	return all
}
