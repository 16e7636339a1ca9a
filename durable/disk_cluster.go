package durable

import (
	"context"
	"fmt"

	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

// startClusterGuard is startDiskGuard for a node of a cluster. Every node stores every message, so each tells the others
// of its room, and every door refuses publishes while any node in reach is short of it.
func startClusterGuard(svc *service) *diskGuard {
	g := &diskGuard{service: svc}
	own := g.share(cluster.Room{})
	svc.node.Go(func(ctx context.Context) {
		for loop.Rest(ctx, 2*diskEvery) {
			own = g.share(own)
		}
	})
	return g
}

// share measures this node's room, given what it was before, and learns that of the site.
func (g *diskGuard) share(before cluster.Room) cluster.Room {
	n := g.service.node
	r := g.service.measureRoom()
	free, margin, limit := r.free, r.margin, r.limit
	own := cluster.Room{Tight: r.tight(), Starved: r.starved()}
	if free < margin || before.Short != "" && free < margin+margin/4 {
		own.Short = fmt.Sprintf("on node %s, %s (%v free)", n.Name, limit, wire.Size(free))
	}
	site := g.service.node.Cluster.ShareRoom(own)
	g.grant(r, site.Tight, site.Starved)
	if site.Short == "" {
		if g.why.Swap(nil) != nil {
			n.Log.Info("there is room again; taking publishes")
		}
	} else if g.why.Swap(wire.Errorf(wire.CodeFull, "not stored: %s; publishing resumes by itself once there is room, or that node is stopped", site.Short)) == nil {
		n.Log.Error("refusing publishes", "reason", site.Short)
	}
	return own
}
