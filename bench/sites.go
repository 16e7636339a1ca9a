package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("sites", "bytes on a link between sites, beside a NATS leaf link; and a complete feed's rate", sites)
}

func sites(ctx context.Context) error {
	path, err := dataPath("events/flights.jsonl")
	if err != nil {
		return err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	flights := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	return errors.Join(sitesOverlap(ctx, flights), sitesAgainstLeaf(ctx, flights), sitesRate(ctx))
}

// A sitesWire forwards TCP connections and counts their bytes in both directions.
type sitesWire struct {
	net.Listener
	bytes atomic.Int64
}

func (w *sitesWire) Write(p []byte) (int, error) {
	w.bytes.Add(int64(len(p)))
	return len(p), nil
}

func newSitesWire(target string) (*sitesWire, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w := &sitesWire{Listener: listener}
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, io.TeeReader(from, w)) // ends when either side closes
		to.Close()
	}
	go func() {
		for near, err := w.Accept(); err == nil; near, err = w.Accept() {
			far, err := net.Dial("tcp", strings.TrimPrefix(target, "nats://"))
			if err != nil {
				near.Close()
				continue
			}
			go pass(near, far)
			go pass(far, near)
		}
	}()
	return w, nil
}

// A sitesPair is an origin and a site that dials it, with a client of each.
type sitesPair struct {
	route
	origin, remote *client.Client
	wire           *sitesWire
}

// start links the pair, through a sitesWire if counted is set.
func (p *sitesPair) start(ctx context.Context, counted bool) error {
	var peers []string
	for i, c := range []**client.Client{&p.origin, &p.remote} {
		b, err := startCoppice(ctx, broker.Config{Site: fmt.Sprint("site", i), Peers: peers})
		if err != nil {
			return err
		}
		p.closers = append(p.closers, b.Close)
		if *c, err = client.Connect(b.URL()); err != nil {
			return err
		}
		p.closers, peers = append(p.closers, (*c).Close), []string{b.URL()}
		if counted && i == 0 {
			if p.wire, err = newSitesWire(b.URL()); err != nil {
				return err
			}
			p.closers, peers = append(p.closers, func() { p.wire.Close() }), []string{p.wire.Addr().String()}
		}
	}
	return nil
}

// sitesBytes returns the bytes that cross a link to serve the filters. Every
// delivery is counted against the plain evaluator. With paced set, each
// message is published only after the last is sorted, so that few share a batch.
func sitesBytes(ctx context.Context, messages [][]byte, paced bool, sources ...string) (float64, error) {
	var p sitesPair
	defer p.close()
	if err := p.start(ctx, true); err != nil {
		return 0, err
	}
	var due atomic.Int64
	before := p.wire.bytes.Load() // negotiation counts too
	for _, source := range sources {
		f, err := filter.Parse(source)
		if err != nil {
			return 0, err
		}
		for _, payload := range messages {
			if matches, _ := f.Match(filter.Message{Payload: payload}); matches {
				due.Add(1)
			}
		}
		if _, err := p.remote.Subscribe(ctx, source, client.Handle(func(client.Message) { due.Add(-1) }, func(*client.Gap) {})); err != nil {
			return 0, err
		}
	}
	setup := p.wire.bytes.Load() - before
	for _, payload := range messages {
		err := p.origin.Publish(ctx, payload, nil)
		if err == nil && paced {
			err = p.origin.Flush(ctx)
		}
		if err != nil {
			return 0, err
		}
	}
	err := sitesAwait(ctx, &due)
	total := p.wire.bytes.Load() - before
	fmt.Printf("%-64s %10d bytes, and %d to negotiate\n", fmt.Sprintf("%d interests, paced %v", len(sources), paced), total-setup, setup)
	return float64(total - setup), err
}

func sitesAwait(ctx context.Context, due *atomic.Int64) error {
	for deadline := time.Now().Add(30 * time.Second); due.Load() != 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) || ctx.Err() != nil {
			return fmt.Errorf("%d deliveries are missing", due.Load())
		}
	}
	return nil
}

// sitesOverlap compares 100 ranges, each overlapping its neighbours and including none, with their union.
func sitesOverlap(ctx context.Context, flights [][]byte) error {
	var ranges []string
	for i := range 100 {
		ranges = append(ranges, fmt.Sprintf("distance >= %d && distance < %d", 200+10*i, 400+10*i))
	}
	many, err := sitesBytes(ctx, flights, false, ranges...)
	if err != nil {
		return err
	}
	union, err := sitesBytes(ctx, flights, false, "distance >= 200 && distance < 1390")
	if err == nil {
		atMost("bytes for 100 overlapping interests, over their union's", many/union, 1.1)
	}
	return err
}

