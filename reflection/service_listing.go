package reflection

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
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

const (
	// listingEffort bounds the children that one pass over the tree looks at.
	listingEffort = 1 << 19
	// countingTime bounds the search for the covers that a listing counts.
	countingTime = 500 * time.Millisecond
)

// A listing is a tree with its figures, ready to be walked.
type listing struct {
	space wire.Space
	tree  *hierarchy.Tree
	sight *sight
	// pins are the pinned paths, and fixed the paths on the way to a pin or a hold.
	pins, fixed map[string]bool
	name        func(hierarchy.Channel) (field, branch Word)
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
	effort   int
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
	l, err := sp.list(caller)
	if err != nil {
		return client.Tree{}, err
	}
	tree := client.Tree{Space: client.Space(sp.name), Version: l.tree.Version(), Leaves: l.tree.Leaves(), Channels: []client.Channel{}}
	if l.bounded {
		tree.Leaves = len(l.leaves)
	} else {
		tree.Policies = sp.policies(caller)
	}
	beneath := wire.Clip(request.Beneath, wire.MaxSubject)
	name, onlyNamed := strings.CutPrefix(strings.TrimSuffix(beneath, ".>")+".", wire.NamedPrefix)
	path := sp.locate(l.tree, beneath)
	top, holds, found := l.sight.find(l.tree, path)
	found = found && !onlyNamed && (!l.bounded || path == "" || l.loadOf(top) != load{})
	room := node.ReplyBytes
	if found {
		room = node.SectionBytes
	}
	if sp.names != nil {
		tree.Named, tree.Partial = s.listNamed(caller, strings.TrimSuffix(name, "."), room)
	}
	if !found && len(tree.Named) == 0 {
		return client.Tree{}, wire.Errorf(wire.CodeNotFound, "there is no channel %s; `coppice tree` lists them", wire.Clip(beneath, 200))
	}
	if !found {
		return tree, nil
	}
	if room = node.ReplyBytes; len(tree.Named) > 0 {
		room -= node.SectionBytes
	}
	first := everything
	if request.Brief {
		first = busy
	}
	for l.detail = first; l.detail <= distinct; l.detail++ {
		l.shown, l.channels, l.partial, l.effort = map[string]bool{}, node.NewPage[client.Channel](0, room), false, 0
		l.walk(top, holds, l.covers.at(path), true)
		if !l.spent() {
			break
		}
	}
	tree.Channels, tree.Partial = l.channels.Items, tree.Partial || l.partial || l.bounded
	return tree, nil
}

// list gathers the figures that a caller may see. A bounded one sees only the leaves that lie wholly within its bound
// and have had messages: each token then describes a message that it may read.
func (sp *space) list(caller access.Caller) (*listing, error) {
	tree, err := sp.treeFor(caller)
	if err != nil {
		return nil, err
	}
	view, bound := sp.view(), caller.Bound
	l := &listing{
		space: sp.name, tree: tree, sight: newSight(caller, view.Interests), name: sp.settings.Load().vocabulary.Namer(),
		covers: &coverTrie{}, bounded: bound != nil,
	}
	loads := map[int]load{}
	for leaf, f := range sp.flows(tree.Version()) {
		loads[leaf] = load{flow: f}
	}
	samples, locate, total := within(bound, view.Samples), tree.Locator(sp.node.Limits), 0.0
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
			channel, _ := tree.Channel(tree.Path(leaf))
			return !channel.Within(bound)
		})
	} else {
		l.pins, l.fixed = setOf(tree.Pins()), map[string]bool{}
		for _, path := range slices.Concat(tree.Pins(), tree.Holds()) {
			for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '.') {
				l.fixed[path[:end]] = true
			}
		}
		l.countSubscribers(sp, view.Interests)
	}
	l.leaves, l.totals = slices.Sorted(maps.Keys(loads)), []load{{}}
	for i, leaf := range l.leaves {
		sum, next := l.totals[i], loads[leaf]
		l.totals = append(l.totals, load{flow{sum.Messages + next.Messages, sum.Rate + next.Rate}, sum.share + next.share})
	}
	return l, nil
}

// countSubscribers counts the plain subscribers, and the interests that the caller may know of.
func (l *listing) countSubscribers(sp *space, interests []Interest) {
	began := time.Now()
	for _, in := range interests {
		if l.sight.Owns(in.owner) && time.Since(began) < countingTime {
			for _, path := range l.tree.OfferedPaths(in.Filter) {
				l.covers.add(path).subscribers += in.Subscribers
			}
		}
	}
	for subject, listeners := range sp.plainOnTree() {
		path, _ := wire.ChannelPath(sp.name, subject)
		l.covers.add(l.tree.Respell(path)).plain += listeners.Subscribers
	}
}

func (l *listing) loadOf(c hierarchy.Channel) load {
	from, to := c.Leaves()
	from, _ = slices.BinarySearch(l.leaves, from)
	to, _ = slices.BinarySearch(l.leaves, to)
	all, before := l.totals[to], l.totals[from]
	return load{flow{all.Messages - before.Messages, all.Rate - before.Rate}, all.share - before.share}
}

func (l *listing) spent() bool { return l.channels.Full() || l.effort > listingEffort }

// walk lists a channel, which the given patterns of covers match, and those beneath it.
func (l *listing) walk(c hierarchy.Channel, holds string, covers []*coverTrie, inFull bool) {
	if !l.channels.Add(l.describe(c, holds, covers)) {
		l.partial = true
		return
	}
	inFull = !l.bounded && (l.detail == everything || inFull && !l.shown[c.Shape()])
	l.shown[c.Shape()] = l.shown[c.Shape()] || inFull
	for _, child := range c.Children() {
		l.effort++
		hasTraffic := (l.detail <= busy || l.bounded) && l.loadOf(child) != load{}
		if l.spent() || !inFull && !hasTraffic && !l.fixed[child.Path()] || !l.sight.sees(child) {
			l.partial = true
			continue
		}
		l.walk(child, l.sight.filter(c, child, holds), follow(covers, lastToken(child.Path())), inFull)
	}
}

func (l *listing) describe(c hierarchy.Channel, holds string, covers []*coverTrie) client.Channel {
	path, figures := c.Path(), l.loadOf(c)
	entry := client.Channel{
		Subject: subjectOf(l.space, path), Token: lastToken(path), Filter: holds, Leaf: c.Shape() == "",
		Pinned: l.pins[path], Private: c.Private(), Messages: figures.Messages, Rate: round(figures.Rate, 100), Share: round(figures.share, 1e4),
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
		entry.Subscribers, entry.Plain = entry.Subscribers+cover.subscribers+cover.plain, entry.Plain+cover.plain
	}
	return entry
}

func round(x, parts float64) float64 { return math.Round(x*parts) / parts }

// A coverTrie counts the subscribers of each pattern: through a cover, and plain.
type coverTrie struct {
	subscribers, plain int
	next               map[string]*coverTrie
}

func (t *coverTrie) add(pattern string) *coverTrie {
	for token := range strings.FieldsFuncSeq(pattern, isDot) {
		if t.next == nil {
			t.next = map[string]*coverTrie{}
		}
		if t.next[token] == nil {
			t.next[token] = &coverTrie{}
		}
		t = t.next[token]
	}
	return t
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
