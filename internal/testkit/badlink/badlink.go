// Package badlink puts a toxiproxy in front of a loopback server, to delay,
// slow and cut what passes.
package badlink

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

var directions = [...]string{"upstream", "downstream"}

// Link is a proxy to one server. Call Delay and Bandwidth before
// anything connects; the other methods work at any time.
type Link struct {
	tb     testing.TB
	proxy  *toxiproxy.Proxy
	prefix string
	state  state
	over   chan struct{}
	toxics atomic.Int32

	delayed sync.Once
	oneWay  atomic.Int64
}

// New starts a proxy to target, a URL or HOST:PORT, for the length of the test.
func New(tb testing.TB, target string) *Link {
	tb.Helper()
	l := &Link{tb: tb, over: make(chan struct{})}
	host := max(strings.LastIndex(target, "@"), strings.LastIndex(target, "/")) + 1
	l.prefix = target[:host]
	l.state.era = newEra()
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	l.proxy = toxiproxy.NewProxy(api, "link", "127.0.0.1:0", target[host:])
	for _, direction := range directions {
		g := l.add(direction, "gate", "{}").(*gate)
		g.state, g.toDialler = &l.state, direction == "downstream"
	}
	if err := l.proxy.Start(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		close(l.over)
		l.Cut()
		l.proxy.Stop()
	})
	return l
}

// URL is the target with the proxy's address in it.
func (l *Link) URL() string { return l.prefix + l.proxy.Listen }

// Delay adds this much to a round trip. Once it has been called, even with 0, it can be changed at any time.
func (l *Link) Delay(roundTrip time.Duration) *Link {
	l.oneWay.Store(int64(roundTrip / 2))
	l.delayed.Do(func() {
		for _, direction := range directions {
			d := l.add(direction, "delay", "{}").(*delay)
			d.oneWay, d.over = &l.oneWay, l.over
		}
		l.share()
	})
	return l
}

// Bandwidth limits each direction to so many bytes a second, in steps of 1,000.
func (l *Link) Bandwidth(bytes int) *Link {
	for _, direction := range directions {
		l.add(direction, "bandwidth", fmt.Sprintf(`{"rate":%d}`, max(1, bytes/1000)))
		l.add(direction, "outlet", "{}").(*outlet).over = l.over
	}
	l.share()
	return l
}

// CutEvery closes each connection once it has carried so many bytes in either direction.
func (l *Link) CutEvery(bytes int) *Link {
	l.state.limit.Store(int64(bytes))
	return l
}

// Cut closes the connections, and any new one until Restore.
func (l *Link) Cut() { l.state.end(cut, true) }

// Restore lets connections through again.
func (l *Link) Restore() {
	l.state.mu.Lock()
	defer l.state.mu.Unlock()
	l.state.down = false
}

// Stall makes the present connections swallow everything, so that neither end
// is told. New connections work.
func (l *Link) Stall() { l.state.end(stalled, false) }

// CutDialler closes the present connections at the end that dialled, and leaves
// the server's end open and silent. New connections work.
func (l *Link) CutDialler() { l.state.end(halfOpen, false) }

// Bytes is how much the proxy has let through, in both directions together.
func (l *Link) Bytes() int64 { return l.state.bytes.Load() }

// share orders what has been set in toxics before the proxy's next connection, which takes the same lock.
func (l *Link) share() { l.proxy.Toxics.GetToxicArray() }

func (l *Link) add(direction, kind, attributes string) any {
	spec := fmt.Sprintf(`{"name":"t%d","type":%q,"stream":%q,"attributes":%s}`, l.toxics.Add(1), kind, direction, attributes)
	toxic, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(spec))
	if err != nil {
		l.tb.Fatal(err)
	}
	return toxic.Toxic
}
