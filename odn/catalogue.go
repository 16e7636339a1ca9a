package odn

import (
	"cmp"
	"slices"

	"github.com/google/btree"

	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

// maxEntries bounds the catalogue. Deleted objects count, since they are remembered.
const maxEntries = 1 << 20

// A record is what is stored about one object.
type record struct {
	// Latest is the newest version heard of. It never goes back, and is never forgotten.
	Latest *manifest.Signed `json:"latest"`
	// Whole is the version that can be read here. It gives way to Latest only once that is whole.
	Whole *manifest.Signed `json:"whole,omitempty"`
	// Demanded says that a reader asked for the content of an object followed for its description.
	Demanded bool `json:"demanded,omitempty"`
	// Owner is the user who put it, at its home.
	Owner string `json:"owner,omitempty"`
	Reads uint64 `json:"reads,omitempty"`
	// Reported is what its home was last told, and Usage, at the home, what each site has told it.
	Reported usage            `json:"reported,omitzero"`
	Usage    map[string]usage `json:"usage,omitempty"`
	// Places are where it lies as files, by followed folder.
	Places map[string]place `json:"exports,omitempty"`
	// Old holds, at its home, the versions that are kept after they were replaced, the oldest first.
	Old    []*manifest.Signed `json:"old,omitempty"`
	Stamps stamps             `json:"stamps,omitzero"`
}

// stamps are the notes of the user who put Whole, by which its next put knows the files that have not changed.
type stamps struct {
	User   string       `json:"user,omitempty"`
	Chunks []object.Ref `json:"chunks,omitempty"`
}

// An entry is an object as the agent knows it.
type entry struct {
	record
	id manifest.ID
	// change numbers the last thing about it that other sites should hear of.
	change uint64
	// damaged says that Whole has lost chunks.
	damaged   bool
	announced *manifest.Signed
	pending   *pending
	// unsaved says that Reads is ahead of the store.
	unsaved bool
	// mirroring says that its files are being written or checked. copies is by followed folder.
	mirroring bool
	copies    map[string]*localCopy
	parsed    *parsedListing
}

func (e *entry) wholeOwner() string     { return "whole/" + e.id.Key() }
func (e *entry) pendingOwner() string   { return "pending/" + e.id.Key() }
func (e *entry) stampsOwner() string    { return "stamps/" + e.id.Key() }
func (e *entry) mirroringOwner() string { return "mirroring/" + e.id.Key() }

func (e *entry) writtenOwner(folder string, w written) string {
	return "written/" + e.id.Key() + "/" + object.IndexHash(w.Index).String() + folder
}

// A catalogue indexes the entries.
type catalogue struct {
	entries    map[manifest.ID]*entry
	byName     *btree.BTreeG[*entry] // without labellings
	byChange   *btree.BTreeG[*entry]
	labellings map[manifest.ID][]*entry // by their target
	schemes    map[*entry]bool          // all that are one, or have been
	changes    uint64
	news       chan struct{} // closed at the next change
}

func newCatalogue() catalogue {
	const degree = 16
	return catalogue{
		entries: map[manifest.ID]*entry{}, labellings: map[manifest.ID][]*entry{}, schemes: map[*entry]bool{},
		news:     make(chan struct{}),
		byChange: btree.NewG(degree, func(a, b *entry) bool { return a.change < b.change }),
		byName: btree.NewG(degree, func(a, b *entry) bool {
			return cmp.Or(cmp.Compare(a.id.Name, b.id.Name), cmp.Compare(a.id.Site, b.id.Site)) < 0
		}),
	}
}

func (c *catalogue) add(e *entry) {
	e.id = e.Latest.ID
	c.entries[e.id] = e
	if e.id.About != "" {
		c.labellings[e.id.Target()] = append(c.labellings[e.id.Target()], e)
	} else {
		c.byName.ReplaceOrInsert(e)
	}
	c.touch(e)
}

// touch has an entry offered again to the sites that this one supplies.
func (c *catalogue) touch(e *entry) {
	if e.Latest.Kind == manifest.Scheme {
		c.schemes[e] = true
	}
	c.byChange.Delete(e)
	c.changes++
	e.change = c.changes
	c.byChange.ReplaceOrInsert(e)
	close(c.news)
	c.news = make(chan struct{})
}

// fromName visits entries in order of name and site, starting at the given ones, while visit returns true.
func (c *catalogue) fromName(name, site string, visit func(*entry) bool) {
	c.byName.AscendGreaterOrEqual(&entry{id: manifest.ID{Name: name, Site: site}}, visit)
}

// added lists the labels that other sites give an object. With past, it lists those they gave it too.
func (c *catalogue) added(id manifest.ID, past bool) (labels []string) {
	for _, l := range c.labellings[id] {
		if past || !l.Latest.Deleted {
			labels = append(labels, l.Latest.Labels...)
		}
		if past {
			labels = append(labels, l.Latest.PastLabels...)
		}
	}
	return labels
}

// picks reports whether a selector picks an entry now.
func (c *catalogue) picks(s manifest.Selector, e *entry) bool {
	return s.Picks(&e.Latest.Manifest, c.added(e.id, false))
}

// concerns reports whether those who follow any of the selectors must hear of an entry.
func (c *catalogue) concerns(e *entry, selectors ...manifest.Selector) bool {
	added := c.added(e.id, true)
	return slices.ContainsFunc(selectors, func(s manifest.Selector) bool { return s.Concerns(&e.Latest.Manifest, added) })
}
