package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Messages have a kind, a value below topValue, and a zone by which the tree is rewritten. Nobody wants the last kind.
const (
	unwantedKind = 3
	topValue     = 100
	faultZones   = 12
	labelHeader  = "Label"
	// userStream is the stream that each site sorts with --from-stream.
	userStream, userSubject = "ORDERS", "orders.new"
)

var wantedKinds = []int{0, 1, 2}

// spell writes a want as a filter.
func spell(w history.Want) string {
	kinds, _ := json.Marshal(w.Kinds) // numbers always encode
	if w.Least == 0 {
		return fmt.Sprintf("kind in %s", kinds)
	}
	return fmt.Sprintf("kind in %s && value >= %d", kinds, w.Least)
}

func checksum(header nats.Header, payload []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(header.Get(labelHeader))), crc32.IEEETable, payload)
}

// A faultPublisher sends with the Go client, or else as a stock JetStream publisher.
type faultPublisher struct {
	*history.Publisher
	client *client.Client
	stock  jetstream.JetStream
}

// A draft is a message that has yet to be numbered.
type draft struct {
	kind, value, zone int
	// more is further members of its JSON object.
	more string
}

func drawDraft(random *rand.Rand) draft {
	return draft{kind: random.IntN(unwantedKind + 1), value: random.IntN(topValue), zone: random.IntN(faultZones)}
}

// startPublishers puts one on each broker, one that moves between the cluster's nodes, two stock ones, and one for
// each site's own stream.
func (r *faultRun) startPublishers() {
	add := func(name, where string) *faultPublisher {
		p := &faultPublisher{Publisher: &history.Publisher{Name: name + "@" + where, Site: siteOf(where)}}
		r.publishers = append(r.publishers, p)
		r.record(func(h *history.Round) { h.Publishers = append(h.Publishers, p.Publisher) })
		return p
	}
	for _, where := range append([]string{"hub"}, faultBrokers...) {
		p, connected := add("publisher", where), make(chan *nats.Conn, 1)
		p.client = r.connect(where, nats.ConnectHandler(func(nc *nats.Conn) { connected <- nc }))
		r.beat(p, <-connected)
	}
	addStock := func(name, where string) *faultPublisher {
		p, nc := add(name, where), r.connectStock(where)
		js, err := jetstream.New(nc)
		testkit.Must(r.t, err)
		p.stock = js
		r.beat(p, nc)
		return p
	}
	for _, site := range []string{"hub", "east"} {
		addStock("stock-publisher", site)
	}
	for _, site := range faultSites {
		p := addStock("stream-publisher", site)
		p.Streamed = true
		_, err := p.stock.CreateStream(testkit.Context(r.t), jetstream.StreamConfig{
			Name: userStream, Subjects: []string{userSubject}, Replicas: len(r.nodesOf(site)), MaxAge: faultRetention,
		})
		testkit.Must(r.t, err)
	}
}

// publish sends a few messages five times a second.
func (r *faultRun) publish(ctx context.Context, p *faultPublisher) {
	for random := r.dice(p.Name); loop.Rest(ctx, 200*time.Millisecond); {
		batch := make([]draft, 1+random.IntN(5))
		for i := range batch {
			batch[i] = drawDraft(random)
		}
		r.send(p, batch)
	}
}

// send reports whether all of a batch was acknowledged. The Go client sends nothing again. The stock publisher repeats
// a message under its Nats-Msg-Id, as JetStream's users do. One with a stream outwaits any fault, so that all in the stream is owed.
func (r *faultRun) send(p *faultPublisher, batch []draft) bool {
	subject, patience := wire.Inbox, 10*time.Second
	if p.Streamed {
		subject, patience = userSubject, testkit.Patience
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	first := len(p.Sent)
	acknowledge := func() {
		r.record(func(*history.Round) {
			for ; first < len(p.Sent); first++ {
				p.Sent[first].Acknowledged = time.Now()
			}
		})
	}
	for _, d := range batch {
		n := p.Before + len(p.Sent) + 1
		msg := &nats.Msg{Subject: subject, Header: nats.Header{labelHeader: {fmt.Sprint(p.Name, " ", n)}}}
		msg.Data = fmt.Appendf(nil, `{"kind":%d,"value":%d,"zone":%d,"from":%q,"n":%d,"pad":"%s"%s}`,
			d.kind, d.value, d.zone, p.Name, n, strings.Repeat("-", 100), d.more)
		r.record(func(*history.Round) {
			p.Sent = append(p.Sent, history.Message{Kind: d.kind, Value: d.value, Zone: d.zone, Size: len(msg.Data), Sum: checksum(msg.Header, msg.Data), At: time.Now()})
		})
		if p.stock == nil {
			if p.client.Publish(ctx, msg.Data, msg.Header) != nil {
				return false
			}
			continue
		}
		if !p.store(ctx, msg) {
			return false
		}
		acknowledge()
	}
	if p.stock == nil && p.client.Flush(ctx) != nil {
		return false
	}
	acknowledge()
	return true
}

func (p *faultPublisher) store(ctx context.Context, msg *nats.Msg) bool {
	for {
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
		_, err := p.stock.PublishMsg(attempt, msg, jetstream.WithMsgID(msg.Header.Get(labelHeader)))
		if cancel(); err == nil || !loop.Rest(ctx, 100*time.Millisecond) {
			return err == nil
		}
	}
}

// rewrite grows branches of a site's tree by pinning them. Reflection prunes them, and grows its own.
func (r *faultRun) rewrite(ctx context.Context, site string) {
	for random := r.dice("rewrites at " + site); loop.Rest(ctx, 700*time.Millisecond); {
		attempt, cancel := context.WithTimeout(r.t.Context(), 5*time.Second)
		channel := fmt.Sprintf("kind == %d && zone == %d", pick(random, wantedKinds), random.IntN(faultZones))
		if pinned, err := r.admins[site].Pin(attempt, "", channel); err == nil {
			_, _ = r.admins[site].Unpin(attempt, "", pinned.Subject) // if this fails, a later turn unpins it
		}
		cancel()
	}
}
