package reflection

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/region"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (s *service) pin(ctx context.Context, caller access.Caller, request wire.PinRequest) (client.Pinned, error) {
	return s.changePins(ctx, caller, request, "pin", (*space).pin)
}

func (s *service) unpin(ctx context.Context, caller access.Caller, request wire.PinRequest) (client.Pinned, error) {
	return s.changePins(ctx, caller, request, "unpin", (*space).unpin)
}

func (s *service) changePins(ctx context.Context, caller access.Caller, request wire.PinRequest, verb string,
	change func(*space, *hierarchy.Tree, string) (*hierarchy.Tree, error),
) (client.Pinned, error) {
	for _, name := range wire.Spaces() {
		if request.Space == "" && strings.HasPrefix(request.Channel+".", wire.Root(name)+".") {
			request.Space = name
		}
	}
	sp, err := s.space(request.Space)
	switch {
	case err != nil:
		return client.Pinned{}, err
	case caller.Bound != nil:
		return client.Pinned{}, errBounded
	case len(request.Channel) > 1<<16:
		return client.Pinned{}, wire.Errorf(wire.CodeLimit, "the channel is spelled in %d bytes, more than any has%s", len(request.Channel), nameInstead)
	case request.Channel == "":
		return client.Pinned{}, wire.Errorf(wire.CodeBadRequest, "name a channel, such as %s", sp.subject("country=IE"))
	}
	// Whether there is anything to do must not be judged by a record that another node has replaced.
	if err := sp.load(ctx); err != nil {
		return client.Pinned{}, err
	}
	var path string
	var rewritten bool
	rewrite := decision{Policy: verb}
	err = sp.update(ctx, func(r *storedTree) (_ bool, err error) {
		if path, err = sp.resolve(r.tree, request.Channel); err != nil {
			return false, err
		}
		if rewrite.Tree, err = change(sp, r.tree, path); err != nil {
			return false, err
		}
		rewrite.Reason = verb + "ned " + sp.subject(path)
		if caller.User != "" {
			rewrite.Reason = caller.User + " " + rewrite.Reason
		}
		rewritten = rewrite.Tree != r.tree
		if rewritten {
			r.rewrite(rewrite)
		}
		return rewritten, nil
	})
	if err != nil {
		return client.Pinned{}, err
	}
	if rewritten {
		sp.announce(rewrite)
	}
	awaitPeers(ctx, sp.node, storedRevision{string(sp.name), sp.record.Load().revision})
	return client.Pinned{Version: rewrite.Tree.Version(), Subject: sp.subject(path), Subscribe: wire.Beneath(sp.name, path)}, nil
}

// nameInstead ends each refusal of a pin.
const nameInstead = "; a named channel can hold any filter, beside any other: coppice tree name NAME FILTER"

func (sp *space) pin(tree *hierarchy.Tree, path string) (*hierarchy.Tree, error) {
	next, err := sp.administrator().Pin(tree, path)
	if err != nil { // a hold that has outlasted its subscribers gives way
		if freed, releaseErr := sp.withoutIdleHolds(tree); releaseErr == nil {
			next, err = sp.administrator().Pin(freed, path)
		}
	}
	if err == nil {
		err = sp.harmless(tree, next, false)
	}
	if err != nil {
		return nil, refusalOfPin(err, nameInstead)
	}
	return next, nil
}

func (sp *space) unpin(tree *hierarchy.Tree, path string) (*hierarchy.Tree, error) {
	next, err := sp.administrator().Unpin(tree, path)
	if err != nil {
		return nil, refusalOfPin(err, "; `coppice tree` marks the pins")
	}
	return next, nil
}

func refusalOfPin(err error, advice string) error {
	code := wire.CodeBadRequest
	switch {
	case errors.Is(err, hierarchy.ErrNotPinned):
		code = wire.CodeNotFound
	case errors.Is(err, hierarchy.ErrLimit):
		code = wire.CodeLimit
	}
	return wire.Errorf(code, "%s%s", wire.Clip(err.Error(), 1000), advice)
}

func (sp *space) subject(path string) string { return subjectOf(sp.name, path) }

func subjectOf(space wire.Space, path string) string {
	return strings.TrimSuffix(wire.Beneath(space, path), ".>")
}

