// Package broker runs Coppice inside a Go program: a NATS server, the sorter, and the parts around them.
package broker

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/broker/internal/console"
	"github.com/coppice-mq/coppice/durable"
	"github.com/coppice-mq/coppice/federation"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/door"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/node/ask"
	"github.com/coppice-mq/coppice/internal/node/declare"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/version"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market"
	"github.com/coppice-mq/coppice/odn"
	"github.com/coppice-mq/coppice/reflection"
	"github.com/coppice-mq/coppice/view"
)

// A Broker is a running node.
type Broker struct {
	config  Config
	group   loop.Group
	ready   atomic.Bool
	httpURL string
	// protection is that of the HTTP port.
	protection atomic.Pointer[protection]
	registry   *prometheus.Registry
	node       *node.Node
	// door is for the sorter of events, which starts before it.
	door atomic.Pointer[door.Door]

	reconfigureTrees func(reflection.Config) error
	reconfigureFeeds func(federation.Config) error

	lifecycle sync.Mutex // lets one Reload or Close run at a time
	closed    bool
}

// Start runs a broker, and returns once it is ready. The context bounds only the start: Close stops the broker.
func Start(ctx context.Context, config Config) (*Broker, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	b := &Broker{config: config.withDefaults(), registry: prometheus.NewRegistry()}
	// Whatever starts says how it stops, so shutdown is the start backward.
	err := b.startKernel(ctx)
	if err == nil {
		err = b.startParts(ctx)
	}
	if err != nil {
		b.group.Stop()
		return nil, err
	}
	b.ready.Store(true)
	b.node.Log.Info("ready", "url", b.URL(), "site", b.node.Site, "data", b.node.Data, "version", version.String())
	return b, nil
}

// startKernel makes the node.
func (b *Broker) startKernel(ctx context.Context) (err error) {
	config := b.config
	k := node.Kernel{
		Group: &b.group, Site: config.Site, Started: time.Now(), Log: config.Log, Metrics: b.registry, Limits: config.Limits.filter(),
		Interests: new(interest.Table), Chain: config.chain(), HTTP: http.NewServeMux(),
	}
	payloads, err := config.loadPayloads()
	if err != nil {
		return err
	}
	k.Limits.Types = filter.NewTypes(payloads.Files())
	if k.Data, err = lockData(k.Group, config.Data); err != nil {
		return err
	}
	if b.httpURL, err = b.serveHTTP(ctx, k); err != nil {
		return err
	}
	if err := checkStore(k.Data, config.Retention.SkipCheck); err != nil {
		return err
	}
	if k.Mesh, err = config.newMesh(); err != nil {
		return err
	}
	serverConfig, policy, err := config.server(k.Data)
	if err != nil {
		return err
	}
	if k.Server, err = natsd.Start(serverConfig); err != nil {
		return err
	}
	k.OnStop(k.Server.Close)
	k.Rights = access.NewRights(policy)
	if k.Server.Clustered() {
		k.Cluster = cluster.New(cluster.Config{Server: k.Server, Interests: k.Interests, Limits: k.Limits, Log: k.Log})
	}
	if k.Sorters, err = b.startSorters(k); err != nil {
		return err
	}
	k.Subjects = b.newTracker(k)
	if k.Cluster != nil {
		if err := k.Cluster.Start(k.Group, k.Sorters, k.Subjects); err != nil {
			return err
		}
	}
	if k.Door, err = door.Start(door.Config{
		Server: k.Server, Rights: k.Rights, Events: k.Sorters[wire.Events], Subjects: k.Subjects, Sources: config.From,
		Retained: config.Retain > 0, QueueBytes: int(config.Limits.Queue), Log: k.Log,
	}); err != nil {
		return err
	}
	k.Door.SetRules(payloads)
	b.door.Store(k.Door)
	k.OnStop(k.Door.Close)
	k.Go(k.Subjects.Run)
	if config.Retain > 0 {
		if k.Relay, err = door.StartRelay(ctx, k.Server, policy, k.Log); err != nil {
			return err
		}
		k.OnStop(k.Relay.Close)
	}
	b.node, err = node.Start(ctx, k)
	return err
}

// startParts starts all that runs on the node. Their duties begin in this order too.
func (b *Broker) startParts(ctx context.Context) (err error) {
	config, n := b.config, b.node
	if err := restore(ctx, n); err != nil {
		return err
	}
	if b.reconfigureTrees, err = reflection.Start(ctx, n, config.Reflection); err != nil {
		return err
	}
	retained, err := durable.Start(ctx, n, config.Retention, config.Retain, config.FromStream...)
	if err != nil {
		return err
	}
	if err := view.Start(n, retained, config.Views, config.Limits.Interests); err != nil {
		return err
	}
	holdLinks(n)
	if b.reconfigureFeeds, err = federation.Start(n, retained, config.Sites.Feeds); err != nil {
		return err
	}
	odn.Start(n, config.Objects, config.objectClock)
	market.Start(n, config.Market)
	if n.Cluster != nil && len(config.From) > 0 {
		shareSources(n)
	}
	if err := declare.Start(n, declare.Config{MaxInterests: config.Limits.Interests, Replays: retained != nil}); err != nil {
		return err
	}
	if err := ask.Start(ctx, n); err != nil {
		return err
	}
	if err := serveStatus(n, config.From); err != nil {
		return err
	}
	if err := servePayloads(n); err != nil {
		return err
	}
	if config.HTTP != "" {
		if err := console.Start(n, b.exposed); err != nil {
			return err
		}
		b.protect(b.protection.Load())
	}
	serveHealth(n)
	n.Door.Open()
	if err := n.Lead(ctx); err != nil {
		return err
	}
	n.Server.Admit()
	return watchAttachment(ctx, n, config.From)
}

// URL is where NATS clients connect.
func (b *Broker) URL() string { return b.node.Server.URL() }

// HTTPURL is the address of the HTTP server, or "" if there is none. With a certificate, https:// works there too.
func (b *Broker) HTTPURL() string { return b.httpURL }

// Close tells the clients to leave, gives them two seconds if any is there, delivers all that they sent, and stops the
// broker. It is safe to call twice.
func (b *Broker) Close() {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if b.closed {
		return
	}
	b.closed = true
	b.ready.Store(false)
	if err := b.node.Server.SeeOff(b.drain); err != nil {
		b.node.Log.Warn("stopping with messages that subscribers may not have had", "error", err)
	}
	b.group.Stop()
	b.node.Log.Info("stopped")
}

func (b *Broker) drain(ctx context.Context) error {
	if b.node.Relay != nil {
		_ = b.node.Relay.Flush(ctx) // only the time can run out, and the door sees that
	}
	err := b.node.Door.Drain(ctx)
	return cmp.Or(err, finishSorting(b.node.Sorters))
}
