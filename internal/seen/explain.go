package seen

import (
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Explain gives the warnings about f and, if the request holds a message, the value of each term for it. It fails if
// the message would be rejected, or the filter suspended. An empty catalogue goes by that message alone.
func (c *Catalogue) Explain(f *filter.Filter, request wire.ExplainRequest) (wire.Explanation, error) {
	e := wire.Explanation{Filter: f.Canonical(), Warnings: append([]string{}, c.Warnings(f)...)}
	m, given := wire.Explained(request)
	if !given {
		return e, nil
	}
	explained, err := f.Explain(m)
	if err != nil {
		return e, wire.Errorf(wire.CodeBadRequest, "the message cannot be sorted: %v", err)
	}
	room := 256 << 10
	matches, terms := explained.Result == filter.True, termOf(explained, &room)
	e.Matches, e.Terms = &matches, &terms
	if name := c.unknownTypeOf(m); c.Sampled > 0 && name != "" && !slices.Contains(e.Warnings, unknownTypeWarning(name)) {
		e.Warnings = append(e.Warnings, unknownTypeWarning(name))
	}
	if c.Sampled == 0 && len(e.Warnings) == 0 {
		only := New(c.limits)
		only.Add(m, 1)
		for _, warning := range only.Warnings(f) {
			e.Warnings = append(e.Warnings, strings.Replace(warning, "has always been", "here is", 1))
		}
	}
	return e, nil
}

// termOf converts as many terms as there is room for in a reply.
func termOf(e filter.Explanation, room *int) wire.Term {
	term := wire.Term{Term: wire.Clip(e.Term, 2000), Result: e.Result.String(), Why: wire.Clip(e.Why, 2000)}
	*room -= len(term.Term) + len(term.Why) + 50
	for i := 0; i < len(e.Terms) && *room > 0; i++ {
		term.Terms = append(term.Terms, termOf(e.Terms[i], room))
	}
	return term
}
