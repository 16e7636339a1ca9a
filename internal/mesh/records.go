package mesh

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	maxRecord = 256 << 10
	// orphanAge is how long a record is kept that no link leads to. The records
	// that would connect it may still be on their way.
	orphanAge = time.Minute
)

// record is what one instance of a site says of itself. It is never changed once made.
type record struct {
	Site     string `json:"site"`
	Instance string `json:"instance"`
	// Started decides which of two sites keeps a name that both use.
	Started    int64             `json:"started"`
	Number     uint64            `json:"number"`
	Links      map[string]edge   `json:"links,omitempty"` // by the neighbour's instance
	Attributes map[string][]byte `json:"attributes,omitempty"`
	Bounds     Bounds            `json:"bounds,omitempty"`
	// Withheld names the attributes that a boundary on the way has taken out.
	Withheld []string `json:"withheld,omitempty"`

	encoded []byte
	learnt  time.Time
	// earlier holds the last values of the withheld attributes, since the new ones may be on their way by another path.
	earlier map[string][]byte
}

func (r *record) encode() { r.encoded, _ = json.Marshal(r) } // strings and numbers always encode

func (r *record) attribute(key string) []byte {
	if value, told := r.Attributes[key]; told {
		return value
	}
	return r.earlier[key]
}

// after returns what is known of a site once r has come, or nil if r adds nothing to known.
func (r *record) after(known *record) *record {
	if r.Number > known.Number {
		r.earlier = map[string][]byte{}
		for _, key := range r.Withheld {
			if value := known.attribute(key); value != nil {
				r.earlier[key] = value
			}
		}
		return r
	}
	adds := func(key string) bool { return r.Attributes[key] != nil }
	if r.Number < known.Number || !slices.ContainsFunc(known.Withheld, adds) {
		return nil
	}
	merged := *known
	merged.Attributes, merged.Withheld = maps.Clone(r.Attributes), slices.DeleteFunc(slices.Clone(known.Withheld), adds)
	maps.Copy(merged.Attributes, known.Attributes)
	merged.encode()
	return &merged
}

// edge is one end's view of a link. A link counts only if both ends list it.
type edge struct {
	ID   string        `json:"id"`
	Cost time.Duration `json:"cost"`
}

// SetAttribute tells every site a small fact about this one. A nil value removes it.
func (m *Mesh) SetAttribute(key string, value []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := maps.Clone(m.attributes)
	next[key] = slices.Clone(value)
	if value == nil {
		delete(next, key)
	}
	size := 0
	for k, v := range next {
		size += len(k) + len(v)
	}
	if size > maxAttributes {
		return fmt.Errorf("%w: with %q the site's attributes take %d bytes, and the limit is %d", ErrTooLarge, key, size, maxAttributes)
	}
	if !maps.EqualFunc(next, m.attributes, slices.Equal) {
		m.attributes = next
		m.announce()
	}
	return nil
}

// announce floods a new record of this site. The caller holds the lock.
func (m *Mesh) announce() {
	if m.own != nil {
		next := *m.own
		next.Number++
		next.Attributes, next.Bounds, next.Links = m.attributes, m.publicBounds(), map[string]edge{}
		for _, link := range m.links {
			link.mu.Lock()
			next.Links[link.peer.Instance] = edge{link.id, link.cost.published()}
			link.mu.Unlock()
		}
		next.encode()
		m.own, m.records[next.Instance] = &next, &next
	}
	m.spread(m.own, nil)
}

// spread routes anew, then floods the record that changed and those that it
// made reachable, which the neighbours may never have had or have let go.
func (m *Mesh) spread(changed *record, from *Link) {
	before := m.Topology()
	m.route()
	for site, r := range m.Topology().records {
		if r.Instance == "" || r != changed && before.Instance(site) == r.Instance {
			continue
		}
		for _, link := range m.links {
			if link.peer.Instance != r.Instance && (link != from || r != changed) {
				link.flood(m.shownTo(link.Site(), r))
			}
		}
	}
}

func (m *Mesh) costMoved(link *Link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.links[link.Site()] == link {
		m.announce()
	}
}

// remove takes a dead link out of the mesh. The caller holds the lock.
func (m *Mesh) remove(link *Link) {
	if m.links[link.Site()] != link {
		return
	}
	delete(m.links, link.Site())
	link.history.add(link)
	m.announce()
	if err := link.Err(); errors.Is(err, errStopped) || errors.Is(err, errRedundant) {
		m.log.Debug("link down", "peer", link.Site(), "reason", err)
	} else {
		m.log.Warn("link down", "peer", link.Site(), "reason", err)
	}
}

// learn takes a flooded record.
func (m *Mesh) learn(from *Link, data []byte) error {
	r, err := readRecord(data)
	if err != nil {
		return err
	}
	if r.Instance == from.peer.Instance && r.Site != from.Site() {
		return fmt.Errorf("site %q calls itself %q in its link record", from.Site(), r.Site)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	known := m.records[r.Instance]
	if known != nil {
		// A neighbour speaks for itself, so that no other can lift its bounds.
		direct := m.links[known.Site]
		hearsay := len(known.Bounds) > 0 && direct != nil && direct != from && direct.peer.Instance == r.Instance
		if known == m.own || known.Site != r.Site || hearsay && !maps.EqualFunc(known.Bounds, r.Bounds, Bound.equal) {
			return nil
		}
		if r = r.after(known); r == nil {
			return nil
		}
	}
	m.forgetOrphans(r.learnt)
	if known == nil && len(m.records) >= 2*maxSites {
		return fmt.Errorf("more than %d sites", maxSites)
	}
	m.records[r.Instance] = r
	m.spread(r, from)
	if m.own != nil && !maps.EqualFunc(m.own.Bounds, m.publicBounds(), Bound.equal) {
		m.announce()
	}
	return nil
}

func readRecord(data []byte) (*record, error) {
	if len(data) > maxRecord {
		return nil, fmt.Errorf("an oversized link record, of %d bytes", len(data))
	}
	r := &record{encoded: data, learnt: time.Now()}
	if err := json.Unmarshal(data, r); err != nil {
		return nil, fmt.Errorf("link record: %w", err)
	}
	for _, e := range r.Links {
		if e.Cost < 0 || e.Cost > maxCost {
			return nil, fmt.Errorf("a link record with a cost of %v", e.Cost)
		}
	}
	if r.Instance == "" {
		return nil, errors.New("a link record with no instance")
	}
	return r, checkName(r.Site)
}

func (m *Mesh) forgetOrphans(now time.Time) {
	view := m.Topology()
	maps.DeleteFunc(m.records, func(instance string, r *record) bool {
		return view.Instance(r.Site) != instance && now.Sub(r.learnt) > orphanAge
	})
}

// route publishes a new topology. The caller holds the lock.
func (m *Mesh) route() {
	own := m.own
	if own == nil {
		own = &record{Site: m.Site(), Attributes: m.attributes}
	}
	view := newTopology(own, m.records, m.boundary)
	for site, link := range m.links {
		if holder := view.Instance(site); holder == link.peer.Instance || holder == "" {
			view.links[site] = link
		} else {
			// Two meshes have been joined, and each had a site of this name.
			link.Close(nameTaken(site))
		}
	}
	if old := m.topology.Swap(view); old != nil {
		close(old.changed)
	}
}
