package reflection

import (
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

// window is the time over which rates are measured.
const window = 2 * time.Second

// A leafRates knows the traffic on each leaf, on this node and on the others of a cluster.
type leafRates struct {
	mu sync.Mutex
	// own is this node's reading at the end of the last window, when the sorter had sorted so many.
	own    reading
	sorted uint64
	peers  map[string]reading
	// unreported are samples for the next report, which stand for so many messages.
	unreported []filter.Message
	of         uint64
}

type reading struct {
	Version uint64       `json:"version"`
	Leaves  map[int]flow `json:"leaves"`
	// Named has the named channels that have had traffic.
	Named map[string]flow `json:"named,omitempty"`
	at    time.Time
}

type flow struct {
	Messages uint64  `json:"messages"`
	Rate     float64 `json:"rate,omitempty"`
}

func (m *leafRates) offer(messages []filter.Message, of uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unreported = append(slices.Clone(messages[:min(len(messages), reportSamples)]), m.unreported...)
	m.unreported, m.of = m.unreported[:min(len(m.unreported), reportSamples)], m.of+of
}

// measure ends a window, if one is due to end.
func (sp *space) measure() {
	m := &sp.rates
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if now.Sub(m.own.at) < window-drawEvery/2 {
		return
	}
	sorted := sp.sorter.Counts().Sorted
	if sorted == m.sorted {
		for leaf, f := range m.own.Leaves {
			m.own.Leaves[leaf] = flow{Messages: f.Messages}
		}
		m.own.Named, m.own.at = sp.measureNamed(m.own, now), now
		return
	}
	tree, counts := sp.sorter.Traffic()
	if tree.Version() != m.own.Version {
		m.own.Leaves = nil
	}
	// The counts start again at each rewrite, so the rates are shares of the sorter's own.
	leaves, placed := make(map[int]flow, len(counts)), uint64(0)
	for leaf, messages := range counts {
		placed += messages - m.own.Leaves[leaf].Messages
	}
	each := float64(sorted-m.sorted) / float64(max(placed, 1)) / min(now.Sub(m.own.at), 5*window).Seconds()
	for leaf, messages := range counts {
		leaves[leaf] = flow{messages, float64(messages-m.own.Leaves[leaf].Messages) * each}
	}
	m.own, m.sorted = reading{tree.Version(), leaves, sp.measureNamed(m.own, now), now}, sorted
	if sp.node.Cluster != nil {
		sp.tellPeers(m)
	}
	m.unreported, m.of = nil, 0
}

// flows returns the traffic of the whole site on each leaf of one version of the tree.
func (sp *space) flows(version uint64) map[int]flow {
	tree, counts := sp.sorter.Traffic()
	m := &sp.rates
	m.mu.Lock()
	defer m.mu.Unlock()
	flows := map[int]flow{}
	if tree.Version() == version {
		flows = m.current(version, counts)
	}
	for _, peer := range m.peers {
		for leaf, f := range peer.Leaves {
			if time.Since(peer.at) > 2*window {
				f.Rate = 0
			}
			if peer.Version == version {
				flows[leaf] = flow{flows[leaf].Messages + f.Messages, flows[leaf].Rate + f.Rate}
			}
		}
	}
	return flows
}

// current joins this node's counts with its rates. Until a window has ended on a new tree, the last rate of the whole is
// shared out by the counts.
func (m *leafRates) current(version uint64, counts map[int]uint64) map[int]flow {
	var rate, placed float64
	for _, f := range m.own.Leaves {
		rate += f.Rate
	}
	for _, messages := range counts {
		placed += float64(messages)
	}
	flows := make(map[int]flow, len(counts))
	for leaf, messages := range counts {
		flows[leaf] = (flow{messages, m.own.Leaves[leaf].Rate})
		if m.own.Version != version {
			flows[leaf] = flow{messages, rate * float64(messages) / max(placed, 1)}
		}
	}
	return flows
}

// measureNamed returns this node's traffic on the named channels, with the rates since an earlier reading.
func (sp *space) measureNamed(last reading, now time.Time) map[string]flow {
	flows := map[string]flow{}
	if sp.names == nil {
		return flows
	}
	for name := range sp.names.all() {
		if in := sp.node.Interests.Get(namedID(name)); in != nil && in.Counters.Matched.Load() > 0 && len(flows) < reportLeaves {
			messages := in.Counters.Matched.Load()
			flows[name] = flow{messages, float64(messages-min(last.Named[name].Messages, messages)) / min(now.Sub(last.at), 5*window).Seconds()}
		}
	}
	return flows
}

// namedFlows returns the traffic of the whole site on each named channel.
func (sp *space) namedFlows() map[string]flow {
	m := &sp.rates
	m.mu.Lock()
	defer m.mu.Unlock()
	flows := sp.measureNamed(m.own, time.Now())
	for name, f := range flows {
		flows[name] = flow{f.Messages, m.own.Named[name].Rate}
	}
	for _, peer := range m.peers {
		for name, f := range peer.Named {
			if time.Since(peer.at) > 2*window {
				f.Rate = 0
			}
			flows[name] = flow{flows[name].Messages + f.Messages, flows[name].Rate + f.Rate}
		}
	}
	return flows
}
