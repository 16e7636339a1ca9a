package manifest

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/object"
)

// A Selector picks the objects that meet all of its parts that are set. Each one that some site
// follows is a group.
type Selector struct {
	// Label also picks the labels beneath it, and the schemes of its authority.
	Label  string `json:"label,omitempty"`
	Author string `json:"author,omitempty"`
	Name   string `json:"name,omitempty"`
}

func (s Selector) String() string {
	var parts []string
	for _, part := range [][2]string{{"label", s.Label}, {"author", s.Author}, {"name", s.Name}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+part[1])
		}
	}
	return strings.Join(parts, ", ")
}

// Key is a short name for the selector.
func (s Selector) Key() string {
	sum := sha256.Sum256([]byte(s.Label + "\x00" + s.Author + "\x00" + s.Name))
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}

// Check refuses parts that no object could have.
func (s Selector) Check() error {
	problems := []error{object.CheckText("author", s.Author)}
	if s.Label != "" {
		problems = append(problems, object.CheckLabel(s.Label))
	}
	if s.Name != "" {
		problems = append(problems, object.CheckName(s.Name))
	}
	return errors.Join(problems...)
}

// Covers reports whether s picks everything that other does.
func (s Selector) Covers(other Selector) bool {
	return (s.Label == "" || object.Beneath(other.Label, s.Label)) &&
		(s.Author == "" || s.Author == other.Author) && (s.Name == "" || s.Name == other.Name)
}

// Picks reports whether s picks m as it is now. added are the labels that other sites give it.
func (s Selector) Picks(m *Manifest, added []string) bool {
	return !m.Deleted && s.meets(m, [][]string{m.Labels, added}, nil)
}

// Concerns reports whether s picks m or ever did, so that its followers must hear of this version.
// added are the labels that other sites give or gave it.
func (s Selector) Concerns(m *Manifest, added []string) bool {
	return s.meets(m, [][]string{m.Labels, m.PastLabels, added}, m.PastAuthors)
}

func (s Selector) meets(m *Manifest, labels [][]string, pastAuthors []string) bool {
	if m.Kind == Scheme && s.Label != "" && object.Authority(s.Label) == m.Labels[0] {
		return true
	}
	if s.Name != "" && s.Name != m.Name {
		return false
	}
	// A labelling does not know who wrote its target, so it goes to all who might want that.
	if s.Author != "" && s.Author != m.Author && !slices.Contains(pastAuthors, s.Author) && (m.Kind != Labelling || s.Label == "") {
		return false
	}
	return s.Label == "" || slices.ContainsFunc(labels, func(list []string) bool {
		return slices.ContainsFunc(list, func(label string) bool { return object.Beneath(label, s.Label) })
	})
}
