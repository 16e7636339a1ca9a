package durable

import (
	"context"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/broker/internal/cluster"
	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/units"
	"github.com/coppice-mq/coppice/internal/wire"
)

// startClusterGuard is startDiskGuard for a node of a cluster. Every node stores every message, so each tells the others
// of its room, and the lease holder closes the inbox while any node in reach is short of it.
func startClusterGuard(in *Inbox) *diskGuard {
	g := &diskGuard{inbox: in}
	own := g.share(cluster.Room{})
	in.host.Go(func(ctx context.Context) {
		for beat.Rest(ctx, 2*diskEvery) {
			own = g.share(own)
		}
	})
	in.host.Duty("the disk guard", func(context.Context) (func(), error) { return part.Background(g.enforce), nil })
	return g
}

// share measures this node's room, given what it was before, and learns that of the site.
func (g *diskGuard) share(before cluster.Room) cluster.Room {
	host := g.inbox.host
	free, margin, limit := g.room()
	own := cluster.Room{Starved: free < margin/2}
	if free < margin || before.Short != "" && free < margin+margin/4 {
		own.Short = fmt.Sprintf("on node %s, %s (%v free)", host.Node, limit, units.Size(free))
	}
	site := g.inbox.config.Node.ShareRoom(own)
	g.starved.Store(site.Starved)
	if site.Short == "" {
		if g.why.Swap(nil) != nil {
			host.Log.Info("there is room again; taking publishes")
		}
	} else if g.why.Swap(wire.Errorf(wire.CodeFull, "not stored: %s; publishing resumes by itself once there is room, or that node is stopped", site.Short)) == nil {
		host.Log.Error("refusing publishes", "reason", site.Short)
	}
	return own
}

// enforce keeps the inbox open or closed as the site's room demands, until ctx ends.
func (g *diskGuard) enforce(ctx context.Context) {
	defer g.stopRefusing()
	for g.taking = nil; beat.Rest(ctx, diskEvery); g.logRefusals() {
		open := g.refusal() == nil
		if g.taking != nil && *g.taking == open {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second) // a request that meets an election is never answered
		err := g.become(attempt, open, false)
		cancel()
		if g.taking = &open; err != nil && ctx.Err() == nil {
			g.inbox.host.Log.Warn("could not open or close the inbox; trying again", "error", err)
			g.taking = nil
			beat.Rest(ctx, reopenEvery)
		}
	}
}
