package reflection

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// thrift is how many times longer the engine rests than it works, so that it takes a few percent of a core.
	thrift = 25
	// longestRest keeps the tree following demand however many interests there are.
	longestRest = 3 * time.Second
)

// lead runs the engines for as long as this node holds the lease.
func (s *service) lead(ctx context.Context, ready func()) error {
	var engines sync.WaitGroup
	for _, sp := range s.spaces {
		engines.Go(func() { sp.reflect(ctx) })
	}
	engines.Go(func() { s.spaces[wire.Events].measureSavings(ctx) })
	ready()
	engines.Wait()
	return nil
}

func (sp *space) reflect(ctx context.Context) {
	sp.leading.Store(true)
	defer sp.leading.Store(false)
	loop.Ring(sp.changed)
	for ctx.Err() == nil {
		start := time.Now()
		outcome := sp.think(ctx)
		rest := max(min(thrift*time.Since(start), longestRest), loop.UntilBeat(sp.settings.Load().round))
		if err := sp.carryOut(ctx, outcome); err != nil && ctx.Err() == nil {
			sp.log.Warn("the tree stays as it is for now", "error", err)
			rest = longestRest
		}
		loop.Rest(ctx, rest)
	}
}

// An outcome is what one round of the engine decided.
type outcome struct {
	// tree is the one that the engine saw.
	tree     *hierarchy.Tree
	rewrite  *decision
	check    *review
	policies []client.PolicyState
}

func (sp *space) think(ctx context.Context) (o outcome) {
	view := sp.view()
	sp.thinking.Lock()
	defer sp.thinking.Unlock()
	o.tree, sp.engine.veil = view.Tree, sp.administrator().Veil
	o.rewrite, o.check = sp.engine.Step(ctx, view)
	for _, policy := range sp.engine.Policies(view.Now) {
		o.policies = append(o.policies, client.PolicyState{Name: policy.Name, State: policy.State, Problem: wire.Clip(policy.Problem, 500)})
	}
	return o
}

// view gathers what the policies see.
func (sp *space) view() View {
	counts := sp.sorter.Counts()
	view := View{
		Now: time.Now(), Tree: sp.record.Load().tree, measured: sp.measured.Load(),
		Work: Work{
			Messages: counts.Sorted, Deliveries: counts.Deliveries,
			ChannelPublishes: counts.ChannelPublishes, PrivatePublishes: counts.PrivatePublishes,
		},
	}
	view.Interests, view.Revision = sp.interests(view.Now, counts.Sorted)
	view.Samples, view.Sampled = sp.traffic.latest()
	return view
}

func (sp *space) carryOut(ctx context.Context, o outcome) error {
	rewritten := false
	err := sp.update(ctx, func(r *storedTree) (bool, error) {
		changed := !slices.Equal(r.Policies, o.policies) || o.check != nil
		r.Policies = o.policies
		for i := range r.History {
			// A measurement that spans several trees is no one's saving, but it may be why they were undone.
			if o.check != nil && r.History[i].Version == o.check.To && (o.check.From == o.check.To || o.check.Undone) {
				r.History[i].Saved, r.History[i].Undone = &o.check.Saved, o.check.Undone
			}
		}
		if rewritten = o.rewrite != nil; rewritten && r.tree != o.tree { // a pin or a hold has come between
			next, err := sp.administrator().Apply(r.tree, o.rewrite.Policy, o.rewrite.plan)
			o.rewrite.Tree, rewritten = next, err == nil
		}
		if rewritten {
			r.rewrite(*o.rewrite)
		}
		return changed || rewritten, nil
	})
	if err != nil {
		return err
	}
	if rewritten {
		sp.announce(*o.rewrite)
	}
	if o.check != nil && o.check.Undone {
		sp.metrics.undone.WithLabelValues(string(sp.name)).Inc()
	}
	return nil
}

// logProblems logs each new problem of a policy. Every node does, since an interceptor can fail on any of them.
func (sp *space) logProblems() {
	if !sp.thinking.TryLock() {
		return
	}
	defer sp.thinking.Unlock()
	states := sp.engine.Policies(time.Now())
	for _, policy := range states {
		if policy.Problem != "" && !slices.Contains(sp.logged, policy) {
			sp.log.Warn("a policy has a problem", "policy", policy.Name, "state", policy.State, "problem", wire.Clip(policy.Problem, 500))
		}
	}
	sp.logged = states
}

// rewrite takes on a new tree, and enters it in the history.
func (r *storedTree) rewrite(rewrite decision) {
	r.History = append(r.History, describeRewrite(r.tree, rewrite))
	r.tree = rewrite.Tree
}

func (sp *space) announce(rewrite decision) {
	sp.metrics.rewrites.WithLabelValues(string(sp.name), rewrite.Policy).Inc()
	sp.log.Info("rewrote the tree", "version", rewrite.Tree.Version(), "by", rewrite.Policy,
		"reason", wire.Clip(rewrite.Reason, 500), "leaves", rewrite.Tree.Leaves())
}
