package broker

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/broker/internal/access"
	"github.com/coppice-mq/coppice/broker/internal/cluster"
	"github.com/coppice-mq/coppice/broker/internal/embedded"
	"github.com/coppice-mq/coppice/broker/internal/relay"
	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/wire"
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

type estateState struct {
	policy atomic.Pointer[access.Policy]
	node   *cluster.Node // nil outside a cluster
	// sharing is node, for the sorters, which start before it.
	sharing atomic.Pointer[cluster.Node]
	relay   *relay.Relay // nil unless the broker has roles and retains
	// user is nil where logins have no names.
	user func(connection uint64) (name string, quota int)
	// release lets the sorter begin on what has reached the inbox.
	release chan struct{}
}

// embedded returns the server's config, and the policy that using it completes.
func (c Config) embedded() (embedded.Config, *access.Policy, error) {
	users := map[string]access.User{}
	for name, user := range c.Users {
		users[name] = access.User(user)
	}
	policy, err := access.New(access.Config{
		Users: users, Attach: c.Attach, Sources: c.From, Retained: c.Retain > 0,
		Limits: c.Limits.filter(), AllowAnonymous: c.AllowAnonymous,
	})
	return embedded.Config{
		Listen: c.Listen, DataDir: c.Data, Sync: c.syncs(), StoreBytes: c.storeBytes(), Log: c.Log, PayloadBytes: int(c.Limits.Payload),
		File: c.NATS.File, Text: c.NATS.Config, Account: c.NATS.Account,
		HTTP: c.HTTP, AllowAnonymous: c.AllowAnonymous, Prepare: policy.Prepare,
	}, policy, err
}

func (c Config) checkEstate() error {
	config, _, err := c.embedded()
	if err != nil {
		return err
	}
	return embedded.Check(config)
}

func (b *Broker) startServer(ctx context.Context) error {
	config, policy, err := b.config.embedded()
	if err != nil {
		return err
	}
	if b.server, err = embedded.Start(config); err != nil {
		return err
	}
	b.host.OnStop(b.server.Close)
	b.estate.policy.Store(policy)
	b.reloaders = append(b.reloaders, b.reloadEstate)

	b.apiConfig.Route = policy.Route
	b.apiConfig.Identify = func(h nats.Header) (api.Caller, error) { return b.estate.policy.Load().Identify(h) }
	b.host.Login = func(r *http.Request) (api.Caller, error) { return b.estate.policy.Load().Login(r) }
	if policy.Named() {
		b.estate.user = b.userOf
	}
	b.declaring.Subscribed = b.server.Account().SubscriptionInterest
	b.declaring.Cluster = b.server.NATS().ClusterName
	b.intake.Inbox, b.intake.Credit = policy.Arrival(wire.Inbox), policy.Arrival(wire.Credit)
	if b.server.Clustered() {
		// Clients can connect before this node has learnt the site's interests and tree.
		b.estate.release = make(chan struct{})
		b.intake.Hold = b.estate.release
		if policy.Attached() { // that NATS goes on sending to a paused holder what it sends to the next
			b.intake.Deposed = b.server.Fenced
		}
	} else {
		b.intake.Sources = b.config.From
	}
	if b.intake.Retained { // the sorter is fed from the stream
		b.intake.Inbox, b.intake.Sources = "", nil
	}
	if b.intake.Retained && b.server.Clustered() {
		b.intake.Patience = 5 * time.Second // what JetStream's own clients have
	}
	if !policy.Relayed() {
		return nil
	}
	b.estate.relay, err = relay.Start(ctx, relay.Config{
		Node: b.server.Name(), Account: b.server.Account(), MayAnswer: policy.MayAnswer, Log: b.host.Log,
		Dial: func() (net.Conn, error) { return b.server.Dial("relay") },
		Lost: func(count uint64, reason string) {
			if b.ready.Load() {
				b.retention.inbox.ReportOutran(count, reason)
			} else {
				b.host.Log.Warn("dropped messages unstored", "count", count, "reason", reason)
			}
		},
	})
	if err == nil {
		b.host.OnStop(b.estate.relay.Close)
	}
	return err
}

