package odn

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/routing"
	"github.com/coppice-mq/coppice/odn/internal/store"
	"github.com/coppice-mq/coppice/odn/internal/transfer"
)

// Keys of the stored records.
const (
	entryPrefix = "object."
	followsKey  = "follows"
	keyringKey  = "keys"
	// holderKey is rewritten by whoever takes the duty, which fences off the node that had it.
	holderKey = "holder"
)

const maxProblems = 100

// An agent stores and forwards the objects of one site.
//
// One lock guards its state, and is held while a record is saved: memory changes only after the store
// has, so nothing is shown, offered or acknowledged that a crash could take back. It is never held
// while content is read, written or sent.
type agent struct {
	*service
	site    string
	log     *slog.Logger
	ctx     context.Context
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup

	chunks  *store.Chunks
	records *store.Records
	fetcher *transfer.Fetcher
	places  *places
	// own holds the rules for the site's own links.
	own *advert
	// epoch names this agent's numbering of changes.
	epoch string

	replan, report, mirrorDue, tell chan struct{}

	mu sync.Mutex
	catalogue
	keyring    keyring
	follows    []client.Follow
	plan       plan
	lanes      map[string]*lane // by the home of what is pending
	leases     map[string]*lease
	unreported map[*entry]bool
	// mirrored holds the entries that have files to look after, and unmirrored those that have changed since.
	mirrored, unmirrored map[*entry]bool
	untold               []*entry
	problems             map[string]string // for status, by what they are about
}

func newAgent(ctx context.Context, s *service) *agent {
	a := &agent{
		service: s, site: s.node.Site, log: s.node.Log, fetcher: transfer.NewFetcher(), epoch: rand.Text()[:12],
		replan: make(chan struct{}, 1), report: make(chan struct{}, 1), mirrorDue: make(chan struct{}, 1), tell: make(chan struct{}, 1),
		plan: plan{labelled: map[string]bool{}, chains: map[string]routing.Chain{}}, own: &advert{Links: s.config.Links},
		catalogue: newCatalogue(), places: newPlaces(), lanes: map[string]*lane{}, leases: map[string]*lease{},
		unreported: map[*entry]bool{}, mirrored: map[*entry]bool{}, unmirrored: map[*entry]bool{}, problems: map[string]string{},
	}
	a.ctx, a.cancel = context.WithCancelCause(ctx)
	return a
}

func (a *agent) start() (err error) {
	if err := a.own.compileRules(); err != nil {
		return err
	}
	if a.records, err = store.OpenRecords(a.ctx, a.node.Store, a.load); err != nil {
		return err
	}
	if a.chunks, err = store.OpenChunks(a.ctx, a.node.Store, int64(a.config.Quota)); err != nil {
		return err
	}
	if len(a.entries) > 0 {
		if err := a.save(holderKey, a.node.Name); err != nil {
			a.log.Warn("could not mark this node as the holder of the objects", "error", err)
		}
	}
	for _, e := range a.entries {
		if err := a.holdStored(e); err != nil {
			return err
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.trimOld(); err != nil {
		a.log.Warn("could not drop old versions", "error", err)
	}
	a.resume()
	for range mirrorWidth {
		a.spawn(a.mirrorChanges)
	}
	for _, work := range []func(){a.steer, a.collect, a.reportUsage, a.checkMirrors, a.tellListeners} {
		a.spawn(work)
	}
	return nil
}

func (a *agent) stop() {
	a.mu.Lock()
	a.cancel(nil)
	for _, e := range a.entries {
		a.abandon(e)
	}
	a.mu.Unlock()
	a.workers.Wait()
}

// spawn starts a goroutine that stop waits for. a.mu is held.
func (a *agent) spawn(work func()) {
	if a.ctx.Err() == nil {
		a.workers.Go(work)
	}
}

// save stores a record. If it cannot tell what the store now holds, it ends the agent, and the next
// one finds out.
func (a *agent) save(key string, value any) error {
	err := a.records.Save(a.ctx, key, value)
	if errors.Is(err, store.ErrUnavailable) {
		a.cancel(err)
	}
	return err
}

func (a *agent) listing(ctx context.Context, index []object.Ref) (*object.Listing, error) {
	return object.LoadListing(index, func(ref object.Ref) ([]byte, error) { return a.chunks.Get(ctx, ref) })
}

func everyChunk(index []object.Ref, listing *object.Listing) []object.Ref {
	return append(index[:len(index):len(index)], listing.Chunks...)
}

// read returns a chunk of an entry. One found corrupt is fetched again from any site that has it.
func (a *agent) read(ctx context.Context, e *entry, ref object.Ref) ([]byte, error) {
	data, err := a.chunks.Get(ctx, ref)
	a.noteDamage(e, ref, err)
	return data, err
}

func (a *agent) noteDamage(e *entry, ref object.Ref, err error) {
	if errors.Is(err, store.ErrCorrupt) {
		a.metrics.corrupt.Inc()
		a.log.Warn("a stored chunk is corrupt, and will be fetched again", "chunk", ref.Hash)
	}
	if (errors.Is(err, store.ErrCorrupt) || errors.Is(err, store.ErrMissing)) && !a.chunks.Has(ref) && a.chunks.Holds(e.wholeOwner(), ref) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if !e.damaged {
			e.damaged = true
			a.settle(e)
		}
	}
}

// collect deletes unused chunks, ends idle leases, and wakes the transfers that waited for room.
func (a *agent) collect() {
	for a.ctx.Err() == nil {
		a.mu.Lock()
		a.expireLeases(time.Now())
		a.mu.Unlock()
		fence := func() error { return a.save(holderKey, a.node.Name) }
		if err := a.chunks.Collect(a.ctx, fence); err != nil && a.ctx.Err() == nil {
			a.log.Warn("could not collect unused chunks", "error", err)
		}
		if loop.Sleep(a.ctx, wire.ObjectLeaseIdle/4, a.chunks.Freed()) {
			a.mu.Lock()
			a.kickAll(func(p *pending) bool { return errors.Is(p.failure, store.ErrNoSpace) || p.running() })
			a.mu.Unlock()
		}
	}
}

// complain logs a lasting problem once, and keeps it for status until it is withdrawn. a.mu is held.
func (a *agent) complain(about, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	old, known := a.problems[about]
	if old == text {
		return
	}
	a.log.Warn("objects: " + text)
	if known || len(a.problems) < maxProblems {
		a.problems[about] = text
	}
}
