// Package watch turns plain NATS subscriptions into work for the sorters: a where subject into an interest, and a
// subscription to channels into the duty to publish on them. The server has no hook for a new subscription, so it polls.
package watch

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/bell"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	pollEvery = beat.Shortest
	// After this many polls with no message and no change, most are left out. The next message makes up for it.
	dozeAfter = 10
	// CatchUp may hold up sorting for this many microseconds a second, and for this many at a stretch.
	pauseRate  = 20_000
	pauseBurst = 20_000
)

// Config is what a Watcher needs.
type Config struct {
	Server       *server.Server
	Account      func() *server.Account
	Interests    *interest.Table
	MaxInterests int
	// User, if set, names the user of a connection, and gives its quota of interests.
	User func(connection uint64) (name string, quota int)
	// Alone reports whether the broker has no links, so that no other site needs to hear of a subscription.
	Alone  func() bool
	Limits filter.Limits
	Log    *slog.Logger
}

// A Claim is the subscribers that a subject has on one node. Its zero value is none.
type Claim struct {
	Count int `json:"count"`
	// User is one of them, against whose quota the other nodes count a where subject.
	User string `json:"user,omitempty"`
}

// A Watcher follows the subscriptions of one node, and is told those of the others.
type Watcher struct {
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
	onChange func(map[string]Claim)
	seen     uint64
	local    map[string]crowd
	remote   map[string]map[string]Claim // by node, then subject
	plain    map[string]struct{}
}

// New returns a Watcher, which does nothing until Attach.
func New(config Config) *Watcher {
	return &Watcher{
		config: config, pauses: rate.NewLimiter(pauseRate, pauseBurst), roused: make(chan struct{}, 1),
		remote: map[string]map[string]Claim{}, plain: map[string]struct{}{},
	}
}

// Attach names the sorters to keep informed.
func (w *Watcher) Attach(sorters map[wire.Space]*sorter.Sorter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sorters = sorters
}

// Run polls until ctx ends. It rests for longer when the subscriptions are so many that listing them is dear.
func (w *Watcher) Run(ctx context.Context) {
	for {
		scanned := w.scan()
		rest := beat.Until(pollEvery)
		if scanned {
			w.quiet.Store(0)
			rest = max(rest, 3*time.Duration(w.cost.Load()))
		} else if w.quiet.Add(1) > dozeAfter && w.mayDoze() {
			if rest = beat.Until(2 * pollEvery); w.config.Alone() {
				rest = beat.Until(beat.Idle)
			}
		}
		select {
		case <-time.After(rest):
		case <-w.roused:
		case <-ctx.Done():
			return
		}
	}
}

// mayDoze reports whether CatchUp would come before any message that a new subscription is due.
func (w *Watcher) mayDoze() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.onChange == nil && time.Duration(w.cost.Load()).Microseconds() <= pauseBurst
}

// CatchUp scans now if the subscriptions may have changed and the scan is cheap. A sorter calls it before each
// batch, so that on all but a crowded broker a subscription holds for every message published after it.
func (w *Watcher) CatchUp() {
	if w.quiet.Swap(0) > dozeAfter {
		bell.Ring(w.roused)
	} else if int64(w.config.Account().TotalSubs()) == w.listed.Load() {
		return
	}
	if w.pauses.AllowN(time.Now(), int(time.Duration(w.cost.Load()).Microseconds())) {
		w.scan()
	}
}

// scan reports whether there was anything to list.
func (w *Watcher) scan() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	total, changes := w.config.Account().TotalSubs(), w.changes()
	if w.sorters == nil {
		return false
	}
	defer w.listed.Store(int64(total))
	if changes == w.seen {
		return false
	}
	began := time.Now()
	crowds, err := w.list()
	if err != nil {
		w.config.Log.Error("could not list the subscriptions", "error", err)
		return false
	}
	// The clock also counts waiting for a core, which says nothing of the next scan. The size of the list caps that.
	w.cost.Store(int64(min(time.Since(began), time.Duration(total)*3*time.Microsecond)))

	before, counts, joined := w.local, map[string]int{}, map[string]bool{}
	w.local, w.seen = crowds, changes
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
	w.apply(counts, joined)
	if w.onChange != nil && len(counts) > 0 {
		w.onChange(w.claims(counts))
	}
	return true
}

// OnChange has tell called with this node's subscribers for each subject: at once for all, and then for those that
// change, with the zero Claim when none is left. It must not call the Watcher.
func (w *Watcher) OnChange(tell func(map[string]Claim)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.onChange = tell
	all := map[string]int{}
	for subject, crowd := range w.local {
		if !wire.IsWhere(subject) || w.config.Interests.Get(whereID(subject)) != nil {
			all[subject] = crowd.count()
		}
	}
	tell(w.claims(all))
}

func (w *Watcher) claims(counts map[string]int) map[string]Claim {
	claims := make(map[string]Claim, len(counts))
	for subject, count := range counts {
		claim := Claim{Count: count}
		if in := w.config.Interests.Get(whereID(subject)); in != nil && count > 0 {
			claim.User = choose(w.localUsers(subject), in.Owner)
		}
		claims[subject] = claim
	}
	return claims
}

// Remote takes what another node's OnChange reported.
func (w *Watcher) Remote(node string, claims map[string]Claim) {
	w.mu.Lock()
	defer w.mu.Unlock()
	known, changed := w.remote[node], map[string]int{}
	if known == nil {
		known = map[string]Claim{}
	}
	for subject, claim := range claims {
		if changed[subject], known[subject] = claim.Count, claim; claim.Count == 0 {
			delete(known, subject)
		}
	}
	if w.remote[node] = known; len(known) == 0 {
		delete(w.remote, node)
	}
	w.apply(changed, nil)
}

// apply acts on the subjects whose subscribers have changed. Those that a local subscriber has joined are told of
// a refusal, and then count as 0 in changed, so that no other node serves them either.
func (w *Watcher) apply(changed map[string]int, joined map[string]bool) {
	replain := false
	for subject := range changed {
		subscribers := w.local[subject].count()
		for _, known := range w.remote {
			subscribers += known[subject].Count
		}
		if wire.IsWhere(subject) {
			err := w.setWhere(subject, subscribers)
			if err != nil {
				changed[subject] = 0
			}
			if err != nil && joined[subject] {
				w.config.Log.Warn("refused a where subject", "subject", wire.HeaderValue(subject), "reason", wire.HeaderValue(err.Error()))
				w.sorters[wire.Events].Refuse(subject, err.Error())
			}
			continue
		}
		if w.plain[subject], replain = struct{}{}, true; subscribers == 0 {
			delete(w.plain, subject)
		}
	}
	if replain {
		subjects := slices.Collect(maps.Keys(w.plain))
		for _, s := range w.sorters {
			s.SetPlain(subjects)
		}
	}
}
