package board

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/catalogue"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// ItemsBytes is the room for items in a listing of the catalogue. Its entries have the rest.
const ItemsBytes = node.ReplyBytes - node.SectionBytes

// Define adds, accepts or removes entries of the catalogue, and pushes the change into the open tasks.
//
// What an admin defines holds for everyone. Anyone else's templates and functions are its own, and its other entries
// wait for an admin to accept them.
func (b *Board) Define(v Viewer, define wire.MarketDefine[client.MarketEntry]) (client.MarketEntry, error) {
	b.Tick()
	if define.Remove || define.Accept {
		return define.Entry, b.review(v, define)
	}
	entry := define.Entry
	entry.Owner, entry.Pending = "", false
	if !v.Admin {
		entry.Owner, entry.Pending = v.Name, entry.Kind != wire.EntryTemplate && entry.Kind != wire.EntryFunction
	}
	return b.addEntry(entry)
}

func (b *Board) addEntry(entry client.MarketEntry) (client.MarketEntry, error) {
	entry.Time = timeOf(b.nextStamp())
	e, err := catalogue.Check(entry)
	if err != nil {
		return entry, err
	}
	b.push(e, false, func() { err = b.catalogue.Add(e) })
	if err == nil {
		b.changes.Records = append(b.changes.Records, Record{entryPrefix + e.Key(), e.MarketEntry})
	}
	return e.MarketEntry, err
}

func (b *Board) review(v Viewer, define wire.MarketDefine[client.MarketEntry]) error {
	if define.Accept && !v.Admin {
		return wire.Errorf(wire.CodeForbidden, "only an admin accepts an entry")
	}
	wanted := define.Entry
	found := slices.DeleteFunc(b.catalogue.Entries(), func(e *catalogue.Entry) bool {
		return e.Kind != wanted.Kind || mql.Fold(e.Name) != mql.Fold(wanted.Name) || !v.owns(e.Owner) ||
			define.Accept && !e.Pending || wanted.Value != "" && mql.Fold(e.Value) != mql.Fold(wanted.Value)
	})
	if len(found) == 0 {
		return wire.Errorf(wire.CodeNotFound, "there is no %s %q that you can do that to; `coppice market catalogue` lists them", wanted.Kind, wanted.Name)
	}
	for _, e := range found {
		if define.Accept {
			accepted := e.MarketEntry
			accepted.Owner, accepted.Pending = "", false
			if _, err := b.addEntry(accepted); err != nil {
				return err
			}
		}
		b.push(e, true, func() { b.catalogue.Remove(e) })
		b.changes.Records = append(b.changes.Records, Record{Key: entryPrefix + e.Key()})
	}
	return nil
}

// push makes a change to the catalogue, and gives a turn to each task that it may affect.
func (b *Board) push(e *catalogue.Entry, removal bool, change func()) {
	meant := e.Value[strings.LastIndex(e.Value, ".")+1:]
	name, item, scope := b.catalogue.Item(e.Name), b.catalogue.Item(meant), b.catalogue.Scope(e.Value)
	change()
	switch {
	case e.Pending, e.Kind == wire.EntryTemplate:
	case e.Kind == wire.EntryFunction:
		b.giveTurns(slices.Collect(maps.Keys(b.evaluating[mql.Fold(e.Name)])))
	case e.Kind == wire.EntryPolicy:
		held := slices.Collect(maps.Keys(b.barred))
		clear(b.barred)
		b.giveTurns(held)
	default:
		affected := []string{e.Name, name}
		if removal || b.catalogue.Item(item) != item {
			affected = append(affected, item, scope)
		}
		for _, word := range slices.Compact(affected) {
			b.reshape(word, true)
		}
	}
}

// reshape resolves afresh the names of the requests that use a word, and perhaps of the offers too.
func (b *Board) reshape(word string, offers bool) {
	var lists [][]*group
	for _, kind := range []listKind{naming, scoped} {
		lists = append(lists, b.index.listed(listKey{mql.Fold(word), kind, false}))
		if offers {
			lists = append(lists, b.index.listed(listKey{mql.Fold(word), kind, true}))
		}
	}
	var changed []*Task
	for _, old := range distinct(lists) {
		for _, t := range slices.Collect(b.index.all(old)) {
			// A task whose word has become ambiguous keeps the meaning that it had.
			if s, err := b.shapeOf(t); err == nil && s.signature() != old.signature {
				b.index.remove(t)
				b.index.add(t, s)
				changed = append(changed, t)
			}
		}
	}
	b.giveTurns(changed)
}

