package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

func init() {
	register("match-indexed", "5,000 filters of functions, any, != and (?i), beside as many equalities", matchIndexed)
	register("match-declare", "adding the 100,000th filter of each shape, beside the 100th", matchDeclare)
}

// A filterShape is a filter with its number in place of each N, and a time that grows with it in place of T.
type filterShape string

var indexedShapes = []filterShape{
	`lower(cust) == "cN"`, `a - b == N`, `date(at) > date("T")`, `any(items, .sku == "xN")`,
	`a != N`, `region != "eu" && a != N`, `cust not in ["CN", "none"]`, `text matches "(?i)wordN"`,
}

var shapesEpoch = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

func (s filterShape) source(n int) string {
	return strings.NewReplacer(`"CN"`, fmt.Sprintf(`"C%d"`, n), "N", fmt.Sprint(n),
		`"T"`, shapesEpoch.Add(time.Duration(n)*time.Second).Format(`"`+time.RFC3339+`"`)).Replace(string(s))
}

// shapedOrder returns an order of about 256 B, meant for filter n of each shape. Its time is after that of the first few.
func shapedOrder(id, n int) []byte {
	return fmt.Appendf(nil, `{"id":%d,"at":%q,"region":"eu","cust":"C%d","a":%d,"b":0,"urgent":false,`+
		`"items":[{"sku":"x%[3]d","qty":2},{"sku":"y17","qty":1},{"sku":"y4","qty":6}],"text":"Please leave Word%[3]d at the door, behind the mill"}`,
		id, shapesEpoch.Add(time.Duration(n%8)*time.Second+time.Second/2).Format(time.RFC3339Nano), n, n)
}

// matchIndexed gives each shape a rival of 5,000 equalities, of which every message matches as many as of the shape.
func matchIndexed(context.Context) error {
	const n = 5000
	random, messages := rand.New(rand.NewPCG(5, 6)), make([][]byte, 10_000)
	for id := range messages {
		messages[id] = shapedOrder(id, random.IntN(n))
	}
	for _, shape := range indexedShapes {
		shaped, err := newMatchIndex(n, shape.source)
		if err != nil {
			return err
		}
		matches, err := meanMatches(shaped, messages)
		if err != nil {
			return err
		}
		equalities, err := newMatchIndex(n, func(i int) string {
			switch {
			case matches == 0:
				return fmt.Sprintf(`cust == "D%d"`, i)
			case i < matches-1:
				return `region == "eu"`
			}
			return fmt.Sprintf(`cust == "C%d"`, i)
		})
		if err != nil {
			return err
		}
		rivalMatches, err := meanMatches(equalities, messages)
		if err != nil {
			return err
		}
		runtime.GC()
		times, err := inTurns(matchRounds, matchTime(shaped.match, messages), matchTime(equalities.match, messages))
		if err != nil {
			return err
		}
		fmt.Printf("%s: %d matches in %.0f ns; equalities, %d in %.0f ns\n", shape, matches, times[0], rivalMatches, times[1])
		atMost("  time over that of equalities", times[0]/times[1], 2)
	}
	return nil
}

func meanMatches(ix *matchIndex, messages [][]byte) (int, error) {
	total := 0
	for _, payload := range messages {
		matches, err := ix.match(payload)
		if err != nil {
			return 0, err
		}
		total += matches
	}
	return (total + len(messages)/2) / len(messages), nil
}

func matchDeclare(context.Context) error {
	others := []filterShape{`cust == "CN"`, `a > N`, `any(items, .sku == "xN" && .qty > 1)`, `a > b + N`, `a + N > 5`, `a > 1 && fN > 2`, `text contains "wordN"`}
	for _, shape := range slices.Concat(indexedShapes, others) {
		var contenders []func() (float64, error)
		for _, n := range []int{100, 100_000} {
			ix, err := newMatchIndex(n, shape.source)
			if err != nil {
				return err
			}
			contenders = append(contenders, declareTime(ix, shape, n))
		}
		runtime.GC()
		times, err := inTurns(101, contenders...)
		if err != nil {
			return err
		}
		atMost(fmt.Sprintf("%s: %.1f us over %.1f us", shape, times[1]/1e3, times[0]/1e3), times[1]/times[0], 2)
	}
	return nil
}

// declareTime returns a contender that parses and adds filters which the index has never held, and takes them out again.
func declareTime(ix *matchIndex, shape filterShape, next int) func() (float64, error) {
	return func() (float64, error) {
		var sources [20]string
		var handles [len(sources)]filter.Handle
		for i := range sources {
			sources[i], next = shape.source(next), next+1
		}
		start := time.Now()
		for i, source := range sources {
			f, err := filter.Parse(source)
			if err != nil {
				return 0, err
			}
			handles[i] = ix.Add(f, 0)
		}
		took := time.Since(start)
		for _, h := range handles {
			ix.Remove(h)
		}
		return float64(took.Nanoseconds()) / float64(len(sources)), nil
	}
}