func sitesAgainstLeaf(ctx context.Context, flights [][]byte) error {
	for _, paced := range []bool{false, true} {
		feed, err := sitesBytes(ctx, flights, paced, "delay > 20")
		if err != nil {
			return err
		}
		for _, compression := range []string{server.CompressionS2Auto, server.CompressionS2Fast} {
			leaf, err := sitesLeafBytes(ctx, flights, paced, compression)
			if err != nil {
				return err
			}
			atMost(fmt.Sprintf("delay > 20, over a leaf link's %.0f bytes (%s)", leaf, compression), feed/leaf, 0.25)
		}
	}
	return nil
}

// sitesLeafBytes returns the bytes that a leaf link takes to carry the whole inbox.
// NATS's default, s2_auto, does not compress on a link this short.
func sitesLeafBytes(ctx context.Context, messages [][]byte, paced bool, compression string) (float64, error) {
	var r route
	defer r.close()
	start := func(leaf server.LeafNodeOpts) (*server.Server, *nats.Conn, error) {
		s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, LeafNode: leaf})
		if err != nil {
			return nil, nil, err
		}
		s.Start()
		s.ReadyForConnections(10 * time.Second) // if it is not, Connect says so
		nc, err := nats.Connect(s.ClientURL())
		r.closers = append(r.closers, s.Shutdown, nc.Close)
		return s, nc, err
	}
	mode := server.CompressionOpts{Mode: compression, RTTThresholds: []time.Duration{10 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond}}
	hub, publisher, err := start(server.LeafNodeOpts{Host: "127.0.0.1", Port: server.RANDOM_PORT, Compression: mode})
	if err != nil {
		return 0, err
	}
	state, err := hub.Varz(nil)
	if err != nil {
		return 0, err
	}
	link, err := newSitesWire(fmt.Sprint("127.0.0.1:", state.LeafNode.Port))
	if err != nil {
		return 0, err
	}
	defer link.Close()
	_, subscriber, err := start(server.LeafNodeOpts{Remotes: []*server.RemoteLeafOpts{
		{URLs: []*url.URL{{Scheme: "nats", Host: link.Addr().String()}}, Compression: mode},
	}})
	if err != nil {
		return 0, err
	}
	var due atomic.Int64
	due.Store(int64(len(messages)))
	_, err = subscriber.Subscribe(wire.Inbox, func(*nats.Msg) { due.Add(-1) })
	for err == nil && !hub.GlobalAccount().SubscriptionInterest(wire.Inbox) {
		time.Sleep(5 * time.Millisecond)
		err = ctx.Err()
	}
	before := link.bytes.Load()
	for _, payload := range messages {
		if err = errors.Join(err, publisher.Publish(wire.Inbox, payload)); paced && err == nil {
			err = publisher.Flush()
		}
	}
	err = errors.Join(err, sitesAwait(ctx, &due))
	return float64(link.bytes.Load() - before), err
}

// sitesRate compares a subscriber beside the publisher with one across a link. Both sites share the machine.
func sitesRate(ctx context.Context) error {
	const depots = 1000
	var contenders []func() (float64, error)
	for _, remote := range []bool{false, true} {
		p := &sitesPair{route: *newRoute(depots, depots)}
		defer p.close()
		if err := p.start(ctx, false); err != nil {
			return err
		}
		subscriber := p.origin
		if remote {
			subscriber = p.remote
		}
		_, err := subscriber.Subscribe(ctx, `kind == "parcel"`,
			client.Handle(func(client.Message) { p.arrive(true) }, func(*client.Gap) { p.arrive(false) }))
		if err != nil {
			return err
		}
		p.publish = func(depot int) error { return p.origin.Publish(ctx, p.payloads[depot], nil) }
		contenders = append(contenders, func() (float64, error) { return p.measure(ctx) })
	}
	rates, err := inTurns(5, contenders...)
	if err != nil {
		return err
	}
	fmt.Printf("%-64s %10.0f messages a second\n%-64s %10.0f messages a second\n", "at the origin", rates[0], "over one link", rates[1])
	atLeast("a complete feed over one link, over the local rate", rates[1]/rates[0], 0.5)
	return nil
}
