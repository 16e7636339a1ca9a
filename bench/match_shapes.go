package main

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"time"
)

func init() {
	register("match-webhooks", "matching GitHub's webhooks (1 to 27 KB) beside Quamina", printing(matchWebhooks))
	register("match-boxes", "5,000 and 50,000 location boxes with a weight range, and their churn", printing(matchBoxes))
	register("match-linear", "how time and memory grow with long arrays and with many patterns", matchLinear)
}

const webhooksData = "events/github-webhooks.jsonl"

// webhooks returns GitHub's example payloads, and 100 interests in them.
func webhooks() (payloads [][]byte, interests []matchInterest, err error) {
	path, err := dataPath(webhooksData)
	if err != nil {
		return nil, nil, err
	}
	data, err := os.ReadFile(path)
	actions := strings.Fields("created deleted edited opened closed completed labeled published requested reopened")
	others := []matchInterest{
		{`sender.login == "Codertocat"`, `"sender":{"login":["Codertocat"]}`},
		{`sender.type == "Bot"`, `"sender":{"type":["Bot"]}`},
		{`pull_request.state == "open"`, `"pull_request":{"state":["open"]}`},
		{`issue.state == "open"`, `"issue":{"state":["open"]}`},
		{`repository.full_name == "Codertocat/Hello-World"`, `"repository":{"full_name":["Codertocat/Hello-World"]}`},
		{`repository.private == true`, `"repository":{"private":[true]}`},
		{`repository.owner.login == "octo-org"`, `"repository":{"owner":{"login":["octo-org"]}}`},
		{`organization.login == "Octocoders"`, `"organization":{"login":["Octocoders"]}`},
		{`check_run.conclusion == "success"`, `"check_run":{"conclusion":["success"]}`},
		{`release.tag_name startsWith "0."`, `"release":{"tag_name":[{"prefix":"0."}]}`},
	}
	for _, other := range others {
		for _, action := range actions {
			interests = append(interests,
				matchInterest{fmt.Sprintf(`action == %q && %s`, action, other.filter), fmt.Sprintf(`{"action":[%q],%s}`, action, other.pattern)})
		}
	}
	return bytes.Split(bytes.TrimSpace(data), []byte("\n")), interests, err
}

func matchWebhooks(context.Context) ([]figure, error) {
	payloads, interests, err := webhooks()
	if err != nil {
		return nil, err
	}
	ratio, err := matchRace("webhooks", len(interests), func(i int) matchInterest { return interests[i] }, payloads)
	return []figure{{"Matching over Quamina: 100 interests, GitHub's webhooks", ratio, bound{limit: 1.5}}}, err
}

// matchBox returns the filters of n couriers. Their boxes shrink as they grow
// in number, so that a message meets about five whatever n is.
func matchBox(n int) func(int) string {
	random := rand.New(rand.NewPCG(3, 4))
	return func(int) string {
		side := 4 * math.Sqrt(10/float64(n)) * (0.5 + random.Float64())
		lat, lon, weight := 51+random.Float64()*4-side/2, -10+random.Float64()*4-side/2, 1+random.IntN(20)
		return fmt.Sprintf("at.lat in %.5f..%.5f && at.lon in %.5f..%.5f && weight in %d..%d", lat, lat+side, lon, lon+side, weight, weight+20)
	}
}

// matchChurning changes every interest once a minute while it matches.
func matchChurning(ix *matchIndex, source func(int) string, messages [][]byte) func() (float64, error) {
	changed := 0
	return func() (float64, error) {
		count, first, start := 0, changed, time.Now()
		return matchTime(func(payload []byte) (int, error) {
			if count++; count%256 == 0 {
				for due := first + int(time.Since(start).Minutes()*float64(len(ix.handles))); changed < due; changed++ {
					if err := ix.set(changed%len(ix.handles), source(0)); err != nil {
						return 0, err
					}
				}
			}
			return ix.match(payload)
		}, messages)()
	}
}

