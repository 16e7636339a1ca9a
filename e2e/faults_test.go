package e2e

import (
	"context"
	"flag"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
)

var (
	faultSeed   = flag.Uint64("faults.seed", 1, "the seed of the fault run's load and faults")
	faultRounds = flag.Int("faults.rounds", shortRounds, "the least number of rounds with faults")
	faultFor    = flag.Duration("faults.for", 0, "go on starting rounds for this long")
	faultFirst  = flag.Int("faults.first", 1, "the number of the first round with faults")
)

// shortRounds are the rounds of the short run. Those after them are harsher.
const shortRounds = 2

// mostFailedRounds ends a run that keeps failing, and so bounds what it leaves on disk.
const mostFailedRounds = 10

// A faultRun is three sites with everything on, their clients, and the history of the present round.
type faultRun struct {
	t       *testing.T
	folder  string
	brokers map[string]*node
	links   map[string][]*badlink.Link
	// admins has a client of each site, for all but publishing and lasting interests.
	admins     map[string]*client.Client
	buyers     map[string]*client.Market
	publishers []*faultPublisher
	callers    []faultCaller
	nuisances  []nuisance
	// bridges are the proxies of the plain connections that run beside the links.
	bridges map[string][]*badlink.Link
	mirror  *faultMirror
	// restored is the broker that runs on the present round's backup, if any does.
	restored *restoredSite
	// flooding are the floods, which end by themselves.
	flooding sync.WaitGroup
	// standing are the goroutines that last for the whole run.
	standing sync.WaitGroup

	round  int
	failed []int
	totals faultTotals

	mu      sync.Mutex
	history *history.Round
}

// TestFaultRun is described in docs/faults.md. It is not parallel, since its brokers have their default timeouts.
func TestFaultRun(t *testing.T) {
	began := time.Now()
	folder, err := os.MkdirTemp("", "coppice-faults-")
	testkit.Must(t, err)
	r := &faultRun{
		t: t, folder: folder, history: &history.Round{Recorded: history.Want{Kinds: wantedKinds}}, bridges: map[string][]*badlink.Link{},
		brokers: map[string]*node{}, links: map[string][]*badlink.Link{}, admins: map[string]*client.Client{}, buyers: map[string]*client.Market{},
		totals: faultTotals{faults: map[history.FaultKind]int{}, kills: map[string]int{}},
	}
	defer r.finish()
	defer func() { t.Cleanup(r.standing.Wait) }() // before the clients close
	r.startSites()
	for _, site := range faultSites {
		r.admins[site] = r.connect(site)
	}
	r.startBridges()
	r.startPublishers()
	r.startSubscribers()
	r.startWatches()
	r.startTenants()
	r.startQueues()
	r.startResponders()
	r.followObjects()
	r.startMirror()
	r.startTraders()
	r.history.Opening = r.history.Closing

	r.play()
	before := r.baseline()
	for r.round = *faultFirst - 1; r.totals.rounds < *faultRounds || time.Since(began) < *faultFor; r.totals.rounds++ {
		if len(r.failed) == mostFailedRounds {
			t.Fatal("too many rounds have failed")
		}
		r.round++
		r.play()
	}
	r.summarise(time.Since(began))
	r.checkUsage(before, time.Since(began))
}

// play runs one round: the load, the faults and the recovery, and then the probe.
func (r *faultRun) play() {
	plan := planFaults(*faultSeed, r.round)
	r.aim(plan)
	r.t.Logf("%s round %d: %v", time.Now().Format(time.TimeOnly), r.round, plan)

	stop, held := r.load(), len(r.history.Puts)
	defer stop()
	backup := r.startBackup()
	r.inflict(plan)
	lifted := time.Now()
	r.awaitSites()
	time.Sleep(time.Until(lifted.Add(2 * time.Second))) // the load goes on into the recovery
	await(testkit.Patience, r.auditNuisances)
	r.flooding.Wait()
	file := backup()
	stop()
	restoring := time.Now()
	r.restore(file)
	restored := time.Since(restoring)
	r.awaitSellers()
	if err := r.flush(); err != nil {
		r.t.Fatalf("round %d: %v after the last fault, %v", r.round, time.Since(lifted).Round(time.Second), err)
	}
	r.settle()
	r.totals.recovery = max(r.totals.recovery, time.Since(lifted)-restored)
	for _, put := range r.history.Puts[held:] {
		r.totals.puts += one(put.Version > 0)
	}
	objects := heldObjects(r.history)
	r.judge("history")
	r.endRestored()
	r.mirror.tidy()

	r.probe()
	r.judge("probe")
	r.record(func(h *history.Round) { h.Puts = objects })
	r.collectLogs()
	if old := r.round - 2; !slices.Contains(r.failed, old) && !slices.Contains(r.failed, old+1) {
		testkit.Must(r.t, os.RemoveAll(r.roundFolder(old)))
	}
}

// load starts the clients' work, and returns what lets each finish its turn.
func (r *faultRun) load() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	for _, p := range r.publishers {
		running.Go(func() { r.publish(ctx, p) })
	}
	for _, site := range faultSites {
		for _, work := range []func(context.Context, string){r.rewrite, r.visit, r.useObjects, r.buy, r.getView} {
			running.Go(func() { work(ctx, site) })
		}
	}
	for _, c := range r.callers {
		running.Go(func() { r.ask(ctx, c) })
	}
	running.Go(func() { r.putAtlas(ctx) })
	running.Go(func() { r.editMirror(ctx) })
	return func() { cancel(); running.Wait() }
}

// settle waits until nothing is owed, or for as long as it has patience.
func (r *faultRun) settle() {
	await(testkit.Patience, func() (settled bool) {
		if len(r.history.Puts) > 0 {
			r.auditObjects()
			r.auditMirror()
		}
		r.auditQueues()
		r.auditRestored()
		r.auditDeals()
		r.auditNuisances()
		r.record(func(h *history.Round) {
			settled = !slices.ContainsFunc(history.Check(h), func(v history.Violation) bool { return v.Owed })
		})
		return settled || !loop.Rest(r.t.Context(), 250*time.Millisecond)
	})
}

// judge checks the history, keeps it under a name, and begins another.
func (r *faultRun) judge(name string) {
	for _, n := range r.nuisances {
		n.end()
	}
	r.nuisances = nil
	r.record(func(h *history.Round) {
		const mostShown = 12
		found := history.Check(h)
		for _, v := range found[:min(len(found), mostShown)] {
			r.t.Errorf("round %d, %s: %v", r.round, name, v)
		}
		if len(found) > 0 && !slices.Contains(r.failed, r.round) {
			r.failed = append(r.failed, r.round)
		}
		r.keepJSON(name, struct {
			Violations []history.Violation
			*history.Round
		}{found, h})
		r.totals.add(h)
		h.Next()
	})
}

func (r *faultRun) record(change func(*history.Round)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(r.history)
}

// await reports whether done came true in time.
func await(most time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(most); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
