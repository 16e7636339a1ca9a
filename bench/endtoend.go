package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("endtoend", "publisher to subscriber over TCP, 256 B, one match a message, beside plain NATS subjects", endToEnd)
}

const (
	endToEndMessages = 200_000
	endToEndWindow   = 20_000
)

// A route is one way of getting each depot's messages to that depot's subscriber.
type route struct {
	*flow
	payloads [][]byte
	// busy is how many of the depots get messages.
	busy    int
	publish func(depot int) error
	closers []func()
}

func newRoute(depots, busy int) *route {
	r := &route{flow: newFlow(), busy: busy}
	for depot := range depots {
		r.payloads = append(r.payloads, jobPayload(depot))
	}
	return r
}

func (r *route) close() {
	for i := len(r.closers) - 1; i >= 0; i-- {
		r.closers[i]()
	}
}

// measure sends to the busy depots in a scattered order.
func (r *route) measure(ctx context.Context) (float64, error) {
	const stride = 7919
	return r.rate(ctx, endToEndMessages, endToEndWindow, func(i int) error { return r.publish(i * stride % r.busy) })
}

// stock connects a nats.go subscriber to each depot's subject, and returns a connection to publish on.
func (r *route) stock(url string, subject func(depot int) string) (*nats.Conn, error) {
	subscriber, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	incoming, depots := make(chan *nats.Msg, 2*endToEndWindow), map[*nats.Subscription]int{}
	r.closers = append(r.closers, func() { subscriber.Close(); close(incoming) })
	for depot := range r.payloads {
		sub, err := subscriber.ChanSubscribe(subject(depot), incoming)
		if err != nil {
			return nil, err
		}
		depots[sub] = depot
	}
	go func() {
		for m := range incoming {
			r.arrive(bytes.Equal(m.Data, r.payloads[depots[m.Sub]]))
		}
	}()
	publisher, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	r.closers = append(r.closers, publisher.Close)
	return publisher, subscriber.Flush()
}

func (r *route) overPlainSubjects(context.Context) error {
	s, err := startPlainNATS()
	if err != nil {
		return err
	}
	r.closers = append(r.closers, s.Shutdown)
	var subjects []string
	for depot := range r.payloads {
		subjects = append(subjects, fmt.Sprintf("jobs.d%d", depot))
	}
	publisher, err := r.stock(s.ClientURL(), func(depot int) string { return subjects[depot] })
	r.publish = func(depot int) error { return publisher.Publish(subjects[depot], r.payloads[depot]) }
	return err
}

func depotFilter(depot int) string { return fmt.Sprintf(`depot=="d%d"`, depot) }

func (r *route) coppice(ctx context.Context) (string, *client.Client, error) {
	b, err := startCoppice(ctx, broker.Config{})
	if err != nil {
		return "", nil, err
	}
	r.closers = append(r.closers, b.Close)
	c, err := client.Connect(b.URL())
	if err != nil {
		return "", nil, err
	}
	r.closers = append(r.closers, c.Close)
	return b.URL(), c, nil
}

func (r *route) overWhereSubjects(ctx context.Context) error {
	url, c, err := r.coppice(ctx)
	if err != nil {
		return err
	}
	publisher, err := r.stock(url, func(depot int) string { return wire.Where(depotFilter(depot)) })
	r.publish = func(depot int) error { return publisher.Publish(wire.Inbox, r.payloads[depot]) }
	for status := (client.Status{}); err == nil && status.InterestCount < len(r.payloads); {
		time.Sleep(50 * time.Millisecond)
		status, err = c.Status(ctx, 0, 1)
	}
	return err
}

func (r *route) overGoClient(ctx context.Context) error {
	url, subscriber, err := r.coppice(ctx)
	for depot := 0; err == nil && depot < len(r.payloads); depot++ {
		_, err = subscriber.Subscribe(ctx, depotFilter(depot), client.Handle(
			func(m client.Message) { r.arrive(bytes.Equal(m.Payload, r.payloads[depot])) }, func(*client.Gap) { r.arrive(false) }))
	}
	if err != nil {
		return err
	}
	publisher, err := client.Connect(url)
	if err != nil {
		return err
	}
	r.closers = append(r.closers, publisher.Close)
	r.publish = func(depot int) error { return publisher.Publish(ctx, r.payloads[depot], nil) }
	return nil
}

func endToEnd(ctx context.Context) error {
	setups := []struct {
		name         string
		depots, busy int
		start        func(*route, context.Context) error
	}{
		{"plain NATS, 1,000 subjects", 1000, 1000, (*route).overPlainSubjects},
		{"Coppice, 1,000 where subjects", 1000, 1000, (*route).overWhereSubjects},
		{"Coppice, 1,000 Go-client interests, on credit", 1000, 1000, (*route).overGoClient},
		{"Coppice, 20 where subjects", 20, 20, (*route).overWhereSubjects},
		{"Coppice, 20,000 where subjects, the same messages", 20_000, 20, (*route).overWhereSubjects},
		{"Coppice, 20,000 where subjects, messages for all", 20_000, 20_000, (*route).overWhereSubjects},
		{"plain NATS, 20 subjects", 20, 20, (*route).overPlainSubjects},
		{"plain NATS, 20,000 subjects, messages for all", 20_000, 20_000, (*route).overPlainSubjects},
	}
	var contenders []func() (float64, error)
	for _, setup := range setups {
		r := newRoute(setup.depots, setup.busy)
		defer r.close()
		if err := setup.start(r, ctx); err != nil {
			return fmt.Errorf("%s: %w", setup.name, err)
		}
		contenders = append(contenders, func() (float64, error) { return r.measure(ctx) })
	}
	rates, err := inTurns(5, contenders...)
	if err != nil {
		return err
	}
	for i, setup := range setups {
		fmt.Printf("%-64s %10.0f messages a second\n", setup.name, rates[i])
	}
	atLeast("1,000 where subjects, over plain NATS", rates[1]/rates[0], 0.35)
	atLeast("1,000 Go-client interests, over plain NATS", rates[2]/rates[0], 0.35)
	atLeast("20,000 where subjects over 20, the same messages", rates[4]/rates[3], 0.7)
	atLeast("20,000 where subjects over 20, messages for all", rates[5]/rates[3], 0.7)
	fmt.Printf("%-64s %10.2f\n", "the same ratio for plain NATS", rates[7]/rates[6])
	return nil
}
