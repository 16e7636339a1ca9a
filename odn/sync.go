package odn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 30 * time.Second
	// fullPass is how often a neighbour's whole list is gone through again, whatever the cursor says.
	fullPass = time.Hour
)

// A syncer is the anti-entropy with one neighbour. It asks for the versions of objects that changed
// there since it last asked, and fetches the manifests that are newer than the ones here.
type syncer struct {
	site       string
	follows    []manifest.Selector
	generation int
	stop       context.CancelFunc // nil while the site is no neighbour

	// These are guarded by the agent's lock, and outlast a flap.
	cursor cursor
	began  time.Time
}

// keepSyncing runs a syncer for each neighbour, and for no other site. a.mu is held.
func (a *agent) keepSyncing(syncers map[string]*syncer, neighbours map[string]bool) {
	follows := slices.Concat(selectorsOf(a.follows))
	for site, s := range syncers {
		outdated := s.generation != a.plan.generation || !slices.Equal(s.follows, follows)
		if s.stop != nil && (outdated || !neighbours[site]) {
			s.stop()
			s.stop = nil
		}
		if outdated || s.stop == nil && time.Since(s.began) > fullPass {
			delete(syncers, site)
		}
	}
	for site := range neighbours {
		s := syncers[site]
		if s == nil {
			s = &syncer{site: site, follows: follows, generation: a.plan.generation, began: time.Now()}
			syncers[site] = s
		}
		if s.stop == nil {
			var ctx context.Context
			ctx, s.stop = context.WithCancel(a.ctx)
			a.spawn(func() { a.sync(ctx, s) })
		}
	}
}

func (a *agent) sync(ctx context.Context, s *syncer) {
	retry := loop.Backoff{First: firstRetry, Last: lastRetry}
	for ctx.Err() == nil {
		topology := a.topology()
		err := a.syncPage(ctx, s)
		if err == nil {
			retry.Reset()
			continue
		}
		a.log.Debug("could not ask a site for its objects", "site", s.site, "reason", err)
		loop.Sleep(ctx, retry.Next(), topology.Changed())
	}
}

func (a *agent) syncPage(ctx context.Context, s *syncer) error {
	a.mu.Lock()
	request := changesRequest{Follows: s.follows, cursor: s.cursor}
	a.mu.Unlock()
	changes, err := changesCall.Ask(ctx, a.mesh, s.site, request)
	if err != nil {
		return err
	}
	for wanted := a.newer(changes.Offers); len(wanted) > 0; {
		reply, err := manifestsCall.Ask(ctx, a.mesh, s.site, wanted)
		if err != nil {
			return err
		}
		if reply.Answered < 1 || reply.Answered > len(wanted) {
			return fmt.Errorf("it answered %d of %d", reply.Answered, len(wanted))
		}
		for _, raw := range reply.Manifests {
			if err := a.receive(s.site, raw); err != nil {
				return err
			}
		}
		wanted = wanted[reply.Answered:]
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	s.cursor = changes.cursor
	if len(changes.Offers) == 0 && time.Since(s.began) > fullPass {
		s.cursor, s.began = cursor{}, time.Now()
	}
	return nil
}

// newer picks the offers that are news. The others may mean that a supplier has just got its content.
func (a *agent) newer(offers []offer) (ids []manifest.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, o := range offers {
		if e := a.entries[o.ID]; a.supersedes(o.Edition, e) {
			ids = append(ids, o.ID)
		} else if e.pending != nil {
			a.kick(e.pending)
		}
	}
	return ids
}

func (a *agent) supersedes(edition manifest.Edition, e *entry) bool {
	return e == nil || edition.After(e.Latest.Edition()) || !a.trusts(e.Latest)
}

// receive takes a manifest from another site. Refusing it is no error, since asking again would not help.
func (a *agent) receive(from string, raw []byte) error {
	m, err := manifest.Verify(raw)
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		if err = a.authenticate(m); err != nil && !errors.Is(err, errForged) {
			return err
		}
	}
	if err != nil {
		a.metrics.refused.Inc()
		a.complain("refused/"+from, "site %s sent a manifest that was refused: %v", from, err)
		return nil
	}
	e := a.entries[m.ID]
	switch {
	case !a.supersedes(m.Edition(), e):
		return nil
	case e != nil && m.Site == a.site:
		// This site issued m and has forgotten it, so it was restored from a backup. What it holds now
		// is the truth, and gets a version that the others will take.
		next := m.Successor().Carrying(e.Latest.Manifest)
		_, err = a.issue(next, nil, e.Owner)
		return err
	}
	if e, err = a.adopt(m, nil); err == nil {
		a.settle(e)
	}
	return err
}