func (b *Board) giveTurns(tasks []*Task) {
	slices.SortFunc(tasks, earlier)
	for _, t := range tasks {
		b.turn(t)
	}
}

// Catalogue lists the entries that the viewer may see, and the items that it may buy.
func (b *Board) Catalogue(v Viewer, name string) client.MarketCatalogue {
	found := b.Items(v, "", name)
	entries := node.NewPage[client.MarketEntry](0, node.SectionBytes)
	for _, e := range append(b.catalogue.Entries(), b.catalogue.Lent()...) {
		visible := e.Owner == "" || v.owns(e.Owner) || e.Kind == wire.EntryWord && !e.Pending && !e.Unlisted
		if !visible || v.Bounded && e.Owner != v.Name || name != "" && !strings.EqualFold(e.Name, name) && !strings.EqualFold(e.Value, name) {
			continue
		}
		entry := e.MarketEntry
		if entry.Owner != "" && entry.Owner != v.Name && b.hides(v) {
			entry.Owner = hiddenSeller
		}
		if !entries.Add(entry) {
			break
		}
	}
	found.Entries, found.More = entries.Items, found.More || entries.Full()
	return found
}

// Items lists what is on offer here to a viewer, which is at the given site if that is not this one.
func (b *Board) Items(v Viewer, site, name string) client.MarketCatalogue {
	found := client.MarketCatalogue{Items: []client.MarketItem{}, Entries: []client.MarketEntry{}}
	viewer, items := &Task{Owner: v.Name, Rare: &Rare{Site: site}}, node.NewPage[client.MarketItem](0, ItemsBytes)
	wanted, err := b.catalogue.Resolve(mql.Name{Item: name}, nil)
	if err != nil {
		return found
	}
	for _, s := range b.catalogued(name, wanted) {
		for o := range b.index.all(s) {
			own := site == "" && v.owns(o.Owner)
			if !own && (o.Private || v.Bounded || !o.admits(viewer)) {
				continue
			}
			for _, item := range b.itemsOf(o, s.shape, name, wanted) {
				if !own && b.hides(v) {
					item = PublicItem(item)
				}
				if !items.Add(item) {
					found.Items, found.More = items.Items, true
					return found
				}
			}
		}
	}
	found.Items = items.Items
	return found
}

// PublicItem returns an item as anyone may see it where there are logins.
func PublicItem(item client.MarketItem) client.MarketItem {
	item.Seller, item.Rows = hiddenSeller, ""
	return item
}

func (b *Board) catalogued(name string, wanted mql.Name) []*group {
	lists := [][]*group{
		b.index.listed(listKey{wanted.Item, naming, true}), b.index.listed(listKey{b.catalogue.Scope(name), scoped, true}),
	}
	if name == "" {
		var all []*group
		for _, s := range b.index.groups {
			if s.isOffer() {
				all = append(all, s)
			}
		}
		lists = [][]*group{all}
	}
	return distinct(lists)
}

func (b *Board) itemsOf(o *Task, s *shape, name string, wanted mql.Name) (items []client.MarketItem) {
	for i, published := range o.views() {
		v := s.views[i]
		whole := name == "" || slices.Contains(v.scopes[:], b.catalogue.Scope(name))
		for n, c := range published.Columns {
			if !whole && v.column(wanted) != &v.columns[n] {
				continue
			}
			id := sha256.Sum256([]byte(v.columns[n].item + "\x00" + strings.Join(v.scopes[:], "\x00")))
			item := client.MarketItem{
				ID: hex.EncodeToString(id[:6]), Item: b.catalogue.Current(cmp.Or(c.Item, c.Name)),
				Entity: published.Name, Subject: published.Subject, Application: published.Application,
				Type: c.Type, Key: slices.Contains(v.key, v.columns[n].item), Site: b.config.Site, Seller: o.shown(), Price: o.price,
				Part: v.isPart(), Rows: published.Where,
			}
			var targets []string
			if c.References != nil {
				targets = append(targets, c.References.View+"."+c.References.Column)
			}
			for _, key := range published.ForeignKeys {
				if at := slices.Index(key.Columns, c.Name); at >= 0 {
					targets = append(targets, key.View+"."+key.To[at])
				}
			}
			item.References = strings.Join(targets, " ")
			items = append(items, item)
		}
	}
	return items
}
