package main

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// connectStock subscribes to each depot's subject with nats.go, and returns another connection to publish on.
func connectStock(y *yard, l *load, url string, subject func(depot int) string) (*nats.Conn, error) {
	subscriber, err := nats.Connect(url, nats.NoReconnect())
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
	publisher, err := nats.Connect(url, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	y.onClose(publisher.Close)
	return publisher, subscriber.Flush()
}

func startPlainSubjects(ctx context.Context, y *yard, l *load) (version string, err error) {
	program, err := build(ctx, "nats-server", "github.com/nats-io/nats-server/v2")
	if err != nil {
		return "", err
	}
	ports, err := freePorts(1)
	if err != nil {
		return "", err
	}
	d, err := y.start(nil, program, "--addr", "127.0.0.1", "--port", ports[0])
	if err != nil {
		return "", err
	}
	if err := d.listening(ctx, ports[0]); err != nil {
		return "", err
	}
	var subjects []string
	for depot := range peerDepots {
		subjects = append(subjects, fmt.Sprintf("jobs.d%d", depot))
	}
	publisher, err := connectStock(y, l, loopback(ports[0]), func(depot int) string { return subjects[depot] })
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
func serveCoppice(ctx context.Context, y *yard, program string) (*servedCoppice, error) {
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	s := &servedCoppice{url: loopback(ports[0])}
	if s.daemon, err = y.start(nil, program, "serve", "--listen", s.url, "--data", y.path("coppice-"+ports[0])); err != nil {
		return nil, err
	}
	return s, s.await(ctx, func() (err error) {
		if s.client == nil {
			if s.client, err = client.Connect(s.url); err != nil {
				return err
			}
			y.onClose(s.client.Close)
		}
		_, err = s.client.Status(ctx, 0, 1)
		return err
	})
}

func buildAndServeCoppice(ctx context.Context, y *yard) (*servedCoppice, error) {
	program, err := buildCoppice(ctx)
	if err != nil {
		return nil, err
	}
	return serveCoppice(ctx, y, program)
}

func startWhereSubjects(ctx context.Context, y *yard, l *load) (version string, err error) {
	s, err := buildAndServeCoppice(ctx, y)
	if err != nil {
		return "", err
	}
	publisher, err := connectStock(y, l, s.url, func(depot int) string { return wire.Where(depotFilter(depot)) })
	if err != nil {
		return "", err
	}
	l.publish = func(_ int, payload []byte) error { return publisher.Publish(wire.Inbox, payload) }
	return "", s.await(ctx, func() error {
		status, err := s.client.Status(ctx, 0, 1)
		if err == nil && status.InterestCount < peerDepots {
			err = fmt.Errorf("only %d interests are in effect", status.InterestCount)
		}
		return err
	})
}

func startGoClient(ctx context.Context, y *yard, l *load) (version string, err error) {
	s, err := buildAndServeCoppice(ctx, y)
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
