package broker

import (
	"context"

	"github.com/coppice-mq/coppice/broker/internal/trees"
)

func (c Config) checkReflection() error { return c.Reflection.Check() }

func (b *Broker) startReflection(ctx context.Context) error {
	var peers func() int
	if node := b.estate.node; node != nil {
		peers = func() int { return len(node.Peers()) }
	}
	service, err := trees.Start(ctx, b.host, b.config.Reflection, peers)
	if err != nil {
		return err
	}
	b.reloaders = append(b.reloaders, func(config Config) error { return service.Configure(config.Reflection) })
	return nil
}
