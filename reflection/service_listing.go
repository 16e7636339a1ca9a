package reflection

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A detail says which channels a listing has. Each is a part of the one before.
type detail int

const (
	everything detail = iota
	// busy has each distinct split once, and wherever else there is traffic or a pin.
	busy
	// distinct has each distinct split once, and the pins.
	distinct
)

// A listing is a tree with its figures, ready to be walked.
type listing struct {
	space wire.Space
	tree  *hierarchy.Tree
	pins  []string
	name  func(hierarchy.Channel) (field, branch Word)
	// leaves are those with traffic, in order, and totals[i] sums up the first i of them.
	leaves []int
	totals []load
	covers *coverTrie
	// bounded hides every channel that the figures do not reach.
	bounded bool

	detail   detail
	shown    map[string]bool
	channels *node.Page[client.Channel]
	partial  bool
}

type load struct {
	flow
	share float64
}

func (s *service) tree(_ context.Context, caller access.Caller, request client.TreeRequest) (client.Tree, error) {
	sp, err := s.space(wire.Space(request.Space))
	if err != nil {
		return client.Tree{}, err
	}
	sp.drawSoon()
	l := sp.list(caller.Bound)
	path := sp.pathOf(request.Beneath)
	top, found := l.tree.Channel(path)
	if !found || l.bounded && path != "" && l.loadOf(top) == (load{}) {
		return client.Tree{}, wire.Errorf(wire.CodeNotFound, "there is no channel %s; `coppice tree` lists them", sp.subject(wire.Clip(path, 200)))
	}
	first := everything
	if request.Brief {
		first = busy
	}
	for l.detail = first; l.detail <= distinct; l.detail++ {
		l.shown, l.channels, l.partial = map[string]bool{}, node.NewPage[client.Channel](0, node.ReplyBytes), false
		l.walk(top, l.covers.at(path), true)
		if !l.channels.Full() {
			break
		}
	}
	tree := client.Tree{Space: client.Space(sp.name), Version: l.tree.Version(), Leaves: l.tree.Leaves(), Channels: l.channels.Items, Partial: l.partial}
	if l.bounded {
		tree.Leaves, tree.Partial = len(l.leaves), true
	} else {
		tree.Policies = sp.policies(caller)
	}
	return tree, nil
}

// list gathers the figures that a caller with the given bound, or none, may see.
//
// Tokens come from other people's interests and from all the traffic. So a bounded caller sees only the leaves that lie
// wholly within its bound and have had messages: each token then describes a message that it may read.
func (sp *space) list(bound *filter.Filter) *listing {
	view := sp.view()
	l := &listing{space: sp.name, tree: view.Tree, name: sp.settings.Load().vocabulary.Namer(), covers: &coverTrie{}, bounded: bound != nil}
	loads := map[int]load{}
	for leaf, f := range sp.flows(l.tree.Version()) {
		loads[leaf] = load{flow: f}
	}
	samples, locate, total := within(bound, view.Samples), l.tree.Locator(sp.node.Limits), 0.0
	for _, sample := range samples {
		total += sample.Weight
	}
	for _, sample := range samples {
		if leaf, err := locate(sample.Message); err == nil {
			loads[leaf] = load{loads[leaf].flow, loads[leaf].share + sample.Weight/total}
		}
	}
	if l.bounded {
		maps.DeleteFunc(loads, func(leaf int, _ load) bool {
			channel, _ := l.tree.Channel(l.tree.Path(leaf))
			return !channel.Within(bound)
		})
	} else {
		l.pins = l.tree.Pins()
		for _, in := range view.Interests {
			paths, _ := l.tree.Cover(in.Filter)
			for _, path := range paths {
				l.covers.add(path, in.Subscribers)
			}
		}
	}
	l.leaves, l.totals = slices.Sorted(maps.Keys(loads)), []load{{}}
	for i, leaf := range l.leaves {
		sum, next := l.totals[i], loads[leaf]
		l.totals = append(l.totals, load{flow{sum.Messages + next.Messages, sum.Rate + next.Rate}, sum.share + next.share})
	}
	return l
}

