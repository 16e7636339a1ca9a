package odn

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/object/mirror"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

// A place is where an object lies in a followed folder. It is stored before anything is written there.
type place struct {
	Path string `json:"path"`
	// Written lists the versions of which anything may lie there. They are the proof of what is the broker's to remove.
	Written []written `json:"written,omitempty"`
	// Made lists the folders above Path that the broker made.
	Made []string `json:"made,omitempty"`
	// Conflicts lists conflict copies, and MoreConflicts counts those that it has no room for.
	Conflicts     []string `json:"conflicts,omitempty"`
	MoreConflicts int      `json:"more_conflicts,omitempty"`
	// Hash is all that format 1 has in place of Written: the IndexHash of the version that was written last.
	Hash string `json:"hash,omitempty"`
}

type written struct {
	// Node is set in a cluster, where each node may have a folder of its own.
	Node  string       `json:"node,omitempty"`
	Index []object.Ref `json:"index"`
}

// upgradePlaces gives the places of format 1 their proof, where the version that was written is still here.
func (r *record) upgradePlaces() {
	for folder, p := range r.Places {
		if r.Whole != nil && p.Hash == object.IndexHash(r.Whole.Index).String() {
			p.Written = []written{{Index: r.Whole.Index}}
		}
		p.Hash = ""
		r.Places[folder] = p
	}
}

// places keeps the objects in one followed folder from lying on top of each other.
type places struct {
	mu sync.Mutex
	// taken lists the paths in use, by their folded spelling.
	taken map[[2]string][]string
	// above and made count the places beneath each folder, and those for which the broker made it.
	above, made map[[2]string]int
}

func newPlaces() *places {
	return &places{taken: map[[2]string][]string{}, above: map[[2]string]int{}, made: map[[2]string]int{}}
}

// count adds a place, or with -1 takes it away. s.mu is held.
func (s *places) count(folder string, p place, by int) {
	key := [2]string{folder, mirror.Fold(p.Path)}
	s.taken[key] = without(s.taken[key], []string{p.Path})
	if by > 0 {
		s.taken[key] = append(s.taken[key], p.Path)
	}
	if len(s.taken[key]) == 0 {
		delete(s.taken, key)
	}
	add := func(counts map[[2]string]int, name string) {
		key := [2]string{folder, name}
		counts[key] += by
		if counts[key] == 0 {
			delete(counts, key)
		}
	}
	for parent := path.Dir(p.Path); parent != "."; parent = path.Dir(parent) {
		add(s.above, parent)
	}
	for _, parent := range p.Made {
		add(s.made, parent)
	}
}

func (s *places) free(folder string, p place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(folder, p, -1)
}

// take gives an object its name as its place, or NAME@SITE if another site's object has that.
func (s *places) take(root *os.Root, id manifest.ID) (place, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	folder, p := root.Name(), place{Path: id.Name}
	twins := func(name string) []string { return s.taken[[2]string{folder, mirror.Fold(name)}] }
	if slices.Contains(twins(p.Path), p.Path) {
		p.Path += "@" + wire.OwnerToken(id.Site)
	}
	for _, name := range slices.Sorted(maps.Keys(withAncestors(p.Path))) {
		if slices.Contains(twins(name), name) || name == p.Path && s.above[[2]string{folder, name}] > 0 {
			return p, fmt.Errorf("%s belongs to another object", name)
		}
		found, err := root.Lstat(name)
		absent := errors.Is(err, fs.ErrNotExist)
		if err != nil && !absent {
			return p, err
		}
		if err := checkTwins(root, name, found, twins(name)); err != nil {
			return p, err
		}
		switch {
		case name != p.Path && !absent && !found.IsDir():
			return p, fmt.Errorf("%s: %w", name, mirror.ErrNoFolder)
		case name != p.Path && (absent || s.made[[2]string{folder, name}] > 0):
			p.Made = append(p.Made, name)
		case name == p.Path && !absent:
			return p, fmt.Errorf("%s is there already, and was not written by the broker; move it away", name)
		}
	}
	s.count(folder, p, 1)
	return p, nil
}

// checkTwins refuses a name that this file system takes for another object's. That shows only once the other is written.
func checkTwins(root *os.Root, name string, found fs.FileInfo, twins []string) error {
	for _, twin := range twins {
		other, err := root.Lstat(twin)
		if err != nil {
			return fmt.Errorf("%s waits for %s, whose name differs only in case or accents", name, twin)
		}
		if found != nil && os.SameFile(found, other) {
			return fmt.Errorf("this file system takes %s for %s, which is another object; rename one of them at its home", name, twin)
		}
	}
	return nil
}