// subjectEnd matches what may follow a path in a subject: the wildcard, or the end token that names a sorter.
var subjectEnd = regexp.MustCompile(`(^|\.)(>|_[^.=]*)$`)

// pathOf strips a channel's subject, if that is what text is, down to its path.
func (sp *space) pathOf(text string) string {
	if text == wire.Root(sp.name) {
		return ""
	}
	return subjectEnd.ReplaceAllString(strings.TrimPrefix(text, wire.Root(sp.name)+"."), "")
}

// pathLike matches tokens of the form field=branch, which no filter is but for the likes of n=5, where both mean the same.
var pathLike = regexp.MustCompile(`^([^\s.=<>!']+=[^\s.=']+(\.|$))*$`)

// resolve returns the path that a user means by a subject, a path, words of the vocabulary, or a filter.
func (sp *space) resolve(tree *hierarchy.Tree, text string) (string, error) {
	path := sp.pathOf(text)
	if _, exists := tree.Channel(path); exists {
		return path, nil
	}
	if strings.Contains(path, "*") && pathLike.MatchString(strings.ReplaceAll(path, "*", "a=b")) {
		return "", wire.Errorf(wire.CodeBadRequest, "%.200s stands for many channels; pin one%s", text, nameInstead)
	}
	translated := sp.translate(path)
	if pathLike.MatchString(translated) || strings.HasPrefix(text, wire.Root(sp.name)+".") {
		return translated, nil
	}
	return sp.pathOfFilter(tree, text)
}

// locate is resolve for a channel that is there: its words may come in any order.
// It returns some other path if there is none.
func (sp *space) locate(tree *hierarchy.Tree, text string) string {
	path, err := sp.resolve(tree, text)
	if err != nil {
		return sp.pathOf(text)
	}
	if _, exists := tree.Channel(path); exists {
		return path
	}
	if means, err := sp.settings.Load().vocabulary.meaningOf(sp.pathOf(text)); err == nil {
		if found, err := sp.pathOfFilter(tree, means); err == nil {
			return found
		}
	}
	return path
}

// translate spells as tokens the words of the vocabulary in a path: by themselves, or as a listing names a channel.
func (sp *space) translate(path string) string {
	const mostTokens = 32
	tokens := strings.SplitN(path, ".", mostTokens)
	for i, token := range tokens {
		for _, word := range sp.settings.Load().vocabulary {
			if word.Means != "" && (token == word.Name || strings.HasSuffix(token, "="+word.Name)) {
				if spelled, err := sp.pathOfFilter(hierarchy.New(), word.Means); err == nil {
					tokens[i] = spelled
					break
				}
			}
			if branch, named := strings.CutPrefix(token, word.Name+"="); named && word.Field != "" {
				if field, err := filter.ParseField(word.Field); err == nil {
					tokens[i] = hierarchy.Token(field, branch)
				}
			}
		}
	}
	return strings.Join(tokens, ".")
}

// pathOfFilter returns the one channel that holds what a filter matches: in the tree if there is one, and else that
// which has a level for each of the filter's terms, in their order.
func (sp *space) pathOfFilter(tree *hierarchy.Tree, source string) (string, error) {
	f, err := sp.node.Limits.Parse(source)
	if err != nil {
		return "", wire.Errorf(wire.CodeBadRequest, "%.200q is neither a channel, such as country=IE, nor a filter: %v", source, err)
	}
	var root *hierarchy.Split
	for _, atom := range slices.Backward(region.Of(f).Atoms) {
		if len(atom.Set) == 1 {
			root = &hierarchy.Split{Field: atom.Field, Kind: atom.Kind, Branches: []hierarchy.Branch{{Range: atom.Set[0].Range()}}, Next: root}
		}
	}
	candidates := []*hierarchy.Tree{tree}
	if made, err := sp.settings.Load().admin.Apply(hierarchy.New(), "pin", hierarchy.Plan{Root: root}); err == nil {
		candidates = append(candidates, made)
	}
	for _, candidate := range candidates {
		if paths, _ := candidate.Cover(f); len(paths) == 1 && !strings.Contains(paths[0], "*") {
			return paths[0], nil
		}
	}
	return "", wire.Errorf(wire.CodeBadRequest, "no one channel can hold just what %.200q matches; "+
		"give one value or one range of numbers for each field, joined by &&%s", source, nameInstead)
}