func matchBoxes(context.Context) ([]figure, error) {
	messages, sizes := matchMessages(1, 50_000), []int{5_000, 50_000}
	var contenders []func() (float64, error)
	for _, n := range sizes {
		source := matchBox(n)
		ix, err := newMatchIndex(n, source)
		// Every box has moved once before the clock starts, so the index is an aged one.
		for i := 0; i < n && err == nil; i++ {
			err = ix.set(i, source(i))
		}
		total := 0
		for i := 0; i < len(messages) && err == nil; i++ {
			var matches int
			matches, err = ix.match(messages[i])
			total += matches
		}
		if err != nil {
			return nil, err
		}
		fmt.Printf("%d boxes: %.1f matches a message\n", n, float64(total)/float64(len(messages)))
		contenders = append(contenders, matchTime(ix.match, messages), matchChurning(ix, source, messages))
	}
	times, err := inTurns(5*matchRounds, contenders...) // what waits for memory varies most with the machine's neighbours
	if err != nil {
		return nil, err
	}
	for i, n := range sizes {
		fmt.Printf("%d boxes: %.0f ns a message, and %.0f ns while each changes every minute\n", n, times[2*i], times[2*i+1])
	}
	return []figure{
		{"Time among 50,000 changing boxes over 5,000", times[3] / times[1], bound{limit: 2, most: true}},
		{"Rate with changes over rate without: 5,000 boxes", times[0] / times[1], bound{limit: 0.8}},
		{"Rate with changes over rate without: 50,000 boxes", times[2] / times[3], bound{limit: 0.8}},
	}, nil
}

// matchLoad is some interests and a message that makes each of them work.
type matchLoad struct {
	interests int
	source    func(int) string
	payload   string
}

func matchArray(items int) matchLoad {
	filters := []string{`any(items, .qty > 9)`, `all(items, .sku startsWith "s")`, `len(items) > 5`, `"gift" in tags`, `items[-1].qty == 3`}
	list := func(item string) string { return "[" + strings.Repeat(item+",", items-1) + item + "]" }
	return matchLoad{len(filters), func(i int) string { return filters[i] },
		`{"items":` + list(`{"sku":"s-1042","qty":3}`) + `,"tags":` + list(`"plain"`) + `}`}
}

func matchPatterns(n int, format string) matchLoad {
	return matchLoad{n, func(i int) string { return fmt.Sprintf(format, i) }, `{"note":"Leave it at Gate 17, behind the mill"}`}
}

func matchLinear(context.Context) error {
	const literal, classes = `note matches "Gate %d\\b"`, `note matches "[A-Z]\\w+[ -][%dx]\\b"`
	for _, pair := range []struct {
		what         string
		small, large matchLoad
	}{
		{"20,000 items over 2,000", matchArray(2_000), matchArray(20_000)},
		{"5,000 matches filters over 500, indexed by a literal", matchPatterns(500, literal), matchPatterns(5_000, literal)},
		{"5,000 matches filters over 500, all of them run", matchPatterns(500, classes), matchPatterns(5_000, classes)},
	} {
		var contenders []func() (float64, error)
		var held []float64
		for _, load := range []matchLoad{pair.small, pair.large} {
			payload := []byte(load.payload)
			matchHeap() // a second collection empties the pools that patterns fill
			before := matchHeap()
			ix, err := newMatchIndex(load.interests, load.source)
			if err == nil {
				_, err = ix.match(payload)
			}
			if err != nil {
				return err
			}
			matchHeap()
			held = append(held, matchHeap()-before)
			contenders = append(contenders, matchTime(ix.match, [][]byte{payload}))
		}
		times, err := inTurns(matchRounds, contenders...)
		if err != nil {
			return err
		}
		fmt.Printf("%s: %.1f and %.1f us a message; %.0f and %.0f KiB held\n", pair.what, times[1]/1e3, times[0]/1e3, held[1]/1024, held[0]/1024)
		atMost("  time (10 is linear)", times[1]/times[0], 15)
		atMost("  memory", held[1]/held[0], 15)
	}
	return nil
}
