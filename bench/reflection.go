package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/reflection"
)

func init() {
	register("reflection", "2,000 overlapping interests in flights, on 20 connections, with reflection on and off", benchReflection)
}

const reflectionInterests = 2000

type reflectionFlight struct {
	Origin, Destination string
	Delay, Distance     int
}

// A reflectionWish is a filter on flights, in a form that can be counted without Coppice.
type reflectionWish struct {
	origin, destination string
	// A band holds from its first number up to its second. With neither, any value will do.
	delay, distance [2]*int
}

// newReflectionWish makes up an interest that one real flight matches, so busy airports are wanted most.
func newReflectionWish(r *rand.Rand, f reflectionFlight) (w reflectionWish) {
	band := func(value int, bounds ...int) (band [2]*int) {
		for i, bound := range bounds {
			if bound <= value && r.IntN(2) == 0 {
				band[0] = &bounds[i]
			} else if bound > value && band[1] == nil && r.IntN(2) == 0 {
				band[1] = &bounds[i]
			}
		}
		return band
	}
	if r.IntN(2) == 0 {
		w.origin = f.Origin
	}
	if r.IntN(2) == 0 {
		w.destination = f.Destination
	}
	if r.IntN(2) == 0 {
		w.delay = band(f.Delay, 0, 15, 30, 60)
	}
	if r.IntN(2) == 0 {
		w.distance = band(f.Distance, 500, 1000, 2000)
	}
	return w
}

func (w *reflectionWish) matches(f *reflectionFlight) bool {
	within := func(value int, band [2]*int) bool {
		return (band[0] == nil || value >= *band[0]) && (band[1] == nil || value < *band[1])
	}
	return (w.origin == "" || w.origin == f.Origin) && (w.destination == "" || w.destination == f.Destination) &&
		within(f.Delay, w.delay) && within(f.Distance, w.distance)
}

func (w *reflectionWish) filter() string {
	var terms []string
	for i, airport := range []string{w.origin, w.destination} {
		if airport != "" {
			terms = append(terms, fmt.Sprintf("%s == %q", []string{"origin", "destination"}[i], airport))
		}
	}
	for i, bound := range append(w.delay[:], w.distance[:]...) {
		if bound != nil {
			terms = append(terms, fmt.Sprint([]string{"delay >= ", "delay < ", "distance >= ", "distance < "}[i], *bound))
		}
	}
	return strings.Join(terms, " && ")
}

// reflectionLoad draws interests that together match each flight about so many times. They are chosen only by how much
// they match, never by whether the tree can cover them.
func reflectionLoad(matchesEach float64) (load crowdLoad, err error) {
	path, err := dataPath("events/flights.jsonl")
	if err != nil {
		return load, err
	}
	text, err := os.ReadFile(path)
	load.payloads = bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	flights := make([]reflectionFlight, len(load.payloads))
	for i, payload := range load.payloads {
		err = errors.Join(err, json.Unmarshal(payload, &flights[i]))
	}
	load.matches = make([]int, len(flights))
	r, mean, total := rand.New(rand.NewPCG(1, 2)), matchesEach*float64(len(flights))/reflectionInterests, 0
	var matched []int
	for err == nil && len(load.filters) < reflectionInterests {
		wish, behind := newReflectionWish(r, flights[r.IntN(len(flights))]), mean*float64(len(load.filters))-float64(total)
		matched = matched[:0]
		for i := 0; i < len(flights) && float64(len(matched)) <= 5*mean; i++ {
			if wish.matches(&flights[i]) {
				matched = append(matched, i)
			}
		}
		if n := float64(len(matched)); n > 5*mean || behind > 20*mean && n < mean || behind < -20*mean && n > mean {
			continue
		}
		for _, i := range matched {
			load.matches[i]++
		}
		load.filters, load.due, total = append(load.filters, wish.filter()), append(load.due, len(matched)), total+len(matched)
	}
	return load, err
}

func benchReflection(ctx context.Context) error {
	for _, level := range []struct {
		matches, target float64
		passes          int
	}{{20, 2, 1}, {1, 0.9, 4}} {
		gain, err := reflectionGain(ctx, level.matches, level.passes)
		if err != nil {
			return err
		}
		atLeast(fmt.Sprintf("reflection on over off, at %g a message", level.matches), gain, level.target)
	}
	return nil
}

func reflectionGain(ctx context.Context, matchesEach float64, passes int) (float64, error) {
	load, err := reflectionLoad(matchesEach)
	if err != nil {
		return 0, err
	}
	on, err := startCrowd(ctx, load, reflection.Config{})
	if err != nil {
		return 0, err
	}
	defer on.close()
	off, err := startCrowd(ctx, load, reflection.Config{Off: true})
	if err != nil {
		return 0, err
	}
	defer off.close()
	covered, err := on.settle(ctx)
	if err != nil {
		return 0, err
	}
	rates, err := inTurns(11,
		func() (float64, error) { return on.measure(ctx, passes) }, func() (float64, error) { return off.measure(ctx, passes) })
	if err != nil {
		return 0, err
	}
	tree, err := on.publisher().Tree(ctx, client.TreeRequest{Brief: true})
	if err != nil {
		return 0, err
	}
	status, err := on.publisher().Status(ctx, 0, 1)
	fmt.Printf("%.1f matches a message; %d of %d interests covered by tree version %d, of %d leaves; %.2f publishes a message\n",
		load.matchesEach(), covered, len(load.filters), tree.Version, tree.Leaves,
		float64(status.ChannelPublishes+status.PrivatePublishes)/float64(status.Sorted))
	fmt.Printf("%-64s %10.0f messages a second\n%-64s %10.0f messages a second\n", "reflection on", rates[0], "reflection off", rates[1])
	return rates[0] / rates[1], err
}
