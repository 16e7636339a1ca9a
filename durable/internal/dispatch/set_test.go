package dispatch

import (
	"math/rand/v2"
	"testing"
)

func TestSetsAgreeWithMaps(t *testing.T) {
	for seed := range uint64(30) {
		r := rand.New(rand.NewPCG(seed, 1))
		span := 1 + r.Uint64N(2000)
		var sets [2]set
		maps := [2]map[uint64]bool{{}, {}}
		for range 1500 {
			i, n := r.IntN(2), 1+r.Uint64N(span)
			if maps[i][n] = r.IntN(3) > 0 && seed%3 != 0 || r.IntN(20) == 0; maps[i][n] {
				sets[i].add(n)
			} else {
				sets[i].remove(n)
			}
			if r.IntN(300) == 0 {
				sets[0].keep(sets[1])
				for n := range maps[0] {
					maps[0][n] = maps[0][n] && maps[1][n]
				}
			}
			after, want := r.Uint64N(span), uint64(0)
			for n := after + 1; n <= span && want == 0; n++ {
				if maps[0][n] && maps[1][n] {
					want = n
				}
			}
			if got := firstShared(sets[0], sets[1], after); got != want || sets[i].has(after) != maps[i][after] {
				t.Fatalf("seed %d: the first shared after %d is %d, want %d", seed, after, got, want)
			}
		}
	}
}
