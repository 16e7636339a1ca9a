package broker

import (
	"context"

	"github.com/coppice-mq/coppice/broker/internal/embedded"
)

// EstateConfig fits the broker into a NATS estate.
type EstateConfig struct{}

type estateState struct{}

func (c Config) embedded() embedded.Config {
	return embedded.Config{Listen: c.Listen, DataDir: c.Data, Sync: c.syncs(), Log: c.Log, PayloadBytes: int(c.Limits.Payload)}
}

func (c Config) checkEstate() error { return embedded.Check(c.embedded()) }

func (b *Broker) startServer(context.Context) (err error) {
	if b.server, err = embedded.Start(b.config.embedded()); err != nil {
		return err
	}
	b.host.OnStop(b.server.Close)
	b.declaring.Subscribed = func(subject string) bool { return b.server.Account().SubscriptionInterest(subject) }
	return nil
}

// joinEstate runs after the sorters have started, and before the other parts do.
func (b *Broker) joinEstate(context.Context) error { return nil }

// lead has the duties done.
func (b *Broker) lead(ctx context.Context) error {
	stop, err := b.host.Lead(ctx)
	if err == nil {
		b.host.OnStop(stop)
	}
	return err
}
