package reflection

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (s *service) history(_ context.Context, caller access.Caller, request wire.SpaceRequest) (wire.History, error) {
	sp, err := s.space(request.Space)
	if err != nil {
		return wire.History{}, err
	}
	if caller.Bound != nil {
		return wire.History{}, errBounded
	}
	r := sp.record.Load()
	rewrites := append([]wire.Rewrite{}, r.History...)
	for i := range rewrites {
		if entry := &rewrites[i]; !caller.Is(access.Admin) {
			// Tokens may be someone's filter values, and a policy that is not built in may quote anything.
			entry.Added.Tokens, entry.Removed.Tokens = nil, nil
			if !slices.Contains([]string{monitorName, analysisName, "pin", "unpin"}, entry.By) {
				entry.Reason = "only an admin may read why"
			}
		}
	}
	return wire.History{Space: sp.name, Version: r.tree.Version(), Rewrites: rewrites}, nil
}

var errBounded = wire.Errorf(wire.CodeForbidden, "this tells of the whole tree, and a filter bounds what your user may see; ask an admin")

const mostSupposed = 2000

func (s *service) plan(ctx context.Context, caller access.Caller, request wire.PlanRequest) (wire.History, error) {
	sp, err := s.space(request.Space)
	switch {
	case err != nil:
		return wire.History{}, err
	case caller.Bound != nil:
		return wire.History{}, errBounded
	case request.Subscribers < 0 || request.Subscribers > 1_000_000:
		return wire.History{}, wire.Errorf(wire.CodeBadRequest, "subscribers must be from 1 to 1,000,000")
	case len(request.Filters) > mostSupposed:
		return wire.History{}, wire.Errorf(wire.CodeLimit, "a plan supposes at most %d filters; give fewer", mostSupposed)
	}
	sp.drawSoon()
	view := sp.view()
	view.Interests = slices.Clip(view.Interests)
	for i, source := range request.Filters {
		f, err := s.node.Limits.Again().Parse(source)
		if err != nil {
			return wire.History{}, err
		}
		for j := range min(cmp.Or(request.Subscribers, 3), maxDemand/len(request.Filters)) {
			view.Interests = append(view.Interests, Interest{
				ID: fmt.Sprint("supposed ", i, " ", j), Filter: f, Subscribers: 1, Since: view.Now, Migrates: true,
			})
		}
	}
	sp.thinking.Lock()
	spare := sp.engine.forDryRun()
	sp.thinking.Unlock()
	spare.veil = sp.administrator().Veil
	rewrites, err := spare.DryRun(ctx, view)
	plan, tree := wire.History{Space: sp.name, Version: view.Tree.Version(), Rewrites: []wire.Rewrite{}}, view.Tree
	for _, rewrite := range rewrites {
		plan.Rewrites = append(plan.Rewrites, describeRewrite(tree, rewrite))
		tree = cmp.Or(rewrite.Tree, tree)
	}
	return plan, err
}

func describeRewrite(before *hierarchy.Tree, rewrite decision) wire.Rewrite {
	after := cmp.Or(rewrite.Tree, before)
	was, is := branchesOf(before), branchesOf(after)
	entry := wire.Rewrite{
		Version: after.Version(), Time: time.Now().UTC(), By: rewrite.Policy, Reason: wire.Clip(rewrite.Reason, 500),
		Levels: []string{}, Leaves: after.Leaves(), Added: subtract(is, was), Removed: subtract(was, is), Expected: rewrite.Saving,
	}
	for _, field := range after.Fields()[:min(len(after.Fields()), 12)] {
		entry.Levels = append(entry.Levels, wire.Clip(field.String(), 60))
	}
	if rewrite.Refused != nil {
		entry.Refused = wire.Clip(rewrite.Refused.Error(), 500)
	}
	return entry
}

// branchesOf returns the distinct tokens of a tree, but for "other" and "none".
func branchesOf(tree *hierarchy.Tree) map[string]bool {
	tokens, seen := map[string]bool{}, map[string]bool{}
	root, _ := tree.Channel("")
	for queue := []hierarchy.Channel{root}; len(queue) > 0; queue = queue[1:] {
		for _, child := range queue[0].Children() {
			if _, _, isBranch := child.Branch(); isBranch {
				tokens[lastToken(child.Path())] = true
			}
			if !seen[child.Shape()] {
				seen[child.Shape()], queue = true, append(queue, child)
			}
		}
	}
	return tokens
}

func lastToken(path string) string { return path[strings.LastIndexByte(path, '.')+1:] }

func subtract(from, tokens map[string]bool) wire.Branches {
	left := slices.DeleteFunc(slices.Sorted(maps.Keys(from)), func(token string) bool { return tokens[token] })
	return wire.Branches{Count: len(left), Tokens: slices.Clone(left[:min(len(left), 8)])}
}
