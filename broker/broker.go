// Package broker runs Coppice inside a Go program: a NATS server, the sorter, and the parts around them.
package broker

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/broker/internal/declare"
	"github.com/coppice-mq/coppice/broker/internal/embedded"
	"github.com/coppice-mq/coppice/broker/internal/watch"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/state"
	"github.com/coppice-mq/coppice/internal/version"
	"github.com/coppice-mq/coppice/internal/wire"
)

// drainTime bounds how long Close spends on delivering what has been admitted.
const drainTime = 10 * time.Second

// A Broker is a running node.
type Broker struct {
	config   Config
	started  time.Time
	ready    atomic.Bool
	httpURL  string
	registry *prometheus.Registry
	server   *embedded.Server
	host     *part.Host
	watcher  *watch.Watcher
	ledger   *ledger.Ledger
	mesh     *mesh.Mesh

	// Parts adjust these as they prepare or start.
	intake    sorter.Intake
	apiConfig api.Config
	declaring declare.Config
	// amendStatus, if set, adds what the other nodes know.
	amendStatus func(context.Context, api.Caller, *wire.Status)
	// reloaders apply a changed config, which has passed Check.
	reloaders []func(Config) error

	estate    estateState
	retention retentionState
	sites     sitesState
	market    marketState

	lifecycle sync.Mutex // lets one Reload or Close run at a time
	closed    bool
}

// Start runs a broker, and returns once it is ready. The context bounds only the start: Close stops the broker.
func Start(ctx context.Context, config Config) (*Broker, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	b := newBroker(config.withDefaults())
	// Each step registers how it is undone, so shutdown is this list backward.
	for _, step := range []func(context.Context) error{
		b.claimData, b.serveHTTP, b.prepareRetention, b.startServer, b.connect, b.startSorters,
		b.joinEstate, b.restore, b.startReflection, b.startRetention, b.prepareMarket, b.startSites, b.startObjects, b.startMarket,
		b.serveAPI, b.startConsole, b.lead,
	} {
		if err := step(ctx); err != nil {
			b.host.Stop()
			return nil, err
		}
	}
	b.ready.Store(true)
	b.host.Log.Info("ready", "url", b.URL(), "site", b.host.Site, "data", b.config.Data, "version", version.String())
	return b, nil
}

func newBroker(config Config) *Broker {
	b := &Broker{
		config: config, started: time.Now(), registry: prometheus.NewRegistry(),
		intake:    sorter.Intake{Inbox: wire.Inbox, Credit: wire.Credit},
		declaring: declare.Config{MaxInterests: config.Limits.Interests},
	}
	b.apiConfig = api.Config{Identify: api.Open, Version: version.Semantic(), Log: config.Log, Metrics: b.registry}
	b.host = &part.Host{
		Site: config.Site, Log: config.Log, Metrics: b.registry, Limits: config.Limits.filter(),
		Interests: new(interest.Table), Chain: new(interceptors.Chain), Sorters: map[wire.Space]*sorter.Sorter{},
		HTTP:  http.NewServeMux(),
		Login: func(*http.Request) (api.Caller, error) { return api.Open(nil) },
	}
	for i, intercept := range config.Interceptors {
		b.host.Chain.Add(fmt.Sprint(i+1), intercept)
	}
	return b
}

func (b *Broker) connect(context.Context) error {
	conn, err := b.server.Connect("broker")
	if err != nil {
		return fmt.Errorf("connect to the embedded server: %w", err)
	}
	b.host.OnStop(conn.Close)
	js, err := jetstream.New(conn)
	if err != nil {
		return fmt.Errorf("open JetStream: %w", err)
	}
	b.apiConfig.Conn = conn
	b.host.Node, b.host.Conn, b.host.Connect = b.server.Name(), conn, b.server.Connect
	b.host.State, b.host.API = &state.Store{JS: js, Replicas: 1}, api.NewServer(b.apiConfig)
	b.ledger = ledger.New(b.host.State)
	return nil
}

func (b *Broker) startSorters(ctx context.Context) error {
	b.watcher = watch.New(watch.Config{
		Server: b.server.NATS(), Account: b.server.Account, Interests: b.host.Interests,
		MaxInterests: b.config.Limits.Interests, User: b.estate.user, Limits: b.host.Limits, Log: b.host.Log,
		Alone: func() bool { return b.ready.Load() && len(b.mesh.Links()) == 0 },
	})
	name := "_" + strings.ToLower(rand.Text()[:6])
	for _, space := range wire.Spaces() {
		config := sorter.Config{
			Name: name, Space: space, MaxPayload: int(b.host.Conn.MaxPayload()), QueueBytes: int(b.config.Limits.Queue),
			Dial:   func() (net.Conn, error) { return b.server.Dial("sorter of " + string(space)) },
			Limits: b.host.Limits, Interests: b.host.Interests, Chain: b.host.Chain, Log: b.host.Log,
		}
		if b.server.Clustered() {
			config.ThinnedAt = b.thinnedAt
		}
		if space == wire.Events {
			config.Intake, config.BeforeBatch = b.intake, b.watcher.CatchUp
		}
		s, err := sorter.Start(ctx, config)
		if err != nil {
			return err
		}
		b.host.Sorters[space] = s
		b.host.OnStop(s.Close)
	}
	b.host.OnStop(b.finishDeliveries)
	b.watcher.Attach(b.host.Sorters)
	b.host.Go(b.watcher.Run)
	b.registry.MustRegister(collector{b})
	return nil
}

func (b *Broker) serveAPI(context.Context) error {
	if err := declare.Start(b.host, b.declaring); err != nil {
		return err
	}
	return b.host.Serve("status", "The state of the site", api.Handle(wire.StatusSubject, api.Anyone, b.status))
}

// URL is where NATS clients connect.
func (b *Broker) URL() string { return b.server.URL() }

// HTTPURL is the address of the HTTP server, or "" if there is none.
func (b *Broker) HTTPURL() string { return b.httpURL }

// Close delivers what has been admitted, and stops the broker. It is safe to call twice.
func (b *Broker) Close() {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if b.closed {
		return
	}
	b.closed = true
	b.ready.Store(false)
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	if b.estate.relay != nil {
		_ = b.estate.relay.Flush(ctx) // only the time can run out, and Drain sees that
	}
	if err := b.host.Sorters[wire.Events].Drain(ctx); err != nil {
		b.host.Log.Warn("stopping with messages unsorted", "error", err)
	}
	b.host.Stop()
	b.host.Log.Info("stopped")
}

// finishDeliveries waits, for a short while, until the server has written out what it holds for subscribers.
func (b *Broker) finishDeliveries() {
	if !b.closed {
		return // the start failed
	}
	ctx, cancel := context.WithTimeout(context.Background(), drainTime/5)
	defer cancel()
	for _, s := range b.host.Sorters {
		_ = s.Sync(ctx) // only the time can run out, and the loop below sees that
	}
	for ctx.Err() == nil {
		busiest, err := b.server.NATS().Connz(&server.ConnzOptions{Sort: server.ByPending, Limit: 1})
		if err != nil || len(busiest.Conns) == 0 || busiest.Conns[0].Pending == 0 {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}
