package broker

import (
	"fmt"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestEverySiteAndReplayGivesAMessageTheSameTime(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, sitesRetaining(), Config{}, sitesRetaining())
	origin, far := s[0], s[2]
	copies := durableAdd(t, far.c, client.Durable{Name: "copies", Filter: "n > 0"})
	origin.pub(`{"n":1}`, `{"n":2}`)
	origin.pub(`{"n":3}`)
	durableExpect(t, far.c, copies, `{"n":1}`, `{"n":2}`, `{"n":3}`)

	inbox, err := durableJS(t, origin.Broker).Stream(testkit.Context(t), wire.InboxStream)
	testkit.Must(t, err)
	exactly := fmt.Sprintf(`$time == date(%q) || n == 0`, inbox.CachedInfo().State.LastTime.Format(time.RFC3339Nano))
	origin.pub(`{"n":0}`)
	for _, site := range s {
		expect(t, site.sub(exactly, client.Since(time.Hour)), `{"n":3}`, `{"n":0}`)
	}
	for _, site := range []testSite{origin, far} {
		durableExpect(t, site.c, durableAdd(t, site.c, client.Durable{Name: "exact", Filter: exactly, From: client.Start{Age: time.Hour}}), `{"n":3}`)
	}
}

func TestATermThatCanNeverHoldIsRefusedOnEveryWayIn(t *testing.T) {
	t.Parallel()
	const never = `lower(city) == "Cork"`
	b, ctx := startBroker(t, retaining(t)), testkit.Context(t)
	c := connectClient(t, b)
	_, err := c.Subscribe(ctx, never)
	durableRefusal(t, err, wire.CodeBadRequest, `write "cork"`)
	_, err = c.AddDurable(ctx, client.Durable{Name: "never", Filter: never})
	durableRefusal(t, err, wire.CodeBadRequest, `write "cork"`)
	_, err = c.Name(ctx, "never", never, "")
	durableRefusal(t, err, wire.CodeBadRequest, `write "cork"`)
	if refusal := nextStock(t, subscribeStock(t, connectStock(t, b), wire.Where(never))); refusal.Header.Get(wire.HeaderServiceError) == "" {
		t.Errorf("a where subject got %v", refusal.Header)
	}
}
