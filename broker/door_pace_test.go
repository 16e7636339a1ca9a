package broker

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A slowSorter is an interceptor that lets a message through the door at once, and takes a millisecond over it when it has been stored.
type slowSorter struct {
	seen          sync.Map
	taken, sorted atomic.Int64
}

func (s *slowSorter) intercept(m *filter.Message) error {
	if _, stored := s.seen.LoadOrStore(string(m.Payload), true); stored {
		time.Sleep(time.Millisecond)
		s.sorted.Add(1)
	} else {
		s.taken.Add(1)
	}
	return nil
}

func TestARetainedFloodStaysJustAheadOfASlowSorter(t *testing.T) {
	t.Parallel()
	for _, clustered := range []bool{false, true} {
		t.Run(fmt.Sprint("clustered ", clustered), func(t *testing.T) {
			t.Parallel()
			var s slowSorter
			config := Config{Retain: time.Hour, Interceptors: []interceptors.Publisher{s.intercept}}
			var b *Broker
			if clustered {
				nodes, _ := startCluster(t, config)
				b = nodes[0]
			} else {
				b = startBroker(t, config)
			}
			const first, messages, mostAhead = 50, 5000, 3000
			nc, pad := connectStock(t, b), strings.Repeat("-", 1000)
			payload := func(n int) []byte { return fmt.Appendf(nil, `{"n":%d,"pad":%q}`, n, pad) }
			js, err := jetstream.New(nc)
			testkit.Must(t, err)
			for n := range first {
				_, err := js.Publish(testkit.Context(t), wire.Inbox, payload(n))
				testkit.Must(t, err)
			}
			testkit.Eventually(t, "the first to be sorted", func() bool { return s.sorted.Load() == first })
			var flooding sync.WaitGroup
			defer flooding.Wait()
			flooding.Go(func() {
				for n := first; n < messages; n++ {
					if err := nc.Publish(wire.Inbox, payload(n)); err != nil {
						t.Error(err)
						return
					}
				}
			})
			var ahead int64
			testkit.Eventually(t, "the flood to be sorted", func() bool {
				ahead = max(ahead, s.taken.Load()-s.sorted.Load())
				return s.sorted.Load() == messages
			})
			t.Logf("at most %d messages waited for the sorter", ahead)
			if ahead > mostAhead {
				t.Errorf("that is over %d", mostAhead)
			}
		})
	}
}
