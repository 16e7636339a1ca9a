package mirror

import (
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/coppice-mq/coppice/internal/object"
)

// A Tree is one version of an object, and what has been seen of it at one place on a disk.
type Tree struct{ top *entry }

type entry struct {
	object.File
	name string
	// offset is where a file lies in the content.
	offset   int64
	children []*entry
	byName   map[string]*entry
	// twins are the entries of its folder, itself among them, whose names some file systems take for one.
	twins []*entry
	// seen is the stamp that the file had when it was last known to be right.
	seen object.Stamp
}

// NewTree arranges a listing. Files with no hash are written whatever is there, and cannot be told from the user's.
func NewTree(l *object.Listing) *Tree {
	top := &entry{File: l.Top()}
	folders := map[string]*entry{".": top}
	// A listing may leave a folder out, or name it after its files.
	var find func(name string, folder bool) *entry
	find = func(name string, folder bool) *entry {
		if folder && folders[name] != nil {
			return folders[name]
		}
		e, parent := &entry{File: object.File{Folder: folder}, name: path.Base(name)}, find(path.Dir(name), true)
		parent.children = append(parent.children, e)
		if folder {
			folders[name] = e
		}
		return e
	}
	var offset int64
	for _, f := range l.Files {
		e := find(f.Path, f.Folder)
		e.File, e.offset = f, offset
		offset += f.Size
	}
	for _, folder := range folders {
		folder.index()
	}
	return &Tree{top}
}

// FileTree is the tree of a single file.
func FileTree(size int64, attributes object.Attributes) *Tree {
	return &Tree{&entry{File: object.File{Size: size, Attributes: attributes}}}
}

func (e *entry) index() {
	e.byName = make(map[string]*entry, len(e.children))
	first := make(map[string]*entry, len(e.children))
	for _, child := range e.children {
		e.byName[child.name] = child
		folded := Fold(child.name)
		twin := first[folded]
		if twin == nil {
			first[folded] = child
			continue
		}
		if twin.twins == nil {
			twin.twins = []*entry{twin}
		}
		twin.twins = append(twin.twins, child)
	}
	for _, twin := range first {
		for _, other := range twin.twins {
			other.twins = twin.twins
		}
	}
}

// Fold spells alike the names that differ only in case, or in how their accents are composed.
func Fold(name string) string {
	if utf8.RuneCountInString(name) == len(name) {
		return strings.ToLower(name)
	}
	return norm.NFC.String(cases.Fold().String(name))
}

// Forget has the next Sync read every file again, which finds damage that left no other trace.
func (t *Tree) Forget() { t.top.forget() }

func (e *entry) forget() {
	e.seen = 0
	for _, child := range e.children {
		child.forget()
	}
}

// child is safe on nil.
func (e *entry) child(name string) *entry {
	if e == nil {
		return nil
	}
	return e.byName[name]
}

// versions are the entries that one path has had in the versions that were written.
type versions []*entry

func (v versions) child(name string) (found versions) {
	for _, e := range v {
		if child := e.child(name); child != nil {
			found = append(found, child)
		}
	}
	return found
}

func (v versions) wasFolder() bool {
	return slices.ContainsFunc(v, func(e *entry) bool { return e.Folder })
}

// dropped lists the names that a folder has had, and that want lacks.
func (v versions) dropped(want *entry) (names []string) {
	for _, e := range v {
		if e == want {
			continue
		}
		for _, child := range e.children {
			if want.child(child.name) == nil {
				names = append(names, child.name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
