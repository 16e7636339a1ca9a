package cluster

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/natstest"
)

// If this fails after an upgrade of nats-server, a cluster still works, but takes several seconds longer to fail over.
func TestTheServersRaftGroupsCanBeReached(t *testing.T) {
	s := natstest.Start(t, &server.Options{
		ServerName: "a", JetStream: true,
		Cluster: server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: server.RANDOM_PORT}, Routes: server.RoutesFromStr("nats://" + testkit.Address(t)),
	})
	if groups := raftGroups(s); len(groups) != 1 || groups[0].ID() != s.NodeName() {
		t.Errorf("got %d groups, want this node's member of JetStream's own", len(groups))
	}
}
