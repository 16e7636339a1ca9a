package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("stock-subscribe", "whether a stock subscription holds for the next publish, and what the 100,000th costs", stockSubscribe)
}

// A stockBroker is plain NATS or Coppice, in a process of its own.
type stockBroker struct {
	*daemon
	name, url string
	// prefix and a number n make the subject for messages whose field n is that. inbox is empty where they go to it directly.
	prefix, inbox string
	coppice       *servedCoppice
}

func startStockBroker(ctx context.Context, y *yard, coppice bool, flags ...string) (stockBroker, error) {
	if !coppice {
		d, url, err := servePlainNATS(ctx, y, nil)
		return stockBroker{daemon: d, name: "plain NATS", url: url, prefix: "n."}, err
	}
	s, err := buildAndServeCoppice(ctx, y, nil, flags...)
	if err != nil {
		return stockBroker{}, err
	}
	return stockBroker{daemon: s.daemon, name: "Coppice", url: s.url, prefix: wire.WherePrefix + "n==", inbox: wire.Inbox, coppice: s}, nil
}

func (b stockBroker) to(n int) string {
	if b.inbox != "" {
		return b.inbox
	}
	return b.prefix + strconv.Itoa(n)
}

func (b stockBroker) connect(y *yard) (*nats.Conn, error) {
	nc, err := nats.Connect(b.url, nats.NoReconnect())
	if err == nil {
		y.onClose(nc.Close)
	}
	return nc, err
}

// runNode runs a load with nats.js, and returns the number that it prints.
func (b stockBroker) runNode(ctx context.Context, args ...any) (int, error) {
	cmd := exec.CommandContext(ctx, "node", filepath.Join("..", "e2e", "stock_load.mjs"), b.url)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, fmt.Sprint(arg))
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("nats.js (run `npm ci` in e2e): %w\n%s", err, out)
	}
	return strconv.Atoi(strings.TrimSpace(string(out)))
}

func stockSubscribe(ctx context.Context) error {
	return errors.Join(subscribeBeside(ctx, false), subscribeBeside(ctx, true))
}

func subscribeBeside(ctx context.Context, coppice bool) error {
	const rounds, crowd = 5000, 100_000
	y, err := newYard()
	if err != nil {
		return err
	}
	defer y.close()
	b, err := startStockBroker(ctx, y, coppice)
	if err != nil {
		return err
	}
	others, errOthers := b.connect(y)
	subscriber, errSubscriber := b.connect(y)
	publisher, errPublisher := b.connect(y)
	if err := errors.Join(errOthers, errSubscriber, errPublisher); err != nil {
		return err
	}
	var costs []time.Duration
	held, unread := 0, make(chan *nats.Msg, 1)
	for _, beside := range []int{0, 100, crowd} {
		for ; held < beside && err == nil; held++ {
			_, err = others.ChanSubscribe(b.prefix+strconv.Itoa(rounds+held), unread)
		}
		if err := errors.Join(err, others.FlushTimeout(time.Minute)); err != nil {
			return err
		}
		misses, cost, err := subscribeRounds(b, subscriber, publisher, rounds)
		if costs = append(costs, cost); err != nil {
			return err
		}
		if beside == 100 {
			continue
		}
		missedByNode, err := b.runNode(ctx, "rounds", b.prefix, b.inbox, rounds)
		if err != nil {
			return err
		}
		atMost(fmt.Sprintf("%s beside %d subscriptions: misses with nats.go", b.name, beside), float64(misses), 0)
		atMost(fmt.Sprintf("%s beside %d subscriptions: misses with nats.js", b.name, beside), float64(missedByNode), 0)
	}
	fmt.Printf("%s: from subscribing to the first message, %v beside 100 and %v beside %d\n", b.name, costs[1], costs[2], crowd)
	atMost(b.name+": the 100,000th subscription over the 100th", float64(costs[2])/float64(costs[1]), 2)
	return nil
}

// subscribeRounds subscribes, flushes and publishes, and returns the median time of that. Every other round takes up the
// subject that the last has just left.
func subscribeRounds(b stockBroker, subscriber, publisher *nats.Conn, rounds int) (misses int, median time.Duration, err error) {
	times := make([]time.Duration, rounds)
	for round := range rounds {
		began, n := time.Now(), round/2
		sub, err := subscriber.SubscribeSync(b.prefix + strconv.Itoa(n))
		if err := errors.Join(err, subscriber.Flush(), publisher.Publish(b.to(n), fmt.Appendf(nil, `{"n":%d}`, n))); err != nil {
			return 0, 0, err
		}
		if _, err := sub.NextMsg(time.Second); err != nil {
			misses++
		}
		times[round] = time.Since(began)
		if err := sub.Unsubscribe(); err != nil {
			return 0, 0, err
		}
	}
	slices.Sort(times)
	return misses, times[rounds/2], nil
}
