package odn

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
	"github.com/coppice-mq/coppice/odn/internal/routing"
)

// The attributes of a site's link record: its advert, and the filters of its interests in the objects space. Those are
// apart, since a boundary may let only the advert through.
const (
	advertKey  = "objects"
	listensKey = "objects.listens"
)

// An advert is what a site tells all others, and all that they need to route its objects.
type advert struct {
	Key string `json:"key,omitempty"`
	// Objects and Meta are what it follows, whole and for descriptions only.
	Objects []manifest.Selector `json:"objects,omitempty"`
	Meta    []manifest.Selector `json:"meta,omitempty"`
	// Produces names the groups, of those that anyone follows, that it has objects in.
	Produces []string `json:"produces,omitempty"`
	// Labels names the sites whose objects it has labelled.
	Labels []string `json:"labels,omitempty"`
	// Listens holds filters that take in its interests in the objects space. Those under listensKey take their place.
	Listens     []string                 `json:"listens,omitempty"`
	Domain      string                   `json:"domain,omitempty"`
	DomainCosts map[string]time.Duration `json:"domain_costs,omitempty"`
	Links       map[string]LinkConfig    `json:"links,omitempty"`

	raw, rawListens []byte
	rules           map[string]linkRule
	listens         []*filter.Filter
}

// readAdvert reads and compiles an advert. With an error it returns one that asks for nothing.
func readAdvert(raw, listens []byte) (*advert, error) {
	ad := &advert{raw: raw, rawListens: listens}
	if len(raw) == 0 {
		return ad, nil
	}
	problems := []error{json.Unmarshal(raw, ad)}
	if listens != nil && len(ad.Listens) > 0 {
		problems = append(problems, json.Unmarshal(listens, &ad.Listens))
	}
	if ad.Key != "" {
		problems = append(problems, checkKey(ad.Key))
	}
	if len(ad.Objects)+len(ad.Meta) > maxFollows || len(ad.Listens) > maxListens {
		problems = append(problems, errors.New("it asks for too much"))
	}
	problems = append(problems, ad.compileRules())
	for _, source := range ad.Listens {
		f, err := filter.Parse(source)
		if err != nil {
			// That site's limits are wider than ours. It sorts what it is sent in any case.
			f, _ = filter.Parse("true")
		}
		ad.listens = append(ad.listens, f)
	}
	if err := errors.Join(problems...); err != nil {
		return &advert{raw: raw, rawListens: listens}, err
	}
	return ad, nil
}

func (ad *advert) compileRules() (err error) {
	ad.rules = map[string]linkRule{}
	for site, link := range ad.Links {
		if ad.rules[site], err = link.compile(); err != nil {
			return fmt.Errorf("objects.links.%s: %w", site, err)
		}
	}
	return nil
}

func (ad *advert) follows() []manifest.Selector { return slices.Concat(ad.Objects, ad.Meta) }

// tags says what the site does in a group. It consumes one that lies within something that it follows.
func (ad *advert) tags(group manifest.Selector, key string) (tags routing.Tags) {
	covers := func(s manifest.Selector) bool { return s.Covers(group) }
	if slices.ContainsFunc(ad.Objects, covers) {
		tags = routing.Objects
	} else if slices.ContainsFunc(ad.Meta, covers) {
		tags = routing.Meta
	}
	if slices.Contains(ad.Produces, key) {
		tags |= routing.Produces
	}
	return tags
}

// rule returns the site's rule for its link to a neighbour.
func (ad *advert) rule(neighbour string) linkRule {
	if rule, ok := ad.rules[neighbour]; ok {
		return rule
	}
	return ad.rules["*"]
}

// advertise tells the other sites how things now stand here. a.mu is held.
func (a *agent) advertise(listens []string) {
	ad := advert{
		Key: a.keyOf(a.site).Key, Labels: slices.Sorted(maps.Keys(a.plan.labelled)),
		Domain: a.config.Domain, DomainCosts: a.config.DomainCosts, Links: a.config.Links,
	}
	ad.Objects, ad.Meta = selectorsOf(a.follows)
	for group, produced := range a.plan.produces {
		if produced {
			ad.Produces = append(ad.Produces, group.Key())
		}
	}
	slices.Sort(ad.Produces)
	var filters []byte
	if len(listens) > 0 {
		ad.Listens = []string{"true"}
		filters, _ = json.Marshal(listens) // strings always encode
	}
	raw, err := json.Marshal(ad)
	if err == nil {
		err = errors.Join(a.mesh.SetAttribute(listensKey, filters), a.mesh.SetAttribute(advertKey, raw))
	}
	if err != nil {
		a.complain("advert", "other sites cannot be told what this one follows and produces: %v", err)
	} else {
		delete(a.problems, "advert")
	}
}
