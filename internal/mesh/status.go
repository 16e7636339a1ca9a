package mesh

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// history is what the past links to one site add up to.
type history struct {
	sent, received, drops, stopped uint64
	reason                         string
}

func (h *history) add(link *Link) {
	h.sent += link.sent.Load()
	h.received += link.received.Load()
	if err := link.Err(); !errors.Is(err, errRedundant) {
		h.drops++
		h.reason = err.Error()
	}
}

// history returns a site's history, making room by forgetting sites with no
// link. The caller holds the lock.
func (m *Mesh) history(site string) *history {
	if m.histories[site] == nil {
		for other := range m.histories {
			if len(m.histories) >= maxSites && m.links[other] == nil {
				delete(m.histories, other)
			}
		}
		m.histories[site] = &history{}
	}
	return m.histories[site]
}

// refused notes that a caller was turned away. Callers retry, so a reason is logged only when it is new.
func (m *Mesh) refused(site string, err error) {
	if checkName(site) != nil {
		site = "(unnamed)"
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if h := m.history(site); h.reason != err.Error() {
		h.reason = err.Error()
		m.log.Warn("link refused", "peer", site, "reason", err)
	}
}

// dialFailed notes why a dial ended, and returns the site that it last reached.
func (m *Mesh) dialFailed(index int, err error, log bool) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := &m.dials[index]
	if log && state.reason != err.Error() {
		url, _ := publicURL(m.config.Peers[index].URL) // checked by New
		m.log.Warn("cannot link to a peer; will keep trying", "url", url, "reason", err)
	}
	state.reason = err.Error()
	return state.site
}

// Dialled reports whether each peer is in the topology, or has failed a dial.
func (m *Mesh) Dialled() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !slices.ContainsFunc(m.dials, func(d dialState) bool {
		return d.reason == "" && m.Topology().Instance(d.site) == ""
	})
}

// Links describes the links that are up, those that were, and the peers being dialled.
func (m *Mesh) Links() []wire.LinkStatus {
	m.mu.Lock()
	defer m.mu.Unlock()
	var links []wire.LinkStatus
	for site := range m.histories {
		links = append(links, m.linkStatus(site))
	}
	for index, state := range m.dials {
		url, _ := publicURL(m.config.Peers[index].URL) // checked by New
		link := m.links[state.site]
		linked := link != nil && (link.dial == index+1 || link.dial == 0 && state.reason == errRedundant.Error())
		i := slices.IndexFunc(links, func(s wire.LinkStatus) bool {
			return s.Site == state.site && s.URL == "" && s.Up == linked
		})
		if i < 0 {
			i, links = len(links), append(links, wire.LinkStatus{Site: state.site})
		}
		links[i].URL = url
		if !linked {
			links[i].Reason = state.reason
		}
	}
	slices.SortFunc(links, func(a, b wire.LinkStatus) int {
		return cmp.Or(cmp.Compare(a.Site, b.Site), cmp.Compare(a.URL, b.URL))
	})
	return links
}

func (m *Mesh) linkStatus(site string) wire.LinkStatus {
	h := m.histories[site]
	status := wire.LinkStatus{Site: site, Reason: h.reason, BytesSent: h.sent, BytesReceived: h.received, Drops: h.drops, Stopped: h.stopped}
	if link := m.links[site]; link != nil {
		link.mu.Lock()
		defer link.mu.Unlock()
		status.Up, status.Version, status.Cap = true, link.peer.Version, link.out.cap
		status.CostMS = milliseconds(m.Topology().edges[m.Site()][site].Cost)
		status.BytesSent += link.sent.Load()
		status.BytesReceived += link.received.Load()
	}
	return status
}

// Paths describes the cheapest path to every other site.
func (t *Topology) Paths() []wire.PathStatus {
	var paths []wire.PathStatus
	for _, site := range t.Sites() {
		if cost, _ := t.Cost(t.self, site); site != t.self {
			paths = append(paths, wire.PathStatus{Site: site, Path: t.Path(t.self, site), CostMS: milliseconds(cost)})
		}
	}
	return paths
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
