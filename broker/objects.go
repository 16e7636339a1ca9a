package broker

import "context"

// ObjectsConfig tunes the storing and copying of objects.
type ObjectsConfig struct{}

type objectsState struct{}

func (c Config) checkObjects() error { return nil }

func (b *Broker) startObjects(context.Context) error { return nil }
