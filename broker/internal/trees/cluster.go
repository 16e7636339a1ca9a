package trees

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A node tells the others of its busiest leaves and of a few samples, once a window and only while it has traffic.
const (
	reportLeaves      = 2000
	reportSamples     = 64
	reportSampleBytes = 64 << 10
)

func (s *Service) joinCluster() error {
	s.host.Go(s.followStore)
	for _, sp := range s.spaces {
		for subject, handle := range map[string]nats.MsgHandler{sp.reportSubject(): sp.hearReport, sp.catchUpSubject(): sp.catchUp} {
			sub, err := s.host.Conn.Subscribe(subject, handle)
			if err != nil {
				return fmt.Errorf("listen to the other nodes on %s: %w", subject, err)
			}
			s.host.OnStop(func() { _ = sub.Unsubscribe() }) // fails only if the connection is closed
		}
	}
	return nil
}

// followStore keeps this node in step with what the others store.
func (s *Service) followStore(ctx context.Context) {
	for ctx.Err() == nil {
		if err := s.watchStore(ctx); err != nil && ctx.Err() == nil {
			s.host.Log.Warn("cannot follow the stored trees; trying again", "error", err)
		}
		beat.Rest(ctx, time.Second)
	}
}

func (s *Service) watchStore(ctx context.Context) error {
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
			if entry == nil || s.spaces[wire.Space(entry.Key())] == nil {
				continue
			}
			if err := s.spaces[wire.Space(entry.Key())].read(entry); err != nil {
				s.host.Log.Error("keeping the present tree", "error", err)
			}
		}
	}
}

func (sp *space) catchUpSubject() string { return sp.reportSubject() + ".catchup" }

// catchUpPatience is how long a pin waits for a node. One that is later follows the store all the same.
const catchUpPatience = 3 * time.Second

// awaitPeers returns once the other nodes have this node's tree, so that a pin holds everywhere when it is acknowledged.
func (sp *space) awaitPeers(ctx context.Context, peers int) {
	ctx, cancel := context.WithTimeout(ctx, catchUpPatience)
	defer cancel()
	answers, err := sp.host.Conn.SubscribeSync(sp.host.Conn.NewInbox())
	if err == nil {
		defer func() { _ = answers.Unsubscribe() }() // fails only if the connection is closed
		err = sp.host.Conn.PublishRequest(sp.catchUpSubject(), answers.Subject, fmt.Append(nil, sp.record.Load().revision))
	}
	for nodes := 0; err == nil && nodes <= peers; nodes++ { // this node answers too
		_, err = answers.NextMsgWithContext(ctx)
	}
	if err != nil {
		sp.log.Warn("not every node has confirmed the change of pins yet", "error", err)
	}
}

func (sp *space) catchUp(msg *nats.Msg) {
	ctx, cancel := context.WithTimeout(context.Background(), catchUpPatience)
	defer cancel()
	revision, _ := strconv.ParseUint(string(msg.Data), 10, 64) // only the nodes can publish here
	for sp.record.Load().revision < revision {
		if sp.load(ctx) != nil {
			return
		}
		beat.Rest(ctx, time.Millisecond)
	}
	_ = msg.Respond(nil) // the asker gives up in the end
}

// A report is what one node tells the others. The lease holder may have no traffic of its own to go by.
type report struct {
	Node string `json:"node"`
	reading
	Samples []filter.Message `json:"samples,omitempty"`
	Of      uint64           `json:"of,omitempty"`
}

func (sp *space) reportSubject() string { return wire.SystemPrefix + "tree." + string(sp.name) }

func (sp *space) tellPeers(m *meter) {
	r := report{Node: sp.host.Node, reading: reading{Version: m.own.Version, Leaves: map[int]flow{}}, Of: m.of}
	busiest := slices.SortedFunc(maps.Keys(m.own.Leaves), func(a, b int) int {
		return cmp.Compare(m.own.Leaves[b].Messages, m.own.Leaves[a].Messages)
	})
	for _, leaf := range busiest[:min(len(busiest), reportLeaves)] {
		r.Leaves[leaf] = m.own.Leaves[leaf]
	}
	room := reportSampleBytes
	for _, sample := range m.unreported {
		if size := len(sample.Header) + len(sample.Payload); size <= room {
			r.Samples, room = append(r.Samples, sample), room-size
		}
	}
	body, err := json.Marshal(r)
	if err == nil {
		err = sp.host.Conn.Publish(sp.reportSubject(), body)
	}
	if err != nil {
		sp.log.Debug("the other nodes miss a report of traffic", "error", err)
	}
}

func (sp *space) hearReport(msg *nats.Msg) {
	var r report
	if json.Unmarshal(msg.Data, &r) != nil || r.Node == sp.host.Node {
		return
	}
	r.at = time.Now()
	sp.meter.mu.Lock()
	maps.DeleteFunc(sp.meter.peers, func(_ string, old reading) bool { return old.Version < r.Version })
	sp.meter.peers[r.Node] = r.reading
	sp.meter.mu.Unlock()
	if len(r.Samples) > 0 {
		sp.traffic.drawing.Lock()
		defer sp.traffic.drawing.Unlock()
		sp.traffic.learn(r.Samples, r.Of)
	}
}
