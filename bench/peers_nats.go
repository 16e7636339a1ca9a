package main

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// connectStock subscribes to each depot's subject with nats.go, and returns another connection to publish on.
func connectStock(y *yard, l *load, url string, g *guard, subject func(depot int) string) (*nats.Conn, error) {
	subscriber, err := nats.Connect(url, append(g.options(), nats.NoReconnect())...)
	if err != nil {
		return nil, err
	}
	incoming, depots := make(chan *nats.Msg, 2*peerWindow), map[*nats.Subscription]int{}
	y.onClose(func() { subscriber.Close(); close(incoming) })
	for depot := range peerDepots {
		sub, err := subscriber.ChanSubscribe(subject(depot), incoming)
		if err != nil {
			return nil, err
		}
		depots[sub] = depot
	}
	go func() {
		for m := range incoming {
			l.receive(depots[m.Sub], m.Data)
		}
	}()
	publisher, err := nats.Connect(url, append(g.options(), nats.NoReconnect())...)
	if err != nil {
		return nil, err
	}
	y.onClose(publisher.Close)
	return publisher, subscriber.Flush()
}

func servePlainNATS(ctx context.Context, y *yard, g *guard) (d *daemon, url string, err error) {
	program, err := build(ctx, "nats-server", "github.com/nats-io/nats-server/v2")
	if err != nil {
		return nil, "", err
	}
	ports, err := freePorts(1)
	if err != nil {
		return nil, "", err
	}
	args := []string{"--addr", "127.0.0.1", "--port", ports[0]}
	if g != nil {
		args = append(args, "--config", g.natsFile)
	}
	if d, err = y.start(nil, program, args...); err != nil {
		return nil, "", err
	}
	return d, loopback(ports[0]), d.listening(ctx, ports[0])
}

// guarded gives a way to start a broker TLS and a login, if wanted.
func guarded(wanted bool, start func(context.Context, *yard, *load, *guard) (string, error)) func(context.Context, *yard, *load) (string, error) {
	return func(ctx context.Context, y *yard, l *load) (version string, err error) {
		var g *guard
		if wanted {
			if g, err = newGuard(y); err != nil {
				return "", err
			}
		}
		return start(ctx, y, l, g)
	}
}

func startPlainSubjects(ctx context.Context, y *yard, l *load, g *guard) (version string, err error) {
	_, url, err := servePlainNATS(ctx, y, g)
	if err != nil {
		return "", err
	}
	var subjects []string
	for depot := range peerDepots {
		subjects = append(subjects, fmt.Sprintf("jobs.d%d", depot))
	}
	publisher, err := connectStock(y, l, url, g, func(depot int) string { return subjects[depot] })
	if err != nil {
		return "", err
	}
	l.publish = func(depot int, payload []byte) error { return publisher.Publish(subjects[depot], payload) }
	return "nats-server " + publisher.ConnectedServerVersion(), nil
}

// A servedCoppice is the coppice binary, serving with its defaults and an empty data folder.
type servedCoppice struct {
	*daemon
	url    string
	client *client.Client
}

func buildCoppice(ctx context.Context) (string, error) { return build(ctx, "coppice", "./cmd/coppice") }

// serveCoppice returns once the broker answers a client's request.
func serveCoppice(ctx context.Context, y *yard, program string, g *guard, flags ...string) (*servedCoppice, error) {
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	s := &servedCoppice{url: loopback(ports[0])}
	args := append([]string{"serve", "--listen", s.url, "--data", y.path("coppice-" + ports[0])}, flags...)
	if g != nil {
		args = append(args, "--config", g.coppiceFile)
	}
	if s.daemon, err = y.start(nil, program, args...); err != nil {
		return nil, err
	}
	return s, s.await(ctx, func() (err error) {
		if s.client == nil {
			if s.client, err = client.Connect(s.url, g.options()...); err != nil {
				return err
			}
			y.onClose(s.client.Close)
		}
		_, err = s.client.Status(ctx, 0, 1)
		return err
	})
}

func buildAndServeCoppice(ctx context.Context, y *yard, g *guard, flags ...string) (*servedCoppice, error) {
	program, err := buildCoppice(ctx)
	if err != nil {
		return nil, err
	}
	return serveCoppice(ctx, y, program, g, flags...)
}

func startWhereSubjects(ctx context.Context, y *yard, l *load, g *guard) (version string, err error) {
	s, err := buildAndServeCoppice(ctx, y, g)
	if err != nil {
		return "", err
	}
	publisher, err := connectStock(y, l, s.url, g, func(depot int) string { return wire.Where(depotFilter(depot)) })
	l.publish = func(_ int, payload []byte) error { return publisher.Publish(wire.Inbox, payload) }
	return "", err
}

func startGoClient(ctx context.Context, y *yard, l *load) (version string, err error) {
	s, err := buildAndServeCoppice(ctx, y, nil)
	for depot := 0; err == nil && depot < peerDepots; depot++ {
		_, err = s.client.Subscribe(ctx, depotFilter(depot), client.Handle(
			func(m client.Message) { l.receive(depot, m.Payload) }, func(*client.Gap) { l.arrive(false) }))
	}
	if err != nil {
		return "", err
	}
	publisher, err := client.Connect(s.url)
	if err != nil {
		return "", err
	}
	y.onClose(publisher.Close)
	l.publish = func(_ int, payload []byte) error { return publisher.Publish(ctx, payload, nil) }
	return "", nil
}
