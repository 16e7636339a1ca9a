package reflection

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

// unknowns counts, for each interest, the messages for which its filter is unknown. The index never visits an interest
// that a message does not match, so this is done on the side, from the samples, with 1% of a core. It is exact while the
// samples are all the messages and there is time to try each on each interest, and an unbiased estimate beyond.
type unknowns struct {
	budget budget
	// each is how long one filter takes on one message.
	each time.Duration

	interests []*interest.Interest
	bounds    map[string]*filter.Filter
	changes   uint64
	listedAt  time.Time
}

// A batch is the samples of one draw, which stand for so many messages.
type batch struct {
	draw     uint64
	messages []filter.Message
	of       uint64
}

// countUnknowns counts the batches that are waiting. It is done apart from the draws, which requests wait for.
func (sp *space) countUnknowns() {
	t := &sp.traffic
	t.mu.Lock()
	batches := t.uncounted
	t.uncounted = nil
	t.mu.Unlock()
	for _, b := range batches {
		sp.countUnknown(b)
	}
}

// newcomersTo returns the interests that began after some of a draw's messages, and forgets those that began before it.
func (t *traffic) newcomersTo(draw uint64) map[string]uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.newcomers, func(_ string, draws uint64) bool { return draws+1 < draw })
	return maps.Clone(t.newcomers)
}

// countUnknown charges the interests, but for newcomers, with a batch.
func (sp *space) countUnknown(b batch) {
	t, messages, of := &sp.traffic.unknowns, b.messages, b.of
	if t.changes != sp.demand.changes.Load() && len(messages) == 0 {
		t.interests, t.bounds, t.listedAt = nil, nil, time.Time{} // ended interests must not be kept
	}
	if len(messages) == 0 {
		sp.traffic.newcomersTo(b.draw)
		return
	}
	start, allowed := time.Now(), max(t.budget.available(100, 100*time.Millisecond), time.Millisecond)
	sp.listForUnknowns(t)
	newcomers := sp.traffic.newcomersTo(b.draw)
	if len(t.interests) == 0 {
		return
	}
	tries := max(int(allowed/cmp.Or(t.each, 2*time.Microsecond)), 1)
	messages = messages[:min(max(tries/len(t.interests), 1), len(messages))]
	stride := (len(t.interests) + tries - 1) / tries
	weight, tried := float64(of)/float64(len(messages))*float64(stride), 0
	for i := rand.IntN(stride); i < len(t.interests) && time.Since(start) < 4*allowed; i += stride {
		in := t.interests[i]
		if _, isNew := newcomers[in.ID]; !isNew {
			unknown, of := t.try(in, messages, start.Add(4*allowed))
			estimate := float64(unknown) * weight * float64(len(messages)) / float64(of)
			in.Counters.Unknown.Add(uint64(estimate + rand.Float64())) // rounds up as often as the fraction says
			tried += of
		}
	}
	took := time.Since(start)
	t.budget.spend(took)
	if tried >= 100 || took > allowed {
		t.each = (t.each + took/time.Duration(max(tried, 1))) / 2
	}
}

// try returns for how many of the messages the interest's filter is unknown, and how many it had time for.
func (t *unknowns) try(in *interest.Interest, messages []filter.Message, deadline time.Time) (unknown, of int) {
	for _, m := range messages {
		if of%8 == 1 && time.Now().After(deadline) {
			break
		}
		of++
		if truth, err := in.Filter.Truth(m); err != nil || truth != filter.Unknown {
			continue
		}
		// The owner of a bounded interest must not learn of messages beyond its bound, not even how many.
		if bound := t.bounds[in.Bound]; bound != nil {
			if visible, _ := bound.Match(m); !visible {
				continue
			}
		}
		unknown++
	}
	return unknown, of
}

// listForUnknowns brings the list of interests up to date. A very long one is left to age for a while first.
func (sp *space) listForUnknowns(t *unknowns) {
	changes := sp.demand.changes.Load()
	if t.interests != nil && (changes == t.changes || len(t.interests) > maxDemand && time.Since(t.listedAt) < shareAge) {
		return
	}
	t.changes, t.listedAt, t.bounds = changes, time.Now(), map[string]*filter.Filter{}
	t.interests = slices.DeleteFunc(sp.node.Interests.All(), func(in *interest.Interest) bool {
		if in.Bound != "" && t.bounds[in.Bound] == nil {
			t.bounds[in.Bound], _ = sp.node.Limits.Again().Parse(in.Bound) // it parsed when the interest was declared
		}
		return spaceOf(in) != sp.name || !in.Live()
	})
}
