package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// A siteMessage is a publisher's Nth message. Subscribers want those of one Kind.
type siteMessage struct {
	Publisher int `json:"p"`
	N         int `json:"n"`
	Kind      int `json:"kind"`
}

const siteKinds = 3

// A siteLoad is three real nodes, with a publisher and subscribers that start out on each, while the tree is rewritten.
type siteLoad struct {
	t     *testing.T
	nodes []*node
	admin *client.Client
	stop  func()

	mu           sync.Mutex
	acknowledged [3][]siteMessage
	subscribers  []*siteSubscriber
	rewrites     int
}

type siteSubscriber struct {
	kind   int
	seen   map[siteMessage]bool
	latest [3]int
	// Since the last check:
	gaps, overtaken int
}

// startSite runs the nodes. Settings are added to their cluster blocks.
func startSite(t *testing.T, settings string) *siteLoad {
	l := &siteLoad{t: t}
	routes := []string{testkit.Address(t), testkit.Address(t), testkit.Address(t)}
	for i, route := range routes {
		config := configFile(t, "nats: {config: 'server_name: n%d, cluster {name: c, listen: %s, routes: [nats://%s], %s}'}",
			i, route, strings.Join(routes, ", nats://"), settings)
		l.nodes = append(l.nodes, launch(t, "--retain", "1h", "--config", config))
	}
	for _, n := range l.nodes {
		n.ready()
	}
	l.admin = l.connect(0)
	return l
}

// connect returns a client that starts on one node, and moves to another if that dies.
func (l *siteLoad) connect(first int, options ...nats.Option) *client.Client {
	urls := []string{l.nodes[first].url, l.nodes[(first+1)%3].url, l.nodes[(first+2)%3].url}
	c, err := client.Connect(strings.Join(urls, ","), append(options, nats.DontRandomize())...)
	testkit.Must(l.t, err)
	l.t.Cleanup(c.Close)
	return c
}

// load starts the clients.
func (l *siteLoad) load(options ...nats.Option) {
	l.admin = l.connect(0, options...)
	for i := range l.nodes {
		c := l.connect(i, options...)
		for k := range 4 * siteKinds { // enough of each kind for the sorters to use channels
			l.subscribe(c, k%siteKinds)
		}
	}
	ctx, cancel := context.WithCancel(l.t.Context())
	var running sync.WaitGroup
	for i := range l.nodes {
		c := l.connect(i, options...)
		running.Go(func() { l.publish(ctx, c, i) })
	}
	running.Go(func() { l.rewrite(ctx) })
	l.stop = func() { cancel(); running.Wait() }
	l.t.Cleanup(l.stop)
	l.t.Cleanup(l.describe)
}

// describe shows, after a failure, how far each client had come.
func (l *siteLoad) describe() {
	if !l.t.Failed() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for p, acknowledged := range l.acknowledged {
		l.t.Logf("publisher %d: acknowledged up to %v", p, acknowledged[max(0, len(acknowledged)-1):])
	}
	for i, s := range l.subscribers {
		l.t.Logf("subscriber %d: up to %v, %d missed, %d overtaken, %d gaps", i, s.latest, len(l.missed(s)), s.overtaken, s.gaps)
	}
}

func (l *siteLoad) subscribe(c *client.Client, kind int) {
	s := &siteSubscriber{kind: kind, seen: map[siteMessage]bool{}}
	onMessage := func(delivered client.Message) {
		var m siteMessage
		err := json.Unmarshal(delivered.Payload, &m)
		l.mu.Lock()
		defer l.mu.Unlock()
		if err != nil || m.Kind != kind || s.seen[m] {
			l.t.Errorf("a subscriber to kind %d got %s (again: %v)", kind, delivered.Payload, s.seen[m])
			return
		}
		if m.N < s.latest[m.Publisher] {
			s.overtaken++
		}
		s.seen[m], s.latest[m.Publisher] = true, max(m.N, s.latest[m.Publisher])
	}
	onGap := func(*client.Gap) {
		l.mu.Lock()
		defer l.mu.Unlock()
		s.gaps++
	}
	_, err := c.Subscribe(testkit.Context(l.t), fmt.Sprint("kind == ", kind), client.Handle(onMessage, onGap))
	testkit.Must(l.t, err)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.subscribers = append(l.subscribers, s)
}

