package odn

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
	"github.com/coppice-mq/coppice/odn/internal/routing"
)

// flapHold is how long a site that drops out of reach keeps its place in the chains.
const flapHold = 3 * time.Second

// A plan is the routing as it stands.
type plan struct {
	view    routing.View
	adverts map[string]*advert
	groups  []group
	// produces says, for each group, whether this site has objects in it.
	produces map[manifest.Selector]bool
	// labelled holds the sites whose objects this one has labelled.
	labelled map[string]bool
	// chains holds those of objects, by the groups that they are in.
	chains map[string]routing.Chain
	// generation changes when all that other sites offer must be looked at again.
	generation int
}

// A group is something that a site follows, with its members and its chain.
type group struct {
	manifest.Selector
	tags  map[string]routing.Tags
	chain routing.Chain
}

func (p *plan) advert(site string) *advert { return cmp.Or(p.adverts[site], &advert{}) }

// steer keeps the plan, the advert and the listings of neighbours current.
func (a *agent) steer() {
	damper := routing.Damper{Hold: flapHold}
	listeners, stopWatching := a.watchListeners()
	defer stopWatching()
	syncers := map[string]*syncer{}
	var last *mesh.Topology
	for {
		topology := a.topology()
		view := damper.Observe(time.Now(), topology.Sites(), func(from, to string) (float64, bool) {
			cost, ok := topology.Cost(from, to)
			return milliseconds(cost), ok
		})
		listens := listeners.filters()

		a.mu.Lock()
		a.readAdverts(topology, view)
		a.learnClosures()
		a.route()
		a.advertise(listens)
		a.keepSyncing(syncers, a.neighbours())
		a.kickAll(func(*pending) bool { return true })
		if topology != last {
			last = topology
			loop.Ring(a.report)
		}
		a.mu.Unlock()

		var expired <-chan time.Time
		if !view.Expires.IsZero() {
			expired = time.After(time.Until(view.Expires))
		}
		select {
		case <-topology.Changed():
		case <-a.replan:
		case <-expired:
		case <-a.ctx.Done():
			return
		}
	}
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// readAdverts takes those of the sites in reach, and keeps those of sites that have only just left.
func (a *agent) readAdverts(topology *mesh.Topology, view routing.View) {
	adverts := map[string]*advert{}
	for _, site := range view.Members {
		ad, raw, listens := a.plan.advert(site), topology.Attribute(site, advertKey), topology.Attribute(site, listensKey)
		if topology.Instance(site) != "" && (!bytes.Equal(raw, ad.raw) || !bytes.Equal(listens, ad.rawListens)) {
			var err error
			ad, err = readAdvert(raw, listens)
			delete(a.problems, "advert/"+site)
			if err != nil {
				a.complain("advert/"+site, "what site %s says it follows cannot be read, so it is left out: %v", site, err)
			}
		}
		adverts[site] = ad
		if site != a.site {
			a.learnKey(site, ad.Key)
		}
	}
	a.plan.view, a.plan.adverts = view, adverts
	// Others must learn this site's key before anyone could claim to speak for it.
	if len(view.Members) > 1 {
		if _, err := a.signingKey(); err != nil {
			a.log.Warn("could not store the site's signing key", "error", err)
		}
	}
}

// route computes the chain of every group that any site follows.
func (a *agent) route() {
	produces := map[manifest.Selector]bool{}
	for _, ad := range a.plan.adverts {
		for _, s := range ad.follows() {
			produced, known := a.plan.produces[s]
			if _, done := produces[s]; !done {
				produces[s] = produced || !known && a.producesIn(s)
			}
		}
	}
	a.plan.produces, a.plan.groups, a.plan.chains = produces, nil, map[string]routing.Chain{}
	for s := range produces {
		g, key := group{Selector: s, tags: map[string]routing.Tags{}}, s.Key()
		for site, ad := range a.plan.adverts {
			if tags := ad.tags(s, key); tags != 0 {
				g.tags[site] = tags
			}
		}
		g.chain = a.plan.chain(g.tags)
		a.plan.groups = append(a.plan.groups, g)
	}
	slices.SortFunc(a.plan.groups, func(x, y group) int { return strings.Compare(x.String(), y.String()) })
}

func (a *agent) producesIn(s manifest.Selector) bool {
	for _, e := range a.entries {
		if e.id.Site == a.site && a.concerns(e, s) {
			return true
		}
	}
	return false
}

// noteProduced has the advert changed if one of the site's own objects is its first in some group.
func (a *agent) noteProduced(e *entry) {
	for s, produced := range a.plan.produces {
		if !produced && a.concerns(e, s) {
			a.plan.produces[s] = true
			loop.Ring(a.replan)
		}
	}
	if e.id.About != "" && !a.plan.labelled[e.id.About] {
		a.plan.labelled[e.id.About] = true
		loop.Ring(a.replan)
	}
}

// chain routes a group. With no producer in reach its consumers all count as producers, so that they
// still share what they hold.
func (p *plan) chain(tags map[string]routing.Tags) routing.Chain {
	standIn := routing.Produces
	for _, t := range tags {
		standIn &^= t
	}
	g := routing.Group{Cost: p.view.Cost, DomainCost: p.domainCost}
	for site, t := range tags {
		g.Members = append(g.Members, routing.Member{ID: site, Tags: t | standIn, Domain: p.advert(site).Domain})
	}
	return routing.Route(g)
}

// domainCost is the highest cost that any site of either domain gives for the other.
func (p *plan) domainCost(from, to string) (float64, bool) {
	var cost time.Duration
	for _, ad := range p.adverts {
		switch ad.Domain {
		case from:
			cost = max(cost, ad.DomainCosts[to])
		case to:
			cost = max(cost, ad.DomainCosts[from])
		}
	}
	return milliseconds(cost), cost > 0
}

// neighbours are the sites to ask what is new: those next to this one in a chain, and those that have
// labelled its objects. Descriptions are asked for against the flow too, which costs little and lets
// what a lost producer left at one member reach the rest.
func (a *agent) neighbours() map[string]bool {
	neighbours := map[string]bool{}
	for _, g := range a.plan.groups {
		for _, e := range g.chain.Edges {
			if e.From == a.site || e.To == a.site {
				neighbours[e.From], neighbours[e.To] = true, true
			}
		}
	}
	for site, ad := range a.plan.adverts {
		// A chain may lead through a site that a producer keeps its objects from.
		choosy := len(ad.Produces) > 0 && slices.ContainsFunc(a.plan.view.Members, func(other string) bool { return a.keeps(site, other) })
		if slices.Contains(ad.Labels, a.site) || choosy && len(a.follows) > 0 {
			neighbours[site] = true
		}
	}
	delete(neighbours, a.site)
	return neighbours
}

// suppliers lists where to ask for an entry's content, best first. The first few, as many as upstream
// says, are the way that it comes from its home.
//
// That way is the chain of all the object's groups taken as one, so that it crosses a link once even
// when the sites beyond follow it by different labels.
func (a *agent) suppliers(e *entry) (sites []string, upstream int) {
	tags := map[string]routing.Tags{}
	var key strings.Builder
	for _, g := range a.plan.groups {
		if a.picks(g.Selector, e) {
			key.WriteString(g.Key())
			for site, t := range g.tags {
				tags[site] |= t
			}
		}
	}
	chain, known := a.plan.chains[key.String()]
	if !known {
		if len(a.plan.chains) >= maxFollows {
			clear(a.plan.chains)
		}
		chain = a.plan.chain(tags)
		a.plan.chains[key.String()] = chain
	}
	sites = slices.DeleteFunc(slices.Clone(chain.Suppliers(e.id.Site, a.site)), func(site string) bool { return a.keeps(e.id.Site, site) })
	upstream = len(sites)

	others := slices.DeleteFunc(slices.Sorted(maps.Keys(a.plan.adverts)), func(site string) bool {
		return site == a.site || slices.Contains(sites, site) || site != e.id.Site && tags[site]&routing.Objects == 0
	})
	slices.SortStableFunc(others, func(x, y string) int {
		toX, _ := a.plan.view.Cost(a.site, x)
		toY, _ := a.plan.view.Cost(a.site, y)
		return cmp.Compare(toX, toY)
	})
	return append(sites, others...), upstream
}
