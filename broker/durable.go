package broker

import "context"

// RetentionConfig tunes the stream behind the inbox, and the durable interests.
type RetentionConfig struct{}

type retentionState struct{}

func (c Config) checkRetention() error { return nil }

// syncs reports whether JetStream writes to disk before it acknowledges.
func (c Config) syncs() bool { return true }

// prepareRetention runs before the server and the sorters start.
func (b *Broker) prepareRetention(context.Context) error { return nil }

func (b *Broker) startRetention(context.Context) error { return nil }
