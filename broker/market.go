package broker

import (
	"context"

	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/market"
)

// MarketConfig tunes the data market.
type MarketConfig = market.Config

type marketState struct{ link func(*mesh.Mesh) }

func (c Config) checkMarket() error { return c.Market.Check() }

// prepareMarket comes before the links, so that the ledger is still open when they post their last charges.
func (b *Broker) prepareMarket(context.Context) error {
	b.market.link = market.Register(b.host, b.ledger, b.config.Market)
	return nil
}

func (b *Broker) startMarket(context.Context) error {
	b.market.link(b.mesh)
	return nil
}
