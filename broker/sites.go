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
	return errors.Join(err, c.Sites.Feeds.Check(c.Sites.see(), c.Limits.filter()))
}

// see returns the filter that bounds each neighbour that has one.
func (c SitesConfig) see() map[string]string {
	see := map[string]string{}
	for site, link := range c.Links {
		if link.See != "" {
			see[site] = link.See
		}
	}
	return see
}

// holdLinks has the lease holder run the mesh. It gives the peers a moment to answer, so that a subscriber who comes as
// soon as the broker is ready is served by them too.
func holdLinks(n *node.Node) {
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
	err := b.reconfigureFeeds(next.Feeds, next.see())
	if !reflect.DeepEqual(b.config.Sites.fixed(), next.fixed()) {
		err = errors.Join(err, errors.New("under sites, the timeout and the links' settings other than see take a restart; they are unchanged"))
	}
	return err
}

// fixed returns the settings that a reload cannot change.
func (c SitesConfig) fixed() SitesConfig {
	fixed := SitesConfig{Links: map[string]LinkConfig{}, Timeout: c.Timeout}
	for site, link := range c.Links {
		link.See = ""
		if link != (LinkConfig{}) {
			fixed.Links[site] = link
		}
	}
	return fixed
}
