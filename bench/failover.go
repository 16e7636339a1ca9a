//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
)

func init() {
	register("failover", "how long service stops when a node of three is killed or paused, the lease holder too", failover)
}

const (
	failoverFaults  = 12
	failoverTimeout = time.Minute
)

// A tick is a message that says who published it, and when.
type tick struct {
	Publisher int   `json:"p"`
	Sent      int64 `json:"sent"`
}

// A listener holds when the newest message that it has had from each publisher was sent.
type listener [3]atomic.Int64

func (l *listener) hear(payload []byte) {
	var t tick
	if json.Unmarshal(payload, &t) == nil && t.Sent > l[t.Publisher].Load() {
		l[t.Publisher].Store(t.Sent)
	}
}

// A watchedSite is three nodes. A publisher and a live subscriber start on each, and a worker reads a durable interest.
type watchedSite struct {
	nodes   []*nodeProcess
	live    [3]listener
	durable [1]listener
}

func failover(ctx context.Context) error {
	nodes, err := startNodeProcesses(ctx, 3, "1h")
	defer func() {
		for _, n := range nodes {
			n.stop()
		}
	}()
	if err != nil {
		return err
	}
	site := &watchedSite{nodes: nodes}
	var live, durable []float64
	fmt.Printf("%-28s %8s %8s\n", "seconds until all are served", "live", "durable")
	for i := range failoverFaults {
		l, d, err := site.fault(ctx, i%2 == 1, i/2%2 == 0, i%3)
		if err != nil {
			return err
		}
		live, durable = append(live, l.Seconds()), append(durable, d.Seconds())
	}
	slices.Sort(live)
	slices.Sort(durable)
	fmt.Printf("%-28s %8.1f %8.1f\n", "median", live[len(live)/2], durable[len(durable)/2])
	atMost("the worst for live subscribers, in seconds", slices.Max(live), 10)
	atMost("the worst for a durable interest's worker, in seconds", slices.Max(durable), 10)
	return nil
}

// fault kills or pauses the lease holder or another node, and then brings it back. The clients are new each time, so
// that some are always on that node.
func (s *watchedSite) fault(ctx context.Context, pause, ofHolder bool, turn int) (live, durable time.Duration, err error) {
	holder := -1
	if err := until(ctx, func() bool {
		holds := func(n *nodeProcess) bool { return n.is("coppice_lease_held", 1) }
		holder = slices.IndexFunc(s.nodes, holds)
		return holder >= 0 && !slices.ContainsFunc(s.nodes[holder+1:], holds) &&
			!slices.ContainsFunc(s.nodes, func(n *nodeProcess) bool { return !n.is("coppice_cluster_nodes", 3) })
	}); err != nil {
		return 0, 0, fmt.Errorf("wait for three nodes and a holder: %w", err)
	}
	stop, err := s.load(ctx, turn)
	defer stop()
	if err != nil {
		return 0, 0, err
	}
	if _, _, err := s.resumes(ctx, time.Now().Add(2*time.Second)); err != nil {
		return 0, 0, fmt.Errorf("before the fault: %w", err)
	}

	victim, what, signal := s.nodes[holder], "kill", syscall.SIGKILL
	if pause {
		what, signal = "pause", syscall.SIGSTOP
	}
	if ofHolder {
		what += " the holder"
	} else {
		victim, what = s.nodes[(holder+1+turn%2)%3], what+" another node"
	}
	if err := victim.cmd.Process.Signal(signal); err != nil {
		return 0, 0, err
	}
	live, durable, err = s.resumes(ctx, time.Now())
	fmt.Printf("%-28s %8.1f %8.1f\n", what, live.Seconds(), durable.Seconds())
	if pause {
		return live, durable, errors.Join(err, victim.cmd.Process.Signal(syscall.SIGCONT))
	}
	return live, durable, errors.Join(err, victim.restart(ctx))
}

// resumes returns how long after a time each kind of listener has had, from every publisher, a message sent since.
func (s *watchedSite) resumes(ctx context.Context, from time.Time) (live, durable time.Duration, err error) {
	note := func(took *time.Duration, listeners []listener) bool {
		for i := range listeners {
			for p := range listeners[i] {
				if listeners[i][p].Load() <= from.UnixMicro() {
					return false
				}
			}
		}
		if *took == 0 {
			*took = time.Since(from)
		}
		return true
	}
	err = until(ctx, func() bool {
		served := note(&live, s.live[:])
		return note(&durable, s.durable[:]) && served
	})
	return live, durable, err
}

// load starts the clients, with the worker on a given node. The caller calls stop, even with an error.
func (s *watchedSite) load(ctx context.Context, worksOn int) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var clients []*client.Client
	var running sync.WaitGroup
	stop = func() {
		cancel()
		running.Wait()
		for _, c := range clients {
			c.Close()
		}
	}
	for i := range s.nodes {
		urls := []string{s.nodes[i].url, s.nodes[(i+1)%3].url, s.nodes[(i+2)%3].url}
		c, err := client.Connect(strings.Join(urls, ","), nats.DontRandomize())
		if err != nil {
			return stop, err
		}
		clients = append(clients, c)
		if until(ctx, func() bool { // a node that has just woken refuses requests for a moment
			_, err = c.Subscribe(ctx, "p >= 0", client.Handle(func(m client.Message) { s.live[i].hear(m.Payload) }, func(*client.Gap) {}))
			return err == nil
		}) != nil {
			return stop, err
		}
		running.Go(func() { publishTicks(ctx, c, i) })
	}
	var info client.DurableInfo
	if until(ctx, func() bool {
		info, err = clients[worksOn].AddDurable(ctx, client.Durable{Name: "all", Filter: "p >= 0"})
		return err == nil
	}) != nil {
		return stop, err
	}
	worker, err := clients[worksOn].Work(info)
	if err != nil {
		return stop, err
	}
	running.Go(func() {
		defer worker.Close()
		for ctx.Err() == nil {
			if d, err := worker.Next(ctx); err == nil {
				s.durable[0].hear(d.Payload)
				_ = worker.Ack(ctx, d) // or it is delivered again
			}
		}
	})
	return stop, nil
}

// publishTicks sends about fifty acknowledged messages a second, and goes on after a failure.
func publishTicks(ctx context.Context, c *client.Client, publisher int) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		payload, _ := json.Marshal(tick{publisher, time.Now().UnixMicro()}) // two numbers
		if c.Publish(ctx, payload, nil) == nil {
			_ = c.Flush(ctx) // the listeners show what has arrived
		}
	}
}

func until(ctx context.Context, done func() bool) error {
	for began := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > failoverTimeout || ctx.Err() != nil {
			return errors.Join(fmt.Errorf("no progress in %v", failoverTimeout), ctx.Err())
		}
	}
	return nil
}

func (n *nodeProcess) is(metric string, want float64) bool {
	got, err := n.metric(metric)
	return err == nil && got == want
}

// restart runs a node that has been killed again, on its addresses and its data.
func (n *nodeProcess) restart(ctx context.Context) error {
	_ = n.cmd.Wait() // it says that the node was killed
	if err := n.start(ctx); err != nil {
		return err
	}
	return n.ready()
}
