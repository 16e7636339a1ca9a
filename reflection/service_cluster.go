package reflection

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A node tells the others of its busiest leaves and of a few samples, once a window and only while it has traffic.
const (
	reportLeaves      = 2000
	reportSamples     = 64
	reportSampleBytes = 64 << 10
)

func (s *service) joinCluster() error {
	s.node.Go(s.followStore)
	catchUpCall.Answer(s.node.Cluster, s.catchUp)
	usageCall.Answer(s.node.Cluster, s.spaces[wire.Events].ownUsage)
	for _, sp := range s.spaces {
		sub, err := s.node.Conn.Subscribe(sp.reportSubject(), sp.hearReport)
		if err != nil {
			return fmt.Errorf("listen to the other nodes' traffic: %w", err)
		}
		s.node.OnStop(func() { _ = sub.Unsubscribe() }) // fails only if the connection is closed
	}
	return nil
}

// followStore keeps this node in step with what the others store.
func (s *service) followStore(ctx context.Context) {
	for ctx.Err() == nil {
		if err := s.watchStore(ctx); err != nil && ctx.Err() == nil {
			s.node.Log.Warn("cannot follow the stored trees; trying again", "error", err)
		}
		loop.Rest(ctx, time.Second)
	}
}

func (s *service) watchStore(ctx context.Context) error {
	watcher, err := s.bucket.WatchAll(ctx, jetstream.IgnoreDeletes())
	if err != nil {
		return err
	}
	defer func() { _ = watcher.Stop() }() // the server drops a consumer that nobody reads
	for {
		select {
		case <-ctx.Done():
			return nil
		case entry, open := <-watcher.Updates():
			if !open {
				return nil
			}
			if entry == nil {
				continue
			}
			if err := s.read(entry); err != nil {
				s.node.Log.Error("keeping the present channels", "error", err)
			}
		}
	}
}

func (s *service) read(entry jetstream.KeyValueEntry) error {
	if entry.Key() == namedKey {
		return s.names.read(entry.Value(), entry.Revision())
	}
	if sp := s.spaces[wire.Space(entry.Key())]; sp != nil {
		return sp.read(entry)
	}
	return nil
}

// catchUpCall returns once a node has at least a revision of a space's tree, or of the named channels.
const catchUpCall cluster.Call[storedRevision, wire.Empty] = "tree.catchup"

type storedRevision struct {
	Key      string `json:"space"`
	Revision uint64 `json:"revision"`
}

// catchUpTimeout is how long a pin waits for a node. One that is later follows the store all the same.
const catchUpTimeout = 3 * time.Second

// awaitPeers returns once the other nodes have a revision, so that a pin or a name holds everywhere when it is acknowledged.
func awaitPeers(ctx context.Context, n *node.Node, revision storedRevision) {
	if n.Cluster == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	if _, err := catchUpCall.AskAll(ctx, n.Cluster, revision); err != nil {
		n.Log.Warn("not every node has confirmed the change of channels yet", "error", err)
	}
}

func (s *service) catchUp(ctx context.Context, want storedRevision) (wire.Empty, error) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	load, revision := s.names.load, func() uint64 { _, revision := s.names.current(); return revision }
	if sp := s.spaces[wire.Space(want.Key)]; sp != nil {
		defer sp.install() // another goroutine may have read it, and still be handing it to the sorter
		load, revision = sp.load, func() uint64 { return sp.record.Load().revision }
	}
	for revision() < want.Revision {
		if err := cmp.Or(ctx.Err(), load(ctx)); err != nil {
			return wire.Empty{}, err
		}
		loop.Rest(ctx, time.Millisecond)
	}
	return wire.Empty{}, nil
}

// A report is what one node tells the others. The lease holder may have no traffic of its own to go by.
type report struct {
	Node string `json:"node"`
	reading
	Samples []filter.Message `json:"samples,omitempty"`
	Of      uint64           `json:"of,omitempty"`
}

func (sp *space) reportSubject() string { return wire.SystemPrefix + "tree." + string(sp.name) }

func (sp *space) tellPeers(m *leafRates) {
	r := report{Node: sp.node.Name, reading: reading{Version: m.own.Version, Leaves: map[int]flow{}}, Of: m.of}
	busiest := slices.SortedFunc(maps.Keys(m.own.Leaves), func(a, b int) int {
		return cmp.Compare(m.own.Leaves[b].Messages, m.own.Leaves[a].Messages)
	})
	for _, leaf := range busiest[:min(len(busiest), reportLeaves)] {
		r.Leaves[leaf] = m.own.Leaves[leaf]
	}
	r.Named = m.own.Named
	room := reportSampleBytes
	for _, sample := range m.unreported {
		if size := len(sample.Header) + len(sample.Payload); size <= room {
			r.Samples, room = append(r.Samples, sample), room-size
		}
	}
	body, err := json.Marshal(r)
	if err == nil {
		err = sp.node.Conn.Publish(sp.reportSubject(), body)
	}
	if err != nil {
		sp.log.Debug("the other nodes miss a report of traffic", "error", err)
	}
}

func (sp *space) hearReport(msg *nats.Msg) {
	var r report
	if json.Unmarshal(msg.Data, &r) != nil || r.Node == sp.node.Name {
		return
	}
	r.at = time.Now()
	sp.rates.mu.Lock()
	maps.DeleteFunc(sp.rates.peers, func(_ string, old reading) bool { return old.Version < r.Version })
	sp.rates.peers[r.Node] = r.reading
	sp.rates.mu.Unlock()
	if len(r.Samples) > 0 {
		sp.traffic.drawing.Lock()
		defer sp.traffic.drawing.Unlock()
		sp.traffic.learn(r.Samples, r.Of)
	}
}
