// Package manifest is the signed description of one version of an object, and the selectors that
// follows are made of.
package manifest

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/object"
)

const (
	// format 2 is format 1 with a listing that may hold modes, times and links, which a reader of 1 would drop unawares.
	format = 2
	// MaxLabels is the most labels that an object carries.
	MaxLabels = 64
	// maxPast bounds the labels and authors that an object is remembered to have had.
	maxPast  = 128
	maxBytes = 256 << 10
	// domain keeps these signatures from being valid for anything else.
	domain = "coppice object manifest\x00"
)

// Kind is the class of an object.
type Kind string

// The kinds.
const (
	// Document is a file or a folder.
	Document Kind = "document"
	// Scheme is a file that lists the labels of an authority, whose name is its only label.
	Scheme Kind = "scheme"
	// Labelling has no content, and gives its labels to an object of another site. Being an object
	// of its own, it leaves every object with a single writer.
	Labelling Kind = "labelling"
)

// ID identifies an object by its home site and its name there.
type ID struct {
	Site string `json:"site"`
	Name string `json:"name"`
	// About is set for a labelling: it is the home of the object, called Name, that is labelled.
	About string `json:"about,omitempty"`
}

func (id ID) String() string { return fmt.Sprintf("%q of site %s", id.Name, id.Site) }

// Target is the object that a labelling labels.
func (id ID) Target() ID { return ID{Site: id.About, Name: id.Name} }

// Key is a short name for the ID, fit for a subject.
func (id ID) Key() string {
	return object.Hash(sha256.Sum256([]byte(id.Site + "\x00" + id.About + "\x00" + id.Name))).String()
}

// Manifest describes one version. A deletion is a version too, and is kept for ever.
type Manifest struct {
	Format int `json:"format"`
	ID
	// Version counts up from 1. Time is only for people to read.
	Version uint64    `json:"version"`
	Time    time.Time `json:"time"`
	Kind    Kind      `json:"kind"`
	Deleted bool      `json:"deleted,omitempty"`
	Author  string    `json:"author,omitempty"`
	Title   string    `json:"title,omitempty"`
	Labels  []string  `json:"labels,omitempty"`
	// PastLabels and PastAuthors keep this version in the groups that earlier ones were in, whose
	// members must hear that it has left them.
	PastLabels  []string `json:"past_labels,omitempty"`
	PastAuthors []string `json:"past_authors,omitempty"`
	Folder      bool     `json:"folder,omitempty"`
	Files       int      `json:"files,omitempty"`
	Size        int64    `json:"size,omitempty"`
	// Index is the chunks of the object's listing.
	Index []object.Ref `json:"index,omitempty"`
}

// Successor starts the version after m, with the same content and description.
func (m Manifest) Successor() Manifest {
	m.Version++
	m.PastLabels, m.PastAuthors = remember(m.PastLabels, m.Labels...), remember(m.PastAuthors, m.Author)
	return m
}

// Carrying gives m the content and description of other, and leaves it its own place in the history.
func (m Manifest) Carrying(other Manifest) Manifest {
	other.ID, other.Version, other.PastLabels, other.PastAuthors = m.ID, m.Version, m.PastLabels, m.PastAuthors
	return other
}

// Repeats reports whether next has the content and description that m has.
func (m Manifest) Repeats(next Manifest) bool {
	return !m.Deleted && m.Kind == next.Kind && m.Author == next.Author && m.Title == next.Title &&
		slices.Equal(m.Index, next.Index) && slices.Equal(m.Labels, inOrder(next.Labels))
}

func inOrder(labels []string) []string { return slices.Compact(slices.Sorted(slices.Values(labels))) }

// Alive returns m as if it were not a deletion, which keeps the description of what it deletes.
func (m Manifest) Alive() *Manifest {
	m.Deleted = false
	return &m
}

func remember(past []string, now ...string) []string {
	return append(without(past, now), now...)
}

func without(list, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(s string) bool { return s == "" || slices.Contains(unwanted, s) })
}

func latest(past, now []string) []string {
	past = without(past, now)
	return past[max(0, len(past)-maxPast):]
}

// HasContent reports whether there are chunks to this version.
func (m *Manifest) HasContent() bool { return !m.Deleted && m.Kind != Labelling }

