package odn

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

// What a site follows is sent to every other, so it is bounded in number and in bytes.
const (
	maxFollows     = 512
	maxFollowBytes = 32 << 10
)

func selectorOf(f client.Follow) manifest.Selector {
	return manifest.Selector{Label: f.Label, Author: f.Author, Name: f.Name}
}

// selectorsOf lists what is followed whole and what for descriptions, without repeats.
func selectorsOf(follows []client.Follow) (whole, meta []manifest.Selector) {
	for _, f := range follows {
		list := &whole
		if f.Meta {
			list = &meta
		}
		if s := selectorOf(f); !slices.Contains(*list, s) {
			*list = append(*list, s)
		}
	}
	return whole, meta
}

func checkFollow(caller access.Caller, request operator.FollowRequest) error {
	selector := selectorOf(request.Follow)
	if err := selector.Check(); err != nil {
		return badRequest(err)
	}
	switch {
	case selector == manifest.Selector{}:
		return wire.Errorf(wire.CodeBadRequest, "say what to follow: a label, an author or a name")
	case request.To == "":
		return nil
	case !caller.Is(access.Admin):
		return wire.Errorf(wire.CodeForbidden, "following to a folder makes the broker write files, which needs the role admin")
	case request.Meta:
		return wire.Errorf(wire.CodeBadRequest, "a follow of descriptions has no files to write; leave out either the folder or meta")
	case !filepath.IsAbs(request.To):
		return wire.Errorf(wire.CodeBadRequest, "the folder %q must be given from the root", request.To)
	case !strings.HasPrefix(request.Proof, wire.FollowProofPrefix) || filepath.Base(request.Proof) != request.Proof:
		return wire.Errorf(wire.CodeBadRequest, "make a file in the folder whose name starts %s, and give that name as proof", wire.FollowProofPrefix)
	}
	// Removing the proof shows in turn that the broker may write there.
	if err := os.Remove(filepath.Join(request.To, request.Proof)); err != nil {
		return wire.Errorf(wire.CodeBadRequest, "the broker writes the files itself, and cannot write in %s (%v); "+
			"choose a folder on its machine that both you and its user may write", request.To, err)
	}
	return nil
}

// follow stores a follow. One that differs from the caller's earlier one only in Meta replaces it.
func (a *agent) follow(_ context.Context, caller access.Caller, request operator.FollowRequest) (client.Follow, error) {
	request.Label, request.Owner = object.CleanLabel(request.Label), caller.User
	if request.To != "" {
		request.To = filepath.Clean(request.To)
	}
	if err := checkFollow(caller, request); err != nil {
		return client.Follow{}, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	next := append(slices.DeleteFunc(slices.Clone(a.follows), func(f client.Follow) bool {
		f.Meta = request.Meta
		return f == request.Follow
	}), request.Follow)
	advertised, _ := json.Marshal(slices.Concat(selectorsOf(next))) // strings always encode
	if len(next) > maxFollows || len(advertised) > maxFollowBytes {
		return client.Follow{}, wire.Errorf(wire.CodeLimit, "the site follows as much as it can (%d follows, or %d KiB of them); "+
			"unfollow some, or follow a label that covers several", maxFollows, maxFollowBytes>>10)
	}
	return request.Follow, a.setFollows(next)
}

// unfollow ends the caller's follows of exactly this selection: only those to a folder, if one is given.
func (a *agent) unfollow(_ context.Context, caller access.Caller, request client.Follow) (ended []client.Follow, err error) {
	request.Label = object.CleanLabel(request.Label)
	a.mu.Lock()
	defer a.mu.Unlock()
	next := slices.DeleteFunc(slices.Clone(a.follows), func(f client.Follow) bool {
		if selectorOf(f) != selectorOf(request) || !caller.Owns(f.Owner) || request.Meta && !f.Meta ||
			request.To != "" && filepath.Clean(request.To) != f.To {
			return false
		}
		ended = append(ended, f)
		return true
	})
	if len(ended) == 0 {
		return nil, wire.Errorf(wire.CodeNotFound, "you have no such follow (%.300s); `coppice object status` lists them", selectorOf(request))
	}
	return ended, a.setFollows(next)
}

func (a *agent) setFollows(follows []client.Follow) error {
	if err := a.save(followsKey, follows); err != nil {
		return err
	}
	a.follows = follows
	a.settleAll()
	loop.Ring(a.replan)
	return nil
}
