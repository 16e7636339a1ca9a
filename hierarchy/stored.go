package hierarchy

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
)

// storedFormat is the version of the stored form.
const storedFormat = 1

// A storedTree holds the pins and each policy's part, from which the channels follow. Fields and branches are spelled as
// in tokens, but never abridged, which keeps every number exact and every string intact.
type storedTree struct {
	Format  int            `json:"format"`
	Version uint64         `json:"version"`
	Splits  []storedSplit  `json:"splits,omitempty"`
	Parts   []storedPart   `json:"parts,omitempty"`
	Shoots  []storedPart   `json:"shoots,omitempty"`
	Pins    [][]storedStep `json:"pins,omitempty"`
	Holds   [][]storedStep `json:"holds,omitempty"`
	Veil    Veil           `json:"veil,omitzero"`
}

type storedPart struct {
	Policy string `json:"policy"`
	Root   int    `json:"root"`
	// Path is that of a shoot's leaf.
	Path string `json:"path,omitempty"`
}

type storedBranches struct {
	Field    string   `json:"field"`
	Kind     string   `json:"kind"`
	Branches []string `json:"branches,omitempty"`
}

type storedSplit struct {
	storedBranches
	// Children number earlier splits from 1, with 0 for a leaf. There is one if all share it. Otherwise there is one for
	// each branch, then one for "other" and one for "none".
	Children []int `json:"children"`
}

type storedStep struct {
	storedBranches
	Child string `json:"child"`
}

var storedKinds = map[string]filter.Kind{"string": filter.String, "number": filter.Number, "boolean": filter.Bool}

// MarshalJSON returns the stored form of the tree.
func (t *Tree) MarshalJSON() ([]byte, error) {
	stored := storedTree{Format: storedFormat, Version: t.version, Pins: storePins(t.pins), Holds: storePins(t.holds), Veil: t.veil}
	numbers, seen := map[*node]int{}, map[*node]bool{}
	store := func(l layer, path string) storedPart {
		l.root.walk(seen, func(n *node) {
			children := make([]int, len(n.spans)+2)
			for i := range children {
				children[i] = numbers[n.children[min(i, n.none())]]
			}
			if n.shared {
				children = children[:1]
			}
			stored.Splits = append(stored.Splits, storedSplit{storeBranches(n.Axis, n.spans), children})
			numbers[n] = len(stored.Splits)
		})
		return storedPart{l.policy, numbers[l.root], path}
	}
	for _, l := range t.layers {
		part := store(l, "")
		stored.Parts = append(stored.Parts, part)
	}
	for _, s := range t.shoots {
		part := store(s.layer, s.path)
		stored.Shoots = append(stored.Shoots, part)
	}
	return json.Marshal(stored)
}

func storePins(pins []pin) (stored [][]storedStep) {
	for _, p := range pins {
		steps := make([]storedStep, len(p))
		for i, s := range p {
			steps[i] = storedStep{storeBranches(s.Axis, s.spans), s.word}
		}
		stored = append(stored, steps)
	}
	return stored
}

func storeBranches(axis region.Axis, spans region.Set) storedBranches {
	stored := storedBranches{Field: spellField(axis.Field)}
	for name, kind := range storedKinds {
		if kind == axis.Kind {
			stored.Kind = name
		}
	}
	for _, span := range spans {
		stored.Branches = append(stored.Branches, spellBranch(span))
	}
	return stored
}

// Load reads the stored form of a tree, and checks it as it would a plan.
func Load(data []byte) (*Tree, error) {
	var stored storedTree
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("read the stored tree: %w", err)
	}
	if stored.Format != storedFormat {
		return nil, fmt.Errorf("the stored tree has format %d and this release reads %d; run the release that wrote it", stored.Format, storedFormat)
	}
	t, err := stored.tree()
	if err != nil {
		return nil, fmt.Errorf("the stored tree is damaged: %w", err)
	}
	return t, nil
}

func (s storedTree) tree() (*Tree, error) {
	splits := []*Split{nil}
	for _, stored := range s.Splits {
		split, err := stored.split(splits)
		if err != nil {
			return nil, err
		}
		splits = append(splits, split)
	}
	m := makings{veil: s.Veil}
	for i, part := range slices.Concat(s.Parts, s.Shoots) {
		if part.Root < 1 || part.Root >= len(splits) {
			return nil, fmt.Errorf("the part of %q has no split", part.Policy)
		}
		root, err := newBuilder().compile(splits[part.Root], 0)
		if err != nil {
			return nil, err
		}
		if i < len(s.Parts) {
			m.layers = append(m.layers, layer{part.Policy, root})
		} else {
			m.shoots = append(m.shoots, shoot{layer{part.Policy, root}, part.Path})
		}
	}
	pins := make([]pin, len(s.Pins)+len(s.Holds))
	for i, steps := range slices.Concat(s.Pins, s.Holds) {
		for _, stored := range steps {
			axis, spans, err := stored.read()
			if err != nil {
				return nil, err
			}
			pins[i] = append(pins[i], step{axis, stored.Child, spans})
		}
	}
	m.pins, m.holds = pins[:len(s.Pins)], pins[len(s.Pins):]
	return assemble(s.Version, m)
}

func (s storedSplit) split(earlier []*Split) (*Split, error) {
	axis, spans, err := s.read()
	if err != nil {
		return nil, err
	}
	if len(s.Children) != 1 && len(s.Children) != len(spans)+2 {
		return nil, errors.New("a split has the wrong number of children")
	}
	children := make([]*Split, len(spans)+2)
	for i := range children {
		number := s.Children[min(i, len(s.Children)-1)]
		if number < 0 || number >= len(earlier) {
			return nil, errors.New("a split refers to one that does not come before it")
		}
		children[i] = earlier[number]
	}
	split := &Split{Field: axis.Field, Kind: axis.Kind, Other: children[len(spans)], None: children[len(spans)+1]}
	for i, span := range spans {
		split.Branches = append(split.Branches, Branch{span.Range(), children[i]})
	}
	return split, nil
}

func (s storedBranches) read() (region.Axis, region.Set, error) {
	field, err := readField(s.Field)
	if err != nil {
		return region.Axis{}, nil, err
	}
	axis := region.Axis{Field: field, Kind: storedKinds[s.Kind]}
	if _, known := storedKinds[s.Kind]; !known {
		return axis, nil, fmt.Errorf("%q is not a kind of value", s.Kind)
	}
	spans := make(region.Set, len(s.Branches))
	for i, word := range s.Branches {
		var kind filter.Kind
		if kind, spans[i], err = readBranch(word); err != nil {
			return axis, nil, err
		}
		if kind != axis.Kind {
			return axis, nil, fmt.Errorf("the branch %s is not a %s", word, s.Kind)
		}
	}
	return axis, spans, nil
}