// joinEstate runs after the sorters have started, and before the other parts do.
func (b *Broker) joinEstate(ctx context.Context) error {
	if b.server.Clustered() {
		if err := b.startNode(); err != nil {
			return err
		}
	}
	policy := b.estate.policy.Load()
	if policy.Gated() {
		gate, err := policy.OpenGate(b.server, b.locate, func() bool { return b.estate.node == nil || b.estate.node.Holds() })
		if err != nil {
			return err
		}
		b.host.OnStop(gate.Close)
	}
	b.reportEstate()
	err := b.host.Serve("hello", "Who the caller is", api.Handle(wire.HelloSubject, api.Anyone,
		func(_ context.Context, caller api.Caller, _ wire.Empty) (wire.Hello, error) {
			return b.estate.policy.Load().Hello(caller), nil
		}))
	if err != nil || !b.server.Clustered() {
		return err
	}
	return b.estate.node.Join(ctx, b.host.State)
}

// userOf returns the user of one of the server's connections, and its quota of interests.
func (b *Broker) userOf(connection uint64) (name string, quota int) {
	name, found := b.server.User(connection)
	if !found {
		name = access.Attached // a leaf node, or a client that has just gone
	}
	caller, _ := b.estate.policy.Load().Caller(name)
	return caller.User, caller.MaxInterests
}

// locate names the node that serves a request: this one, or else the lease holder if that is another.
func (b *Broker) locate(subject string) string {
	if b.host.API.Serves(subject) {
		return b.host.Node
	}
	if b.estate.node == nil || b.estate.node.Holds() {
		return ""
	}
	return b.estate.node.Holder()
}

// lead has the duties done. It is the last step of the start.
func (b *Broker) lead(ctx context.Context) error {
	if b.server.Clustered() {
		if err := b.contend(ctx); err != nil {
			return err
		}
	} else {
		stop, err := b.host.Lead(ctx)
		if err != nil {
			return err
		}
		b.host.OnStop(stop)
	}
	if b.estate.policy.Load().Attached() {
		b.watchAttachment(ctx)
	}
	return nil
}

func (b *Broker) reloadEstate(next Config) error {
	config, policy, err := next.embedded()
	if err == nil && policy.Relayed() != (b.estate.relay != nil) {
		err = errors.New("with retain, adding the first entry under users, or removing the last, takes a restart")
	}
	if err == nil {
		err = b.server.Reload(config)
	}
	if err != nil {
		return err
	}
	b.estate.policy.Store(policy)
	for _, in := range b.host.Interests.All() {
		if in.Kind == interest.API {
			b.applyRights(policy, in)
		}
	}
	return nil
}

// applyRights makes an interest follow a change to its owner's roles or filter.
func (b *Broker) applyRights(policy *access.Policy, in *interest.Interest) {
	if in.Owner == "" {
		return // the broker's own, or one that was declared where logins have no names
	}
	owner, _ := policy.Caller(in.Owner)
	spec := in.Spec
	if spec.Bound = ""; owner.Bound != nil {
		spec.Bound = owner.Bound.String()
	}
	if owner.Is(api.Subscriber) && spec.Bound == in.Bound {
		return
	}
	sorter := b.host.Sorters[in.Space]
	bounded, err := interest.Compile(spec, b.host.Limits)
	if err != nil || !owner.Is(api.Subscriber) {
		sorter.Notify(in.ID, wire.Notice{Kind: wire.NoticeEnded, Reason: "the user may no longer subscribe"})
		b.host.Interests.Remove(in.ID)
		return
	}
	b.host.Interests.Update(in.ID, func(in *interest.Interest) {
		in.Source, in.Bound, in.Filter = bounded.Source, bounded.Bound, bounded.Filter
	})
	if in.CanMigrate() {
		sorter.Notify(in.ID, wire.Notice{Kind: wire.NoticeReset, Reason: "the user was given a filter, and lost its channels"})
	}
}
