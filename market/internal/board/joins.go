package board

import (
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// A join pairs items of a table with the whole key of another, to which they refer.
type join struct {
	from, to int
	on       [][2]string
}

func (j join) slots() (pairs [][2]slot) {
	for _, pair := range j.on {
		pairs = append(pairs, [2]slot{{j.from, pair[0]}, {j.to, pair[1]}})
	}
	return pairs
}

func (j join) pairs(x, y slot) bool {
	slots := j.slots()
	return slices.Contains(slots, [2]slot{x, y}) || slices.Contains(slots, [2]slot{y, x})
}

// within reports whether another join makes every pair that this one does.
func (j join) within(other join) bool {
	return !slices.ContainsFunc(j.slots(), func(pair [2]slot) bool { return !other.pairs(pair[0], pair[1]) })
}

// Keys mean nothing across two applications, even where their columns have one name.
func mayJoin(x, y *table) bool {
	return x != y && (x.application() == "" || y.application() == "" || x.application() == y.application())
}

// references returns the foreign keys by which x refers to y.
func references(x, y *table) (keys [][][2]string) {
	if !mayJoin(x, y) || x.entity() == y.entity() {
		return nil
	}
	add := func(on [][2]string) {
		on = slices.Clone(on)
		slices.SortFunc(on, func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
		known := slices.ContainsFunc(keys, func(key [][2]string) bool { return slices.Equal(key, on) })
		if !known && !slices.ContainsFunc(on, func(pair [2]string) bool { return !y.has(pair[1]) }) {
			keys = append(keys, on)
		}
	}
	for _, s := range x.sources {
		for _, key := range s.view.foreignKeys {
			if key.entity == y.entity() {
				add(key.on)
			}
		}
		for _, on := range s.view.columnKeys(y) {
			add(on)
		}
	}
	return keys
}

// columnKeys makes foreign keys of the columns that refer to y one by one: each by itself, or else all together.
func (v *view) columnKeys(y *table) (keys [][][2]string) {
	var all [][2]string
	targets := map[string]bool{}
	for _, c := range v.columns {
		if c.target != nil && c.target.Scope == y.entity() {
			all, targets[c.target.Item] = append(all, [2]string{c.item, c.target.Item}), true
		}
	}
	keyless := len(all) > 0 && !slices.ContainsFunc(y.sources, func(s source) bool { return len(s.view.key) > 0 })
	for i := range all {
		if y.isKeyedBy(all[i:i+1]) || keyless && len(targets) == 1 {
			keys = append(keys, all[i:i+1])
		}
	}
	if len(keys) == 0 && len(targets) == len(all) && (keyless || y.isKeyedBy(all)) {
		return [][][2]string{all}
	}
	return keys
}

// isKeyedBy reports whether the second items of the pairs make up a whole key. Part of one would pair each row with
// many that it does not refer to.
func (t *table) isKeyedBy(on [][2]string) bool {
	missing := func(item string) bool {
		return !slices.ContainsFunc(on, func(pair [2]string) bool { return pair[1] == item })
	}
	return slices.ContainsFunc(t.sources, func(s source) bool { return len(s.view.key) > 0 && !slices.ContainsFunc(s.view.key, missing) })
}

// equated returns the pairs of an item of x and one of y that the request says are equal.
func equated(request *shape, x, y *table) (on [][2]string) {
	for _, c := range request.query.Where {
		if c.Op != "=" || c.Other == nil {
			continue
		}
		for _, names := range [][2]mql.Name{{c.Column, *c.Other}, {*c.Other, c.Column}} {
			if x.holds(names[0]) && y.holds(names[1]) && !x.holds(names[1]) && !y.holds(names[0]) {
				on = append(on, [2]string{names[0].Item, names[1].Item})
			}
		}
	}
	return on
}

func linked(request *shape, x, y *table) bool {
	return len(references(x, y))+len(references(y, x)) > 0 ||
		mayJoin(x, y) && (y.isKeyedBy(equated(request, x, y)) || x.isKeyedBy(equated(request, y, x)))
}

// connect settles the joins and the homes. The joins that the request names come first. The foreign keys must then
// leave just one way to join the rest.
func (rd *reading) connect() error {
	var declared []join
	for from, x := range rd.tables {
		for to, y := range rd.tables {
			for _, on := range references(x, y) {
				found := join{from, to, on}
				if !slices.ContainsFunc(declared, func(known join) bool { return found.within(known) && known.within(found) }) {
					declared = append(declared, found)
				}
			}
		}
	}
	for from := range rd.tables {
		for to := range from {
			if named, found := rd.named(from, to, declared); found && rd.path(from, to) == nil {
				rd.joins = append(rd.joins, named)
			}
		}
	}
	named := len(rd.joins)
	declared = slices.DeleteFunc(declared, func(j join) bool { return rd.path(j.from, j.to) != nil })
	for _, j := range declared {
		path := rd.path(j.from, j.to)
		if len(path) > 0 {
			return chooseJoin(rd.spellJoin(rd.joins[max(slices.Max(path), named)]), rd.spellJoin(j))
		}
		rd.joins = append(rd.joins, j)
	}
	if len(rd.joins) < len(rd.tables)-1 {
		return errNoKey
	}
	return rd.findHomes()
}

// named returns the join of two tables that the request's conditions ask for: a foreign key that they spell out, the
// only one of which they spell a part, or else any columns against a whole key.
func (rd *reading) named(x, y int, declared []join) (join, bool) {
	asked := join{x, y, equated(rd.request, rd.tables[x], rd.tables[y])}
	if len(asked.on) == 0 || !mayJoin(rd.tables[x], rd.tables[y]) {
		return join{}, false
	}
	if at := slices.IndexFunc(declared, func(j join) bool { return j.within(asked) }); at >= 0 {
		return declared[at], true
	}
	if begun := slices.DeleteFunc(slices.Clone(declared), func(j join) bool { return !asked.within(j) }); len(begun) == 1 {
		return begun[0], true
	}
	if rd.tables[y].isKeyedBy(asked.on) {
		return asked, true
	}
	asked = join{y, x, equated(rd.request, rd.tables[y], rd.tables[x])}
	return asked, rd.tables[x].isKeyedBy(asked.on)
}

// path returns the indexes of the joins that lead from one table to another, or nil.
func (rd *reading) path(from, to int) []int {
	paths := map[int][]int{from: {}}
	for range rd.joins {
		for i, j := range rd.joins {
			for _, ends := range [][2]int{{j.from, j.to}, {j.to, j.from}} {
				if paths[ends[0]] != nil && paths[ends[1]] == nil {
					paths[ends[1]] = append(slices.Clone(paths[ends[0]]), i)
				}
			}
		}
	}
	return paths[to]
}

// findHomes refuses a name that two tables hold, unless the joins make it the same in both.
func (rd *reading) findHomes() error {
	for _, name := range rd.request.needs {
		home := slot{slices.IndexFunc(rd.tables, func(t *table) bool { return t.holds(name) }), name.Item}
		for i, t := range rd.tables {
			if other := (slot{i, name.Item}); t.holds(name) && name.Item != mql.Star && !slices.Contains(rd.joined(home, false), other) {
				return ambiguous(rd.spell(home), rd.spell(other))
			}
		}
		rd.homes = append(rd.homes, home.table)
	}
	return nil
}

// joined returns a slot and all that the joins make equal to it. With alike, only those of its type count, of which
// any condition is then equally true.
func (rd *reading) joined(s slot, alike bool) []slot {
	all := []slot{s}
	for i := 0; i < len(all); i++ {
		for _, j := range rd.joins {
			for _, pair := range j.slots() {
				at := slices.Index(pair[:], all[i])
				if at >= 0 && !slices.Contains(all, pair[1-at]) && (!alike || rd.alike(pair[0], pair[1])) {
					all = append(all, pair[1-at])
				}
			}
		}
	}
	return all
}

func (rd *reading) alike(x, y slot) bool {
	a, b := rd.tables[x.table].kind(x.item), rd.tables[y.table].kind(y.item)
	return a.Kind == b.Kind && a.Compares() == nil && slices.Equal(a.Labels, b.Labels) &&
		a.Collation != wire.CollationOther && b.Collation != wire.CollationOther
}

// withoutJoins drops the conditions that only name a join.
func (rd *reading) withoutJoins(where []mql.Condition[slot]) []mql.Condition[slot] {
	return slices.DeleteFunc(where, func(c mql.Condition[slot]) bool {
		return c.Op == "=" && c.Other != nil && slices.ContainsFunc(rd.joins, func(j join) bool { return j.pairs(c.Column, *c.Other) })
	})
}

func (rd *reading) spellJoin(j join) string {
	var pairs []string
	for _, pair := range j.slots() {
		pairs = append(pairs, rd.spell(pair[0]).String()+" = "+rd.spell(pair[1]).String())
	}
	return strings.Join(pairs, " and ")
}

func (rd *reading) spellJoins() (all []string) {
	for _, j := range rd.joins {
		all = append(all, rd.spellJoin(j))
	}
	return all
}
