// Package catalogue holds the market's definitions: user words, renames, cases, templates, evaluation functions and
// policies. The items themselves are whatever is on offer.
package catalogue

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// The classes of a word.
const (
	Item        = "item"
	Entity      = "entity"
	Subject     = "subject"
	Application = "application"
	Value       = "value"
	Operator    = "operator"
)

const (
	maxEntries  = 10_000
	maxPerOwner = 100
	maxPolicies = 100
	maxName     = 256
)

// Offered tells how the sellers spell a folded name, if any of them offers it.
type Offered interface {
	Item(folded string) (string, bool)
	Scope(folded string) (string, bool)
	// Holds reports whether some table of a folded name's scope has its item.
	Holds(name mql.Name) bool
}

// An Entry is a definition, checked and ready to use.
type Entry struct {
	client.MarketEntry
	// Unlisted is true for a word of a seller that does not sell to everyone.
	Unlisted bool
	rule     *Rule
	// names is the item of which a value word is itself a value, if it is.
	names string
}

// Key is the same for two entries exactly when one replaces the other. A word can have several meanings.
func (e *Entry) Key() string {
	parts := []string{e.Kind, e.Owner, mql.Fold(e.Name)}
	switch e.Kind {
	case wire.EntryWord:
		parts = append(parts, e.Class, mql.Fold(e.Value))
	case wire.EntryCase:
		parts = append(parts, e.Items...)
	}
	return strings.Join(parts, "\x1f")
}

// A Catalogue is not safe for concurrent use.
type Catalogue struct {
	offered Offered
	entries map[string]*Entry
	owned   map[string]int
	// weighing counts the rules that read the backlog.
	weighing int
	// words and cases hold the accepted entries by folded name, oldest first. lent holds the sellers' own words.
	words, cases, lent map[string][]*Entry
	renames, policies  []*Entry
}

// New returns an empty Catalogue.
func New(offered Offered) *Catalogue {
	return &Catalogue{
		offered: offered, entries: map[string]*Entry{}, owned: map[string]int{},
		words: map[string][]*Entry{}, cases: map[string][]*Entry{}, lent: map[string][]*Entry{},
	}
}

func refuse(format string, args ...any) error {
	return wire.Errorf(wire.CodeBadRequest, format, args...)
}

// Check makes an Entry of a definition.
func Check(definition client.MarketEntry) (*Entry, error) {
	e := &Entry{MarketEntry: definition}
	e.Name = strings.Join(strings.Fields(e.Name), " ")
	if e.Name == "" || len(e.Name) > maxName || e.Value == "" || len(e.Value)+len(strings.Join(e.Items, "")) > mql.MaxBytes {
		return nil, refuse("a %s needs a name of 1 to %d bytes and a value of 1 to %d", e.Kind, maxName, mql.MaxBytes)
	}
	var err error
	switch e.Kind {
	case wire.EntryWord:
		err = e.checkWord()
	case wire.EntryRename, wire.EntryCase:
		e.Class, e.Items = Item, slices.Clone(e.Items)
		for i, item := range e.Items {
			e.Items[i] = mql.Fold(item)
		}
		slices.Sort(e.Items)
	case wire.EntryTemplate:
		_, err = mql.Parse(placeholder.ReplaceAllString(e.Value, "'1'"))
		if err != nil && placeholder.MatchString(e.Value) && mql.IsMQL(e.Value) {
			err = nil // A placeholder may stand for a deadline or an option, so only its use can tell.
		}
	case wire.EntryFunction, wire.EntryPolicy:
		e.rule, err = compile(e.Value)
	default:
		err = refuse("the catalogue has no kind %q; use word, rename, case, template, function or policy", e.Kind)
	}
	return e, err
}

