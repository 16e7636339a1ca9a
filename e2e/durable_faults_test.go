package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func durableConfig(t *testing.T, yaml string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "coppice.yaml")
	testkit.Must(t, os.WriteFile(path, []byte(yaml), 0o600))
	return path
}

// durablePublisher publishes rising numbers, many at a time, and returns those that were acknowledged. If it repeats, each
// has an ID, and it sends again some of those in flight, some of the last lot, and all of a lot that went unanswered.
func durablePublisher(ctx context.Context, nc *nats.Conn, id int, repeats bool, progress *atomic.Int64) (acknowledged []int) {
	const window = 200
	inbox := nats.NewInbox()
	answers, err := nc.SubscribeSync(inbox + ".*")
	for first := 1; err == nil && ctx.Err() == nil; {
		sent := 0
		send := func(n int) {
			m := &nats.Msg{Subject: wire.Inbox, Reply: inbox + "." + strconv.Itoa(n), Data: fmt.Appendf(nil, `{"p":%d,"n":%d,"kind":%d}`, id, n, n%3)}
			if repeats {
				m.Header = nats.Header{jetstream.MsgIDHeader: {fmt.Sprint(id, "-", n)}}
			}
			if nc.PublishMsg(m) == nil {
				sent++
			}
		}
		for n := first; n < first+window; n++ {
			if send(n); repeats && n%10 == 0 {
				send(n - 1)
				send(max(n-window, 1))
			}
		}
		answered := map[int]bool{}
		for range max(sent, 1) {
			answer, err := answers.NextMsg(200 * time.Millisecond)
			if err != nil {
				break
			}
			var ack struct{ Seq uint64 }
			if number, err := strconv.Atoi(answer.Subject[len(inbox)+1:]); err == nil && json.Unmarshal(answer.Data, &ack) == nil && ack.Seq > 0 {
				if acknowledged = append(acknowledged, number); number >= first {
					answered[number] = true
				}
				progress.Add(1)
			}
		}
		if !repeats || len(answered) == window {
			first += window
		}
	}
	return acknowledged
}

type durableNumbered struct{ P, N int }

// durableDrain reads a durable interest as a stock worker, up to the message that ends the test.
func durableDrain(t *testing.T, js jetstream.JetStream, name string) (got []durableNumbered) {
	t.Helper()
	consumer, err := js.Consumer(testkit.Context(t), "COPPICE_DURABLE", name)
	testkit.Must(t, err)
	messages, err := consumer.Messages()
	testkit.Must(t, err)
	defer messages.Stop()
	for {
		msg, err := messages.Next(jetstream.NextMaxWait(testkit.Patience))
		testkit.Must(t, err)
		var m durableNumbered
		testkit.Must(t, json.Unmarshal(msg.Data(), &m))
		if lost := msg.Headers().Get(wire.HeaderLost); lost != "" {
			t.Errorf("%s reports a loss of %s before %+v", name, lost, m)
		}
		if m.P < 0 {
			return got
		}
		got = append(got, m)
		testkit.Must(t, msg.Ack())
	}
}

func TestDurableInterestsSurviveKills(t *testing.T) {
	t.Parallel()
	t.Run("beyond the window of duplicates", func(t *testing.T) { surviveKills(t, 100*time.Millisecond, false) })
	t.Run("with repeated IDs", func(t *testing.T) { surviveKills(t, time.Hour, true) })
}

func surviveKills(t *testing.T, duplicateWindow time.Duration, repeats bool) {
	t.Parallel()
	const publishers = 2
	kills := 3
	if testkit.Long() {
		kills = 50
	}
	n := serve(t, "--config", durableConfig(t, fmt.Sprintf("retain: 1h\nretention: {duplicates: %v}\n", duplicateWindow)))
	kinds := map[string]func(n int) bool{"all": func(int) bool { return true }}
	succeed(t, "-s", n.url, "interest", "add", "all", "true")
	for kind := range 2 {
		name := fmt.Sprint("kind", kind)
		kinds[name] = func(n int) bool { return n%3 == kind }
		succeed(t, "-s", n.url, "interest", "add", name, fmt.Sprintf("kind == %d || p < 0", kind))
	}

	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	var progress, rewrites atomic.Int64
	acknowledged := make([][]int, publishers)
	for p := range publishers {
		nc := durableJS(t, n).Conn()
		load.Go(func() { acknowledged[p] = durablePublisher(ctx, nc, p, repeats, &progress) })
	}
	admin := durableJS(t, n).Conn()
	load.Go(func() { durableChurn(ctx, admin, &rewrites) })

	random := rand.New(rand.NewPCG(5, uint64(kills)))
	for kill := range kills {
		stored, rewritten := progress.Load(), rewrites.Load()
		testkit.Eventually(t, "publishes and rewrites to go on", func() bool { return progress.Load() > stored && rewrites.Load() > rewritten })
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		n.kill()
		t.Logf("kill %d, after %d acknowledged publishes", kill+1, progress.Load())
		switch kill % 3 {
		case 0:
			time.Sleep(200 * time.Millisecond)
		case 1: // once more, while it recovers
			n.process = start(t, n.args...)
			time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		}
		n.restart()
	}
	stop()
	load.Wait()
	succeed(t, "-s", n.url, "pub", `{"p":-1}`)

	js := durableJS(t, n)
	for name, wants := range kinds {
		last, seen := make([]int, publishers), map[durableNumbered]bool{}
		for _, m := range durableDrain(t, js, name) {
			if seen[m] || !wants(m.N) || m.N < last[m.P] && !repeats { // a retry may fill a hole
				t.Fatalf("%s: publisher %d's %d came after its %d", name, m.P, m.N, last[m.P])
			}
			last[m.P], seen[m] = m.N, true
		}
		for p, numbers := range acknowledged {
			for _, number := range numbers {
				if wants(number) && !seen[durableNumbered{p, number}] {
					t.Fatalf("%s: publisher %d's %d was acknowledged and lost", name, p, number)
				}
			}
		}
	}
	t.Logf("%d kills, %d acknowledged publishes, %d rewrites", kills, progress.Load(), rewrites.Load())
}

// durableChurn keeps rewriting the tree, and adding and removing a durable interest, so that kills fall in the midst of both.
func durableChurn(ctx context.Context, nc *nats.Conn, rewrites *atomic.Int64) {
	call := func(subject string, request any) bool {
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		broken := nc.StatusChanged(nats.RECONNECTING)
		defer nc.RemoveStatusListener(broken)
		go func() {
			select {
			case <-broken:
				cancel()
			case <-ctx.Done():
			}
		}()
		return wire.Call(ctx, nc, subject, request, nil) == nil
	}
	for ctx.Err() == nil {
		for _, subject := range []string{wire.PinSubject, wire.UnpinSubject} {
			if call(subject, wire.PinRequest{Channel: fmt.Sprint("kind == ", rewrites.Load()/2%3)}) {
				rewrites.Add(1)
			}
		}
		call(wire.DurableAddSubject, client.Durable{Name: "passing", Filter: "kind == 2"})
		call(wire.DurableRemoveSubject, client.DurableName{Name: "passing"})
		time.Sleep(5 * time.Millisecond)
	}
}
