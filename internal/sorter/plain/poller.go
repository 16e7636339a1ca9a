// Package plain turns plain NATS subscriptions into work for the sorters: a where subject into an interest, and a
// subscription to channels into the duty to publish on them. The server has no hook for a new subscription, so it polls.
package plain

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	pollEvery = loop.Beat
	// After this many polls with no message and no change, most are left out. The next message makes up for it.
	dozeAfter = 10
	// CatchUp may hold up sorting for this many microseconds a second, and for this many at a stretch.
	pauseRate  = 20_000
	pauseBurst = 20_000
)

// Config is what a Poller needs.
type Config struct {
	Server       *natsd.Server
	Interests    *interest.Table
	MaxInterests int
	// User, if set, names the user of a connection, and gives its quota of interests.
	User func(connection uint64) (name string, quota int)
	// Alone reports whether the broker has no links, so that no other site needs to hear of a subscription.
	Alone  func() bool
	Limits filter.Limits
	Log    *slog.Logger
}

// Subscribers are those that a subject has on one node. Its zero value is none.
type Subscribers struct {
	Count int `json:"count"`
	// User is one of them, against whose quota the other nodes count a where subject.
	User string `json:"user,omitempty"`
}

// A Poller follows the subscriptions of one node, and is told those of the others.
type Poller struct {
	config Config
	pauses *rate.Limiter
	// listed is the account's number of subscriptions at the last scan, and cost how long that scan took to list them.
	listed, cost atomic.Int64
	// quiet counts the polls since the last batch or change.
	quiet atomic.Int64
	// roused ends a doze.
	roused chan struct{}

	mu       sync.Mutex
	sorters  map[wire.Space]*sorter.Sorter
	onChange func(map[string]Subscribers)
	seen     uint64
	local    map[string]crowd
	remote   map[string]map[string]Subscribers // by node, then subject
}

// New returns a Poller, which does nothing until Attach.
func New(config Config) *Poller {
	return &Poller{
		config: config, pauses: rate.NewLimiter(pauseRate, pauseBurst), roused: make(chan struct{}, 1),
		remote: map[string]map[string]Subscribers{},
	}
}

// Attach names the sorters to keep informed.
func (p *Poller) Attach(sorters map[wire.Space]*sorter.Sorter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sorters = sorters
}

// Run polls until ctx ends. It rests for longer when the subscriptions are so many that listing them is dear.
func (p *Poller) Run(ctx context.Context) {
	for {
		scanned := p.scan()
		rest := loop.UntilBeat(pollEvery)
		if scanned {
			p.quiet.Store(0)
			rest = max(rest, 3*time.Duration(p.cost.Load()))
		} else if p.quiet.Add(1) > dozeAfter && p.mayDoze() {
			rest = loop.UntilBeat(2 * pollEvery)
			if p.config.Alone() {
				rest = loop.UntilBeat(loop.IdleBeat)
			}
		}
		select {
		case <-time.After(rest):
		case <-p.roused:
		case <-ctx.Done():
			return
		}
	}
}

// mayDoze reports whether CatchUp would come before any message that a new subscription is due.
func (p *Poller) mayDoze() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.onChange == nil && time.Duration(p.cost.Load()).Microseconds() <= pauseBurst
}

// CatchUp scans now if the subscriptions may have changed and the scan is cheap. A sorter calls it before each
// batch, so that on all but a crowded broker a subscription holds for every message published after it.
func (p *Poller) CatchUp() {
	if p.quiet.Swap(0) > dozeAfter {
		loop.Ring(p.roused)
	} else if int64(p.config.Server.SubscriptionCount()) == p.listed.Load() {
		return
	}
	if p.pauses.AllowN(time.Now(), int(time.Duration(p.cost.Load()).Microseconds())) {
		p.scan()
	}
}

// scan reports whether there was anything to list.
func (p *Poller) scan() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	total, changes := p.config.Server.SubscriptionCount(), p.config.Server.SubscriptionChanges()
	if p.sorters == nil {
		return false
	}
	defer p.listed.Store(int64(total))
	if changes == p.seen {
		return false
	}
	began := time.Now()
	crowds, err := p.list()
	if err != nil {
		p.config.Log.Error("could not list the subscriptions", "error", err)
		return false
	}
	// The clock also counts waiting for a core, which says nothing of the next scan. The size of the list caps that.
	p.cost.Store(int64(min(time.Since(began), time.Duration(total)*3*time.Microsecond)))

	before, counts, joined := p.local, map[string]int{}, map[string]bool{}
	p.local, p.seen = crowds, changes
	for subject, now := range crowds {
		if was := before[subject]; now.identity != was.identity {
			counts[subject], joined[subject] = now.count(), now.count() >= was.count()
		}
	}
	for subject := range before {
		if crowds[subject].count() == 0 {
			counts[subject] = 0
		}
	}
	p.apply(counts, joined)
	if p.onChange != nil && len(counts) > 0 {
		p.onChange(p.subscribers(counts))
	}
	return true
}

// OnChange has tell called with this node's subscribers for each subject: at once for all, and then for those that
// change, with the zero Subscribers when none is left. It must not call the Poller.
func (p *Poller) OnChange(tell func(map[string]Subscribers)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.onChange = tell
	all := map[string]int{}
	for subject, crowd := range p.local {
		if !wire.IsWhere(subject) || p.config.Interests.Get(whereID(subject)) != nil {
			all[subject] = crowd.count()
		}
	}
	tell(p.subscribers(all))
}

func (p *Poller) subscribers(counts map[string]int) map[string]Subscribers {
	bySubject := make(map[string]Subscribers, len(counts))
	for subject, count := range counts {
		present := Subscribers{Count: count}
		if in := p.config.Interests.Get(whereID(subject)); in != nil && count > 0 {
			present.User = choose(p.localUsers(subject), in.Owner)
		}
		bySubject[subject] = present
	}
	return bySubject
}

// Remote takes what another node's OnChange reported.
func (p *Poller) Remote(node string, bySubject map[string]Subscribers) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known, changed := p.remote[node], map[string]int{}
	if known == nil {
		known = map[string]Subscribers{}
	}
	for subject, present := range bySubject {
		changed[subject], known[subject] = present.Count, present
		if present.Count == 0 {
			delete(known, subject)
		}
	}
	p.remote[node] = known
	if len(known) == 0 {
		delete(p.remote, node)
	}
	p.apply(changed, nil)
}

// apply acts on the subjects whose subscribers have changed. Those that a local subscriber has joined are told of
// a refusal, and then count as 0 in changed, so that no other node serves them either.
func (p *Poller) apply(changed map[string]int, joined map[string]bool) {
	for subject := range changed {
		subscribers := p.local[subject].count()
		for _, known := range p.remote {
			subscribers += known[subject].Count
		}
		if wire.IsWhere(subject) {
			err := p.setWhere(subject, subscribers)
			if err != nil {
				changed[subject] = 0
			}
			if err != nil && joined[subject] {
				p.config.Log.Warn("refused a where subject", "subject", wire.HeaderValue(subject), "reason", wire.HeaderValue(err.Error()))
				p.sorters[wire.Events].Refuse(subject, err.Error())
			}
			continue
		}
		for _, s := range p.sorters {
			s.SetPlain(subject, subscribers)
		}
	}
}
