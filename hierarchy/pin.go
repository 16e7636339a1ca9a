package hierarchy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/region"
)

// maxPins bounds the pinned channels of one tree.
const maxPins = 1024

// ErrNotPinned is wrapped by the error for unpinning a channel that is not pinned.
var ErrNotPinned = errors.New("is not pinned")

// A pin is a channel whose path and meaning no rewrite may change.
type pin []step

// A step is the way from a channel to one of its children.
type step struct {
	region.Axis
	// word is the child's branch, unabridged, or otherWord, noneWord or anyWord.
	word string
	// spans are the branches that give the child its meaning: its own, or for "other" all of its siblings.
	spans region.Set
}

func (s step) token() string {
	if s.word == anyWord {
		return anyWord
	}
	return token(s.Field, s.word)
}

func (n *node) step(child int) step {
	switch child {
	case n.none():
		return step{n.Axis, noneWord, nil}
	case n.other():
		return step{n.Axis, otherWord, n.spans}
	}
	return step{n.Axis, spellBranch(n.spans[child]), n.holds(child)}
}

func (p pin) path() string {
	path := ""
	for _, s := range p {
		path = joinPath(path, s.token())
	}
	return path
}

// Pins lists the paths of the pinned channels, oldest first.
func (t *Tree) Pins() []string { return pathsOf(t.pins) }

func pathsOf(pins []pin) []string {
	paths := make([]string, len(pins))
	for i, p := range pins {
		paths[i] = p.path()
	}
	return paths
}

// Pin returns the tree that follows t once the channel at path is fixed for good. The channel need not exist yet, as
// tokens describe themselves. It may still split further. If it is already pinned, Pin returns t.
func (a Administrator) Pin(t *Tree, path string) (*Tree, error) {
	if slices.Contains(t.Pins(), path) {
		return t, nil
	}
	if len(t.pins) >= maxPins {
		return nil, fmt.Errorf("another pin would be %w of %d; unpin a channel first", ErrLimit, maxPins)
	}
	m := t.makings
	p, err := a.admit(m, t, path)
	if err != nil {
		return nil, err
	}
	m.pins = append(slices.Clip(m.pins), p)
	return a.follow(t, m)
}

// admit reads a path as a tree means it, and checks that it can lie beside the pins and holds of m.
func (a Administrator) admit(m makings, as *Tree, path string) (pin, error) {
	p, err := as.readPath(path)
	if err != nil {
		return nil, err
	}
	if most := a.Limits.WithDefaults().Depth; len(p) > most && !as.root.has(p) {
		return nil, fmt.Errorf("the channel is %d splits deep, %w of %d; raise reflection.limits.depth", len(p), ErrLimit, most)
	}
	for _, other := range m.pins {
		if err := p.clash(other, "which is pinned"); err != nil {
			return nil, err
		}
	}
	for _, other := range m.holds {
		if err := p.clash(other, "which has a subscriber"); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// clash says why two pins cannot be in one tree, if they cannot. status says why the other is there.
func (p pin) clash(other pin, status string) error {
	for i := range min(len(p), len(other)) {
		s, o := p[i], other[i]
		switch {
		case s.word == anyWord || o.word == anyWord:
			continue
		case s.Axis != o.Axis:
			return fmt.Errorf("%s cannot lie beside %s, %s, as a channel splits on one field of one type", s.token(), o.token(), status)
		case o.word == otherWord && !s.amongBranches(o.spans):
			return fmt.Errorf("%s would take messages from %s, %s", s.token(), o.token(), status)
		case s.word == otherWord && !o.amongBranches(s.spans):
			return fmt.Errorf("%s would lose messages to %s, %s", s.token(), o.token(), status)
		case s.word == o.word:
			continue
		case s.word != otherWord && o.word != otherWord && slices.ContainsFunc(s.spans, o.spans.Overlaps):
			return fmt.Errorf("%s overlaps %s, %s", s.token(), o.token(), status)
		}
		return nil // their ways part
	}
	return nil
}

// amongBranches reports whether each branch that the step needs is one of branches.
func (s step) amongBranches(branches region.Set) bool {
	return !slices.ContainsFunc(s.spans, func(span region.Span) bool {
		from, to := branches.Overlapping(span)
		return from == to || !sameSpan(branches[from], span)
	})
}

func sameSpan(a, b region.Span) bool { return a.Same(b) }

// Unpin returns the tree that follows t once the channel at path is left to the policies again.
func (a Administrator) Unpin(t *Tree, path string) (*Tree, error) {
	i := slices.Index(t.Pins(), path)
	if i < 0 {
		return nil, fmt.Errorf("the channel %q %w", path, ErrNotPinned)
	}
	m := t.makings
	m.pins = slices.Delete(slices.Clone(m.pins), i, i+1)
	return a.follow(t, m)
}

// readPath follows a path through the tree as far as it goes, and reads the rest from the tokens alone.
func (t *Tree) readPath(path string) (pin, error) {
	if path == "" {
		return pin{}, nil
	}
	tokens := strings.Split(path, ".")
	if len(tokens) > deepest {
		return nil, fmt.Errorf("the path has %d tokens, %w of %d", len(tokens), ErrLimit, deepest)
	}
	var p pin
	level := []*node{t.root}
	for _, text := range tokens {
		var next []*node
		var s step
		for _, n := range level {
			if n == nil {
				continue
			}
			if text == anyWord {
				s, next = step{Axis: n.Axis, word: anyWord}, append(next, n.children...)
			} else if child := findToken(n.tokens, text); child >= 0 {
				s, next = n.step(child), append(next, n.children[child])
			}
		}
		if len(next) == 0 {
			var err error
			if s, err = readToken(text); err != nil {
				return nil, err
			}
		}
		p, level = append(p, s), distinct(next)
	}
	return p, nil
}

func readToken(text string) (step, error) {
	fieldText, word, found := strings.Cut(text, "=")
	switch {
	case text == anyWord:
		return step{}, errors.New("the tree has no split where the * is")
	case !found:
		return step{}, fmt.Errorf("%q is not a channel's token, which looks like country=IE or weight=lt10", text)
	case word == otherWord || word == noneWord || strings.Contains(text, abridged):
		return step{}, fmt.Errorf("the tree has no %s there, and the token does not say what it would hold", text)
	}
	field, err := readField(fieldText)
	if err != nil {
		return step{}, fmt.Errorf("token %s: %w", text, err)
	}
	if want := spellField(field); want != fieldText {
		return step{}, fmt.Errorf("token %s: the field is spelled %s in a subject", text, want)
	}
	kind, span, err := readBranch(word)
	if err != nil {
		return step{}, fmt.Errorf("token %s: %w", text, err)
	}
	return step{region.Axis{Field: field, Kind: kind}, word, region.Set{span}}, nil
}

// findPinned works out which leaves lie beneath a pin.
func (t *Tree) findPinned() {
	var runs []leafRun
	for _, path := range t.Pins() {
		if channel, found := t.Channel(path); found {
			from, to := channel.Leaves()
			runs = append(runs, leafRun{from, to})
		}
	}
	slices.SortFunc(runs, func(a, b leafRun) int { return cmp.Or(a.from-b.from, b.to-a.to) })
	for _, run := range runs {
		if last := len(t.pinned) - 1; last < 0 || t.pinned[last].to <= run.from {
			t.pinned = append(t.pinned, run)
		}
	}
}
