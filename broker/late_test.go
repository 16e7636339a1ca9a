package broker

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// The notice of a break can overtake a stored message, as it does when a paused node wakes.
func TestAGapFollowsAMessageThatWaitedThroughABreak(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name         string
		slow         int // counted from the lease holder
		remoteReason string
	}{
		{"on the lease holder", 0, sorter.LateReason},
		{"on another node", 1, "were missed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			held, released := make(chan struct{}), make(chan struct{})
			hold, release := sync.OnceFunc(func() { close(held) }), sync.OnceFunc(func() { close(released) })
			defer release()
			config := Config{Site: "a", Retain: time.Hour, Sites: SitesConfig{Timeout: testkit.Patience}}
			config.Sites.Feeds.Patience = testkit.Patience
			var checked atomic.Bool
			config.Interceptors = []interceptors.Publisher{func(*filter.Message) error {
				if checked.Swap(true) { // at the door, before it was stored
					hold()
					<-released
				}
				return nil
			}}
			brokers, _ := startCluster(t, config)
			holder := slices.IndexFunc(brokers, func(b *Broker) bool { return b.node.Cluster.Holds() })
			slow, other, lost := brokers[(holder+c.slow)%3], brokers[(holder+1-c.slow)%3], brokers[(holder+2)%3]
			far := startSite(t, "b", Config{}, brokers[holder].URL())
			sitesLinked(far, testSite{other, t, connectClient(t, other)})
			reasons := map[*nats.Subscription]string{declareWithNotices(t, other): sorter.LateReason, declareWithNotices(t, far.Broker): c.remoteReason}

			publish(t, connectClient(t, slow), `{"n":1}`)
			<-held
			before := slow.node.Cluster.LastBreak()
			lost.Close()
			testkit.Eventually(t, "the break", func() bool { return slow.node.Cluster.LastBreak() > before })
			release()

			for sub, reason := range reasons {
				for _, want := range []string{`{"n":1}`, reason} {
					for m := nextStock(t, sub); !bytes.Contains(m.Data, []byte(want)); m = nextStock(t, sub) {
						if m.Header.Get(wire.HeaderNotice) == "" {
							t.Fatalf("got %s, want %s", m.Data, want)
						}
					}
				}
			}
			if late := slow.node.Sorters[wire.Events].Counts().Late; late != 1 {
				t.Errorf("%d messages counted as late, want 1", late)
			}
		})
	}
}

// declareWithNotices subscribes to everything on a subject that, unlike the Go client's, stays the same through a gap.
func declareWithNotices(t *testing.T, b *Broker) *nats.Subscription {
	t.Helper()
	nc := connectStock(t, b)
	var declared wire.Declared
	testkit.Must(t, wire.Call(testkit.Context(t), nc, wire.DeclareSubject, wire.Declare{Filter: "true", Notices: true}, &declared))
	sub, err := nc.SubscribeSync(declared.Subject)
	testkit.Must(t, err)
	testkit.Must(t, nc.Flush())
	return sub
}
