package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestDeliveriesAreNumberedAndAReplayBeginsAtANumberOrATime(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, ctx := connectClient(t, b), testkit.Context(t)
	live, blind := subscribe(t, c, "n >= 1"), subscribe(t, c, `$header["Coppice-Sequence"] != nil || n == 3`)
	publish(t, c, durableNumbers(0, 2)...)
	between := time.Now()
	publish(t, c, durableNumbers(2, 4)...)
	first, err := live.Next(ctx)
	if err != nil || first.Sequence() != 2 {
		t.Fatalf("got %+v, %v", first, err)
	}
	expect(t, blind, `{"n":3}`)
	expect(t, subscribe(t, c, `$header["Coppice-Sequence"] != nil || n == 3`, client.After(0)), `{"n":3}`)

	var subs []*client.Subscription
	var events [2][]string
	for i, start := range []client.Option{client.After(first.Sequence()), client.From(client.Start{Time: between})} {
		subs = append(subs, subscribe(t, c, "true", start, client.OnCaughtUp(func() { events[i] = append(events[i], "caught up") })))
		testkit.Eventually(t, "the replay and its end", func() bool { return subs[i].Pending() == 3 })
	}
	publish(t, c, `{"n":4}`)
	for i, sub := range subs {
		for range 3 {
			m, err := sub.Next(ctx)
			testkit.Must(t, err)
			events[i] = append(events[i], fmt.Sprint(m.Sequence(), string(m.Payload)))
		}
		if got := strings.Join(events[i], " "); got != `3{"n":2} 4{"n":3} caught up 5{"n":4}` {
			t.Errorf("replay %d gave %s", i, got)
		}
	}
	_, err = c.Subscribe(ctx, "true", client.After(99))
	durableRefusal(t, err, wire.CodeBadRequest, "ends at sequence 5")
}

func TestAnotherSitesMessagesHaveNoSequenceHere(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, retaining(t), retaining(t))
	sub := s[1].sub("true")
	s[0].pub(`{"n":1}`)
	if m, err := sub.Next(testkit.Context(t)); err != nil || len(m.Header) > 0 {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestSubscriptionResumesThroughARestartUnlessTheStoreIsAnother(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.Listen = testkit.Address(t)
	b := startBroker(t, config)
	publish(t, connectClient(t, b), `{"n":-1}`)
	c := connectClient(t, b)
	busy, quiet, thinned := subscribe(t, c, "true"), subscribe(t, c, "n == -1 || n == 7"), subscribe(t, c, "true", client.Rate(0, 1000))
	publish(t, c, durableNumbers(0, 5)...)
	expect(t, busy, durableNumbers(0, 5)...)
	b.Close()

	away := config // where the subscriber cannot follow
	away.Listen = ""
	b = startBroker(t, away)
	publish(t, connectClient(t, b), durableNumbers(5, 10)...)
	b.Close()
	b = startBroker(t, config)
	publish(t, connectClient(t, b), `{"n":10}`)
	expect(t, busy, durableNumbers(5, 11)...)
	expect(t, quiet, `{"n":7}`)
	for err := error(nil); !errors.As(err, new(*client.Gap)); {
		if _, err = thinned.Next(testkit.Context(t)); err != nil && !errors.As(err, new(*client.Gap)) {
			t.Fatal(err)
		}
	}
	b.Close()

	config.Data = t.TempDir()
	away.Data = config.Data
	b = startBroker(t, away)
	publish(t, connectClient(t, b), durableNumbers(100, 120)...)
	b.Close()
	b = startBroker(t, config)
	sitesExpectGap(t, busy, "")
	publish(t, connectClient(t, b), `{"n":120}`)
	expect(t, busy, `{"n":120}`)
}

func TestSubscriptionsResumeThroughAFailover(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.HTTP = "127.0.0.1:0"
	brokers, _ := startCluster(t, config)
	doomed, others := splitByLease(brokers)
	ctx := testkit.Context(t)
	moving, err := client.Connect(doomed.URL()+","+others[0].URL(), nats.DontRandomize())
	testkit.Must(t, err)
	defer moving.Close()
	subs := []*client.Subscription{subscribe(t, moving, "true"), subscribe(t, connectClient(t, others[1]), "true")}

	const each = 600
	var publishers sync.WaitGroup
	defer publishers.Wait()
	for p, b := range others {
		js := durableJS(t, b)
		publishers.Go(func() {
			for n := 0; n < each && ctx.Err() == nil; {
				msg := &nats.Msg{Subject: wire.Inbox, Data: fmt.Appendf(nil, `{"p":%d,"n":%d}`, p, n), Header: nats.Header{"Nats-Msg-Id": {fmt.Sprint(p, "-", n)}}}
				if answer, err := js.Conn().RequestMsg(msg, 500*time.Millisecond); err == nil && !strings.Contains(string(answer.Data), "error") {
					n++
				} else {
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}
	testkit.Eventually(t, "some messages", func() bool { return subs[0].Pending() > 50 })
	subs = append(subs, subscribe(t, moving, "true", client.Since(time.Hour)))
	doomed.Close()
	for i, sub := range subs {
		var next [2]int
		for _, payload := range receive(t, sub, 2*each) {
			var m struct{ P, N int }
			if testkit.Must(t, json.Unmarshal([]byte(payload), &m)); m.N != next[m.P] {
				t.Fatalf("subscription %d got %s when %d was due", i, payload, next[m.P])
			}
			next[m.P]++
		}
	}
	testkit.Eventually(t, "the replays to end", func() bool {
		for _, in := range others[0].node.Interests.All() {
			if !in.Live() {
				return false
			}
		}
		return true
	})
	var position wire.Position
	testkit.Eventually(t, "the site's position", func() bool {
		return moving.Call(ctx, wire.PositionSubject, nil, &position) == nil && position.Sequence >= 2*each
	})

	healthIs := func(want int, says string) {
		testkit.Eventually(t, "/healthz to say "+says, func() bool {
			status, body := httpGet(t, others[0], "/healthz")
			return status == want && strings.Contains(body, says)
		})
	}
	healthIs(http.StatusOK, "ok")
	others[1].Close()
	healthIs(http.StatusServiceUnavailable, "no quorum")
	if status, _ := httpGet(t, others[0], "/livez"); status != http.StatusOK {
		t.Errorf("/livez says %d", status)
	}
}
