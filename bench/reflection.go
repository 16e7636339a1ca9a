package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func init() {
	register("reflection", "2,000 overlapping interests in flights, on 20 connections, with reflection on and off", benchReflection)
	register("reflection-cluster", "the bytes on the routes of three nodes, with reflection on and off", benchReflectionCluster)
}

const (
	reflectionInterests = 2000
	reflectionOff       = "reflection: {off: true}"
)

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
func reflectionLoad(interests int, matchesEach float64) (load crowdLoad, err error) {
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
	r, mean, total := rand.New(rand.NewPCG(1, 2)), matchesEach*float64(len(flights))/float64(interests), 0
	var matched []int
	for err == nil && len(load.filters) < interests {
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

// withCrowds runs use on a site with reflection, once that has settled, and on one without.
func withCrowds(ctx context.Context, matchesEach float64, nodes int, use func(on, off *crowd) error) error {
	load, err := reflectionLoad(reflectionInterests, matchesEach)
	if err != nil {
		return err
	}
	on, err := startCrowd(ctx, load, nodes, "")
	if err != nil {
		return err
	}
	defer on.close()
	off, err := startCrowd(ctx, load, nodes, reflectionOff)
	if err != nil {
		return err
	}
	defer off.close()
	covered, err := on.settle(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%.1f matches a message; %d of %d interests covered\n", load.matchesEach(), covered, len(load.filters))
	return use(on, off)
}

// reported publishes until the history has a measured saving for the tree in force, and returns that entry.
func (c *crowd) reported(ctx context.Context) (wire.Rewrite, error) {
	for began := time.Now(); time.Since(began) < 90*time.Second; {
		history, err := operator.History(ctx, c.publisher(), "")
		if err != nil {
			return wire.Rewrite{}, err
		}
		if last := history.Rewrites[len(history.Rewrites)-1]; last.Saved != nil {
			return last, nil
		}
		if err := c.publish(ctx, 2); err != nil {
			return wire.Rewrite{}, err
		}
	}
	return wire.Rewrite{}, errors.New("the history has no measured saving")
}

// compareCPU returns the CPU time for each message with reflection, over that without.
func compareCPU(ctx context.Context, on, off *crowd, passes int) (float64, error) {
	costs, err := inTurns(7, func() (float64, error) { return on.cost(ctx, passes) }, func() (float64, error) { return off.cost(ctx, passes) })
	if err != nil {
		return 0, err
	}
	status, err := on.publisher().Status(ctx, 0, 1)
	fmt.Printf("%.2f µs of CPU a message with reflection, and %.2f without; %.2f publishes a message\n",
		costs[0], costs[1], float64(status.ChannelPublishes+status.PrivatePublishes)/float64(status.Sorted))
	return costs[0] / costs[1], err
}

func benchReflection(ctx context.Context) error {
	for _, level := range []struct {
		matches, target float64
		passes          int
	}{{20, 0.6, 2}, {1, 1.1, 6}} {
		err := withCrowds(ctx, level.matches, 1, func(on, off *crowd) error {
			entry, err := on.reported(ctx)
			if err != nil {
				return err
			}
			ratio, err := compareCPU(ctx, on, off, level.passes)
			if err != nil {
				return err
			}
			fmt.Printf("version %d has %d leaves; the history estimates a saving of %.0f%%, and measured %.0f%%\n",
				entry.Version, entry.Leaves, 100*entry.Expected, 100**entry.Saved)
			atMost(fmt.Sprintf("CPU time on over off, at %g a message", level.matches), ratio, level.target)
			atMost("points between the history's saving and this one", 100*math.Abs(1-ratio-*entry.Saved), 10)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func benchReflectionCluster(ctx context.Context) error {
	return withCrowds(ctx, 20, 3, func(on, off *crowd) error {
		entry, err := on.reported(ctx)
		if err != nil {
			return err
		}
		var routed [2]float64
		for i, c := range []*crowd{on, off} {
			if routed[i], err = spent(c.nodes, (*nodeProcess).routedBytes, func() error { return c.publish(ctx, 2) }); err != nil {
				return err
			}
		}
		ratio, err := compareCPU(ctx, on, off, 1)
		if err != nil {
			return err
		}
		atMost("bytes on the routes, on over off", routed[0]/routed[1], 0.2)
		atMost("CPU time of the three nodes, on over off", ratio, 0.6)
		atMost("points between the history's saving and this one", 100*math.Abs(1-ratio-*entry.Saved), 10)
		return nil
	})
}
