package broker

import (
	"context"

	"github.com/coppice-mq/coppice/odn"
)

// ObjectsConfig tunes the storing and copying of objects.
type ObjectsConfig = odn.Config

func (c Config) checkObjects() error { return c.Objects.Check() }

func (b *Broker) startObjects(context.Context) error {
	return odn.Start(b.host, b.mesh, b.config.Objects)
}
