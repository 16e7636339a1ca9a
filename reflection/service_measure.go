package reflection

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/loop"
)

const (
	// A measurement has so many turns. In a fifth of each, the sorters use no channel for covers.
	turns = 12
	// leastMeasured is how many messages each way must have seen.
	leastMeasured = 100
)

// usage is the CPU time of some nodes' processes, and the messages that they have sorted.
type usage struct {
	Node   string        `json:"node"`
	CPU    time.Duration `json:"cpu"`
	Sorted uint64        `json:"sorted"`
}

func (u *usage) add(from, to map[string]usage) {
	for name, end := range to {
		if start, found := from[name]; found && end.Sorted >= start.Sorted && end.CPU >= start.CPU { // or it has restarted
			u.CPU, u.Sorted = u.CPU+end.CPU-start.CPU, u.Sorted+end.Sorted-start.Sorted
		}
	}
}

func (u usage) each() float64 { return u.CPU.Seconds() / float64(u.Sorted) }

// usageCall returns a node's usage, and has it bypass the tree for a time from then on.
const usageCall cluster.Call[time.Duration, usage] = "tree.usage"

// ownUsage waits for the server to deliver what it has counted, since a busy server is thousands of messages behind the sorter.
func (sp *space) ownUsage(ctx context.Context, bypass time.Duration) (usage, error) {
	sp.sorter.Bypass(bypass)
	sorted := sp.sorter.Counts().Sorted
	err := sp.sorter.Sync(ctx)
	return usage{sp.node.Name, processTime(), sorted}, err
}

// siteUsage returns that of each node that answers.
func (sp *space) siteUsage(ctx context.Context, bypass time.Duration) map[string]usage {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var peers []usage
	var asking sync.WaitGroup
	if sp.node.Cluster != nil {
		asking.Go(func() { peers, _ = usageCall.AskAll(ctx, sp.node.Cluster, bypass) }) // one that is silent is left out of this turn
	}
	all := map[string]usage{}
	if own, err := sp.ownUsage(ctx, bypass); err == nil {
		all[own.Node] = own
	}
	asking.Wait()
	for _, peer := range peers {
		all[peer.Node] = peer
	}
	return all
}

// measureSavings measures each tree that comes in force, for as long as ctx lasts.
//
// Traffic and demand drift, so the cost before a rewrite says little about the cost after. Instead the same traffic is
// sorted with the tree and without, in turns. The turns without cost what the tree would have saved, so under a run of
// rewrites the measurements are spaced out, and one may span several.
func (sp *space) measureSavings(ctx context.Context) {
	measured, pace := sp.record.Load().tree.Version(), rate.NewLimiter(0, 4)
	for loop.Rest(ctx, loop.UntilBeat(sp.settings.Load().round)) {
		s := sp.settings.Load()
		pace.SetLimit(rate.Every(4 * s.checkAfter))
		if s.off || sp.record.Load().tree.Version() == measured || !sp.traffic.flowing(2*window) || !pace.Allow() {
			continue
		}
		if m, ok := sp.measureSaving(ctx, s.checkAfter); ok {
			sp.measured.Store(&m)
			measured = m.From
		}
	}
}

// measureSaving takes about so long, or a few times longer if the traffic is thin or the tree changes.
func (sp *space) measureSaving(ctx context.Context, long time.Duration) (m measurement, ok bool) {
	without := max(long/turns/5, 5*time.Millisecond)
	// What the routes and the sockets still hold of the one way must not count for the other.
	changeover := without / 4
	longestBypass := 2*without + time.Second // should this node not live to end it
	var on, off, seen usage
	began, done := time.Now(), 0
	m.From = sp.record.Load().tree.Version()
	for tries := 0; (done < turns || off.Sorted < leastMeasured) && tries < 6*turns; tries++ {
		loop.Rest(ctx, changeover)
		first := sp.siteUsage(ctx, 0)
		loop.Rest(ctx, 3*without+rand.N(without)) //nolint:gosec // only to be out of step with whatever else is periodic
		second := sp.siteUsage(ctx, 0)
		if m.To = sp.record.Load().tree.Version(); m.To != m.From && time.Since(began) < long {
			m.From, on, off, seen, done = m.To, usage{}, usage{}, usage{}, 0
			continue
		}
		before := seen.Sorted
		if seen.add(first, second); ctx.Err() != nil || !sp.traffic.flowing(max(long, 2*window)) {
			break
		}
		if seen.Sorted == before || before < leastMeasured { // the tree is set aside only in traffic that lasts
			continue
		}
		sp.siteUsage(ctx, longestBypass)
		loop.Rest(ctx, changeover)
		third := sp.siteUsage(ctx, longestBypass)
		loop.Rest(ctx, without)
		fourth := sp.siteUsage(ctx, 0)
		var bypassed usage
		if bypassed.add(third, fourth); bypassed.Sorted > 0 {
			on.add(first, second)
			off.add(third, fourth)
			done++
		}
	}
	if m.To = sp.record.Load().tree.Version(); ctx.Err() != nil || done < turns/2 || off.Sorted < leastMeasured || off.CPU == 0 {
		return m, false
	}
	m.Saved = round(1-on.each()/off.each(), 1e4)
	return m, true
}
