package durable

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// mostLabelled is how many interests have series of their own. Beyond it they are those with the oldest messages, and
// those with the most.
const mostLabelled = 500

// oldestOf returns when the oldest message that an interest holds, or else is behind on, was published. It is zero if there is none.
func (svc *service) oldestOf(ctx context.Context, inbox jetstream.Stream, l listing, holds bool) (time.Time, error) {
	var oldest time.Time
	sequence := l.after + 1
	if holds {
		first, err := l.stream.store.Next(ctx, l.stream.js, l.stream.copySubject(l.Name), 0)
		if err != nil {
			return oldest, err
		}
		if holds = first != nil; holds {
			oldest, sequence = first.Time, sequenceOf(first)
		}
	}
	if !holds && !l.behind {
		return oldest, nil
	}
	// A copy is made later than its message came, and much later after a wait.
	original, err := svc.node.Store.Next(ctx, inbox, ">", max(sequence, 1)-1)
	if original != nil && (oldest.IsZero() || original.Time.Before(oldest)) {
		oldest = original.Time
	}
	return oldest, err
}

// lag returns how many retained messages an interest has yet to catch up on.
func (l listing) lag(inbox jetstream.Stream) uint64 {
	if state := inbox.CachedInfo().State; l.behind {
		return min(state.Msgs, state.LastSeq-min(state.LastSeq, l.after))
	}
	return 0
}

// A backlog is what waits for one interest's workers.
type backlog struct {
	listing
	held, lag uint64
	age       time.Duration
	// taking is set for a queue that has been counted.
	taking *client.Taking
}

// backlogs measures every interest.
func (k *keeper) backlogs(ctx context.Context) ([]backlog, error) {
	inbox, err := k.service.node.Store.Open(ctx, wire.InboxStream)
	if err != nil {
		return nil, err
	}
	var all []backlog
	k.mu.Lock() // not with: a scrape that is given up must not cost the snapshot
	if p := k.snapshot; p != nil {
		for _, r := range p.streams {
			for name := range r.records {
				all = append(all, backlog{listing: r.listing(name)})
			}
		}
	}
	k.mu.Unlock()
	counts := map[*userStream]map[string]uint64{}
	var asking errgroup.Group
	asking.SetLimit(8)
	for i := range all {
		b := &all[i]
		if counts[b.stream] == nil && err == nil {
			counts[b.stream], err = b.stream.held(ctx, "*")
		}
		b.held, b.lag = counts[b.stream][b.stream.copySubject(b.Name)], b.listing.lag(inbox)
		if b.Queue {
			asking.Go(func() error {
				if counts, err := k.countQueue(ctx, b.ID); err == nil {
					b.taking = &counts.Taking
				}
				return nil
			})
		}
		if b.held+b.lag > 0 {
			asking.Go(func() error {
				oldest, err := k.service.oldestOf(ctx, inbox, b.listing, b.held > 0)
				if !oldest.IsZero() {
					b.age = max(time.Since(oldest), 0)
				}
				return err
			})
		}
	}
	return all, cmp.Or(asking.Wait(), err)
}

// worst returns at most n backlogs: half of them the oldest, and the rest the largest.
func worst(all []backlog, n int) []backlog {
	if len(all) <= n {
		return all
	}
	byName := func(a, b backlog) int { return cmp.Or(cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Name, b.Name)) }
	slices.SortFunc(all, func(a, b backlog) int { return cmp.Or(cmp.Compare(b.age, a.age), byName(a, b)) })
	slices.SortFunc(all[n/2:], func(a, b backlog) int { return cmp.Or(cmp.Compare(b.held, a.held), byName(a, b)) })
	return all[:n]
}

func backlogDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("coppice_durable_"+name, help, []string{"owner", "name"}, nil)
}

var backlogMetrics = []struct {
	desc  *prometheus.Desc
	value func(backlog) float64
}{
	{backlogDesc("backlog_messages", "Messages that a durable interest holds for its workers."), func(b backlog) float64 { return float64(b.held) }},
	{backlogDesc("behind_messages", "Retained messages that a durable interest has yet to catch up on."), func(b backlog) float64 { return float64(b.lag) }},
	{backlogDesc("oldest_age_seconds", "The age of the oldest message that waits for a durable interest's workers."), func(b backlog) float64 { return b.age.Seconds() }},
	{backlogDesc("dead_messages", "Dead letters that are kept for a durable interest."), func(b backlog) float64 { return float64(b.Dead) }},
}

var (
	takersDesc   = backlogDesc("takers", "Takers that are present at a queue.")
	unwantedDesc = backlogDesc("unwanted_messages", "Jobs of a queue that no present taker's filter matches.")
)

// A backlogCollector reports on the lease holder. Anyone may scrape, so it spends at most a tenth of the time on measuring.
type backlogCollector struct {
	service *service

	mu         sync.Mutex
	latest     []backlog
	freshUntil time.Time
}

func (*backlogCollector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range backlogMetrics {
		out <- m.desc
	}
	out <- takersDesc
	out <- unwantedDesc
}

func (c *backlogCollector) Collect(out chan<- prometheus.Metric) {
	k, running := c.service.keeper.Current()
	if !running {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if began := time.Now(); began.After(c.freshUntil) {
		ctx, cancel := context.WithTimeout(context.Background(), askTime)
		defer cancel()
		if all, err := k.backlogs(ctx); err == nil { // or the last reading stands, which keeps an alert firing
			c.latest = slices.Clone(worst(all, mostLabelled))
		}
		c.freshUntil = began.Add(10 * time.Since(began))
	}
	for _, b := range c.latest {
		for _, m := range backlogMetrics {
			out <- prometheus.MustNewConstMetric(m.desc, prometheus.GaugeValue, m.value(b), b.Owner, b.Name)
		}
		if b.taking != nil {
			out <- prometheus.MustNewConstMetric(takersDesc, prometheus.GaugeValue, float64(b.taking.Takers), b.Owner, b.Name)
			out <- prometheus.MustNewConstMetric(unwantedDesc, prometheus.GaugeValue, float64(b.taking.Unwanted), b.Owner, b.Name)
		}
	}
}
