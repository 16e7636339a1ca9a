package e2e

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/e2e/internal/history"
)

// The cluster is the site called hub. The three sites form a ring, so that paths change when a link fails or slows.
var (
	faultSites   = []string{"hub", "east", "west"}
	faultBrokers = []string{"hub-1", "hub-2", "hub-3", "east", "west"}
	faultLinks   = []string{"east-hub", "west-hub", "west-east"}
	// neverKilled are paused but run from start to end, so that what they leak adds up.
	neverKilled = []string{"hub-3", "west"}
	faultKinds  = []history.FaultKind{history.Kill, history.Pause, history.Cut, history.Stall, history.Delay, history.Stuck, history.Flood, history.Costly}
)

// leaseHolder is the target that stands for whichever node holds the lease when the round begins.
const leaseHolder = "the holder"

// dice returns the random numbers for one purpose in one round. No purpose's timing affects another's numbers.
func dice(seed uint64, round int, purpose string) *rand.Rand {
	return rand.New(rand.NewPCG(seed, uint64(round)<<32|uint64(crc32.ChecksumIEEE([]byte(purpose)))))
}

func (r *faultRun) dice(purpose string) *rand.Rand { return dice(*faultSeed, r.round, purpose) }

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// A plannedFault begins at a time after the start of its round.
type plannedFault struct {
	kind      history.FaultKind
	target    string
	at, lasts time.Duration
	roundTrip time.Duration
}

func (f plannedFault) String() string {
	return fmt.Sprintf("%s %s at %v for %v", f.kind, f.target, f.at, f.lasts)
}

// planFaults returns the faults of a round, which overlap. Round 0 has none. Each pair of rounds after it has every
// kind once, and from round 3 on a round may have one more kill or pause, which can cost the cluster its quorum.
func planFaults(seed uint64, round int) []plannedFault {
	if round == 0 {
		return nil
	}
	deck, random := slices.Clone(faultKinds), dice(seed, round, "faults")
	dice(seed, (round+1)/2, "kinds").Shuffle(len(deck), reflect.Swapper(deck))
	kinds := slices.Clone(deck[round%2*len(deck)/2:][:len(deck)/2])
	if round > shortRounds && random.IntN(2) == 0 {
		kinds = append(kinds, pick(random, faultKinds[:2]))
	}
	between := func(least, most int) time.Duration {
		return time.Duration(least*10+random.IntN((most-least)*10)) * 100 * time.Millisecond
	}
	var plan []plannedFault
	hit := func(target string) bool {
		return slices.ContainsFunc(plan, func(f plannedFault) bool { return f.target == target })
	}
	killable := []string{leaseHolder, leaseHolder, "hub-1", "hub-2", "east", "east"}
	for _, kind := range kinds {
		if kind == history.Kill && !slices.ContainsFunc(killable, func(target string) bool { return !hit(target) }) {
			kind = history.Pause
		}
		f := plannedFault{kind: kind, at: between(1, 4), lasts: between(1, 10)}
		for f.target == "" || hit(f.target) {
			switch kind {
			case history.Kill:
				f.target, f.lasts = pick(random, killable), between(0, 6)
			case history.Pause:
				f.target = pick(random, append([]string{leaseHolder}, faultBrokers...))
			case history.Stuck:
				f.target, f.lasts = pick(random, faultBrokers), 0
			case history.Flood:
				f.target, f.lasts = pick(random, faultBrokers), between(1, 4)
			case history.Costly:
				f.target, f.lasts = pick(random, faultBrokers), between(3, 7)
			default:
				f.target, f.roundTrip = pick(random, faultLinks), between(1, 8)/10
			}
		}
		if kind == history.Stall {
			f.lasts = 0
		}
		plan = append(plan, f)
	}
	slices.SortStableFunc(plan, func(a, b plannedFault) int { return int(a.at - b.at) })
	return plan
}

func TestASeedFixesThePlanOfFaults(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		plan := slices.Concat(planFaults(seed, 1), planFaults(seed, 2))
		for _, kind := range faultKinds {
			if !slices.ContainsFunc(plan, func(f plannedFault) bool { return f.kind == kind }) {
				t.Errorf("the first two rounds of seed %d have no %s: %v", seed, kind, plan)
			}
		}
		for round := 1; round <= 100; round++ {
			targets, plan := map[string]bool{}, planFaults(seed, round)
			for _, f := range plan {
				targets[f.target] = true
			}
			if len(targets) < max(len(plan), len(faultKinds)/2) {
				t.Errorf("round %d of seed %d has too few targets: %v", round, seed, plan)
			}
		}
		if a, b := planFaults(seed, 7), planFaults(seed, 7); !slices.Equal(a, b) || slices.Equal(a, planFaults(seed+1, 7)) {
			t.Errorf("seed %d plans %v, and then %v", seed, a, b)
		}
	}
}
