package reflection

import (
	"cmp"
	"math/bits"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/sorter"
)

// Cost is the model of what sorting costs, in units of one publish on a private subject. Zero means the default.
// The "cost" benchmark measures them.
type Cost struct {
	// Message is the cost of receiving and matching a message, and Level that of each split that it passes.
	Message float64 `yaml:"message"`
	Level   float64 `yaml:"level"`
	// Delivery is the cost of handing a copy to a subscriber, by whichever subject it came.
	Delivery float64 `yaml:"delivery"`
	// Channel is the cost of a publish on a channel, and ColdChannel the same once too many channels carry traffic for
	// the server to remember their subscribers.
	Channel     float64 `yaml:"channel"`
	ColdChannel float64 `yaml:"cold_channel"`
}

// warmChannels is how many subjects the server remembers for one connection, with a little room to spare.
const warmChannels = 500

func (c Cost) withDefaults() Cost {
	return Cost{
		Message: cmp.Or(c.Message, 1.4), Level: cmp.Or(c.Level, 0.05), Delivery: cmp.Or(c.Delivery, 0.9),
		Channel: cmp.Or(c.Channel, 1), ColdChannel: cmp.Or(c.ColdChannel, 4.5),
	}
}

// A forecast is what the model makes of one tree, for a sample of traffic.
type forecast struct {
	// relative is the cost of sorting with the tree, over that of serving each interest on its private subject.
	relative float64
	// placing is the part of relative that goes on placing messages.
	placing float64
	// channel is the cost of a publish on one of its channels.
	channel float64
}

// private is the cost of sorting without a tree.
func (c Cost) private(messages, deliveries float64) float64 {
	return messages*c.Message + deliveries*(1+c.Delivery)
}

// A trial is a sample of traffic sorted against the interests, ready to be costed for any of a few trees.
type trial struct {
	trees     []*hierarchy.Tree
	interests []Interest
	sorted    []sortedSample
}

type sortedSample struct {
	weight  float64
	matched []int32 // indexes of interests
	leaves  []int   // in each tree
}

// maxTrialMatches bounds the memory and time of a trial.
const maxTrialMatches = 1 << 20

func newTrial(v *View, trees ...*hierarchy.Tree) *trial {
	samples := v.Samples
	t := &trial{trees: trees, interests: v.Interests}
	if len(samples) == 0 {
		return t
	}
	// A filter that is too costly is about to be suspended, and then costs nothing.
	matcher := sorter.NewMatcher(v.messages, func(int32) sorter.Remedy { return sorter.Suspend })
	matcher.Share(func(i int32) string { return v.Interests[i].owner }, func(int32) {}) // one that would lag has no cover
	for i, in := range v.Interests {
		matcher.Add(in.Filter, int32(i))
	}
	var locators []func(filter.Message) (int, error)
	for _, tree := range trees {
		locators = append(locators, tree.Locator(v.messages))
	}
	matches := 0
	for _, sample := range samples {
		matched, err := matcher.Match(sample.Message)
		if err != nil {
			continue
		}
		sorted := sortedSample{weight: sample.Weight, matched: append([]int32(nil), matched...)}
		for _, locate := range locators {
			leaf, _ := locate(sample.Message) // the matcher has just read it
			sorted.leaves = append(sorted.leaves, leaf)
		}
		t.sorted = append(t.sorted, sorted)
		matches += len(matched)
		if matches > maxTrialMatches {
			break
		}
	}
	return t
}

// forecast costs the sample on the trial's ith tree. Like the sorter, it takes the cheaper way for each message.
func (t *trial) forecast(c Cost, i int) forecast {
	f := forecast{relative: 1, channel: c.Channel}
	if len(t.sorted) == 0 {
		return f
	}
	tree, hits := t.trees[i], map[int]int{}
	for _, sample := range t.sorted {
		hits[sample.leaves[i]]++
	}
	if busyChannels(hits, tree.Leaves()) > warmChannels {
		f.channel = c.ColdChannel
	}
	offers := map[int32]*hierarchy.Offer{}
	var messages, deliveries, saved, placing float64
	for _, sample := range t.sorted {
		covered, levels := 0.0, tree.Levels(sample.leaves[i])
		for _, at := range sample.matched {
			offer, known := offers[at]
			if in := t.interests[at]; !known && in.Migrates {
				if made, ok := tree.Offer(in.Filter); ok {
					offer = &made
				}
				offers[at] = offer
			}
			if offer != nil && levels.Has(offer.Needs) {
				covered++
			}
		}
		messages += sample.weight
		deliveries += sample.weight * float64(len(sample.matched))
		saved += sample.weight * max(covered-f.channel, 0)
		place := c.Level * float64(bits.OnesCount64(uint64(levels)))
		if covered <= f.channel {
			place /= sorter.PlaceOneIn
		}
		placing += sample.weight * place
	}
	private := c.private(messages, deliveries)
	f.relative, f.placing = 1-(saved-placing)/private, placing/private
	return f
}

// busyChannels estimates how many leaves carry traffic. The sample misses some, and the numbers that it hit just once
// and just twice say how many (the Chao1 estimator).
func busyChannels(hits map[int]int, leaves int) int {
	var times [3]int
	for _, n := range hits {
		if n < len(times) {
			times[n]++
		}
	}
	return min(len(hits)+times[1]*(times[1]-1)/(2*(times[2]+1)), leaves)
}
