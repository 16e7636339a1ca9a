package e2e

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
)

// beatPrefix and a site's name are a subject that Coppice has no part in. It is the control for the where subscribers.
const beatPrefix = "plain."

// A beat is a plain message of a publisher's connection.
type beat struct {
	Publisher string
	N         int
	Sent      time.Time
	// Reconnects adds up those of the connections that it has passed.
	Reconnects uint64
}

// passBeat sends a beat on from a connection. One that is down keeps it for the next, which counts already.
func passBeat(nc *nats.Conn, subject string, b beat) {
	if b.Reconnects += nc.Stats().Reconnects; !nc.IsConnected() {
		b.Reconnects++
	}
	payload, _ := json.Marshal(b)    // it always encodes
	_ = nc.Publish(subject, payload) // the subscribers find a hole
}

func (r *faultRun) beat(p *faultPublisher, nc *nats.Conn) {
	r.standing.Go(func() {
		for n := 1; loop.Rest(r.t.Context(), loop.UntilBeat(2*loop.Beat)); n++ {
			passBeat(nc, beatPrefix+p.Site, beat{Publisher: p.Name, N: n, Sent: time.Now()})
		}
	})
}

func (r *faultRun) onBeats(nc *nats.Conn, subject string, each func(beat)) {
	_, err := nc.Subscribe(subject, func(m *nats.Msg) {
		var b beat
		if err := json.Unmarshal(m.Data, &b); err != nil {
			r.t.Errorf("a plain subscriber got %q", m.Data)
		}
		b.Reconnects += nc.Stats().Reconnects
		each(b)
	})
	testkit.Must(r.t, err)
}

// hearBeats records the times for which plain NATS flows from each publisher to a subscriber's connection.
func (r *faultRun) hearBeats(s *history.Subscriber, nc *nats.Conn) {
	r.record(func(*history.Round) { s.Plain = map[string][]history.Span{} })
	last := map[string]beat{}
	r.onBeats(nc, beatPrefix+"*", func(b beat) {
		before, heard := last[b.Publisher]
		last[b.Publisher] = b
		r.record(func(*history.Round) {
			if spans := s.Plain[b.Publisher]; heard && b.N == before.N+1 && b.Reconnects == before.Reconnects {
				spans[len(spans)-1].Until = b.Sent
			} else {
				s.Plain[b.Publisher] = append(spans, history.Span{From: time.Now(), Until: b.Sent})
			}
		})
	})
}

// startBridges carries the beats between sites, which share no subjects. A bridge is a plain connection that suffers its
// link's faults, redials as often as a leaf node, and waits on silence for as long as a link.
func (r *faultRun) startBridges() {
	for _, link := range faultLinks {
		near, far, _ := strings.Cut(link, "-")
		var urls []string
		for _, n := range r.nodesOf(far) {
			proxy := badlink.New(r.t, n.url).Delay(0)
			r.bridges[link], urls = append(r.bridges[link], proxy), append(urls, proxy.URL())
		}
		across, err := nats.Connect(strings.Join(urls, ","),
			append(persistent(), nats.ReconnectWait(time.Second), nats.PingInterval(2*time.Second), nats.MaxPingsOutstanding(3))...)
		testkit.Must(r.t, err)
		r.t.Cleanup(across.Close)
		here := r.connectStock(near)
		r.onBeats(here, beatPrefix+near, func(b beat) { passBeat(across, beatPrefix+near, b) })
		r.onBeats(across, beatPrefix+far, func(b beat) { passBeat(here, beatPrefix+far, b) })
	}
}
