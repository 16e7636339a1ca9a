package broker

import "context"

func (b *Broker) startConsole(context.Context) error { return nil }
