package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestQuotasAndRatesHoldForTheWholeSite(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.Users["subscriber"] = User{Roles: []string{"subscriber"}, MaxInterests: 2}
	brokers, _ := startCluster(t, config)
	ctx := testkit.Context(t)
	owned := func(want int) {
		t.Helper()
		for _, b := range brokers {
			testkit.Eventually(t, fmt.Sprint(want, " of the user's interests on ", b.node.Name), func() bool {
				return want == len(slices.DeleteFunc(b.node.Interests.All(), func(in *interest.Interest) bool { return in.Owner != "subscriber" }))
			})
		}
	}
	where := func(node int, user, filter string) *nats.Subscription {
		sub, err := connectStock(t, brokers[node], passwordOf(user)...).SubscribeSync(wire.Where(filter))
		testkit.Must(t, err)
		return sub
	}

	t.Log("where subjects on two nodes use up a quota on the third")
	first := where(0, "subscriber", "a == 1")
	where(1, "subscriber", "a == 2")
	owned(2)
	if refusal := nextStock(t, where(2, "subscriber", "a == 3")); !strings.Contains(string(refusal.Data), "quota of 2") {
		t.Errorf("a where subject beyond the quota got %q", refusal.Data)
	}
	third := connectClient(t, brokers[2], passwordOf("subscriber")...)
	if _, err := third.Subscribe(ctx, "a == 4"); errorCode(err) != wire.CodeLimit {
		t.Errorf("a declaration beyond the quota: %v", err)
	}

	t.Log("one that the user leaves passes to a subscriber on another node")
	where(1, "admin", "a == 1")
	awaitSubscribers(t, brokers[0], 3)
	testkit.Must(t, first.Unsubscribe())
	owned(1)

	t.Log("a rate of one an hour lets one message of each key through, whichever nodes take them")
	thinned := subscribe(t, third, "n > 0", client.Rate(0, 1.0/3600), client.Per("key"))
	for i, b := range brokers {
		publisher, own := connectClient(t, b, passwordOf("publisher")...), fmt.Sprintf(`{"key":%d,"n":1}`, i)
		publish(t, publisher, fmt.Sprintf(`{"key":"shared","n":%d}`, i+1))
		testkit.Must(t, publisher.Publish(ctx, []byte(own), nats.Header{"X-Trace": {"a", "b"}}))
		if i == 0 {
			expect(t, thinned, `{"key":"shared","n":1}`)
		}
		if m, err := thinned.Next(ctx); err != nil || string(m.Payload) != own || !slices.Equal(m.Header["X-Trace"], []string{"a", "b"}) {
			t.Fatalf("got %s with %v and %v, want %s", m.Payload, m.Header, err, own)
		}
	}
	var status client.Status
	testkit.Must(t, wire.Call(ctx, connectStock(t, brokers[0], passwordOf("admin")...), wire.StatusSubject, wire.StatusRequest{}, &status))
	if !slices.ContainsFunc(status.Interests, func(in client.InterestStatus) bool { return in.Matched == 6 && in.Thinned == 1 }) {
		t.Errorf("no interest matched 6 and thinned 1: %+v", status.Interests)
	}
}

func TestOneFullNodeClosesTheInboxOfItsSite(t *testing.T) {
	t.Parallel()
	stores := []string{"64MB", "64MB", "8MB"}
	brokers, _ := startCluster(t, Config{Retain: time.Hour}, func(node *Config) {
		node.NATS.Config += "jetstream { max_file_store: " + stores[0] + " }"
		stores = stores[1:]
	})
	c, js, ctx := connectClient(t, brokers[0]), durableJS(t, brokers[0]), testkit.Context(t)
	refuses := func(js jetstream.JetStream) bool {
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second) // one on its way to the stream as it closes gets no answer
		defer cancel()
		_, err := js.Publish(attempt, wire.Inbox, nil)
		refusal, is := errors.AsType[*jetstream.APIError](err)
		return is && strings.Contains(refusal.Description, "on node n2, the broker's store is full")
	}
	fill := func() {
		// That reaches into the sixteenth of its store that the small node keeps clear, and no further.
		publish(t, c, slices.Repeat([]string{strings.Repeat("x", 100<<10)}, 77)...)
		for _, b := range brokers {
			js := durableJS(t, b)
			testkit.Eventually(t, "a refusal that names the node, on "+b.node.Name, func() bool { return refuses(js) })
		}
	}
	resumes := func(running []*Broker) {
		for _, b := range running {
			c := connectClient(t, b)
			testkit.Eventually(t, "room on "+b.node.Name, func() bool {
				status, err := c.Status(ctx, 0, 1)
				return err == nil && strings.Contains(string(status.Sections["retention"]), `"inbox"`) && !strings.Contains(string(status.Sections["retention"]), "n2")
			})
		}
		testkit.Eventually(t, "publishing to resume", func() bool {
			attempt, cancel := context.WithTimeout(ctx, 2*time.Second) // one sent during an election gets no answer
			defer cancel()
			_, err := js.Publish(attempt, wire.Inbox, []byte("{}"))
			return err == nil
		})
		sub := subscribe(t, connectClient(t, brokers[1]), "n == 1")
		publish(t, c, `{"n":1}`)
		expect(t, sub, `{"n":1}`)
	}

	fill()
	holder, _ := splitByLease(brokers)
	if inbox := durableStatus(t, connectClient(t, holder)).Inbox; inbox.Refused == 0 || !strings.Contains(inbox.Refusing, "n2") {
		t.Errorf("status: %+v", inbox)
	}
	stream, err := js.Stream(ctx, wire.InboxStream)
	testkit.Must(t, err)
	testkit.Must(t, stream.Purge(ctx))
	resumes(brokers)

	t.Log("the other two carry on once it is stopped")
	fill()
	brokers[2].Close()
	resumes(brokers[:2])
}
