package main

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// The depots take a message each in a scattered order, so every run of messages is a multiple of their number.
	peerDepots = flowStep
	peerStride = 7919
	peerWindow = 20_000
	// A message's number is spelled in the last eight letters of its note.
	numberAt, numberEnd = 246, 254
)

// A load sends every broker the same series of messages, and checks that each depot's subscriber gets its own, whole,
// once and in order.
type load struct {
	*flow
	// publish sends a message, and must not keep the payload.
	publish func(depot int, payload []byte) error
	sent    int
	// window is the most messages in flight.
	window int
	// outgoing has a payload for each depot, and expected the next that its subscriber should get.
	outgoing [][]byte
	expected []expectation
	timing   atomic.Pointer[timing]
}

type expectation struct {
	number  int
	payload []byte
}

// A timing holds, for each message from first on, the time of its arrival less that of its sending.
type timing struct {
	first  int
	began  time.Time
	delays []atomic.Int64
}

func newLoad() *load {
	l := &load{flow: newFlow(), window: peerWindow, outgoing: make([][]byte, peerDepots), expected: make([]expectation, peerDepots)}
	for number := range peerDepots {
		depot := number * peerStride % peerDepots
		l.outgoing[depot], l.expected[depot] = jobPayload(depot), expectation{number, jobPayload(depot)}
	}
	return l
}

func numbered(payload []byte, number int) []byte {
	for i := numberAt; i < numberEnd; i++ {
		payload[i], number = 'a'+byte(number&15), number>>4
	}
	return payload
}

func (l *load) send() error {
	number, depot := l.sent, l.sent*peerStride%peerDepots
	l.sent++
	return l.publish(depot, numbered(l.outgoing[depot], number))
}

// receive takes a message from a depot's subscriber. Calls for one depot must not overlap.
func (l *load) receive(depot int, payload []byte) {
	next := &l.expected[depot]
	right := bytes.Equal(payload, numbered(next.payload, next.number))
	if t := l.timing.Load(); t != nil && right {
		t.delays[next.number-t.first].Add(int64(time.Since(t.began)))
	}
	next.number += peerDepots
	l.arrive(right)
}

// messagesIn is about how many messages pass in a time.
func messagesIn(d time.Duration, rate float64) int {
	return max(1, int(rate*d.Seconds()/peerDepots)) * peerDepots
}

// flood sends as fast as the messages arrive, and returns how many do in a second.
func (l *load) flood(ctx context.Context, messages int) (float64, error) {
	return l.rate(ctx, messages, l.window, func(int) error { return l.send() })
}

// warm floods for a time, and returns the rate at its end.
func (l *load) warm(ctx context.Context, d time.Duration) (rate float64, err error) {
	for began := time.Now(); err == nil && time.Since(began) < d; {
		rate, err = l.flood(ctx, messagesIn(min(d/4, time.Second), rate))
	}
	return rate, err
}

// paced sends at a steady rate, in a burst each millisecond, and returns the 99th percentile of the delays in
// milliseconds. A delay runs from when the message was due, so holding the publisher up hides nothing, or from the end
// of the publisher's sleep if that is later.
func (l *load) paced(ctx context.Context, rate float64, d time.Duration) (float64, error) {
	t := &timing{first: l.sent, began: time.Now(), delays: make([]atomic.Int64, messagesIn(d, rate))}
	l.timing.Store(t)
	defer l.timing.Store(nil)
	var woke time.Duration
	_, err := l.rate(ctx, len(t.delays), l.window, func(i int) error {
		due := time.Duration(float64(i)/rate*1000) * time.Millisecond
		if due > woke {
			if early := due - time.Since(t.began); early > 0 {
				time.Sleep(early)
				woke = time.Since(t.began)
			}
		}
		t.delays[i].Store(-int64(max(due, woke)))
		return l.send()
	})
	delays := make([]int64, len(t.delays))
	for i := range delays {
		delays[i] = t.delays[i].Load()
	}
	slices.Sort(delays)
	return float64(delays[len(delays)*99/100]) / 1e6, err
}
