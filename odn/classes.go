package odn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

const maxSchemeBytes = 256 << 10

// A scheme is the labels that an authority issues, with what each means.
type scheme struct {
	site      string
	authority string
	labels    map[string]string
}

// parseScheme reads lines such as "example.org/maps/coast: Coastal charts". Blank lines and those that
// start with # are skipped.
func parseScheme(text string) (*scheme, error) {
	s := &scheme{labels: map[string]string{}}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff"))
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(strings.ReplaceAll(line, "\t", " "))
		if line == "" || line[0] == '#' {
			continue
		}
		label, description, _ := strings.Cut(line+" ", ": ")
		label, description = object.CleanLabel(strings.TrimSpace(label)), strings.TrimSpace(description)
		if err := errors.Join(object.CheckLabel(label), object.CheckText("description", description)); err != nil {
			return nil, fmt.Errorf("line %d of the scheme: %w", i+1, err)
		}
		if s.authority == "" {
			s.authority = object.Authority(label)
		}
		if object.Authority(label) != s.authority {
			return nil, fmt.Errorf("line %d of the scheme: %q is not a label of %s; give each authority a scheme of its own", i+1, label, s.authority)
		}
		s.labels[label] = description
	}
	if s.authority == "" {
		return nil, errors.New(`the scheme lists no labels; write one a line, like "example.org/maps: Maps of all kinds"`)
	}
	return s, nil
}

func (a *agent) readScheme(ctx context.Context, listing *object.Listing) (*scheme, error) {
	if listing.Folder || listing.Size() > maxSchemeBytes {
		return nil, fmt.Errorf("a scheme is one text file of at most %d KiB", maxSchemeBytes>>10)
	}
	content := object.NewReader(listing.Chunks, func(ref object.Ref) ([]byte, error) { return a.chunks.Get(ctx, ref) })
	defer content.Close()
	text, err := io.ReadAll(content)
	if err != nil {
		return nil, err
	}
	return parseScheme(string(text))
}

// readSchemes returns the schemes that are whole here and that keep accepts. Any that cannot be read are left out.
func (a *agent) readSchemes(ctx context.Context, keep func(*entry) bool) (schemes []*scheme) {
	a.mu.Lock()
	var versions []*manifest.Signed
	for e := range a.schemes {
		if e.Whole != nil && e.Whole.Kind == manifest.Scheme && keep(e) {
			versions = append(versions, e.Whole)
		}
	}
	a.mu.Unlock()
	for _, m := range versions {
		listing, err := a.listing(ctx, m.Index)
		if err != nil {
			continue
		}
		if s, err := a.readScheme(ctx, listing); err == nil && s.authority == m.Labels[0] {
			s.site = m.Site
			schemes = append(schemes, s)
		}
	}
	return schemes
}

// checkLabels cleans labels that are about to be attached. An authority that has a scheme here has only
// the labels that it lists and their ancestors; any other has whatever labels people use.
func (a *agent) checkLabels(ctx context.Context, labels []string) ([]string, error) {
	if len(labels) > manifest.MaxLabels {
		return nil, wire.Errorf(wire.CodeBadRequest, "an object carries at most %d labels, not %d", manifest.MaxLabels, len(labels))
	}
	for i := range labels {
		label := object.CleanLabel(labels[i])
		if err := object.CheckLabel(label); err != nil {
			return nil, badRequest(err)
		}
		labels[i] = label
		schemes := a.readSchemes(ctx, func(e *entry) bool { return e.Whole.Labels[0] == object.Authority(label) })
		if len(schemes) > 0 && !slices.ContainsFunc(schemes, func(s *scheme) bool { return s.issues(label) }) {
			return nil, wire.Errorf(wire.CodeBadRequest, "the scheme of %s, from site %s, has no label %q; `coppice object labels` lists those it has",
				schemes[0].authority, schemes[0].site, label)
		}
	}
	return labels, nil
}

func (s *scheme) issues(label string) bool {
	for listed := range s.labels {
		if object.Beneath(listed, label) {
			return true
		}
	}
	return false
}

// A classSet gathers labels or authors.
type classSet map[string]*operator.ObjectClass

func (t classSet) class(name, site string) *operator.ObjectClass {
	if t[name] == nil {
		t[name] = &operator.ObjectClass{Name: name}
	}
	if site != "" && !slices.Contains(t[name].Sites, site) {
		t[name].Sites = append(t[name].Sites, site)
		slices.Sort(t[name].Sites)
	}
	return t[name]
}

func (t classSet) list() (classes []operator.ObjectClass, truncated bool) {
	page := node.NewPage[operator.ObjectClass](0, node.ReplyBytes/2)
	for _, name := range slices.Sorted(maps.Keys(t)) {
		page.Add(*t[name])
	}
	return page.Items, len(page.Items) < len(t)
}

// withAncestors lists labels and all above them, once each.
func withAncestors(labels ...string) map[string]bool {
	all := map[string]bool{}
	for _, label := range labels {
		for end := len(label); end > 0; end = strings.LastIndexByte(label[:end], '/') {
			all[label[:end]] = true
		}
	}
	return all
}

func (a *agent) classes(ctx context.Context, caller access.Caller, _ wire.Empty) (reply operator.ObjectClasses, err error) {
	labels, authors := classSet{}, classSet{}
	for _, s := range a.readSchemes(ctx, func(e *entry) bool { return a.visible(caller, e) }) {
		for label, description := range s.labels {
			for above := range withAncestors(label) {
				labels.class(above, s.site)
			}
			labels[label].Description = description
		}
	}
	a.mu.Lock()
	for _, e := range a.entries {
		if e.Latest.Kind != manifest.Document || !a.visible(caller, e) {
			continue
		}
		authors.class(e.Latest.Author, e.id.Site).Objects++
		for label := range withAncestors(slices.Concat(e.Latest.Labels, a.added(e.id, false))...) {
			labels.class(label, "").Objects++
		}
	}
	a.mu.Unlock()
	var manyLabels, manyAuthors bool
	reply.Labels, manyLabels = labels.list()
	reply.Authors, manyAuthors = authors.list()
	reply.Truncated = manyLabels || manyAuthors
	return reply, nil
}
