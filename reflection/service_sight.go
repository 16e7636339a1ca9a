package reflection

import (
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/region"
	"github.com/coppice-mq/coppice/internal/wire"
)

// longestFilter bounds a filter in a listing.
const longestFilter = 400

// A sight is what one caller may know of a tree. An admin sees all. Anyone else sees a private branch, which is there
// because of somebody's filter, only if a filter of its own asks for the same.
type sight struct {
	access.Caller
	own map[mark]bool
	// terms remembers that of each split's "other", which may list a thousand values.
	terms map[string]string
}

func newSight(caller access.Caller, interests []Interest) *sight {
	s := &sight{Caller: caller, own: map[mark]bool{}, terms: map[string]string{}}
	for _, in := range interests {
		if !caller.Is(access.Admin) && in.owner == caller.User {
			s.learn(in.Filter)
		}
	}
	if caller.Bound != nil {
		s.learn(caller.Bound)
	}
	return s
}

func (s *sight) learn(f *filter.Filter) {
	for _, n := range needsOf(f) {
		for mark := range n.marks {
			s.own[mark] = true
		}
	}
}

func (s *sight) sees(c hierarchy.Channel) bool {
	if s.Is(access.Admin) || !c.Private() {
		return true
	}
	field, values, _ := c.Branch()
	span := region.SpanOf(values)
	for _, cut := range span.Ends() {
		if !s.own[mark{region.Axis{Field: field, Kind: span.Kind()}, cut}] {
			return false
		}
	}
	return true
}

// filter spells what a child holds, given that of its parent. "other" is defined by its siblings, so it names them only
// to a caller that sees them all.
func (s *sight) filter(parent, child hierarchy.Channel, above string) string {
	var term string
	switch key := parent.Shape(); {
	case len(above) >= longestFilter:
		return above
	case !child.IsOther():
		term = child.Term()
	case s.terms[key] != "":
		term = s.terms[key]
	case s.Bound != nil || !s.Is(access.Admin) && parent.SplitsPrivately():
		field, _, _ := child.Branch()
		term = field.String() + " not in [...]"
	default:
		term = wire.Clip(child.Term(), longestFilter)
		s.terms[key] = term
	}
	if parent.Path() != "" {
		term = above + " && " + term
	}
	return wire.Clip(term, longestFilter)
}

// find returns the channel at a path and its filter, if the caller sees all the way to it.
func (s *sight) find(tree *hierarchy.Tree, path string) (c hierarchy.Channel, holds string, found bool) {
	c, _ = tree.Channel("")
	holds = c.Filter()
	for token := range strings.FieldsFuncSeq(path, isDot) {
		child, found := c.Child(token)
		if !found || !s.sees(child) {
			return c, "", false
		}
		c, holds = child, s.filter(c, child, holds)
	}
	return c, holds, true
}

// publicPath cuts a path short above the first split with a private branch. Even "other" would tell of those.
func publicPath(tree *hierarchy.Tree, path string) string {
	c, _ := tree.Channel("")
	for token := range strings.FieldsFuncSeq(path, isDot) {
		if c.SplitsPrivately() {
			break
		}
		c, _ = c.Child(token)
	}
	return c.Path()
}

// treeFor returns the tree in force, veiled if it is about to be.
func (sp *space) treeFor(caller access.Caller) (*hierarchy.Tree, error) {
	tree := sp.record.Load().tree
	if caller.Is(access.Admin) || tree.Veiled() || tree.Leaves() == 1 {
		return tree, nil
	}
	veiled, err := sp.administrator().Revise(tree)
	if err != nil {
		return nil, err
	}
	return veiled.Numbered(tree.Version()), nil
}
