package mesh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Topic is something besides events that can pass between sites.
type Topic string

// The topics that a Bound can open.
const (
	Objects Topic = "objects"
	Market  Topic = "market"
	// Interests is a site's filters on their way to another, and that site's messages on their way back.
	Interests Topic = "interests"

	// unlisted is the topic of what topicsOf does not know. Nothing opens it.
	unlisted Topic = "unlisted"
)

// Topics lists those that a Bound can open.
var Topics = []Topic{Objects, Market, Interests}

// AnySite is the name in a Boundary that stands for every site without an entry.
const AnySite = "*"

// maxBounds leaves room in a record for its links and attributes.
const maxBounds = 96 << 10

// ErrClosed means that a site's boundary keeps a message from its path.
var ErrClosed = errors.New("a site's boundary is closed to it")

// topicsOf says what must be open for a service's messages, or an attribute, to pass. Everything that crosses a link
// has such a name, so a new one reaches no bounded site until it is listed here.
func topicsOf(name string) []Topic {
	switch {
	case ofFeeds(name):
		return nil
	case name == "responders":
		return []Topic{Interests}
	case name == "objects.listens":
		return []Topic{Objects, Interests}
	case name == "objects" || strings.HasPrefix(name, "obj."):
		return []Topic{Objects}
	case strings.HasPrefix(name, "market."):
		return []Topic{Market}
	}
	return []Topic{unlisted}
}

// ofFeeds reports whether a name is one of those that carry events or requests. They go only to a neighbour, and each site on the way
// cuts them down to what Topology.Bound gives.
func ofFeeds(name string) bool {
	return name == "up" || name == "down" || name == "feeds" || name == "feeds.statement" || name == "ask"
}

// A Bound is what one site lets another have: the events that match See, and the topics in Open.
type Bound struct {
	// See is empty in the Bound of another site that has not needed to tell it yet.
	See  string  `json:"see,omitempty"`
	Open []Topic `json:"open,omitempty"`
}

func (b Bound) equal(other Bound) bool { return b.See == other.See && slices.Equal(b.Open, other.Open) }

// Closed lists the topics that it does not open.
func (b Bound) Closed() []Topic {
	return slices.DeleteFunc(slices.Clone(Topics), func(topic Topic) bool { return slices.Contains(b.Open, topic) })
}

// Bounds are all that one site has set, by the name of the site that each holds, wherever that is.
type Bounds map[string]Bound

// Of returns a site's Bound, or false if it may have everything.
func (b Bounds) Of(site string) (Bound, bool) { return entryOf(b, site) }

// Closes reports whether a topic is closed to a site.
func (b Bounds) Closes(site string, topic Topic) bool {
	bound, bounded := b.Of(site)
	return bounded && !slices.Contains(bound.Open, topic)
}

func entryOf[V any](entries map[string]V, site string) (entry V, found bool) {
	if entry, found = entries[site]; !found {
		entry, found = entries[AnySite]
	}
	return entry, found
}

// A Boundary is what this site lets the others have, and owe. It is never changed once it is in use.
type Boundary struct {
	Bounds Bounds
	// Credits holds the most cents that each site may owe. Other sites are not told.
	Credits map[string]int64
}

// Credit returns the most cents that a site may owe, or false if there is no limit.
func (b Boundary) Credit(site string) (int64, bool) { return entryOf(b.Credits, site) }

// Sites lists the names that have an entry, in order.
func (b Boundary) Sites() []string {
	sites := slices.AppendSeq(slices.Collect(maps.Keys(b.Bounds)), maps.Keys(b.Credits))
	slices.Sort(sites)
	return slices.Compact(sites)
}

func (b Boundary) check() error {
	if text, _ := json.Marshal(b.Bounds); len(text) > maxBounds { // strings always encode
		return fmt.Errorf("the links' see filters take %d bytes in all, and the limit is %d; shorten them", len(text), maxBounds)
	}
	return nil
}

// SetBoundary replaces the boundary. The link to a neighbour whose Bound has changed starts again, so that nothing goes
// on under the old one.
func (m *Mesh) SetBoundary(next Boundary) error {
	if err := next.check(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for site, link := range m.links {
		before, _ := m.boundary.Bounds.Of(site)
		if after, _ := next.Bounds.Of(site); !before.equal(after) {
			link.Close(fmt.Errorf("site %s has changed what site %s may have", m.Site(), site))
		}
	}
	m.boundary = next
	m.announce()
	return nil
}

// publicBounds returns the bounds as other sites are told them. Relays need a site's filter to hold it to that, but one
// that is linked to this site alone has no relay, so its filter stays here. The caller holds the lock.
func (m *Mesh) publicBounds() Bounds {
	view, public := m.Topology(), Bounds{}
	for site, bound := range m.boundary.Bounds {
		relayed := slices.ContainsFunc(view.Neighbours(site), func(neighbour string) bool { return neighbour != m.Site() })
		if site != AnySite && !relayed && m.own.Bounds[site].See != bound.See {
			bound.See = ""
		}
		public[site] = bound
	}
	return public
}

// shownTo returns a record without the attributes that its site, or this one, keeps from a neighbour. The caller holds the lock.
func (m *Mesh) shownTo(neighbour string, r *record) *record {
	var withheld []string
	for key := range r.Attributes {
		if slices.ContainsFunc(topicsOf(key), func(topic Topic) bool {
			return r.Bounds.Closes(neighbour, topic) || m.boundary.Bounds.Closes(neighbour, topic)
		}) {
			withheld = append(withheld, key)
		}
	}
	if len(withheld) == 0 {
		return r
	}
	shown := *r
	shown.Attributes, shown.Withheld = maps.Clone(r.Attributes), slices.Concat(withheld, r.Withheld)
	for _, key := range withheld {
		delete(shown.Attributes, key)
	}
	shown.encode()
	return &shown
}

type pathKey struct{}

// Creditworthy says how many cents the site that sent a request may owe, if there is a limit, or why it may owe nothing.
// If ctx is that of the request's handler, it goes by the path that the request took.
func (m *Mesh) Creditworthy(ctx context.Context, site string) (cents int64, limited bool, err error) {
	boundary := m.Topology().Boundary()
	_, named := boundary.Credits[site]
	path, _ := ctx.Value(pathKey{}).([]string)
	if path == nil {
		path = m.Topology().For(Market).Path(site, m.Site())
	}
	for _, on := range path {
		_, bounded := boundary.Bounds.Of(on)
		_, limited := boundary.Credit(on)
		// A site with a limit could otherwise make up others behind it.
		if on == site && bounded && !limited || on != site && on != m.Site() && (bounded || limited) && !named {
			return 0, true, fmt.Errorf("site %s has no credit here; this site's operator can give it some with sites.links.%[1]s.credit", site)
		}
	}
	cents, limited = boundary.Credit(site)
	return cents, limited, nil
}
