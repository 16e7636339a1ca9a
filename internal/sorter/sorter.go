// Package sorter reads each message once, finds the interests that it matches, and publishes it to them: on its channel
// where that is cheaper, and otherwise on their own subjects.
//
// Everything that a sorter sends goes out on one connection, under one lock. That single order is what keeps each
// publisher's messages in sequence, and what migration relies on. Only the matching of a batch is spread over cores.
package sorter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// Config is what a Sorter needs.
type Config struct {
	// Name begins the end token of the sorter's channels. It differs for each node and each start.
	Name  string
	Space wire.Space
	Intake
	// Dial opens a logged-in connection to the server, and MaxPayload is the largest message that the server takes.
	Dial       func(name string) (net.Conn, error)
	MaxPayload int
	// QueueBytes bounds the messages that wait to be sorted.
	QueueBytes int
	Limits     filter.Limits
	Interests  *interest.Table
	Chain      *Chain
	Log        *slog.Logger
	// Cores is how many cores may match at once. 0 means all that Go may use, whenever they pay.
	Cores int
	// BeforeBatch, if set, is called before published messages are sorted, so that subscriptions made before them can take effect.
	BeforeBatch func()
	// ThinnedAt, if set, returns the subject of another node that thins an interest, or "". That node gets its matches.
	ThinnedAt func(*interest.Interest) string
}

// Intake is what a Sorter subscribes to. A subject that is empty is left out.
type Intake struct {
	// Inbox and Credit are where wire.Inbox and wire.Credit arrive at this node.
	Inbox, Credit string
	// Sources are other subjects to sort. Their messages keep their subject, and are never answered.
	Sources []string
	// Retained tells publishers that a stream acknowledges the inbox, so the sorter itself does not answer there.
	Retained bool
	// AckTimeout is passed to publishers in wire.Granted.
	AckTimeout time.Duration
	// Hold, if set, keeps what arrives in the queue until it is closed.
	Hold <-chan struct{}
	// Deposed, if set, reports that another node may be sorting the sources. What arrives from them is then discarded.
	Deposed func() bool
}

// A Sorter serves the interests of one space.
type Sorter struct {
	config  Config
	queue   *queue
	conn    *raw.Conn
	wake    chan struct{}
	stop    func()
	unwatch func()
	// received is room for what the connection has just brought.
	received []frame

	// pending lets the table change without waiting for a batch to be sorted.
	pendingMu sync.Mutex
	pending   []func()

	// rewriting lets one Rewrite run at a time.
	rewriting sync.Mutex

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
	plain    natsd.SubjectSet
	hasPlain bool
	samples  reservoir
	counts   Counts
	losses   losses
	scratch  scratch
	rested   time.Time // the end of the last batch
}

// Start subscribes a new sorter to its intake, and serves the table's interests until Close.
func Start(ctx context.Context, config Config) (*Sorter, error) {
	s := &Sorter{
		config:  config,
		token:   config.Name,
		queue:   newQueue(config.QueueBytes),
		wake:    make(chan struct{}, 1),
		index:   filter.NewIndex[*entry](config.Limits),
		entries: map[string]*entry{},
		thinned: map[*entry]struct{}{},
		plain:   natsd.NewSubjectSet(nil),
	}
	s.crew.hire(s.index, config.Cores)
	s.out = output{maxPayload: config.MaxPayload}
	s.setTree(hierarchy.New())
	own := raw.Config{Name: "sorter of " + string(config.Space), Dial: config.Dial, Log: config.Log, Connected: s.subscribe, Receive: s.receive}
	if config.Inbox != "" {
		own.Buffer = config.MaxPayload
	}
	conn, err := raw.Open(own)
	if err != nil {
		return nil, fmt.Errorf("connect the sorter: %w", err)
	}
	s.unwatch = config.Interests.Watch(s.watch)
	s.conn, s.stop = conn, loop.Background(s.run)
	if config.Hold != nil {
		return s, nil
	}
	if err := s.Sync(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("subscribe the sorter: %w", err)
	}
	return s, nil
}

// Name returns the end token of the sorter's channels. After Disown it is how that token begins.
func (s *Sorter) Name() string { return s.config.Name }

// Sync returns once the server has taken all that the sorter has sent, and all that had reached the sorter by then is sorted.
func (s *Sorter) Sync(ctx context.Context) error {
	s.lock()
	answered := s.out.ping()
	s.unlock()
	select {
	case ok := <-answered:
		if !ok {
			return errors.New("the sorter lost its connection to the server")
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Settle returns once all that was being sorted has been sent on. What follows meets the table as it is now.
func (s *Sorter) Settle() {
	s.lock()
	s.unlock()
}

// Drain stops the intake, and returns once all that was admitted has been sorted and handed to the server.
func (s *Sorter) Drain(ctx context.Context) error {
	s.lock()
	for sid := range s.config.subjects() {
		s.out.buffer = raw.AppendUnsubscribe(s.out.buffer, sid)
	}
	s.unlock()
	if err := s.Sync(ctx); err != nil {
		return err
	}
	return s.Sync(ctx)
}

// Close stops the sorter at once.
func (s *Sorter) Close() {
	s.unwatch()
	s.conn.Close()
	s.stop()
	s.lock()
	defer s.unlock()
	s.out.abandonPings()
}

// run sorts the queue, and does in between whatever is due.
func (s *Sorter) run(ctx context.Context) {
	if s.config.Hold != nil {
		select {
		case <-s.config.Hold:
		case <-ctx.Done():
		}
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	var pages []*page
	for most := 1; ctx.Err() == nil; {
		if pages = s.queue.take(pages[:0], most); len(pages) == 0 {
			select {
			case <-s.queue.ready:
				continue
			case <-s.wake:
			case <-timer.C:
			case <-ctx.Done():
				return
			}
		} else {
			s.beforeBatch()
		}
		s.lock()
		if len(pages) > 0 {
			most = s.sortPages(pages)
		}
		next := s.attend(time.Now())
		costly := s.costly
		s.costly = nil
		s.unlock()
		s.queue.recycle(pages)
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

func (s *Sorter) beforeBatch() {
	if s.config.BeforeBatch != nil {
		s.config.BeforeBatch()
	}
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
