// Package sorter reads each message once, finds the interests that it matches, and publishes it to them: on its channel
// where that is cheaper, and otherwise on their own subjects.
//
// Everything that a sorter sends goes out on one connection, under one lock. That single order is what keeps each
// publisher's messages in sequence, and what migration relies on. Only matching is spread over cores: that of a
// batch, and that of the filters which take more than their share.
package sorter

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// Config is what a Sorter needs.
type Config struct {
	// Name begins the end token of the sorter's channels. It differs for each node and each start.
	Name  string
	Space wire.Space
	// Dial opens a logged-in connection to the server, and MaxPayload is the largest message that the server takes.
	Dial       func(name string) (net.Conn, error)
	MaxPayload int
	Limits     filter.Limits
	Interests  *interest.Table
	Chain      *Chain
	Log        *slog.Logger
	// Cores is how many cores may match at once. 0 means all that Go may use, whenever they pay.
	Cores int
	// LagBytes is how far those who lag may fall behind. 0 means 64 MiB.
	LagBytes int
	// Backlog, if set, returns the bytes that wait to be sorted, for Counts.
	Backlog func() int64
	// ThinnedAt, if set, returns the subject of another node that thins an interest, or "". That node gets its matches.
	ThinnedAt func(*interest.Interest) string
}

// A Sorter serves the interests of one space.
type Sorter struct {
	config  Config
	conn    *raw.Conn
	wake    chan struct{}
	stop    func()
	unwatch func()

	// pending lets the table change without waiting for a batch to be sorted.
	pendingMu sync.Mutex
	pending   []func()

	// rewriting lets one Rewrite run at a time.
	rewriting sync.Mutex

	lag lag

	// mu guards all below. Take it with lock and unlock.
	mu      sync.Mutex
	out     output
	index   *filter.Index[*entry]
	crew    crew
	entries map[string]*entry
	thinned map[*entry]struct{}
	costly  []string
	// token ends the channels' subjects and signs the offers. It has changed disowned times.
	token    string
	disowned int
	routing
	plain      listeners
	bypassed   time.Time // until when no channel is used for covers
	samples    reservoir
	counts     Counts
	opaque     map[string]*uint64
	losses     losses
	scratch    scratch
	rested     time.Time // the end of the last batch
	batchPages int       // how many the next batch may have
}

// Start returns a sorter that serves the table's interests until Close.
func Start(config Config) (*Sorter, error) {
	s := &Sorter{
		config:     config,
		token:      config.Name,
		wake:       make(chan struct{}, 1),
		index:      filter.NewIndex[*entry](config.Limits),
		entries:    map[string]*entry{},
		thinned:    map[*entry]struct{}{},
		opaque:     map[string]*uint64{},
		plain:      newListeners(),
		batchPages: 1,
	}
	s.lag.start()
	s.crew.hire(s.index, config.Cores)
	s.out = output{maxPayload: config.MaxPayload}
	s.setTree(hierarchy.New())
	conn, err := raw.Open(raw.Config{Name: "sorter of " + string(config.Space), Dial: config.Dial, Log: config.Log, Connected: s.connected})
	if err != nil {
		return nil, fmt.Errorf("connect the sorter: %w", err)
	}
	s.unwatch = config.Interests.Watch(s.watch)
	s.conn, s.stop = conn, loop.Background(s.run)
	return s, nil
}

func (s *Sorter) connected(conn *raw.Conn, afterBreak bool) {
	s.lock()
	s.out.conn = conn
	s.unlock()
	if afterBreak {
		s.NotifyAll(wire.Notice{Kind: wire.NoticeReset, Reason: "the sorter lost its connection to the server"})
	}
}

// Name returns the end token of the sorter's channels. After Disown it is how that token begins.
func (s *Sorter) Name() string { return s.config.Name }

// Sync returns once the server has taken all that the sorter has sent.
func (s *Sorter) Sync(ctx context.Context) error {
	s.Settle()
	return s.conn.Flush(ctx)
}

// Settle returns once all that was being sorted has been sent on, bar to those who lag. What follows meets the table as it is now.
func (s *Sorter) Settle() {
	s.lock()
	s.unlock()
}

// Close stops the sorter at once.
func (s *Sorter) Close() {
	s.unwatch()
	s.conn.Close()
	s.stopLanes()
	s.stop()
}

// run does whatever is due between batches.
func (s *Sorter) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-s.wake:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		s.lock()
		next := s.attend(time.Now())
		costly := s.costly
		s.costly = nil
		s.unlock()
		s.suspend(costly)
		if !next.IsZero() {
			timer.Reset(time.Until(next))
		}
	}
}

// attend does the work that time brings, and returns when it next has some, or the zero time.
func (s *Sorter) attend(now time.Time) time.Time {
	return earlier(s.releaseThinned(now), s.reportLosses(now))
}

func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// later runs change under the lock before anything more is sorted. It waits only if many changes are waiting already.
func (s *Sorter) later(change func()) {
	const maxPending = 1024
	s.pendingMu.Lock()
	s.pending = append(s.pending, change)
	full := len(s.pending) >= maxPending
	s.pendingMu.Unlock()
	if full {
		s.lock()
		defer s.unlock()
	}
	s.poke()
}

// poke makes run look at its timers and pending changes.
func (s *Sorter) poke() { loop.Ring(s.wake) }

// lock takes the sorter's lock and brings it up to date.
func (s *Sorter) lock() {
	s.mu.Lock()
	s.pendingMu.Lock()
	pending := s.pending
	s.pending = nil
	s.pendingMu.Unlock()
	for _, change := range pending {
		change()
	}
}

// unlock sends what was written under the lock.
func (s *Sorter) unlock() {
	s.out.flush()
	s.mu.Unlock()
}
