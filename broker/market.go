package broker

import "context"

// MarketConfig tunes the data market.
type MarketConfig struct{}

type marketState struct{}

func (c Config) checkMarket() error { return nil }

func (b *Broker) startMarket(context.Context) error { return nil }
