package broker

import (
	"errors"
	"fmt"
	"reflect"
)

// Reload applies what can change while the broker runs: the NATS configuration, logins, certificates, payloads, and the settings of reflection.
// It refuses a config that differs in something that takes a restart.
func (b *Broker) Reload(config Config) error {
	if err := config.Check(); err != nil {
		return err
	}
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if b.closed {
		return errors.New("the broker is closed")
	}
	config = config.withDefaults()
	if key := b.needsRestart(config); key != "" {
		return fmt.Errorf("%s cannot change while the broker runs, so nothing was reloaded; restart it", key)
	}
	return errors.Join(b.reloadPayloads(config), b.reloadServer(config), b.reconfigureTrees(config.Reflection), b.reloadSites(config.Sites))
}

// needsRestart returns the key of a setting that differs from the running one and cannot be reloaded, or "".
func (b *Broker) needsRestart(next Config) string {
	now := b.config
	if next.Data == "" {
		next.Data = now.Data
	}
	for _, setting := range []struct {
		key       string
		now, next any
	}{
		{"listen", now.Listen, next.Listen}, {"http", now.HTTP, next.HTTP}, {"data", now.Data, next.Data},
		{"site", now.Site, next.Site}, {"peers", now.Peers, next.Peers}, {"retain", now.Retain, next.Retain},
		{"attach", now.Attach, next.Attach}, {"from", now.From, next.From}, {"limits", now.Limits, next.Limits},
		{"from_stream", now.FromStream, next.FromStream}, {"share", now.Share, next.Share},
		{"retention", now.Retention, next.Retention}, {"views", now.Views, next.Views},
		{"objects", now.Objects, next.Objects}, {"market", now.Market, next.Market},
	} {
		if !reflect.DeepEqual(setting.now, setting.next) {
			return setting.key
		}
	}
	return ""
}
