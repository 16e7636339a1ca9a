package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"quamina.net/go/quamina"

	"github.com/coppice-mq/coppice/filter"
)

func init() {
	register("match", "matching 256 B messages beside Quamina, parsing included", printing(matchBesideQuamina))
	register("match-million", "the time and memory of a million interests", matchMillion)
}

// matchFunc matches a payload and returns how many interests it met.
type matchFunc func(payload []byte) (int, error)

// matchInterest is one interest in each product's language.
type matchInterest struct{ filter, pattern string }

func matchDevice(i int) matchInterest {
	return matchInterest{fmt.Sprintf(`device == "d%07d"`, i), fmt.Sprintf(`{"device":["d%07d"]}`, i)}
}

// matchShared gives interests that differ only in how they combine a few values.
func matchShared(i int) matchInterest {
	return matchInterest{
		fmt.Sprintf(`region == "r%02d" && kind == "k%02d" && depot == %d`, i%10, i/10%10, i/100),
		fmt.Sprintf(`{"region":["r%02d"],"kind":["k%02d"],"depot":[%d]}`, i%10, i/10%10, i/100),
	}
}

// matchMessages returns 256 B messages, each meant for one of n interests.
// They lie end to end, as they do in the buffer that a broker reads into.
func matchMessages(n, count int) [][]byte {
	random := rand.New(rand.NewPCG(1, 2))
	messages, buffer := make([][]byte, count), make([]byte, 0, 256*count)
	for m := range messages {
		i := random.IntN(n)
		head := fmt.Sprintf(`{"id":%d,"sent":"2026-03-01T10:%02d:%02dZ","region":"r%02d","kind":"k%02d","depot":%d,"device":"d%07d",`+
			`"weight":%.1f,"urgent":%t,"at":{"lat":%.4f,"lon":%.4f},"note":"`,
			m, m/60%60, m%60, i%10, i/10%10, i/100, i, 1+random.Float64()*40, m%7 == 0, 51+random.Float64()*4, -10+random.Float64()*4)
		buffer = append(buffer, head+strings.Repeat("leave at the door ", 8)[:254-len(head)]+`"}`...)
		messages[m] = buffer[256*m:]
	}
	return messages
}

// matchIndex is an index that keeps all that a broker keeps of each filter.
type matchIndex struct {
	*filter.Index[int]
	matcher *filter.Matcher[int]
	filters []*filter.Filter
	handles []filter.Handle
}

func newMatchIndex(n int, source func(int) string) (*matchIndex, error) {
	ix := &matchIndex{Index: filter.NewIndex[int](filter.Limits{}), filters: make([]*filter.Filter, n), handles: make([]filter.Handle, n)}
	ix.matcher = ix.NewMatcher()
	for i := range n {
		if err := ix.set(i, source(i)); err != nil {
			return nil, err
		}
	}
	return ix, nil
}

// set declares or changes interest i.
func (ix *matchIndex) set(i int, source string) (err error) {
	if ix.filters[i], err = filter.Parse(source); err != nil {
		return err
	}
	ix.Remove(ix.handles[i])
	ix.handles[i] = ix.Add(ix.filters[i], i)
	return nil
}

func (ix *matchIndex) match(payload []byte) (int, error) {
	matches, err := ix.matcher.Match(filter.Message{Payload: payload})
	if len(ix.matcher.Costly()) > 0 {
		return 0, filter.ErrCostly
	}
	return len(matches), err
}

func newMatchQuamina(n int, interest func(int) matchInterest) (matchFunc, error) {
	q, err := quamina.New()
	for i := 0; i < n && err == nil; i++ {
		err = q.AddPattern(i, interest(i).pattern)
	}
	return func(payload []byte) (int, error) {
		matches, err := q.MatchesForEvent(payload)
		return len(matches), err
	}, err
}

