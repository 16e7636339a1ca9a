package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

var backlog = flag.Int("backlog", 200_000, "how many `messages` the stream of the benchmark streams holds")

func init() {
	register("streams", "grep --stream, --from-stream and --to on a stock nats-server, beside a bare ordered consumer", streamsCompare)
}

// A shop is a stock nats-server with a stream of orders.
type shop struct {
	js            jetstream.JetStream
	url, leafURL  string
	coppice       string
	count, wanted int
}

func streamsCompare(ctx context.Context) error {
	y, err := newYard()
	if err != nil {
		return err
	}
	defer y.close()
	s, err := openShop(ctx, y)
	if err != nil {
		return err
	}
	var forwarded float64
	rates, err := inTurns(3,
		func() (float64, error) { return s.consume(ctx) },
		func() (float64, error) { return s.grep(ctx) },
		func() (float64, error) { return s.takeIn(ctx, &forwarded) },
		func() (float64, error) { return s.mirror(ctx) })
	if err != nil {
		return err
	}
	fmt.Printf("%d messages: a bare ordered consumer %.0f/s, grep %.0f/s, --from-stream %.0f/s; --to %.0f/s\n", s.count, rates[0], rates[1], rates[2], forwarded)
	fmt.Printf("the server's own mirror of the stream, which does not sync: %.0f/s, or %.2f of the consumer\n", rates[3], rates[3]/rates[0])
	atLeast("grep --stream over a bare ordered consumer", rates[1]/rates[0], 0.8)
	atLeast("--from-stream over a bare ordered consumer", rates[2]/rates[0], 0.4)
	return nil
}

func openShop(ctx context.Context, y *yard) (*shop, error) {
	program, err := build(ctx, "nats-server", "github.com/nats-io/nats-server/v2")
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(2)
	if err != nil {
		return nil, err
	}
	s := &shop{url: "nats://" + loopback(ports[0]), leafURL: "nats://" + loopback(ports[1]), count: *backlog}
	if s.coppice, err = buildCoppice(ctx); err != nil {
		return nil, err
	}
	config := fmt.Appendf(nil, "listen: %s\nleafnodes { listen: %q }\njetstream { store_dir: %q }\n", loopback(ports[0]), loopback(ports[1]), y.path("store"))
	if err := os.WriteFile(y.path("nats.conf"), config, 0o600); err != nil {
		return nil, err
	}
	server, err := y.start(nil, program, "-c", y.path("nats.conf"))
	if err == nil {
		err = server.listening(ctx, ports[0])
	}
	if err == nil {
		s.js, err = durableConnect(s.url)
	}
	if err != nil {
		return nil, err
	}
	y.onClose(s.js.Conn().Close)
	for _, name := range []string{"ORDERS", "BILLING"} {
		if _, err := s.js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{strings.ToLower(name) + ".>"}}); err != nil {
			return nil, err
		}
	}
	for n := range s.count {
		total := n * 7919 % 1000
		if total >= 990 {
			s.wanted++
		}
		order := fmt.Appendf(nil, `{"id":%d,"customer":"c%d","total":%d,"currency":"EUR","items":[{"sku":"s%d","count":2}],"note":"`, n, n%5000, total, n%300)
		order = append(append(order, strings.Repeat("x", 254-len(order))...), `"}`...)
		if n%durableWindow == 0 || n == s.count-1 { // which keeps the server's queue short
			_, err = s.js.Publish(ctx, "orders.eu", order)
		} else {
			err = s.js.Conn().PublishMsg(&nats.Msg{Subject: "orders.eu", Data: order})
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *shop) consume(ctx context.Context) (float64, error) {
	began, done, count := time.Now(), make(chan struct{}), 0
	consumer, err := s.js.OrderedConsumer(ctx, "ORDERS", jetstream.OrderedConsumerConfig{})
	if err != nil {
		return 0, err
	}
	consuming, err := consumer.Consume(func(jetstream.Msg) {
		if count++; count == s.count {
			close(done)
		}
	})
	if err != nil {
		return 0, err
	}
	defer consuming.Stop()
	select {
	case <-done:
	case <-ctx.Done():
	}
	return float64(s.count) / time.Since(began).Seconds(), ctx.Err()
}

// mirror shows what storing the messages again costs JetStream, with nothing else in the way.
func (s *shop) mirror(ctx context.Context) (float64, error) {
	began := time.Now()
	copied, err := s.js.CreateStream(ctx, jetstream.StreamConfig{Name: "COPY", Mirror: &jetstream.StreamSource{Name: "ORDERS"}})
	for err == nil && copied.CachedInfo().State.Msgs < uint64(s.count) && loop.Rest(ctx, 20*time.Millisecond) {
		_, err = copied.Info(ctx)
	}
	return float64(s.count) / time.Since(began).Seconds(), errors.Join(err, s.js.DeleteStream(ctx, "COPY"))
}

// grep times the whole command.
func (s *shop) grep(ctx context.Context) (float64, error) {
	began := time.Now()
	out, err := exec.CommandContext(ctx, s.coppice, "--no-context", "-s", s.url, "grep", "total >= 990", "--stream", "ORDERS").Output()
	took := time.Since(began)
	if got := strings.Count(string(out), "\n"); err != nil || got != s.wanted {
		return 0, fmt.Errorf("grep printed %d of %d matches: %w", got, s.wanted, err)
	}
	return float64(s.count) / took.Seconds(), nil
}

// takeIn times a broker with default settings, from when it is ready until all is in its retained stream. Then it times the
// forwarding of some.
func (s *shop) takeIn(ctx context.Context, forwarded *float64) (float64, error) {
	b, err := startCoppice(ctx, broker.Config{Attach: s.leafURL, Retain: time.Hour, FromStream: []string{"ORDERS"}})
	if err != nil {
		return 0, err
	}
	defer b.Close()
	c, err := client.Connect(b.URL())
	if err != nil {
		return 0, err
	}
	defer c.Close()
	var began time.Time
	first := 0
	for taken := 0; taken < s.count && loop.Rest(ctx, 20*time.Millisecond); {
		status, err := c.Status(ctx, 0, 1)
		var sources []wire.SourceStatus
		if err == nil {
			err = json.Unmarshal(status.Sections["sources"], &sources)
		}
		if err != nil {
			return 0, err
		}
		if taken = int(sources[0].Sequence); began.IsZero() {
			began, first = time.Now(), taken
		}
	}
	rate := float64(s.count-first) / time.Since(began).Seconds()

	const some = 5000
	billing, err := s.js.Stream(ctx, "BILLING")
	if err != nil {
		return 0, err
	}
	end, began := billing.CachedInfo().State.Msgs+some, time.Now()
	_, err = c.AddDurable(ctx, client.Durable{Name: "billing", Filter: "true", From: client.Start{After: new(uint64(s.count - some))}, To: "billing.eu"})
	for err == nil && billing.CachedInfo().State.Msgs < end && loop.Rest(ctx, 10*time.Millisecond) {
		_, err = billing.Info(ctx)
	}
	*forwarded = some / time.Since(began).Seconds()
	return rate, err
}
