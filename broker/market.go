package broker

import (
	"context"

	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/mount"
)

type marketState struct{ link func(*mesh.Mesh) }

func (c Config) checkMarket() error { return c.Market.Check() }

// prepareMarket comes before the links, so that the ledger is still open when they post their last charges.
func (b *Broker) prepareMarket(context.Context) error {
	b.market.link = mount.Market(b.host, b.ledger, b.config.Market)
	return nil
}

func (b *Broker) startMarket(context.Context) error {
	b.market.link(b.mesh)
	return nil
}