// matchTime returns a contender that measures nanoseconds a message.
func matchTime(match matchFunc, messages [][]byte) func() (float64, error) {
	next := 0
	return func() (float64, error) {
		count, start := 0, time.Now()
		for time.Since(start) < 40*time.Millisecond {
			for range min(len(messages), 512) {
				if _, err := match(messages[next%len(messages)]); err != nil {
					return 0, err
				}
				next, count = next+1, count+1
			}
		}
		return float64(time.Since(start).Nanoseconds()) / float64(count), nil
	}
}

const matchRounds = 9

// matchRace checks that both products find as many matches in each message,
// and returns Coppice's speed over Quamina's.
func matchRace(what string, n int, interest func(int) matchInterest, messages [][]byte) (float64, error) {
	ix, err := newMatchIndex(n, func(i int) string { return interest(i).filter })
	if err != nil {
		return 0, err
	}
	peer, err := newMatchQuamina(n, interest)
	if err != nil {
		return 0, err
	}
	checked, total := messages[:min(len(messages), 1000)], 0
	for _, payload := range checked {
		ours, err := ix.match(payload)
		theirs, peerErr := peer(payload)
		if err != nil || peerErr != nil || ours != theirs {
			return 0, fmt.Errorf("%s: Coppice finds %d (%v) and Quamina %d (%v) in %.300s", what, ours, err, theirs, peerErr, payload) //nolint:errorlint // either may be nil
		}
		total += ours
	}
	runtime.GC()
	times, err := inTurns(matchRounds, matchTime(ix.match, messages), matchTime(peer, messages))
	if err != nil {
		return 0, err
	}
	fmt.Printf("%s, %d interests, %.1f matches a message: Coppice %.0f ns, Quamina %.0f ns\n",
		what, n, float64(total)/float64(len(checked)), times[0], times[1])
	return times[1] / times[0], nil
}

func matchBesideQuamina(context.Context) (figures []figure, err error) {
	for _, race := range []struct {
		what     string
		interest func(int) matchInterest
		n        int
		target   float64
	}{
		{"one value each", matchDevice, 100, 2}, {"one value each", matchDevice, 100_000, 5},
		{"three shared values", matchShared, 100, 2}, {"three shared values", matchShared, 100_000, 5},
	} {
		ratio, err := matchRace(race.what, race.n, race.interest, matchMessages(race.n, 50_000))
		if err != nil {
			return nil, err
		}
		what := fmt.Sprintf("Matching over Quamina: %s interests, %s", humanize.Comma(int64(race.n)), race.what)
		figures = append(figures, figure{what, ratio, bound{limit: race.target}})
	}
	return figures, nil
}

func matchHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func matchMillion(context.Context) error {
	const million = 1_000_000
	source := func(i int) string {
		return fmt.Sprintf(`device == "d%07d" && region == "r%02d" && weight < %d`, i, i%10, 50+i%50)
	}
	few, err := newMatchIndex(100, source)
	if err != nil {
		return err
	}
	fewMessages, messages := matchMessages(100, 200_000), matchMessages(million, 200_000)
	before, start := matchHeap(), time.Now()
	many, err := newMatchIndex(million, source)
	if err != nil {
		return err
	}
	fmt.Printf("like %s: %v to parse and add each\n", source(7), time.Since(start)/million)
	atMost("bytes an interest, with its filter, text and handle", (matchHeap()-before)/million, 500)
	times, err := inTurns(matchRounds, matchTime(few.match, fewMessages), matchTime(many.match, messages))
	if err != nil {
		return err
	}
	fmt.Printf("a message takes %.0f ns among 100 and %.0f ns among a million\n", times[0], times[1])
	atMost("time among a million over time among 100", times[1]/times[0], 8)
	atMost("allocations a message", testing.AllocsPerRun(1000, func() { _, err = many.match(messages[0]) }), 0)
	var longest time.Duration
	for _, h := range many.handles {
		start := time.Now()
		many.Remove(h)
		longest = max(longest, time.Since(start))
	}
	many.filters, many.handles = nil, nil
	fmt.Printf("removing them all: the longest took %v, and %.0f KiB remain\n", longest, max(matchHeap()-before, 0)/1024)
	runtime.KeepAlive([]any{many, few, fewMessages, messages})
	return err
}
