package node

import (
	"context"
	"errors"
	"fmt"
)

// AddHealth registers a check that says why the node cannot store just now, or returns nil.
func (n *Node) AddHealth(check func(context.Context) error) { n.checks = append(n.checks, check) }

// Health says why the node cannot store just now, or returns nil.
func (n *Node) Health(ctx context.Context) error {
	if n.Cluster != nil {
		if reach, size := len(n.Cluster.Peers())+1, n.Server.ClusterSize(); 2*reach <= size {
			return fmt.Errorf("there is no quorum: %d of the cluster's %d nodes are in reach", reach, size)
		}
		if !n.Server.JetStreamIsCurrent() {
			return errors.New("JetStream has no leader, or this node has yet to catch up with it")
		}
	}
	for _, check := range n.checks {
		if err := check(ctx); err != nil {
			return err
		}
	}
	return nil
}