func (l *listing) loadOf(c hierarchy.Channel) load {
	from, to := c.Leaves()
	from, _ = slices.BinarySearch(l.leaves, from)
	to, _ = slices.BinarySearch(l.leaves, to)
	all, before := l.totals[to], l.totals[from]
	return load{flow{all.Messages - before.Messages, all.Rate - before.Rate}, all.share - before.share}
}

// walk lists a channel, which the given patterns of covers match, and those beneath it.
func (l *listing) walk(c hierarchy.Channel, covers []*coverTrie, inFull bool) {
	entry := l.describe(c, covers)
	if !l.channels.Add(entry) {
		l.partial = true
		return
	}
	inFull = !l.bounded && (l.detail == everything || inFull && !l.shown[c.Shape()])
	l.shown[c.Shape()] = l.shown[c.Shape()] || inFull
	for _, child := range c.Children() {
		hasTraffic := (l.detail <= busy || l.bounded) && l.loadOf(child) != load{}
		if l.channels.Full() || !inFull && !hasTraffic && !l.leadsToPin(child.Path()) {
			l.partial = true
			continue
		}
		l.walk(child, follow(covers, lastToken(child.Path())), inFull)
	}
}

func (l *listing) leadsToPin(path string) bool {
	return slices.ContainsFunc(l.pins, func(pin string) bool {
		return strings.HasPrefix(pin, path) && (len(pin) == len(path) || pin[len(path)] == '.')
	})
}

func (l *listing) describe(c hierarchy.Channel, covers []*coverTrie) client.Channel {
	path, figures := c.Path(), l.loadOf(c)
	entry := client.Channel{
		Subject: subjectOf(l.space, path), Token: lastToken(path), Filter: wire.Clip(c.Filter(), 400), Leaf: c.Shape() == "",
		Pinned: slices.Contains(l.pins, path), Messages: figures.Messages, Rate: round(figures.Rate, 100), Share: round(figures.share, 1e4),
	}
	if path != "" {
		entry.Depth = strings.Count(path, ".") + 1
	}
	if field, branch := l.name(c); field.Name != "" || branch.Name != "" {
		fieldText, branchText, _ := strings.Cut(entry.Token, "=")
		entry.Name = cmp.Or(field.Name, fieldText) + "=" + cmp.Or(branch.Name, branchText)
		entry.Description = cmp.Or(branch.Description, field.Description)
	}
	for _, cover := range covers {
		entry.Subscribers += cover.subscribers
	}
	return entry
}

func round(x, parts float64) float64 { return float64(int64(x*parts+0.5)) / parts }

// A coverTrie counts the subscribers of each pattern that is in some cover.
type coverTrie struct {
	subscribers int
	next        map[string]*coverTrie
}

func (t *coverTrie) add(pattern string, subscribers int) {
	for token := range strings.FieldsFuncSeq(pattern, isDot) {
		if t.next == nil {
			t.next = map[string]*coverTrie{}
		}
		if t.next[token] == nil {
			t.next[token] = &coverTrie{}
		}
		t = t.next[token]
	}
	t.subscribers += subscribers
}

// at returns the patterns that match a path.
func (t *coverTrie) at(path string) []*coverTrie {
	matching := []*coverTrie{t}
	for token := range strings.FieldsFuncSeq(path, isDot) {
		matching = follow(matching, token)
	}
	return matching
}

func follow(matching []*coverTrie, token string) (next []*coverTrie) {
	for _, t := range matching {
		for _, child := range []*coverTrie{t.next[token], t.next["*"]} {
			if child != nil {
				next = append(next, child)
			}
		}
	}
	return next
}

func isDot(r rune) bool { return r == '.' }
