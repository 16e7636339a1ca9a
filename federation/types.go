package federation

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/filter/protofile"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Each site on a path matches a message for itself, so each needs its Protobuf type. Types do not cross a link, since a peer
// could then decide how this site reads its own publishers. Sites compare them instead, and name what differs.

const (
	// mostTypeBytes leaves room in a site's attributes. A site with more packages says so, and is compared with none.
	mostTypeBytes = 16 << 10
	tooManyTypes  = "many"
	sameTypes     = "give every site the same --proto"
)

// noteTypes returns this site's types for its advert.
func (f *service) noteTypes() string {
	digests := protofile.Digests(f.node.Limits.Types.Files())
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(digests)) {
		entries = append(entries, name+"="+digests[name])
	}
	text := strings.Join(entries, " ")
	if len(text) > mostTypeBytes {
		text = tooManyTypes
	}
	f.types.Store(&text)
	return text
}

func digestsIn(advert string) map[string]string {
	digests := map[string]string{}
	for entry := range strings.FieldsSeq(advert) {
		if name, digest, _ := strings.Cut(entry, "="); name == "" || len(name) < 200 && protoreflect.FullName(name).IsValid() {
			digests[name] = digest
		}
	}
	return digests
}

// A comparison is of this site's types with those of the others, as of one topology. It never changes.
type comparison struct {
	view  *mesh.Topology
	types *string
	// differing has the sites whose types are not this one's.
	differing map[string]difference
}

type difference struct {
	theirs map[string]string
	text   string
}

// compareTypes logs each difference when it appears. It is called within a step.
func (e *engine) compareTypes(view *mesh.Topology) {
	const mostNamed = 3
	last, own := e.compared.Load(), e.types.Load()
	if last != nil && last.view == view && last.types == own {
		return
	}
	next := &comparison{view: view, types: own, differing: map[string]difference{}}
	for _, site := range view.Sites() {
		var advert core.Advert
		if site == e.node.Site || json.Unmarshal(view.Attribute(site, core.AdvertKey), &advert) != nil ||
			advert.Types == *own || advert.Types == tooManyTypes || *own == tooManyTypes {
			continue
		}
		theirs := digestsIn(advert.Types)
		all := protofile.Differences("site "+e.node.Site, digestsIn(*own), "site "+site, theirs)
		if len(all) > mostNamed {
			all = append(all[:mostNamed], fmt.Sprintf("%d more packages differ", len(all)-mostNamed))
		}
		if d := (difference{theirs, strings.Join(all, "; ")}); len(all) > 0 {
			if next.differing[site] = d; last == nil || last.differing[site].text != d.text {
				e.node.Log.Warn("filters on the fields of some Protobuf may miss it across the link; "+sameTypes, "site", site, "reason", d.text)
			}
		}
	}
	e.compared.Store(next)
}

// typeWarnings names the sites that serve an interest, or lie on the way to one that does, and have other types.
func (e *engine) typeWarnings(id string, agreed []wire.Agreed) (warnings []string) {
	c, in := e.compared.Load(), e.node.Interests.Get(id)
	if c == nil || len(c.differing) == 0 || in == nil || !readsPayload(in.Filter) {
		return nil
	}
	for _, terms := range agreed {
		for _, site := range c.view.Path(e.node.Site, terms.Site) {
			warning := c.differing[site].text + ", so the filter may miss such messages across the link; " + sameTypes
			if c.differing[site].text != "" && !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

func readsPayload(f *filter.Filter) bool {
	return slices.ContainsFunc(f.Fields(), func(field filter.Field) bool {
		return field.InPayload() || strings.HasPrefix(field.String(), "$ce.data")
	})
}

// reportUnreadable tells of a gap if the origin has read a message's fields, and this site cannot. The caller holds mu.
func (in *inlet) reportUnreadable(run []batch.Message) {
	const every = 5 * time.Second
	c := in.engine.compared.Load()
	if c == nil || len(c.differing[in.origin].theirs) == 0 || time.Since(in.unreadable) < every {
		return
	}
	for i := range run {
		name := run[i].Header.MediaType().Proto
		if _, theirs := protofile.PackageOf(c.differing[in.origin].theirs, name); !theirs || in.engine.limits.Types.Find(name) != nil {
			continue
		}
		served := make(map[string]bool, len(in.recipients))
		for id := range in.recipients {
			served[id] = true
		}
		in.unreadable = time.Now()
		reason := fmt.Sprintf("site %s sends Protobuf of the type %.200s, which site %s lacks; %s", in.origin, name, in.engine.node.Site, sameTypes)
		in.engine.events.ReportGap(wire.HeaderValue(reason), func(of *interest.Interest) bool { return served[of.ID] && readsPayload(of.Filter) })
		return
	}
}
