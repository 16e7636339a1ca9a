package board

import (
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/market/internal/cover"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// A share is what one offer has of some tables of a reading: a view of each, with all the items that are needed of it.
type share struct {
	candidate
	reading *reading
	// views has a place for each of the reading's tables, and nil for those that are not in the share.
	views []*view
	// except leaves out the rows that earlier shares deliver.
	except []mql.Condition[slot]
}

func (s *share) column(at slot) *column {
	if s.views[at.table] == nil {
		return nil
	}
	return s.views[at.table].item(at.item)
}

func (s *share) all(is func(*view) bool) bool {
	return !slices.ContainsFunc(s.views, func(v *view) bool { return v != nil && !is(v) })
}

func (s *share) selects() bool   { return s.all(func(v *view) bool { return v.selects }) }
func (s *share) disclosed() bool { return s.all(func(v *view) bool { return !v.undisclosed }) }
func (s *share) isPart() bool    { return !s.all(func(v *view) bool { return !v.isPart() }) }

// rows returns the conditions that its rows are declared by.
func (s *share) rows() (where []mql.Condition[slot]) {
	for table, v := range s.views {
		if v != nil {
			where = append(where, mql.RenameWhere(v.where, func(item string) slot { return slot{table, item} })...)
		}
	}
	return where
}

func (s *share) spellRows() string {
	var all []string
	for _, v := range s.views {
		switch {
		case v == nil || len(v.where) == 0:
		case len(s.views) > 1:
			all = append(all, v.name+": "+v.rows)
		default:
			all = append(all, v.rows)
		}
	}
	return strings.Join(all, "; ")
}

// lacking is true of just the rows that it does not have.
func (s *share) lacking() mql.Condition[slot] { return mql.Join(mql.And, s.rows()...).Complement() }

// A planner finds who can answer a request.
type planner struct {
	request *shape
	// known is the offers of its items, whatever their price. Any of them can show that a table has nulls.
	known []*shape
}

// possible reports whether the request may need a row that meets some conditions on the shares.
func (p planner) possible(shares []*share, where ...mql.Condition[slot]) bool {
	return p.exists(shares, append(mql.RenameWhere(p.request.query.Where, shares[0].reading.home), where...))
}

// exists reports whether the joined tables may have a row that meets some conditions.
func (p planner) exists(shares []*share, where []mql.Condition[slot]) bool {
	rd := shares[0].reading
	where = slices.Clip(where)
	for _, j := range rd.joins {
		for _, pair := range j.slots() {
			where = append(where, mql.Condition[slot]{Op: mql.IsNotNull, Column: pair[0]}, mql.Condition[slot]{Op: mql.IsNotNull, Column: pair[1]})
		}
	}
	// Slots that are joined have one value, and so go by the name of the first.
	first := map[slot]slot{}
	where = mql.RenameWhere(where, func(s slot) slot {
		if _, seen := first[s]; !seen {
			for _, same := range rd.joined(s, true) {
				first[same] = s
			}
		}
		return first[s]
	})
	return cover.Possible(where, func(s slot) cover.Column { return p.describe(shares, s) })
}

func (p planner) describe(shares []*share, s slot) cover.Column {
	rd := shares[0].reading
	same := rd.joined(s, true)
	at := slices.IndexFunc(same, func(s slot) bool { return shares[0].column(s) != nil })
	if at < 0 {
		return cover.Column{Type: value.Other}
	}
	s = same[at]
	found := cover.Column{Type: commonType(shares, s), NotNull: true, Whole: true}
	doubt := func(c *column) {
		if c != nil {
			found.NotNull, found.Whole = found.NotNull && c.notNull, found.Whole && c.whole
		}
	}
	for _, one := range shares {
		doubt(one.column(s))
	}
	for i := 0; i < len(p.known) && (found.NotNull || found.Whole); i++ {
		for _, v := range p.known[i].views {
			if v.scopes[0] == rd.tables[s.table].entity() {
				doubt(v.item(s.item))
			}
		}
	}
	return found
}

func commonType(shares []*share, s slot) *value.Type {
	kind := value.Unknown
	for _, one := range shares {
		if c := one.column(s); c != nil {
			kind = value.Common(kind, c.kind)
		}
	}
	return kind
}

// helps reports whether a share may have any row that the request needs.
func (p planner) helps(s *share) bool { return p.possible([]*share{s}, s.rows()...) }

// covers reports whether shares are sure to have, between them, every row that the request needs.
func (p planner) covers(shares ...*share) bool {
	var lacking []mql.Condition[slot]
	for _, s := range shares {
		if !s.disclosed() {
			return false
		}
		if p.spelledOut(s) {
			return true
		}
		lacking = append(lacking, s.lacking())
	}
	return len(shares) > 0 && !p.possible(shares, lacking...) && (len(shares) > 1 || p.helps(shares[0]))
}

// spelledOut is the usual case: the share has all rows, or the request repeats each condition of it.
func (p planner) spelledOut(s *share) bool {
	if !s.isPart() {
		return true
	}
	asked := mql.RenameWhere(p.request.query.Where, s.reading.home)
	return !slices.ContainsFunc(s.rows(), func(c mql.Condition[slot]) bool { return !slices.ContainsFunc(asked, c.Equal) })
}

// addUp picks parts, which come cheapest first, that have every needed row between them, and sees that no row comes
// twice. It returns nil if it finds none.
func (p planner) addUp(parts []*share) []*share {
	// A part may shut out better ones that overlap it, so some more tries each do without the first that was taken.
	const mostTries = 8
	for range mostTries {
		chosen, enough, shutOut := p.gather(parts)
		if enough {
			return p.trim(chosen)
		}
		if !shutOut {
			break
		}
		parts = parts[slices.Index(parts, chosen[0])+1:]
	}
	return nil
}

// gather takes each part that adds rows to those before it, until there are enough.
func (p planner) gather(parts []*share) (chosen []*share, enough, shutOut bool) {
	var lacking []mql.Condition[slot]
	for _, s := range parts {
		with := append(slices.Clip(chosen), s)
		if !s.disclosed() || !agree(with) || !p.possible(with, append(s.rows(), lacking...)...) {
			continue
		}
		if _, apart := p.keepApart(s, chosen); !apart {
			shutOut = true
			continue
		}
		chosen, lacking = with, append(lacking, s.lacking())
		if !p.possible(chosen, lacking...) {
			return chosen, true, shutOut
		}
	}
	return chosen, false, shutOut
}

// agree reports whether the conditions that divide the parts mean the same at every seller.
func agree(parts []*share) bool {
	for _, s := range parts {
		for _, at := range mql.Columns(s.rows()...) {
			if commonType(parts, at).IsMixed() {
				return false
			}
		}
	}
	return true
}

// trim drops the parts that later ones made needless, dearest first.
func (p planner) trim(chosen []*share) []*share {
	for i := len(chosen) - 2; i >= 0; i-- {
		if rest := slices.Delete(slices.Clone(chosen), i, i+1); p.covers(rest...) {
			chosen = rest
		}
	}
	trimmed := make([]*share, len(chosen))
	for i, s := range chosen {
		own := *s
		own.except, _ = p.keepApart(s, chosen[:i]) // It could be kept apart from more.
		trimmed[i] = &own
	}
	return trimmed
}

// keepApart returns the conditions with which a share delivers no row of the earlier ones, or false if it cannot test them.
func (p planner) keepApart(s *share, earlier []*share) (except []mql.Condition[slot], apart bool) {
	for _, other := range earlier {
		pair, both := []*share{s, other}, append(s.rows(), other.rows()...)
		switch {
		case !p.exists(pair, both):
		case s.selects() && !slices.ContainsFunc(mql.Columns(other.rows()...), func(at slot) bool { return s.column(at) == nil }):
			except = append(except, other.lacking())
		case p.possible(pair, both...):
			return nil, false
		}
	}
	return except, true
}
