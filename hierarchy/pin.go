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
	// word is the child's branch, unabridged, or otherWord or noneWord.
	word string
	// spans are the branches that give the child its meaning: its own, or for "other" all of its siblings.
	spans region.Set
}

func (s step) token() string { return token(s.Field, s.word) }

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
func (t *Tree) Pins() []string {
	paths := make([]string, len(t.pins))
	for i, p := range t.pins {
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
	p, err := t.readPath(path)
	if err != nil {
		return nil, err
	}
	return a.follow(t, t.layers, append(slices.Clone(t.pins), p))
}

// Unpin returns the tree that follows t once the channel at path is left to the policies again.
func (a Administrator) Unpin(t *Tree, path string) (*Tree, error) {
	i := slices.Index(t.Pins(), path)
	if i < 0 {
		return nil, fmt.Errorf("the channel %q %w", path, ErrNotPinned)
	}
	// Unpinning never adds a distinction, but it can reorder levels into a product that the limits would refuse.
	a.Limits = Limits{Depth: deepest, Channels: manyLeaves}
	return a.follow(t, t.layers, slices.Delete(slices.Clone(t.pins), i, i+1))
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
	n := t.root
	for _, text := range tokens {
		if n != nil && slices.Contains(n.tokens, text) {
			child := slices.Index(n.tokens, text)
			p, n = append(p, n.step(child)), n.children[child]
			continue
		}
		s, err := readToken(text)
		if err != nil {
			return nil, err
		}
		p, n = append(p, s), nil
	}
	return p, nil
}

func readToken(text string) (step, error) {
	fieldText, word, found := strings.Cut(text, "=")
	switch {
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

// beneathPins returns the splits that the pins need, with lower grafted beneath them. The pins begin at one channel.
func (g *grafter) beneathPins(pins []pin, lower *node) (*node, error) {
	pins = slices.DeleteFunc(slices.Clone(pins), func(p pin) bool { return len(p) == 0 })
	if len(pins) == 0 {
		return lower, nil
	}
	spans, closed, err := pinnedBranches(pins)
	if err != nil {
		return nil, err
	}
	axis := pins[0][0].Axis
	if !closed {
		spans = widen(spans, axis, lower)
	}
	byWord := map[string][]pin{}
	for _, p := range pins {
		byWord[p[0].word] = append(byWord[p[0].word], p[1:])
	}
	n := g.divide(axis, spans, lower, func(holds region.Set, beneath *node) *node {
		word := otherWord
		if len(holds) == 0 {
			word = noneWord
		} else if from, to := spans.Overlapping(holds[0]); from < to {
			word = spellBranch(holds[0])
		}
		child, childErr := g.beneathPins(byWord[word], beneath)
		err = cmp.Or(err, childErr)
		return child
	})
	return n, err
}

// pinnedBranches returns the branches that the first steps of the pins need. A pinned "other" closes the split: a new
// branch would take values from it.
func pinnedBranches(pins []pin) (spans region.Set, closed bool, err error) {
	first := pins[0][0]
	for _, p := range pins {
		s := p[0]
		if s.Axis != first.Axis {
			return nil, false, fmt.Errorf("%s cannot lie beside the pinned %s, as a channel splits on one field of one type; "+
				"pin it beneath that channel, or unpin that one", s.token(), first.token())
		}
		for _, span := range s.spans {
			from, to := spans.Overlapping(span)
			if from == to {
				spans = slices.Insert(spans, from, span)
			} else if !spans[from].Same(span) {
				return nil, false, fmt.Errorf("%s overlaps the pinned %s; pin it beneath that channel, or unpin that one",
					s.token(), token(s.Field, spellBranch(spans[from])))
			}
		}
	}
	for _, p := range pins {
		if s := p[0]; s.word == otherWord {
			closed = true
			if len(s.spans) != len(spans) {
				return nil, false, fmt.Errorf("a new branch would take messages from the pinned %s; pin it beneath that channel, "+
					"or unpin that one", s.token())
			}
		}
	}
	return spans, closed, nil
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
