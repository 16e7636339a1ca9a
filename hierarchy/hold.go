package hierarchy

import (
	"fmt"
	"slices"
)

// maxHolds bounds the held channels of one tree.
const maxHolds = 1024

// Holds lists the paths of the held channels, oldest first. A hold is a pin that lasts while someone listens, and a
// token of its path may be "*", for every child of a channel.
func (t *Tree) Holds() []string { return pathsOf(t.holds) }

// Has reports whether messages travel on the channel at path, under that spelling.
func (t *Tree) Has(path string) bool { return t.Keeps(t, path) }

// Keeps reports whether t has the channel at path with the meaning that it has in old.
func (t *Tree) Keeps(old *Tree, path string) bool {
	p, err := old.readPath(path)
	return err == nil && t.root.has(p)
}

// has reports whether a pin's channels lie beneath n, as it means them.
func (n *node) has(p pin) bool {
	level := []*node{n}
	for _, s := range p {
		var next []*node
		for _, n := range level {
			if n == nil {
				return false
			}
			if s.word == anyWord {
				next = append(next, n.children...)
				continue
			}
			child := findToken(n.spoken, s.token())
			if n.Axis != s.Axis || child < 0 || !slices.EqualFunc(n.step(child).spans, s.spans, sameSpan) {
				return false
			}
			next = append(next, n.children[child])
		}
		level = distinct(next)
	}
	return true
}

func distinct(nodes []*node) []*node {
	seen := map[*node]bool{}
	return slices.DeleteFunc(nodes, func(n *node) bool {
		again := seen[n]
		seen[n] = true
		return again
	})
}

// Hold returns t with more channels held, and why each of the others cannot be. A channel means what it does in as, the
// tree on which its subscriber found it. An error says that those which could be held are too much together.
func (a Administrator) Hold(t, as *Tree, paths ...string) (next *Tree, refused map[string]error, err error) {
	m, refused := t.makings, map[string]error{}
	for _, path := range paths {
		if len(m.holds) >= maxHolds {
			refused[path] = fmt.Errorf("another channel kept for its subscribers would be %w of %d", ErrLimit, maxHolds)
		} else if p, err := a.admit(m, as, path); err != nil {
			refused[path] = err
		} else {
			m.holds = append(slices.Clip(m.holds), p)
		}
	}
	if len(m.holds) == len(t.holds) {
		return t, refused, nil
	}
	next, err = a.follow(t, m)
	return next, refused, err
}

// Release returns t with the given channels held no more.
func (a Administrator) Release(t *Tree, paths ...string) (*Tree, error) {
	m := t.makings
	m.holds = slices.DeleteFunc(slices.Clone(m.holds), func(p pin) bool { return slices.Contains(paths, p.path()) })
	if len(m.holds) == len(t.holds) {
		return t, nil
	}
	return a.follow(t, m)
}
