package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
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

// A crowd is a site, in processes of its own, with the interests of a load, all of Go clients.
type crowd struct {
	crowdLoad
	nodes     []*nodeProcess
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

// startCrowd spreads the subscribers over so many nodes. config is YAML.
func startCrowd(ctx context.Context, load crowdLoad, nodes int, config string) (c *crowd, err error) {
	c = &crowd{crowdLoad: load, got: make([]atomic.Int64, len(load.filters))}
	c.nodes, err = startNodeProcesses(ctx, nodes, "0s", config)
	for i := 0; err == nil && i <= crowdConnections; i++ {
		var connection *client.Client
		if connection, err = client.Connect(c.nodes[i%nodes].url); err == nil {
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
	stopNodes(c.nodes)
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
		if !slices.ContainsFunc(plan.Rewrites, func(r wire.Rewrite) bool { return r.By != "traffic" }) && covered == last {
			return covered, nil
		}
	}
}

// publish sends the payloads so many times over, and checks that each subscriber got its due.
func (c *crowd) publish(ctx context.Context, passes int) error {
	due := c.arrivals()
	for range passes {
		for i, payload := range c.payloads {
			if err := c.publisher().Publish(ctx, payload, nil); err != nil {
				return err
			}
			if due += int64(c.matches[i]); i%100 == 0 {
				if err := c.await(ctx, due-crowdWindow); err != nil {
					return err
				}
			}
		}
	}
	if err := c.publisher().Flush(ctx); err != nil {
		return err
	}
	if err := c.await(ctx, due); err != nil {
		return err
	}
	c.published += passes
	for i := range c.got {
		if got, want := c.got[i].Load(), int64(c.due[i]*c.published); got != want {
			return fmt.Errorf("%s got %d messages, not %d", c.filters[i], got, want)
		}
	}
	return nil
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

// cost returns the CPU time of the site for each message of so many passes, in microseconds.
func (c *crowd) cost(ctx context.Context, passes int) (float64, error) {
	seconds, err := spent(c.nodes, (*nodeProcess).cpuSeconds, func() error { return c.publish(ctx, passes) })
	return 1e6 * seconds / float64(passes*len(c.payloads)), err
}

// spent returns by how much a figure of the nodes grows during some work.
func spent(nodes []*nodeProcess, figure func(*nodeProcess) (float64, error), work func() error) (float64, error) {
	before, err := total(nodes, figure)
	if err == nil {
		err = work()
	}
	if err != nil {
		return 0, err
	}
	after, err := total(nodes, figure)
	return after - before, err
}

func total(nodes []*nodeProcess, figure func(*nodeProcess) (float64, error)) (sum float64, err error) {
	for _, n := range nodes {
		value, err := figure(n)
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum, nil
}

func stopNodes(nodes []*nodeProcess) {
	var stopping sync.WaitGroup
	for _, n := range nodes {
		stopping.Go(n.stop)
	}
	stopping.Wait()
}
