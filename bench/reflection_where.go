package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("reflection-where", "3,000 where subscribers that come and go, with reflection on and off", benchReflectionWhere)
}

const (
	whereSubscribers = 3000
	// Each beat has a burst of messages, and every so often one subscriber takes the place of another.
	whereBeat         = 10 * time.Millisecond
	whereBurst        = 100
	whereReplaceEvery = 50
	whereBeats        = 3000
)

// A whereSite is a broker whose only subscribers are stock clients.
type whereSite struct {
	nodes                 []*nodeProcess
	publisher, subscriber *nats.Conn
	subs                  []*nats.Subscription
	arrived               atomic.Int64
}

func (s *whereSite) start(ctx context.Context, config string, filters []string) (err error) {
	if s.nodes, err = startNodeProcesses(ctx, 1, "0s", config); err != nil {
		return err
	}
	if s.publisher, err = nats.Connect(s.nodes[0].url); err != nil {
		return err
	}
	if s.subscriber, err = nats.Connect(s.nodes[0].url); err != nil {
		return err
	}
	for _, source := range filters {
		if err := s.subscribe(source); err != nil {
			return err
		}
	}
	return s.subscriber.Flush()
}

func (s *whereSite) subscribe(source string) error {
	sub, err := s.subscriber.Subscribe(wire.Where(source), func(*nats.Msg) { s.arrived.Add(1) })
	s.subs = append(s.subs, sub)
	return err
}

func (s *whereSite) beat(load crowdLoad, number int) (err error) {
	if number%whereReplaceEvery == 0 {
		err, s.subs = s.subs[0].Unsubscribe(), s.subs[1:]
		err = errors.Join(err, s.subscribe(load.filters[whereSubscribers+number/whereReplaceEvery]))
	}
	for i := range whereBurst {
		err = errors.Join(err, s.publisher.Publish(wire.Inbox, load.payloads[(number*whereBurst+i)%len(load.payloads)]))
	}
	return errors.Join(err, s.publisher.Flush())
}

func (s *whereSite) close() {
	s.publisher.Close()
	s.subscriber.Close()
	stopNodes(s.nodes)
}

// benchReflectionWhere gives both brokers the same traffic at the same time, from their start, so that it counts the
// growing of the tree too. They take turns to be first in a beat.
func benchReflectionWhere(ctx context.Context) error {
	load, err := reflectionLoad(whereSubscribers+whereBeats/whereReplaceEvery+1, 3)
	if err != nil {
		return err
	}
	var sites [2]whereSite
	for i, config := range []string{"", reflectionOff} {
		defer sites[i].close()
		if err := sites[i].start(ctx, config, load.filters[:whereSubscribers]); err != nil {
			return err
		}
	}
	run := func() error {
		beats := time.NewTicker(whereBeat / 2)
		defer beats.Stop()
		for number := 0; number < whereBeats && ctx.Err() == nil; number++ {
			for turn := range sites {
				<-beats.C
				if err := sites[(number/whereReplaceEvery+turn)%2].beat(load, number); err != nil {
					return err
				}
			}
		}
		return ctx.Err()
	}
	var off float64
	on, err := spent(sites[0].nodes, (*nodeProcess).cpuSeconds, func() (err error) {
		off, err = spent(sites[1].nodes, (*nodeProcess).cpuSeconds, run)
		return err
	})
	if err != nil {
		return err
	}
	version, err := sites[0].nodes[0].metric(`coppice_tree_version{space="events"}`)
	fmt.Printf("%.2f s of CPU and %d deliveries with reflection, in %g rewrites; %.2f s and %d without\n",
		on, sites[0].arrived.Load(), version, off, sites[1].arrived.Load())
	atMost("CPU time on over off", on/off, 1.05)
	return err
}
