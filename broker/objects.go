package broker

import (
	"context"

	"github.com/coppice-mq/coppice/internal/mount"
)

func (c Config) checkObjects() error { return c.Objects.Check() }

func (b *Broker) startObjects(context.Context) error {
	return mount.Objects(b.host, b.mesh, b.config.Objects, b.config.objectClock)
}
