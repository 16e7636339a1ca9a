package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/broker/internal/durable"
	"github.com/coppice-mq/coppice/internal/api"
)

// RetentionConfig tunes the stream behind the inbox, and the durable interests. Each setting that is 0 has its default.
type RetentionConfig struct {
	// MaxBytes bounds the stream, beyond which its oldest messages go: 8 GiB, or the disk if that has under 16 GiB.
	MaxBytes Size `yaml:"max_bytes"`
	// Sync is "always", which acknowledges what is synced to disk, or "interval", which is much faster and survives
	// kill -9, but can lose the last two minutes to a power cut. It applies to all the broker's state.
	Sync string `yaml:"sync"`
	// Duplicates is how long a Nats-Msg-Id is remembered: 2 minutes.
	Duplicates time.Duration `yaml:"duplicates"`
	// QuotaMessages and QuotaBytes are a durable interest's quota unless it asks for another, and the most that any user
	// but an admin may ask for: 1,000,000 and 1 GiB.
	QuotaMessages int64 `yaml:"quota_messages"`
	QuotaBytes    Size  `yaml:"quota_bytes"`
	// MaxDurables bounds the site's durable interests: 10,000.
	MaxDurables int `yaml:"max_durables"`
	// Discard lets a broker without Retain delete the retained messages and durable interests in its store.
	Discard bool `yaml:"discard"`
	// SkipCheck starts the broker without checking the store, so JetStream drops whatever in it is damaged.
	SkipCheck bool `yaml:"skip_check"`
}

const (
	syncAlways   = "always"
	syncInterval = "interval"
)

type retentionState struct {
	// inbox is nil unless the broker retains messages.
	inbox  *durable.Inbox
	alarms durable.Alarms
}

func (c Config) checkRetention() error {
	const leastTime, leastBytes = 100 * time.Millisecond, 1 << 20 // JetStream's least age, and one large message
	switch r := c.Retention; {
	case c.Retain > 0 && c.Retain < leastTime:
		return fmt.Errorf("retain is %v; it must be at least %v", c.Retain, leastTime)
	case r.Duplicates != 0 && r.Duplicates < leastTime:
		return fmt.Errorf("retention.duplicates is %v; it must be at least %v", r.Duplicates, leastTime)
	case r.MaxBytes != 0 && r.MaxBytes < leastBytes:
		return fmt.Errorf("retention.max_bytes is %v; it must be at least %v", r.MaxBytes, Size(leastBytes))
	case r.Sync != "" && r.Sync != syncAlways && r.Sync != syncInterval:
		return fmt.Errorf("retention.sync is %q; it must be %s or %s", r.Sync, syncAlways, syncInterval)
	case r.QuotaMessages < 0 || r.QuotaBytes < 0 || r.MaxDurables < 0:
		return errors.New("a limit under retention is negative; leave it out to get its default")
	case r.Discard && c.Retain > 0:
		return errors.New("retention.discard deletes what retain keeps; remove one of them")
	}
	return nil
}

// syncs reports whether JetStream writes to disk before it acknowledges.
func (c Config) syncs() bool { return c.Retention.Sync != syncInterval }

// storeBytes is the default for JetStream's limit on a broker that stands alone, or 0 for JetStream's own. That is fixed
// by the room at the start, which would keep a broker that started on a full disk from ever recovering.
func (c Config) storeBytes() int64 {
	if c.Retain == 0 {
		return 0
	}
	_, total, _ := durable.DiskSpace(c.Data) // it is 0 for a folder that is not there yet
	return total
}

// prepareRetention runs before the server and the sorters start.
func (b *Broker) prepareRetention(context.Context) error {
	if b.config.Retain > 0 {
		b.intake.Retained, b.declaring.Replays = true, true
		b.config.Log = b.retention.alarms.Listen(b.config.Log)
	}
	return b.checkStore()
}

func (b *Broker) startRetention(ctx context.Context) (err error) {
	config := b.config.Retention
	if b.config.Retain == 0 {
		return durable.StartOff(ctx, b.host, config.Discard)
	}
	b.retention.inbox, err = durable.Start(ctx, b.host, durable.Config{
		Retain: b.config.Retain, MaxBytes: int64(config.MaxBytes), Duplicates: cmp.Or(config.Duplicates, 2*time.Minute),
		QuotaMessages: cmp.Or(config.QuotaMessages, 1_000_000), QuotaBytes: int64(cmp.Or(config.QuotaBytes, 1<<30)),
		MaxDurables: cmp.Or(config.MaxDurables, 10_000), Synced: b.server.NATS().JetStreamConfig().SyncAlways,
		Sources: b.config.From, Started: b.started, Data: b.config.Data, Server: b.server.NATS(), Account: b.server.Account().Name,
		Node: b.estate.node, Dial: b.server.Dial, Alarms: &b.retention.alarms,
		Lookup: func(user string) (api.Caller, bool) { return b.estate.policy.Load().Caller(user) },
	})
	b.reloaders = append(b.reloaders, func(Config) error { b.retention.inbox.Rebind(); return nil })
	return err
}
