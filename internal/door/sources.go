package door

import (
	"context"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/natsd"
)

// TakeSources takes in the sources of a cluster until ctx ends. Every node hears them and only one must take them in, so
// this is a duty. A broker that stands alone has them from the start.
func (d *Door) TakeSources(ctx context.Context, ready func(), nodes *cluster.Cluster) error {
	defer func() {
		d.config.Server.Intake.Release(func(claim natsd.Claim) bool { return slices.Contains(d.config.Sources, claim.Subject) })
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_ = d.Sync(ctx) // so that all that was on its way meets the fence, if that is closed
	}()
	for _, source := range d.config.Sources {
		d.config.Server.Intake.Claim(natsd.Claim{Subject: source})
	}
	if err := d.config.Server.Intake.Sync(ctx); err != nil {
		return err
	}
	if err := nodes.Barrier(ctx); err != nil {
		return err
	}
	net, err := d.spreadNet(ctx, "coppice_sources", d.config.Sources, time.Now())
	if err != nil {
		return err
	}
	ready()
	net(ctx)
	<-ctx.Done()
	return nil
}
