package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("neighbour", "a subscriber's latency beside another connection's 5,000 filters that no index answers", neighbour)
	register("neighbour-requests", "memory, and a neighbour's declarations, under fifty 6 MB requests at once", neighbourRequests)
}

// A nuisance is filters of one connection, and the traffic that meets them.
type nuisance struct {
	shape   filterShape
	filters int
	// rate is in messages a second, and largeBytes the text of one more that is sent first, if any.
	rate, largeBytes int
	// remote declares the filters at another site.
	remote bool
}

func (n nuisance) String() string {
	text := fmt.Sprintf("%d of %s, %d a second", n.filters, n.shape, n.rate)
	if n.largeBytes > 0 {
		text += fmt.Sprintf(", one of %d KB", n.largeBytes/1000)
	}
	if n.remote {
		text += ", across a link"
	}
	return text
}

func neighbour(ctx context.Context) error {
	const sum, pattern = `b > a + N`, `text matches "^[a-z ]+[N]{2}$"`
	for _, n := range []nuisance{
		{shape: sum, filters: 0, rate: 1000},
		{shape: sum, filters: 5000, rate: 1000},
		{shape: sum, filters: 5000, rate: 20_000},
		{shape: pattern, filters: 5000, rate: 1000},
		{shape: `none(items, .sku != "N")`, filters: 5000, rate: 1000},
		{shape: pattern, filters: 1000, rate: 1000, largeBytes: 500_000},
		{shape: `text matches "(?i)termN"`, filters: 1000, rate: 1000, largeBytes: 500_000},
		{shape: pattern, filters: 5000, rate: 1000, remote: true},
	} {
		latencies, err := n.measure(ctx)
		if err != nil {
			return fmt.Errorf("%v: %w", n, err)
		}
		slices.Sort(latencies)
		fmt.Printf("%v: median %v, worst %v\n", n, latencies[len(latencies)/2], latencies[len(latencies)-1])
		atMost("  the neighbour's p99, in ms", latencies[len(latencies)*99/100].Seconds()*1000, 100)
	}
	return nil
}

// measure returns how long after it was due each message reached a neighbour with an equality.
func (n nuisance) measure(ctx context.Context) ([]time.Duration, error) {
	const seconds = 3
	b, err := startCoppice(ctx, broker.Config{Site: "here"})
	if err != nil {
		return nil, err
	}
	defer b.Close()
	ownersBroker := b
	if n.remote {
		if ownersBroker, err = startCoppice(ctx, broker.Config{Site: "there", Peers: []string{b.URL()}}); err != nil {
			return nil, err
		}
		defer ownersBroker.Close()
	}
	owner, err := client.Connect(ownersBroker.URL())
	if err != nil {
		return nil, err
	}
	defer owner.Close()
	c, err := client.Connect(b.URL())
	if err != nil {
		return nil, err
	}
	defer c.Close()
	var declaring errgroup.Group
	declaring.SetLimit(64)
	for i := range n.filters {
		declaring.Go(func() error {
			_, err := owner.Subscribe(ctx, n.shape.source(i+1))
			return err
		})
	}
	sub, err := c.Subscribe(ctx, `region == "eu"`)
	if err = cmp.Or(err, declaring.Wait()); err != nil {
		return nil, err
	}
	publisher, err := nats.Connect(b.URL())
	if err != nil {
		return nil, err
	}
	defer publisher.Close()

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	began := time.Now()
	due := func(id int) time.Time { return began.Add(time.Duration(id) * time.Second / time.Duration(n.rate)) }
	var publishing sync.WaitGroup
	defer publishing.Wait()
	publishing.Go(func() { // a failure shows as a message that never arrives
		if n.largeBytes > 0 {
			_ = publisher.Publish(wire.Inbox, fmt.Appendf(nil, `{"text":%q}`, strings.Repeat("leave it ", n.largeBytes/9)))
		}
		for id := range seconds * n.rate {
			time.Sleep(time.Until(due(id)))
			_ = publisher.Publish(wire.Inbox, shapedOrder(id, id%5000))
		}
	})
	latencies := make([]time.Duration, seconds*n.rate)
	for id := range latencies {
		m, err := sub.Next(ctx)
		if err != nil {
			return nil, err
		}
		if latencies[id] = time.Since(due(id)); !slices.Equal(m.Payload, shapedOrder(id, id%5000)) {
			return nil, fmt.Errorf("message %d was %.80s", id, m.Payload)
		}
	}
	return latencies, nil
}

func neighbourRequests(ctx context.Context) error {
	b, c, stop, err := startWithClient(ctx, broker.Config{})
	if err != nil {
		return err
	}
	defer stop()
	nc, err := nats.Connect(b.URL())
	if err != nil {
		return err
	}
	defer nc.Close()
	for subject, request := range map[string]any{
		wire.RenewSubject:   wire.Renew{IDs: slices.Repeat([]string{"x"}, 1_500_000)},
		wire.ExplainSubject: map[string]string{"filter": "a == 1", "payload": `{"a":"` + strings.Repeat("x", 6_000_000) + `"}`},
	} {
		body, _ := json.Marshal(request) // strings always encode
		var requests errgroup.Group
		for range 50 {
			requests.Go(func() error {
				_, err := nc.Request(subject, body, time.Minute)
				return err
			})
		}
		answered := make(chan error, 1)
		go func() { answered <- requests.Wait() }()
		var slowest time.Duration
		var most uint64
		for heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}; len(answered) == 0; time.Sleep(5 * time.Millisecond) {
			began := time.Now()
			sub, err := c.Subscribe(ctx, "a == 1")
			if err != nil {
				return err
			}
			slowest = max(slowest, time.Since(began))
			sub.Close()
			metrics.Read(heap)
			most = max(most, heap[0].Value.Uint64())
		}
		if err := <-answered; err != nil {
			return fmt.Errorf("%s: %w", subject, err)
		}
		atMost(subject+": MiB of heap, with the client's", float64(most>>20), 700)
		atMost(subject+": a neighbour's slowest declaration, in ms", slowest.Seconds()*1000, 1000)
	}
	return nil
}
