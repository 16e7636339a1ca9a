package main

import (
	"context"
	"errors"
	"slices"
)

func init() {
	register("peers", "Coppice beside NATS, RabbitMQ, ActiveMQ and Quamina; rewrites the figures of docs/performance.md", printing(besidePeers))
}

const peerRounds = 7

func besidePeers(ctx context.Context) ([]figure, error) {
	_, noData := dataPath(webhooksData)
	_, noPage := readPerformancePage()
	if err := errors.Join(findRabbitMQ(), findActiveMQ(), noData, noPage); err != nil {
		return nil, err
	}
	race, err := raceBrokers(ctx, peerBrokers, peerRounds, *peerTurn)
	if err != nil {
		return nil, err
	}
	figures := slices.Concat(race.rateOverNATS(), race.rateOver(rabbitMQ, "RabbitMQ", 5), race.rateOver(activeMQ, "ActiveMQ", 15), race.delayOverNATS())
	for _, measure := range []func(context.Context) ([]figure, error){matchBesideQuamina, matchWebhooks, matchBoxes, coresFigures, idleFigures} {
		more, err := measure(ctx)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		figures = append(figures, more...)
	}
	return figures, writePerformancePage(race, figures)
}
