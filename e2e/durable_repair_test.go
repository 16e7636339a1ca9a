package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestAnOperatorRepairsADurableInterest(t *testing.T) {
	t.Parallel()
	n := serve(t, "--retain", "1h")
	interest := func(args ...string) string { return succeed(t, append([]string{"-s", n.url, "interest"}, args...)...) }
	interest("add", "jobs", "n >= 0", "--max-messages", "4")
	durablePub(t, n, 0, 10)
	consumer, err := durableJS(t, n).Consumer(testkit.Context(t), "COPPICE_DURABLE", "jobs")
	testkit.Must(t, err)
	msg, err := consumer.Next(jetstream.FetchMaxWait(testkit.Patience))
	testkit.Must(t, err)
	testkit.Must(t, msg.TermWithReason("card declined"))
	durableSub(t, n, 1, 10, "--durable", "jobs")
	testkit.Eventually(t, "the dead letter", func() bool { return strings.Contains(interest("dead", "jobs"), "card declined") })
	if got := interest("redrive", "jobs", "--json"); !strings.Contains(got, `"count": 1`) {
		t.Errorf("redrive printed %s", got)
	}
	durableSub(t, n, 0, 1, "--durable", "jobs")
	interest("rewind", "jobs", "--after", "5")
	durableSub(t, n, 5, 10, "--durable", "jobs")
	interest("rewind", "jobs", "--since", "7d")
	interest("purge", "jobs")
	durablePub(t, n, 10, 11)
	durableSub(t, n, 10, 11, "--durable", "jobs")
	durableSub(t, n, 8, 11, "true", "--after", "8")
	durableSub(t, n, 0, 11, "true", "--since", "2020-01-01")

	durableFails(t, 1, "interest rewind", "-s", n.url, "interest", "add", "jobs", "n >= 0", "--since", "1h")
	durableFails(t, 1, "give a filter", "-s", n.url, "sub", "--durable", "none")
	durableFails(t, 2, "--since WHEN", "-s", n.url, "interest", "rewind", "jobs")
	durableFails(t, 2, "neither a length", "-s", n.url, "sub", "true", "--since", "yesterday")
}

func TestWorkersOutlastAFloodThatFillsTheDisk(t *testing.T) {
	t.Parallel()
	disk := durableSmallDisk(t, "64m")
	n := serve(t, "--retain", "1h", "--data", filepath.Join(disk, "data"))
	for i := range 5 {
		succeed(t, "-s", n.url, "interest", "add", fmt.Sprint("d", i), "true")
	}
	js, ctx := durableJS(t, n), testkit.Context(t)
	payload, stored := bytes.Repeat([]byte("x"), 10<<10), 0
	for refused := false; !refused; {
		var acks []jetstream.PubAckFuture
		for range 200 {
			ack, err := js.PublishAsync(wire.Inbox, payload)
			testkit.Must(t, err)
			acks = append(acks, ack)
		}
		for _, ack := range acks {
			select {
			case <-ack.Ok():
				stored++
			case <-ack.Err():
				refused = true
			case <-ctx.Done():
				t.Fatal("a publish had no answer")
			}
		}
	}
	healthy := func() bool {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.http+"/healthz", nil)
		testkit.Must(t, err)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		testkit.Must(t, err)
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	}
	testkit.Eventually(t, "/healthz to fail", func() bool { return !healthy() })

	durableStop(n)
	n.restart()
	if got := succeed(t, "-s", n.url, "sub", "--durable", "d0", "--count", fmt.Sprint(stored)); len(got) != stored*(len(payload)+1) {
		t.Errorf("a worker got %d bytes of %d messages", len(got), stored)
	}
	if out, err := exec.Command("mount", "-o", "remount,size=256m", disk).CombinedOutput(); err != nil {
		t.Fatalf("make the disk larger: %v: %s", err, out)
	}
	testkit.Eventually(t, "/healthz to pass", healthy)
	durablePub(t, n, 0, 1)
	durableSub(t, n, 0, 1, "--durable", "d0")
}
