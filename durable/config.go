package durable

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Config tunes the stream behind the inbox, and the durable interests. Each setting that is 0 has its default.
type Config struct {
	// MaxBytes bounds the stream, beyond which its oldest messages go: 8 GiB, or the disk if that has under 16 GiB.
	MaxBytes wire.Size `yaml:"max_bytes"`
	// Sync is "always", which acknowledges what is synced to disk, or "interval", which is much faster and survives
	// kill -9, but can lose the last two minutes to a power cut. It applies to all the broker's state.
	Sync string `yaml:"sync"`
	// Duplicates is how long a Nats-Msg-Id is remembered: 2 minutes.
	Duplicates time.Duration `yaml:"duplicates"`
	// QuotaMessages and QuotaBytes are a durable interest's quota unless it asks for another, and the most that any user
	// but an admin may ask for: 1,000,000 and 1 GiB.
	QuotaMessages int64     `yaml:"quota_messages"`
	QuotaBytes    wire.Size `yaml:"quota_bytes"`
	// MaxDurables bounds the site's durable interests: 10,000.
	MaxDurables int `yaml:"max_durables"`
	// Discard lets a broker that retains nothing delete the retained messages and durable interests in its store.
	Discard bool `yaml:"discard"`
	// SkipCheck starts the broker without checking the store, so JetStream drops whatever in it is damaged.
	SkipCheck bool `yaml:"skip_check"`
}

const (
	syncAlways   = "always"
	syncInterval = "interval"
)

// Check reports a setting that cannot work, on a broker that retains messages for so long.
func (c Config) Check(retain time.Duration) error {
	const leastTime, leastBytes = 100 * time.Millisecond, 1 << 20 // JetStream's least age, and one large message
	switch {
	case retain < 0:
		return fmt.Errorf("retain is %v; it must be a positive time, such as 24h", retain)
	case retain > 0 && retain < leastTime:
		return fmt.Errorf("retain is %v; it must be at least %v", retain, leastTime)
	case c.Duplicates != 0 && c.Duplicates < leastTime:
		return fmt.Errorf("retention.duplicates is %v; it must be at least %v", c.Duplicates, leastTime)
	case c.MaxBytes != 0 && c.MaxBytes < leastBytes:
		return fmt.Errorf("retention.max_bytes is %v; it must be at least %v", c.MaxBytes, wire.Size(leastBytes))
	case c.Sync != "" && c.Sync != syncAlways && c.Sync != syncInterval:
		return fmt.Errorf("retention.sync is %q; it must be %s or %s", c.Sync, syncAlways, syncInterval)
	case c.QuotaMessages < 0 || c.QuotaBytes < 0 || c.MaxDurables < 0:
		return errors.New("a limit under retention is negative; leave it out to get its default")
	case c.Discard && retain > 0:
		return errors.New("retention.discard deletes what retain keeps; remove one of them")
	}
	return nil
}

// Syncs reports whether JetStream is to write to disk before it acknowledges.
func (c Config) Syncs() bool { return c.Sync != syncInterval }

func (c Config) withDefaults() Config {
	c.Duplicates, c.MaxDurables = cmp.Or(c.Duplicates, 2*time.Minute), cmp.Or(c.MaxDurables, 10_000)
	c.QuotaMessages, c.QuotaBytes = cmp.Or(c.QuotaMessages, 1_000_000), cmp.Or(c.QuotaBytes, 1<<30)
	return c
}

// Needs tells package broker what JetStream must allow a broker that retains messages for so long.
func Needs(c Config, retain time.Duration) natsd.Needs {
	if retain == 0 {
		return natsd.Needs{}
	}
	c = c.withDefaults()
	return natsd.Needs{Unacknowledged: mostUnacknowledged, Duplicates: max(min(c.Duplicates, retain), deadDuplicates)}
}
