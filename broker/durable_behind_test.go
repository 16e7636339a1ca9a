package broker

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// durableDrain is durableExpect for more messages than the interest can hold: it acknowledges a few at a time.
func durableDrain(t *testing.T, c *client.Client, info client.DurableInfo, atATime int, want ...string) {
	t.Helper()
	for some := range slices.Chunk(want, atATime) {
		durableExpect(t, c, info, some...)
	}
}

func httpGet(t *testing.T, b *Broker, path string) (status int, body string) {
	t.Helper()
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(b.HTTPURL() + path)
	testkit.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return response.StatusCode, string(text)
}

func TestFullDurableWaitsAndCatchesUpThroughARestartAndAChangeOfFilter(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.HTTP = "127.0.0.1:0"
	b := startBroker(t, config)
	c, ctx := connectClient(t, b), testkit.Context(t)
	all := durableAdd(t, c, client.Durable{Name: "all", Filter: "true"})
	few := durableAdd(t, c, client.Durable{Name: "few", Filter: "n < 100", MaxMessages: 20})
	tiny := durableAdd(t, c, client.Durable{Name: "tiny", Filter: "n < 3", MaxBytes: 1})
	publish(t, c, durableNumbers(0, 200)...)
	durableExpect(t, c, all, durableNumbers(0, 200)...)
	durableUntil(t, c, "few", "to wait", func(d client.DurableInfo) bool {
		return d.WhenFull == wire.Wait && d.Waiting == 20 && d.Behind == 180 && d.Dropped == 0 && !d.Oldest.IsZero()
	})
	_, metrics := httpGet(t, b, "/metrics")
	for _, want := range []string{`backlog_messages{name="few",owner=""} 20`, `behind_messages{name="few",owner=""} 180`, `oldest_age_seconds{name="few"`} {
		if !strings.Contains(metrics, "coppice_durable_"+want) || strings.Contains(metrics, want+`,owner=""} 0`+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
	durableDrain(t, c, few, 20, durableNumbers(0, 40)...)
	_, err := c.UpdateDurable(ctx, client.Durable{Name: "few", Filter: "n >= 150"})
	testkit.Must(t, err)
	publish(t, c, durableNumbers(50, 200)...)
	b.Close()

	c = connectClient(t, startBroker(t, config))
	durableDrain(t, c, few, 10, slices.Concat(durableNumbers(40, 100), durableNumbers(150, 200))...)
	durableDrain(t, c, tiny, 1, durableNumbers(0, 3)...)
	durableUntil(t, c, "few", "to rejoin the pass", func(d client.DurableInfo) bool { return d.Behind == 0 && d.Oldest.IsZero() })
	publish(t, c, `{"n":1}`, `{"n":999}`)
	durableExpect(t, c, few, `{"n":999}`)
}

func TestDurablesThatKeepFillingGetEachMessageOnceAndInOrder(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, publisher := connectClient(t, b), connectClient(t, b)
	const total = 3000
	var workers sync.WaitGroup
	defer workers.Wait()
	for _, quota := range []int{100, 300, 1500} {
		info := durableAdd(t, c, client.Durable{Name: fmt.Sprint("d", quota), Filter: "true", MaxMessages: int64(quota)})
		workers.Go(func() { durableDrain(t, c, info, quota/2, durableNumbers(0, total)...) })
	}
	for from := 0; from < total; from += 250 {
		publish(t, publisher, durableNumbers(from, from+250)...)
	}
}

func TestWaitingDurableIsToldOfWhatLeavesTheStream(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, ctx := connectClient(t, b), testkit.Context(t)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true", MaxMessages: 2})
	publish(t, c, durableNumbers(0, 10)...)
	durableUntil(t, c, "d", "to wait", func(d client.DurableInfo) bool { return d.Waiting == 2 })
	inbox, err := durableJS(t, b).Stream(ctx, wire.InboxStream)
	testkit.Must(t, err)
	testkit.Must(t, inbox.Purge(ctx, jetstream.WithPurgeKeep(2)))
	durableUntil(t, c, "d", "to count its loss", func(d client.DurableInfo) bool { return d.Expired == 6 })
	durableExpect(t, c, info, `{"n":0}`, `{"n":1}`)
	durableExpect(t, c, info, "gap 0", `{"n":8}`, `{"n":9}`)
}

func TestCopiesLeaveATightStoreToTheInbox(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.HTTP, config.NATS.Config = "127.0.0.1:0", "jetstream { max_file_store: 24MB }"
	b := startBroker(t, config)
	c, js, ctx := connectClient(t, b), durableJS(t, b), testkit.Context(t)
	var all []client.DurableInfo
	for i := range 5 {
		all = append(all, durableAdd(t, c, client.Durable{Name: fmt.Sprint("d", i), Filter: "true"}))
	}
	var payloads []string // 7 MB, and five copies of it would not fit
	for n := range 70 {
		payloads = append(payloads, fmt.Sprintf(`{"n":%d,"pad":"%s"}`, n, strings.Repeat("x", 100<<10)))
		_, err := js.Publish(ctx, wire.Inbox, []byte(payloads[n]))
		testkit.Must(t, err)
	}
	durableUntil(t, c, "d0", "to wait for room", func(d client.DurableInfo) bool { return d.Behind > 0 && d.Waiting > 0 })
	if status, body := httpGet(t, b, "/healthz"); status != http.StatusOK {
		t.Errorf("/healthz says %d: %s", status, body)
	}
	durableDrain(t, c, all[0], 1, payloads...) // though the others hold what they have
}
