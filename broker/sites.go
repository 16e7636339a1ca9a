package broker

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/coppice-mq/coppice/federation"
	"github.com/coppice-mq/coppice/internal/mount"
	"github.com/coppice-mq/coppice/internal/part"
)

// SitesConfig says what this site offers to the sites that it is linked with.
type SitesConfig struct {
	Feeds federation.Config `yaml:",inline"`
	// Links holds the settings of each neighbour, by its name. Those under "*" fill in what is not set.
	Links map[string]LinkConfig `yaml:"links"`
	// Timeout is how long a link may be silent, beyond four round trips, before it counts as dead: 8 seconds.
	Timeout time.Duration `yaml:"timeout"`
}

type sitesState struct {
	reconfigure func(mount.FeedSettings) error
}

func (c Config) checkSites() error {
	if c.Sites.Timeout < 0 {
		return fmt.Errorf("sites.timeout is %v; it must be a positive time, such as 30s", c.Sites.Timeout)
	}
	_, err := c.newMesh()
	return errors.Join(err, mount.CheckFeeds(c.Sites.feeds(), c.Limits.filter()))
}

func (c SitesConfig) feeds() mount.FeedSettings {
	feeds := mount.FeedSettings{Config: c.Feeds, See: map[string]string{}}
	for site, link := range c.Links {
		if link.See != "" {
			feeds.See[site] = link.See
		}
	}
	return feeds
}

func (b *Broker) startSites(context.Context) (err error) {
	if b.mesh, err = b.config.newMesh(); err != nil {
		return err
	}
	b.host.Duty("links", b.holdLinks)
	parts := mount.FeedParts{Host: b.host, Mesh: b.mesh, Ledger: b.ledger, Clustered: b.server.Clustered()}
	if b.retention.inbox != nil {
		parts.Retained = b.retention.inbox
	}
	b.sites.reconfigure, err = mount.Feeds(parts, b.config.Sites.feeds())
	b.reloaders = append(b.reloaders, b.reloadSites)
	return err
}

// holdLinks runs the mesh. It gives the peers a moment to answer, so that a
// subscriber who comes as soon as the broker is ready is served by them too.
func (b *Broker) holdLinks(ctx context.Context) (func(), error) {
	const moment = 2 * time.Second
	conn, err := b.host.Connect("links")
	if err != nil {
		return nil, fmt.Errorf("connect for the links: %w", err)
	}
	stop := part.Background(func(ctx context.Context) {
		defer conn.Close()
		if err := b.mesh.Run(ctx, conn); err != nil {
			b.host.Log.Error("the links have stopped", "error", err)
		}
		_ = conn.FlushTimeout(time.Second) // so that the peers hear why
	})
	for began := time.Now(); (!b.mesh.Running() || !b.mesh.Dialled()) && ctx.Err() == nil && time.Since(began) < moment; {
		time.Sleep(time.Millisecond)
	}
	return stop, nil
}

func (b *Broker) reloadSites(next Config) error {
	err := b.sites.reconfigure(next.Sites.feeds())
	if !reflect.DeepEqual(b.config.Sites.fixed(), next.Sites.fixed()) {
		err = errors.Join(err, errors.New("under sites, the timeout and the links' settings other than see take a restart; they are unchanged"))
	}
	return err
}

// fixed returns the settings that a reload cannot change.
func (c SitesConfig) fixed() SitesConfig {
	fixed := SitesConfig{Links: map[string]LinkConfig{}, Timeout: c.Timeout}
	for site, link := range c.Links {
		if link.See = ""; link != (LinkConfig{}) {
			fixed.Links[site] = link
		}
	}
	return fixed
}