// publish sends numbered batches. One that is not acknowledged in time may or may not arrive, and is not sent again.
func (l *siteLoad) publish(ctx context.Context, c *client.Client, publisher int) {
	for n := 1; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 20*time.Second)
		var batch []siteMessage
		var err error
		for ; err == nil && len(batch) < 5*siteKinds; n++ {
			batch = append(batch, siteMessage{publisher, n, n % siteKinds})
			err = c.Publish(attempt, fmt.Appendf(nil, `{"p":%d,"n":%d,"kind":%d}`, publisher, n, n%siteKinds), nil)
		}
		if c.Flush(attempt) == nil && err == nil {
			l.mu.Lock()
			l.acknowledged[publisher] = append(l.acknowledged[publisher], batch...)
			l.mu.Unlock()
		}
		cancel()
	}
}

// rewrite grows and prunes branches by pinning them. During a fault it simply fails.
func (l *siteLoad) rewrite(ctx context.Context) {
	var version uint64
	for i := 0; ctx.Err() == nil; i++ {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		pinned, err := l.admin.Pin(attempt, "events", fmt.Sprintf("kind == %d && p == %d", i%siteKinds, i/siteKinds%50))
		if err == nil {
			_, _ = l.admin.Unpin(attempt, "events", pinned.Subject)
		}
		cancel()
		if l.mu.Lock(); pinned.Version > version {
			version = pinned.Version
			l.rewrites++
		}
		l.mu.Unlock()
		time.Sleep(100 * time.Millisecond)
	}
}

func (l *siteLoad) eventually(what string, done func() bool) {
	l.t.Helper()
	testkit.Eventually(l.t, what, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return done()
	})
}

// flows waits until messages published from now on have been acknowledged, and have reached every subscriber.
func (l *siteLoad) flows() {
	l.t.Helper()
	for p := range l.nodes {
		mark := 0
		l.eventually(fmt.Sprint("publisher ", p, " to be heard by all"), func() bool {
			acknowledged := l.acknowledged[p]
			if mark == 0 {
				mark = len(acknowledged) + 10*siteKinds // beyond the batch in flight
			}
			return len(acknowledged) > mark && !slices.ContainsFunc(l.subscribers, func(s *siteSubscriber) bool { return s.latest[p] < acknowledged[mark].N })
		})
	}
}

// check looks at what has happened since the last check. Whoever missed an acknowledged message, or got one out of
// order, must have been told of a gap. It returns how many were told.
func (l *siteLoad) check() (told int) {
	l.t.Helper()
	l.flows()
	l.eventually("each loss to be reported as a gap", func() bool {
		for _, s := range l.subscribers {
			if s.gaps == 0 && (s.overtaken > 0 || len(l.missed(s)) > 0) {
				return false
			}
		}
		for _, s := range l.subscribers {
			told += min(s.gaps, 1)
			maps.Copy(s.seen, l.missed(s))
			s.gaps, s.overtaken = 0, 0
		}
		return true
	})
	return told
}

// missed returns the acknowledged messages that s has been passed by, and has not been excused.
func (l *siteLoad) missed(s *siteSubscriber) map[siteMessage]bool {
	missed := map[siteMessage]bool{}
	for _, m := range slices.Concat(l.acknowledged[:]...) {
		if _, accounted := s.seen[m]; m.Kind == s.kind && m.N < s.latest[m.Publisher] && !accounted {
			missed[m] = false
		}
	}
	return missed
}
