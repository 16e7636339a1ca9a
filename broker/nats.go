package broker

import (
	"errors"

	"github.com/coppice-mq/coppice/durable"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/natsd"
)

// NATSConfig is a standard nats-server configuration. Give File or Config, not both.
type NATSConfig struct {
	// File is the path of the configuration, and Config its text.
	File   string `yaml:"file"`
	Config string `yaml:"config"`
	// Account is the NATS account that Coppice serves. It is needed only if there are several.
	Account string `yaml:"account"`
}

// A User is what one login may do.
type User struct {
	// Roles are any of publisher, subscriber, peer and admin.
	Roles []string `yaml:"roles"`
	// Filter, if set, bounds all that the user sees.
	Filter string `yaml:"filter"`
	// MaxInterests is the user's quota of interests. 0 is none.
	MaxInterests int `yaml:"max_interests"`
	// Site is the site that a peer may link as: by default its user name, and any if "*".
	Site string `yaml:"site"`
}

// server returns the server's config, and the policy that using it completes.
func (c Config) server(data string) (natsd.Config, *access.Policy, error) {
	users := map[string]access.User{}
	for name, user := range c.Users {
		users[name] = access.User(user)
	}
	policy, err := access.New(access.Config{
		Users: users, Attach: c.Attach, Sources: c.From, Shared: c.Share, Retained: c.Retain > 0,
		Limits: c.Limits.filter(), AllowAnonymous: c.AllowAnonymous,
	})
	return natsd.Config{
		Listen: c.Listen, DataDir: data, Sync: c.Retention.Syncs(), WholeDisk: c.Retain > 0, Log: c.Log, PayloadBytes: int(c.Limits.Payload),
		File: c.NATS.File, Text: c.NATS.Config, Account: c.NATS.Account,
		Needs: durable.Needs(c.Retention, c.Retain), HTTP: c.HTTP, AllowAnonymous: c.AllowAnonymous, Grace: c.grace, Prepare: policy.Prepare,
	}, policy, err
}

func (c Config) checkServer() error {
	config, _, err := c.server(c.Data)
	if err != nil {
		return err
	}
	return natsd.Check(config)
}

func (b *Broker) reloadServer(next Config) error {
	config, policy, err := next.server(b.node.Data)
	if err != nil {
		return err
	}
	if policy.Relayed() != b.node.Policy().Relayed() {
		return errors.New("with retain, adding the first entry under users, or removing the last, takes a restart")
	}
	protection, err := next.HTTPS.load()
	if err != nil {
		return err
	}
	if err := b.node.Server.Reload(config); err != nil {
		return err
	}
	b.node.SetPolicy(policy)
	b.protect(protection)
	return nil
}