func (e *Entry) checkWord() error {
	e.Class = cmp.Or(e.Class, Item)
	switch e.Class {
	case Item, Entity, Subject, Application:
	case Value:
		where, err := mql.ParseWhere(e.Value)
		if err != nil {
			return refuse("a value word means a condition, such as make = 'Ford': %v", err)
		}
		if c := where[0]; c.Op == "=" && slices.Equal(c.Values, []string{e.Name}) {
			e.names = c.Column.Item
		}
	case Operator:
		if mql.Operator(e.Value) == "" {
			return refuse("an operator word means one of = != < <= > >=, not %q", e.Value)
		}
	default:
		return refuse("a word has no class %q; use item, entity, subject, application, value or operator", e.Class)
	}
	return nil
}

// Add puts an entry in, in place of any with its key.
func (c *Catalogue) Add(e *Entry) error {
	old := c.entries[e.Key()]
	switch {
	case old != nil:
		c.Remove(old)
	case len(c.entries) >= maxEntries, e.Owner != "" && c.owned[e.Owner] >= maxPerOwner,
		e.Kind == wire.EntryPolicy && len(c.policies) >= maxPolicies:
		return wire.Errorf(wire.CodeLimit, "the catalogue holds %d entries, %d for each owner and %d policies at most; remove some",
			maxEntries, maxPerOwner, maxPolicies)
	}
	c.entries[e.Key()] = e
	c.owned[e.Owner]++
	c.weighing += e.weighs()
	c.file(e, func(list []*Entry) []*Entry { return append(list, e) })
	return nil
}

// Remove takes out an entry that Add put in.
func (c *Catalogue) Remove(e *Entry) {
	delete(c.entries, e.Key())
	c.weighing -= e.weighs()
	c.owned[e.Owner]--
	if c.owned[e.Owner] == 0 {
		delete(c.owned, e.Owner)
	}
	c.file(e, without(e))
}

func without(e *Entry) func([]*Entry) []*Entry {
	return func(list []*Entry) []*Entry {
		return slices.DeleteFunc(list, func(other *Entry) bool { return other == e })
	}
}

// file changes each list that an accepted entry belongs in.
func (c *Catalogue) file(e *Entry, change func([]*Entry) []*Entry) {
	if e.Pending {
		return
	}
	switch e.Kind {
	case wire.EntryRename:
		c.renames = change(c.renames)
		edit(c.words, e.Name, change)
	case wire.EntryWord:
		edit(c.words, e.Name, change)
	case wire.EntryCase:
		edit(c.cases, e.Name, change)
	case wire.EntryPolicy:
		c.policies = change(c.policies)
	}
}

func edit(lists map[string][]*Entry, name string, change func([]*Entry) []*Entry) {
	name = mql.Fold(name)
	lists[name] = change(lists[name])
	if len(lists[name]) == 0 {
		delete(lists, name)
	}
}

// Lend adds a seller's word. It yields to the catalogue's own words, and to any item of that name.
func (c *Catalogue) Lend(e *Entry) {
	edit(c.lent, e.Name, func(list []*Entry) []*Entry { return append(list, e) })
}

// Reclaim takes back a word that Lend added.
func (c *Catalogue) Reclaim(e *Entry) { edit(c.lent, e.Name, without(e)) }

// Entries returns what Add put in, oldest first.
func (c *Catalogue) Entries() []*Entry {
	return slices.SortedFunc(maps.Values(c.entries), func(a, b *Entry) int { return a.Time.Compare(b.Time) })
}

// Lent returns the sellers' words, by name.
func (c *Catalogue) Lent() []*Entry {
	var all []*Entry
	for _, name := range slices.Sorted(maps.Keys(c.lent)) {
		all = append(all, c.lent[name]...)
	}
	return all
}

// own finds the owner's template or function, or else the one for everyone.
func (c *Catalogue) own(kind, owner, name string) *Entry {
	key := func(owner string) string {
		return (&Entry{MarketEntry: client.MarketEntry{Kind: kind, Owner: owner, Name: name}}).Key()
	}
	return cmp.Or(c.entries[key(owner)], c.entries[key("")])
}
