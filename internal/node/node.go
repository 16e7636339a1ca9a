// Package node is what a broker hands each of its parts: the kernel that they share, requests with roles, duties of the
// lease holder, and a place in status.
package node

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/door"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/sorter/plain"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Kernel is what the parts share.
type Kernel struct {
	// Group stops whatever a part starts, when the broker stops.
	*loop.Group
	*access.Rights
	Site string
	// Data is the folder that holds the store, and Started when the broker began to start.
	Data    string
	Started time.Time
	Log     *slog.Logger
	Metrics prometheus.Registerer
	Limits  filter.Limits

	Server    *natsd.Server
	Interests *interest.Table
	Chain     *sorter.Chain
	Sorters   map[wire.Space]*sorter.Sorter
	Subjects  *plain.Tracker
	Door      *door.Door
	// Relay is nil unless the broker retains messages.
	Relay *door.Relay
	// Cluster is nil on a broker that stands alone.
	Cluster *cluster.Cluster
	Mesh    *mesh.Mesh
	// HTTP is served on the broker's HTTP address, if it has one.
	HTTP *http.ServeMux
}

// A Node is one broker of a site, as its parts see it. Parts register with it only while the broker starts, one at a time.
type Node struct {
	Kernel
	Name string
	// Conn may do anything. A part with traffic enough to hold up others connects to Server for itself.
	Conn   *nats.Conn
	Store  *stream.Store
	Ledger *ledger.Ledger

	requests *prometheus.CounterVec
	served   sync.Map // the public subjects that this node answers now
	duties   []duty
	books    chan Books
	sections map[string]Section
	checks   []func(context.Context) error
}

// Start returns a node that takes requests, once its cluster, if it has one, can store state.
func Start(ctx context.Context, kernel Kernel) (*Node, error) {
	conn, err := kernel.Server.Connect("broker")
	if err != nil {
		return nil, err
	}
	kernel.OnStop(conn.Close)
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, fmt.Errorf("open JetStream: %w", err)
	}
	store := &stream.Store{JS: js, Replicas: 1, Dial: kernel.Server.DialFenced, Log: kernel.Log}
	if kernel.Cluster != nil {
		store.Replicas = cluster.Replicas
	}
	n := &Node{
		Kernel: kernel, Name: kernel.Server.Name(), Conn: conn, Store: store, Ledger: ledger.New(store),
		books: make(chan Books), sections: map[string]Section{},
	}
	if err := n.openAPI(); err != nil {
		return nil, err
	}
	// It comes first, and so stops last: the other duties post their last charges as they stop.
	AddDuty(n, Work[struct{}]{Name: "the ledger", Check: n.Ledger.Check, Run: n.keepLedger})
	if n.Cluster != nil {
		return n, n.Cluster.Join(ctx, store)
	}
	return n, nil
}

// A Section reports a part's state for status, as far as the caller may see it. A nil result is left out.
type Section func(ctx context.Context, caller access.Caller) (any, error)

// Status registers a section of status.
func (n *Node) Status(name string, section Section) { n.sections[name] = section }

// Sections gathers every section. One that fails reports its error, so that the others are still shown.
func (n *Node) Sections(ctx context.Context, caller access.Caller) map[string]json.RawMessage {
	all := map[string]json.RawMessage{}
	for name, section := range n.sections {
		report, err := section(ctx, caller)
		if err == nil && report == nil {
			continue
		}
		if err == nil {
			all[name], err = json.Marshal(report)
		}
		if err != nil {
			all[name], _ = json.Marshal(map[string]string{"error": err.Error()}) // strings always encode
		}
	}
	return all
}

// Gauge registers a metric that is worked out when it is asked for.
func (n *Node) Gauge(name, help string, value func() int) {
	n.Metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) }))
}
