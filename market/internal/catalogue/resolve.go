package catalogue

import (
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/market/internal/mql"
)

// mostHops bounds a chain of words that mean other words.
const mostHops = 8

// Item returns the identity of the item that a name stands for: the folded name that it had first.
// Only the catalogue's own words with one meaning count, so a seller cannot redefine another's column.
func (c *Catalogue) Item(name string) string { return c.follow(name, isItem) }

// Scope is Item for the name of an entity, subject or application.
func (c *Catalogue) Scope(name string) string { return c.follow(name, isScope) }

func isItem(class string) bool  { return class == Item }
func isScope(class string) bool { return class == Entity || class == Subject || class == Application }

func (c *Catalogue) follow(name string, class func(string) bool) string {
	name = mql.Fold(name)
	seen := []string{name}
	for range mostHops {
		found := meanings(c.words[name], class)
		if len(found) != 1 {
			break
		}
		name = mql.Fold(splitName(found[0]).Item)
		if loop := slices.Index(seen, name); loop >= 0 {
			return slices.Min(seen[loop:]) // Every word of a loop comes to the same one.
		}
		seen = append(seen, name)
	}
	return name
}

// meanings returns the distinct meanings that words have in a class.
func meanings(words []*Entry, class func(string) bool) []string {
	var found []string
	for _, e := range words {
		if class(e.Class) && !slices.ContainsFunc(found, func(m string) bool { return strings.EqualFold(m, e.Value) }) {
			found = append(found, e.Value)
		}
	}
	return found
}

// splitName reads the meaning of an item word, which is ITEM or ENTITY.ITEM.
func splitName(meaning string) mql.Name {
	if scope, item, scoped := strings.Cut(meaning, "."); scoped && scope != "" && item != "" {
		return mql.Name{Scope: scope, Item: item}
	}
	return mql.Name{Item: meaning}
}

// wordsFor returns the words that decide what a folded name means to a buyer.
func (c *Catalogue) wordsFor(name string) []*Entry {
	if own := c.words[name]; len(own) > 0 || len(c.lent[name]) == 0 {
		return own
	}
	_, item := c.offered.Item(name)
	_, scope := c.offered.Scope(name)
	return slices.DeleteFunc(slices.Clone(c.lent[name]), func(e *Entry) bool {
		return item && !isScope(e.Class) || scope && !isItem(e.Class)
	})
}

// Resolve returns the identity of a name in a request. beside is all the names in that request, which pick the case
// that settles an ambiguous one.
func (c *Catalogue) Resolve(name mql.Name, beside []mql.Name) (mql.Name, error) {
	word := mql.Fold(name.Item)
	found := meanings(c.wordsFor(word), isItem)
	if word == mql.Star {
		found = nil
	}
	if len(found) != 1 && len(c.cases[word]) > 0 && name.Scope == "" {
		found = []string{c.closestCase(word, beside).Value}
	}
	if len(found) > 1 {
		return name, refuse("%q can mean %s; name one of them, or store a case with `coppice market define case`",
			name.Item, strings.Join(found, " or "))
	}
	if len(found) == 1 {
		meaning := splitName(found[0])
		name.Item = meaning.Item
		if name.Scope == "" {
			name.Scope = meaning.Scope
		}
	}
	if scopes := meanings(c.wordsFor(mql.Fold(name.Scope)), isScope); len(scopes) == 1 {
		name.Scope = scopes[0]
	}
	return mql.Name{Scope: c.Scope(name.Scope), Item: c.Item(name.Item)}, nil
}

// closestCase is the one that shares most items with the request, and then the oldest.
func (c *Catalogue) closestCase(word string, beside []mql.Name) *Entry {
	present := map[string]bool{}
	for _, name := range beside {
		present[c.Item(name.Item)] = true
	}
	var closest *Entry
	most := -1
	for _, e := range c.cases[word] {
		shared := 0
		for _, item := range e.Items {
			if present[c.Item(item)] {
				shared++
			}
		}
		if shared > most {
			closest, most = e, shared
		}
	}
	return closest
}

// Current returns the name that an item goes by now, given any that it has had.
func (c *Catalogue) Current(name string) string {
	for _, rename := range slices.Backward(c.renames) {
		if c.Item(rename.Name) == c.Item(name) {
			return rename.Name
		}
	}
	return name
}
