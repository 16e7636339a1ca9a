package main

import (
	"context"
	"flag"
	"fmt"
	"time"
)

func init() {
	register("peers-nats", "the rate and latency of the coppice binary beside nats-server, in about 30 s", printing(besideNATS))
}

func besideNATS(ctx context.Context) ([]figure, error) {
	const guardedNATS, guardedWhere = goClient + 1, goClient + 2
	race, err := raceBrokers(ctx, append(peerBrokers[:goClient+1:goClient+1],
		peerBroker{"plain NATS, TLS and logins", guarded(true, startPlainSubjects), 2},
		peerBroker{"Coppice, TLS and logins", guarded(true, startWhereSubjects), 2}), 7, *peerTurn*2/5)
	if err != nil {
		return nil, err
	}
	open, secure := race.rates[whereSubjects]/race.rates[plainNATS], race.rates[guardedWhere]/race.rates[guardedNATS]
	return append(append(race.rateOverNATS(), race.delayOverNATS()...),
		figure{"Rate of the Go client over `where` subjects", race.rates[goClient] / race.rates[whereSubjects], bound{limit: 0.9}},
		figure{"Rate over plain NATS, both with TLS and logins: `where` subjects", secure, bound{limit: 0.45}},
		figure{"That ratio over the one without them", secure / open, bound{limit: 0.9}}), nil
}

var peerTurn = flag.Duration("turn", time.Second, "how long each of a broker's turns lasts in the peers benchmark")

// A peerBroker is a broker and a way of using it. Its start connects a load to it, and names the peer's version.
type peerBroker struct {
	name  string
	start func(context.Context, *yard, *load) (version string, err error)
	// warmUp is in turns.
	warmUp int
}

const (
	plainNATS = iota
	whereSubjects
	goClient
	rabbitMQ
	activeMQ
)

var peerBrokers = []peerBroker{
	plainNATS:     {"plain NATS, subjects", guarded(false, startPlainSubjects), 2},
	whereSubjects: {"Coppice, where subjects", guarded(false, startWhereSubjects), 2},
	goClient:      {"Coppice, Go client", startGoClient, 2},
	rabbitMQ:      {"RabbitMQ, direct exchange", startRabbitMQ, 4},
	activeMQ:      {"ActiveMQ, selectors", startActiveMQ, 20},
}

// A brokerRace holds medians, in the order of peerBrokers. Delays are 99th percentiles in milliseconds.
type brokerRace struct {
	versions      []string
	rates, delays []float64
	// plainDelays is plain NATS under the load that each way of using Coppice had.
	plainDelays map[int]float64
}

// raceBrokers measures each broker's greatest rate, and then its delays at half of that.
func raceBrokers(ctx context.Context, brokers []peerBroker, rounds int, turn time.Duration) (race brokerRace, err error) {
	y, err := newYard()
	if err != nil {
		return race, err
	}
	defer y.close()
	var loads []*load
	var floods, paces []func() (float64, error)
	for _, b := range brokers {
		l := newLoad()
		version, err := b.start(ctx, y, l)
		if err != nil {
			return race, fmt.Errorf("%s: %w", b.name, err)
		}
		if version != "" {
			race.versions = append(race.versions, version)
		}
		rate, err := l.warm(ctx, time.Duration(b.warmUp)*turn)
		if err != nil {
			return race, fmt.Errorf("%s: %w", b.name, err)
		}
		loads, floods = append(loads, l), append(floods, b.turn(func() (float64, error) { return l.flood(ctx, messagesIn(turn, rate)) }))
	}
	if race.rates, err = inTurns(rounds, floods...); err != nil {
		return race, err
	}
	pace := func(broker, atHalfOf int) {
		paces = append(paces, brokers[broker].turn(func() (float64, error) { return loads[broker].paced(ctx, race.rates[atHalfOf]/2, turn) }))
	}
	for i := range brokers {
		pace(i, i)
	}
	pace(plainNATS, whereSubjects)
	pace(plainNATS, goClient)
	if race.delays, err = inTurns(rounds, paces...); err != nil {
		return race, err
	}
	race.plainDelays = map[int]float64{whereSubjects: race.delays[len(brokers)], goClient: race.delays[len(brokers)+1]}
	for i, b := range brokers {
		fmt.Printf("%-28s %8.0f messages a second; p99 at half of that %6.2f ms\n", b.name, race.rates[i], race.delays[i])
	}
	return race, nil
}

// turn names the broker in a measurement's error.
func (b peerBroker) turn(measure func() (float64, error)) func() (float64, error) {
	return func() (float64, error) {
		result, err := measure()
		if err != nil {
			err = fmt.Errorf("%s: %w", b.name, err)
		}
		return result, err
	}
}

// both gives a figure for each way of using Coppice.
func both(what string, target bound, of func(way int) float64) []figure {
	return []figure{{what + ": `where` subjects", of(whereSubjects), target}, {what + ": Go client", of(goClient), target}}
}

func (r brokerRace) rateOver(peer int, name string, least float64) []figure {
	return both("Rate over "+name, bound{limit: least}, func(way int) float64 { return r.rates[way] / r.rates[peer] })
}

func (r brokerRace) rateOverNATS() []figure { return r.rateOver(plainNATS, "plain NATS", 0.45) }

func (r brokerRace) delayOverNATS() []figure {
	within := bound{limit: 3, most: true}
	figures := both("p99 over plain NATS, each at half its own rate", within,
		func(way int) float64 { return r.delays[way] / r.delays[plainNATS] })
	return append(figures, both("p99 over plain NATS, both at half of Coppice's rate", bound{limit: 2.5, most: true},
		func(way int) float64 { return r.delays[way] / r.plainDelays[way] })...)
}
