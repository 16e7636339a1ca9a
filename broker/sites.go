package broker

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/federation"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/node"
)

// SitesConfig says what this site offers to the sites that it is linked with.
type SitesConfig struct {
	Feeds federation.Config `yaml:",inline"`
	// Links holds the settings of each neighbour, by its name. Those under "*" fill in what is not set.
	Links map[string]LinkConfig `yaml:"links"`
	// Timeout is how long a link may be silent, beyond four round trips, before it counts as dead: 8 seconds.
	Timeout time.Duration `yaml:"timeout"`
}

func (c Config) checkSites() error {
	if c.Sites.Timeout < 0 {
		return fmt.Errorf("sites.timeout is %v; it must be a positive time, such as 30s", c.Sites.Timeout)
	}
	_, err := c.newMesh()
	return errors.Join(err, c.Sites.Feeds.Check(c.Limits.filter()))
}

// holdLinks has the lease holder run the mesh. It gives the peers a moment to answer, so that a subscriber who comes as
// soon as the broker is ready is served by them too.
func holdLinks(n *node.Node) {
	logBoundary(n.Log, mesh.Boundary{}, n.Mesh.Topology().Boundary())
	n.Chore("the links", func(ctx context.Context, ready func()) error {
		conn, err := n.Server.Connect("links")
		if err != nil {
			return err
		}
		defer conn.Close()
		var running errgroup.Group
		running.Go(func() error { return n.Mesh.Run(ctx, conn) })
		moment, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		for moment.Err() == nil && (!n.Mesh.Running() || !n.Mesh.Dialled()) {
			loop.Rest(moment, time.Millisecond)
		}
		ready()
		err = running.Wait()
		_ = conn.FlushTimeout(time.Second) // so that the peers hear why
		return err
	})
}

func (b *Broker) reloadSites(next SitesConfig) error {
	boundary, err := next.boundary(b.node.Limits)
	if err == nil {
		logBoundary(b.node.Log, b.node.Mesh.Topology().Boundary(), boundary)
		err = errors.Join(b.node.Mesh.SetBoundary(boundary), b.reconfigureFeeds(next.Feeds))
	}
	if !reflect.DeepEqual(b.config.Sites.fixed(), next.fixed()) {
		err = errors.Join(err, errors.New("under sites, the timeout and the links' settings other than see, open and credit take a restart; they are unchanged"))
	}
	return err
}

// fixed returns the settings that a reload cannot change.
func (c SitesConfig) fixed() SitesConfig {
	fixed := SitesConfig{Links: map[string]LinkConfig{}, Timeout: c.Timeout}
	for site, link := range c.Links {
		link.See, link.Open, link.Credit = "", nil, nil
		if !reflect.ValueOf(link).IsZero() {
			fixed.Links[site] = link
		}
	}
	return fixed
}