// Check refuses a manifest that no site may issue.
func (m *Manifest) Check() error {
	switch {
	case m.Format < 1 || m.Format > format:
		return fmt.Errorf("it has format %d and this release reads up to %d; upgrade this site", m.Format, format)
	case m.Site == "" || m.Version == 0 || m.Version > 1<<53 || m.Size < 0:
		return errors.New("it has no valid site, version or size")
	case m.Kind != Document && m.Kind != Scheme && m.Kind != Labelling, (m.Kind == Labelling) != (m.About != ""):
		return fmt.Errorf("it cannot be of kind %.40q", m.Kind)
	case m.Kind == Scheme && len(m.Labels) != 1:
		return errors.New("a scheme has one label, which is its authority")
	case len(m.Labels) > MaxLabels:
		return fmt.Errorf("an object carries at most %d labels, not %d", MaxLabels, len(m.Labels))
	}
	problems := []error{
		object.CheckName(m.Name), object.CheckText("site", m.Site), object.CheckText("site", m.About),
		object.CheckText("author", m.Author), object.CheckText("title", m.Title),
	}
	for _, label := range m.Labels {
		problems = append(problems, object.CheckLabel(label))
	}
	if m.HasContent() {
		problems = append(problems, object.CheckIndex(m.Index))
	}
	return errors.Join(problems...)
}

// Signed is a manifest with the exact bytes that its home signed. It is never changed.
type Signed struct {
	Manifest
	raw   []byte // key, signature, JSON
	stamp uint64
}

const headBytes = ed25519.PublicKeySize + ed25519.SignatureSize

// Sign issues m.
func Sign(m Manifest, key ed25519.PrivateKey) (*Signed, error) {
	m.Format = format
	m.Labels = inOrder(m.Labels)
	m.PastLabels, m.PastAuthors = latest(m.PastLabels, m.Labels), latest(m.PastAuthors, []string{m.Author})
	if err := m.Check(); err != nil {
		return nil, err
	}
	body, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	return Load(slices.Concat(key[ed25519.SeedSize:], ed25519.Sign(key, append([]byte(domain), body...)), body))
}

// Verify reads a manifest from another site, and checks that the key in it signed it. Whether that
// is its home's key is for the caller to decide.
func Verify(raw []byte) (*Signed, error) {
	s, err := Load(raw)
	if err != nil {
		return nil, err
	}
	if !ed25519.Verify(s.Signer(), append([]byte(domain), raw[headBytes:]...), raw[ed25519.PublicKeySize:headBytes]) {
		return nil, fmt.Errorf("the signature on %v does not match", s.ID)
	}
	return s, nil
}

// Load reads a manifest that was verified before it was stored.
func Load(raw []byte) (*Signed, error) {
	if len(raw) < headBytes || len(raw) > maxBytes {
		return nil, fmt.Errorf("a manifest cannot have %d bytes", len(raw))
	}
	sum := sha256.Sum256(raw)
	s := &Signed{raw: bytes.Clone(raw), stamp: binary.BigEndian.Uint64(sum[:])}
	if err := json.Unmarshal(raw[headBytes:], &s.Manifest); err != nil {
		return nil, fmt.Errorf("read a manifest: %w", err)
	}
	if err := s.Check(); err != nil {
		return nil, fmt.Errorf("the manifest of %.200s is not valid: %w", s.ID, err)
	}
	return s, nil
}

// Bytes is the form in which the manifest is stored and sent.
func (s *Signed) Bytes() []byte { return s.raw }

// Signer is the key that the manifest was signed with.
func (s *Signed) Signer() ed25519.PublicKey { return s.raw[:ed25519.PublicKeySize] }

// Edition places this manifest among the others of its object.
func (s *Signed) Edition() Edition { return Edition{Version: s.Version, Stamp: s.stamp} }

// MarshalJSON writes the signed bytes, in base 64.
func (s *Signed) MarshalJSON() ([]byte, error) { return json.Marshal(s.raw) }

// UnmarshalJSON is Load, so it is for the site's own records only.
func (s *Signed) UnmarshalJSON(text []byte) error {
	var raw []byte
	if err := json.Unmarshal(text, &raw); err != nil {
		return err
	}
	loaded, err := Load(raw)
	if err == nil {
		*s = *loaded
	}
	return err
}

// Edition orders the manifests of one object. A home that was restored from a backup may issue a
// version twice; the stamp, a digest, makes every site pick the same of the two.
type Edition struct {
	Version uint64 `json:"version"`
	Stamp   uint64 `json:"stamp"`
}

// After reports whether e replaces other.
func (e Edition) After(other Edition) bool {
	return e.Version > other.Version || e.Version == other.Version && e.Stamp > other.Stamp
}
