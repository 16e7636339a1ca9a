package e2e

import (
	"context"
	"encoding/base64"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
)

const inEvents = `_total{space="events"}`

// counters returns the work of each site, and the bytes of each link, less what they were before.
func (r *faultRun) counters(workBefore []history.Work, carriedBefore []history.Carried) (work []history.Work, carried []history.Carried) {
	work, carried = make([]history.Work, len(faultSites)), make([]history.Carried, len(faultLinks))
	for _, broker := range faultBrokers {
		m, w := r.metrics(broker), &work[slices.Index(faultSites, siteOf(broker))]
		w.Site = siteOf(broker)
		w.Sorted += m["coppice_messages_sorted"+inEvents]
		w.Moves += m["coppice_feed_moves_total"]
		w.Publishes += m["coppice_channel_publishes"+inEvents] + m["coppice_private_publishes"+inEvents]
	}
	for i, link := range faultLinks {
		for _, proxy := range r.links[link] {
			carried[i] = history.Carried{Link: link, Bytes: carried[i].Bytes + int(proxy.Bytes())}
		}
	}
	for i, w := range workBefore {
		work[i].Sorted, work[i].Publishes = work[i].Sorted-w.Sorted, work[i].Publishes-w.Publishes
		work[i].Moves = max(0, work[i].Moves-w.Moves) // a new lease holder counts from 0
	}
	for i, c := range carriedBefore {
		carried[i].Bytes -= c.Bytes
	}
	return work, carried
}

// probe is a round with no fault and no load but a few large messages, so that counters and bytes can be held against
// them. A third of them nobody wants, and all are too much for one costly filter.
func (r *faultRun) probe() {
	random := r.dice("probe")
	broker := pick(random, faultBrokers)
	r.declareCostly(broker)
	abandoned := r.abandoned()
	work, carried := r.counters(nil, nil)
	var batch []draft
	for i := range 18 {
		d := draft{kind: pick(random, wantedKinds), value: topValue, zone: random.IntN(faultZones)}
		if i%3 == 0 {
			d.kind = unwantedKind
		}
		d.more = `,"list":[` + strings.Repeat("1,", 200) + `1],"noise":"` + base64.StdEncoding.EncodeToString(noise(random, 24<<10)) + `"`
		batch = append(batch, d)
	}
	p := r.publishers[slices.IndexFunc(r.publishers, func(p *faultPublisher) bool { return p.Name == "publisher@"+broker })]
	if !r.send(p, batch) {
		r.t.Errorf("%s got no acknowledgement, with no fault", p.Name)
	}
	r.settle()
	work, carried = r.counters(work, carried)
	for i := range work {
		work[i].Abandoned = abandoned[work[i].Site]
	}
	r.record(func(h *history.Round) { h.Work, h.Carried = work, carried })
}

// abandoned counts each site's interests in messages that are no lasting subscriber's.
func (r *faultRun) abandoned() map[string]int {
	count := map[string]int{}
	for site, admin := range r.admins {
		status, err := admin.Status(testkit.Context(r.t), 0, 1000)
		testkit.Must(r.t, err)
		for _, in := range status.Interests {
			count[site] += one(in.Name == liveName)
		}
	}
	for _, s := range r.history.Subscribers {
		count[s.Site] -= one(!s.Stock && !s.Durable)
	}
	return count
}

func (r *faultRun) declareCostly(broker string) {
	const suspended = "coppice_filters_suspended" + inEvents
	before := r.metrics(broker)[suspended]
	ctx, cancel := context.WithTimeout(r.t.Context(), testkit.Patience)
	defer cancel()
	sub, err := r.admins[siteOf(broker)].Subscribe(ctx, "any(list, any(list, any(list, # < 0)))", client.Local())
	testkit.Must(r.t, err)
	r.annoy("a costly filter", broker, func() bool { return r.metrics(broker)[suspended] > before }, sub.Close)
}

// usage measures a broker. Serving its metrics makes garbage, so asking often enough brings on a collection. It takes
// two to empty the pools.
func (r *faultRun) usage(broker string) history.Usage {
	const collections = "go_gc_duration_seconds_count"
	m := r.metrics(broker)
	usage := history.Usage{Goroutines: m["go_goroutines"]}
	for first, deadline := m[collections], time.Now().Add(testkit.Patience); m[collections] < first+2 && time.Now().Before(deadline); {
		m = r.metrics(broker)
		usage.Goroutines = min(usage.Goroutines, m["go_goroutines"])
	}
	usage.Heap = m["go_memstats_next_gc_bytes"] * 100 / (100 + m["go_gc_gogc_percent"])
	return usage
}

// usages measures every broker. The lease moves, so the cluster's nodes are named by whether they hold it.
func (r *faultRun) usages() (byBroker map[string]history.Usage, roles map[string]string) {
	byBroker, roles = map[string]history.Usage{}, map[string]string{}
	holder := r.holder()
	for _, broker := range faultBrokers {
		byBroker[broker], roles[broker] = r.usage(broker), siteOf(broker)
	}
	roles[holder] = leaseHolder
	return byBroker, roles
}

// baseline returns the most that a broker held in each role.
func (r *faultRun) baseline() map[string]history.Usage {
	most := map[string]history.Usage{}
	usages, roles := r.usages()
	for broker, u := range usages {
		was := most[roles[broker]]
		most[roles[broker]] = history.Usage{Goroutines: max(was.Goroutines, u.Goroutines), Heap: max(was.Heap, u.Heap)}
	}
	return most
}

// checkUsage waits for every broker to come back to the baseline of its role. After a run that outlasted the retention,
// JetStream is not at rest until the last message has expired: expiring keeps blocks of 4 and 8 MiB loaded.
func (r *faultRun) checkUsage(before map[string]history.Usage, lasted time.Duration) {
	patience := testkit.Patience
	if lasted > faultRetention {
		patience += faultRetention
	}
	began := time.Now()
	var found []history.Violation
	var after map[string]history.Usage
	var roles map[string]string
	await(patience, func() bool {
		found = nil
		after, roles = r.usages()
		for _, broker := range faultBrokers {
			found = append(found, history.CheckUsage(broker, siteOf(broker) != broker, before[roles[broker]], after[broker])...)
		}
		return len(found) == 0 || !loop.Rest(r.t.Context(), 2*time.Second)
	})
	r.t.Logf("measured %v after the last round", time.Since(began).Round(time.Second))
	for _, broker := range faultBrokers {
		name, was, is := broker, before[roles[broker]], after[broker]
		if roles[broker] == leaseHolder {
			name += ", " + leaseHolder
		}
		r.t.Logf("%s, killed %d times: %d goroutines before and %d after, heap %.1f MiB before and %.1f MiB after",
			name, r.totals.kills[broker], was.Goroutines, is.Goroutines, float64(was.Heap)/(1<<20), float64(is.Heap)/(1<<20))
	}
	for _, v := range found {
		r.t.Error(v)
	}
}
