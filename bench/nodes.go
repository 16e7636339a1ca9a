package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/client"
)

func init() {
	register("nodes", "the CPU time and memory that a node spends, alone and in a cluster of three processes", nodeCosts)
}

const (
	nodeMessages  = 200_000
	nodeDepots    = 1000
	nodeInterests = 10_000
)

func nodeCosts(ctx context.Context) error {
	for _, setup := range []struct {
		name    string
		nodes   int
		retain  string
		measure func(context.Context, []*nodeProcess) error
	}{
		{"one node", 1, "0s", nodeLiveCosts},
		{"three nodes", 3, "0s", nodeLiveCosts},
		{"one node, retaining", 1, "1h", nodeRetainedCosts},
		{"three nodes, retaining", 3, "1h", nodeRetainedCosts},
	} {
		fmt.Println(setup.name)
		nodes, err := startNodeProcesses(ctx, setup.nodes, setup.retain)
		if err == nil {
			err = setup.measure(ctx, nodes)
		}
		for _, n := range nodes {
			n.stop()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// nodeCost runs work, and prints what each node spent of a metric for each of so many units.
func nodeCost(nodes []*nodeProcess, what, metric, unit string, units float64, work func() error) error {
	spent := make([]float64, len(nodes))
	add := func(sign float64) error {
		for i, n := range nodes {
			value, err := n.metric(metric)
			if err != nil {
				return err
			}
			spent[i] += sign * value
		}
		return nil
	}
	for _, step := range []func() error{func() error { return add(-1) }, work, func() error { return add(1) }} {
		if err := step(); err != nil {
			return err
		}
	}
	fmt.Printf("  %-58s", what)
	for _, total := range spent {
		fmt.Printf(" %8.2f", total/units)
	}
	fmt.Println(" " + unit)
	return nil
}

func nodeCPU(nodes []*nodeProcess, what string, times int, work func() error) error {
	return nodeCost(nodes, what, "process_cpu_seconds_total", "µs of CPU", float64(times)/1e6, work)
}

// nodeLiveCosts publishes on the first node, and subscribes on the last.
func nodeLiveCosts(ctx context.Context, nodes []*nodeProcess) error {
	publisher, err := client.Connect(nodes[0].url)
	if err != nil {
		return err
	}
	defer publisher.Close()
	subscriber, err := client.Connect(nodes[len(nodes)-1].url)
	if err != nil {
		return err
	}
	defer subscriber.Close()

	const rest = 2 * time.Second
	if err := nodeCost(nodes, "idle", "process_cpu_seconds_total", "% of a core", rest.Seconds()/100, func() error { time.Sleep(rest); return nil }); err != nil {
		return err
	}
	r := newRoute(nodeInterests, nodeDepots)
	declare := func(from, to int) (err error) {
		for depot := from; err == nil && depot < to; depot++ {
			_, err = subscriber.Subscribe(ctx, depotFilter(depot), client.Handle(
				func(m client.Message) { r.arrive(bytes.Equal(m.Payload, r.payloads[depot])) }, func(*client.Gap) { r.arrive(false) }))
		}
		return err
	}
	began := time.Now()
	if err := nodeCPU(nodes, "declaring an interest", nodeDepots, func() error { return declare(0, nodeDepots) }); err != nil {
		return err
	}
	fmt.Printf("  %-58s %8.2f ms\n", "the wait for that, one at a time", time.Since(began).Seconds()*1000/nodeDepots)
	if err := nodeCPU(nodes, "a message that nobody wants", nodeMessages, func() error { return nodePublish(ctx, publisher, nodeMessages) }); err != nil {
		return err
	}
	err = nodeCPU(nodes, "a message with one subscriber, on the last node", nodeMessages, func() error {
		_, err := r.rate(ctx, nodeMessages, endToEndWindow, func(i int) error { return publisher.Publish(ctx, r.payloads[i%nodeDepots], nil) })
		return err
	})
	if err != nil {
		return err
	}
	return nodeCost(nodes, "holding an interest of the Go client", "go_memstats_next_gc_bytes", "KiB of heap at its peak", (nodeInterests-nodeDepots)*1024,
		func() error { return declare(nodeDepots, nodeInterests) })
}

func nodeRetainedCosts(ctx context.Context, nodes []*nodeProcess) error {
	const messages = nodeMessages / 20
	publisher, err := client.Connect(nodes[0].url)
	if err != nil {
		return err
	}
	defer publisher.Close()
	began := time.Now()
	if err := nodeCPU(nodes, "a message that nobody wants", messages, func() error { return nodePublish(ctx, publisher, messages) }); err != nil {
		return err
	}
	fmt.Printf("  %-58s %8.0f a second\n", "acknowledged", messages/time.Since(began).Seconds())
	return nil
}

func nodePublish(ctx context.Context, publisher *client.Client, messages int) error {
	payload := jobPayload(-1)
	for range messages {
		if err := publisher.Publish(ctx, payload, nil); err != nil {
			return err
		}
	}
	return publisher.Flush(ctx)
}
