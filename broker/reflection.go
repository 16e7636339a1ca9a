package broker

import "context"

// ReflectionConfig tunes the policies that rewrite the tree.
type ReflectionConfig struct{}

type reflectionState struct{}

func (c Config) checkReflection() error { return nil }

func (b *Broker) startReflection(context.Context) error { return nil }
