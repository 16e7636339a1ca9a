package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/reflection"
)

const (
	crowdConnections = 20
	// crowdWindow bounds the deliveries in flight, since credit holds a publisher back only for the sorter.
	crowdWindow = 50_000
)

// A crowdLoad is a list of messages, and the interests that want them.
type crowdLoad struct {
	payloads [][]byte
	filters  []string
	// due[i] is the number of messages that filter i matches, and matches[j] the number of filters that message j does.
	due, matches []int
}

func (l crowdLoad) matchesEach() float64 {
	total := 0
	for _, n := range l.matches {
		total += n
	}
	return float64(total) / float64(len(l.matches))
}

// A crowd is a broker with the interests of a load, all of Go clients.
type crowd struct {
	crowdLoad
	broker    *broker.Broker
	clients   []*client.Client // the last one publishes
	got       []atomic.Int64
	arrived   [crowdConnections]paddedCounter
	gaps      atomic.Int64
	published int // passes over the payloads
}

// A paddedCounter has a cache line to itself, so that counting does not slow the subscribers.
type paddedCounter struct {
	atomic.Int64
	_ [56]byte
}

func startCrowd(ctx context.Context, load crowdLoad, config reflection.Config) (c *crowd, err error) {
	c = &crowd{crowdLoad: load, got: make([]atomic.Int64, len(load.filters))}
	if c.broker, err = startCoppice(ctx, broker.Config{Reflection: config}); err != nil {
		return nil, err
	}
	for i := 0; err == nil && i <= crowdConnections; i++ {
		var connection *client.Client
		if connection, err = client.Connect(c.broker.URL()); err == nil {
			c.clients = append(c.clients, connection)
		}
	}
	for i := 0; err == nil && i < len(load.filters); i++ {
		got, arrived := &c.got[i], &c.arrived[i%crowdConnections]
		_, err = c.clients[i%crowdConnections].Subscribe(ctx, load.filters[i],
			client.Handle(func(client.Message) { got.Add(1); arrived.Add(1) }, func(*client.Gap) { c.gaps.Add(1) }))
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *crowd) close() {
	for _, connection := range c.clients {
		connection.Close()
	}
	c.broker.Close()
}

func (c *crowd) publisher() *client.Client { return c.clients[crowdConnections] }

// settle waits until the policies have nothing left to do, and the subscribers have migrated. It returns how many did.
func (c *crowd) settle(ctx context.Context) (covered int, err error) {
	for last := -1; ; last = covered {
		time.Sleep(300 * time.Millisecond)
		plan, err := operator.Plan(ctx, c.publisher(), wire.PlanRequest{})
		if err != nil {
			return 0, err
		}
		covered = 0
		for offset := 0; offset < len(c.filters); offset += 500 {
			status, err := c.publisher().Status(ctx, offset, 500)
			if err != nil {
				return 0, err
			}
			for _, in := range status.Interests {
				if in.Covered {
					covered++
				}
			}
		}
		if len(plan.Rewrites) == 0 && covered == last {
			return covered, nil
		}
	}
}

// measure publishes the payloads so many times over, checks that each subscriber got its due, and returns the rate.
func (c *crowd) measure(ctx context.Context, passes int) (float64, error) {
	began, due := time.Now(), c.arrivals()
	for range passes {
		for i, payload := range c.payloads {
			if err := c.publisher().Publish(ctx, payload, nil); err != nil {
				return 0, err
			}
			if due += int64(c.matches[i]); i%100 == 0 {
				if err := c.await(ctx, due-crowdWindow); err != nil {
					return 0, err
				}
			}
		}
	}
	if err := c.publisher().Flush(ctx); err != nil {
		return 0, err
	}
	if err := c.await(ctx, due); err != nil {
		return 0, err
	}
	took := time.Since(began)
	c.published += passes
	for i := range c.got {
		if got, want := c.got[i].Load(), int64(c.due[i]*c.published); got != want {
			return 0, fmt.Errorf("%s got %d messages, not %d", c.filters[i], got, want)
		}
	}
	return float64(passes*len(c.payloads)) / took.Seconds(), nil
}

func (c *crowd) arrivals() (n int64) {
	for i := range c.arrived {
		n += c.arrived[i].Load()
	}
	return n
}

func (c *crowd) await(ctx context.Context, arrivals int64) error {
	for began := time.Now(); c.arrivals() < arrivals && ctx.Err() == nil; time.Sleep(500 * time.Microsecond) {
		if c.gaps.Load() > 0 || time.Since(began) > 30*time.Second {
			return fmt.Errorf("only %d of %d deliveries arrived, and %d gaps were reported", c.arrivals(), arrivals, c.gaps.Load())
		}
	}
	return ctx.Err()
}
