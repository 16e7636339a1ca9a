package odn

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
	"github.com/coppice-mq/coppice/odn/internal/store"
)

// visible reports whether an object exists as far as the caller can tell. a.mu is held.
func (a *agent) visible(caller access.Caller, e *entry) bool {
	return a.want(e) != wantNothing && a.allows(caller, e.Latest)
}

func (a *agent) allows(caller access.Caller, m *manifest.Signed) bool {
	return caller.Bound == nil || matches(caller.Bound, a.describe(m, wire.ObjectWhole))
}

// find resolves a name. a.mu is held.
func (a *agent) find(caller access.Caller, name client.ObjectName) (*entry, error) {
	var found []*entry
	var sites []string
	a.fromName(name.Name, "", func(e *entry) bool {
		if e.id.Name == name.Name && (name.Site == "" || name.Site == e.id.Site) && a.visible(caller, e) {
			found, sites = append(found, e), append(sites, "site "+e.id.Site)
		}
		return e.id.Name == name.Name
	})
	switch len(found) {
	case 0:
		return nil, wire.Errorf(wire.CodeNotFound, "site %s has no object %.200q; `coppice object ls` lists what it has, "+
			"and `coppice object follow` brings more", a.site, name.Name)
	case 1:
		return found[0], nil
	}
	return nil, wire.Errorf(wire.CodeConflict, "the name %q is used by %s; say which with --site", name.Name, strings.Join(sites, " and by "))
}

// findOwnFirst is find for changes, where the site's own object is the one that is meant.
func (a *agent) findOwnFirst(caller access.Caller, name client.ObjectName) (*entry, error) {
	if name.Site == "" {
		if e, err := a.find(caller, client.ObjectName{Name: name.Name, Site: a.site}); err == nil {
			return e, nil
		}
	}
	return a.find(caller, name)
}

// findHolding is find for readers, whose name may lead on to a file within a folder.
func (a *agent) findHolding(caller access.Caller, name client.ObjectName) (*entry, error) {
	e, err := a.find(caller, name)
	for notFound(err) && strings.Contains(name.Name, "/") && object.CheckName(name.Name) == nil {
		name.Name = path.Dir(name.Name)
		if folder, problem := a.find(caller, name); !notFound(problem) && (problem != nil || folder.Latest.Folder) {
			return folder, problem
		}
	}
	return e, err
}

func notFound(err error) bool { return err != nil && wire.Refusal(err).Code == wire.CodeNotFound }

// open holds a version, so that a reader sees all of it whatever replaces it.
func (a *agent) open(_ context.Context, caller access.Caller, request wire.ObjectVersion) (opened wire.ObjectOpened[client.ObjectInfo], err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	e, err := a.findHolding(caller, client.ObjectName(request.ObjectID))
	if err != nil {
		return opened, err
	}
	m, holder := e.Whole, e.wholeOwner()
	readable := m != nil && !e.damaged && a.allows(caller, m) && a.trusts(m)
	switch {
	case readable && (request.Version == 0 || request.Version == m.Version):
		opened.Info = a.info(e)
		if m != e.Latest {
			opened.Info = a.describe(m, wire.ObjectPending)
			opened.Info.Readable = m.Version
		}
	case request.Version == 0 || request.Version == e.Latest.Version:
		return opened, notWhole(a.info(e))
	default:
		if m, err = a.findOld(caller, e, request.Version); err != nil {
			return opened, err
		}
		opened.Info, holder = a.describe(m, wire.ObjectOld), e.oldOwner(m)
	}
	if opened.Lease, err = a.grant(caller, &lease{entry: e}); err != nil {
		return opened, err
	}
	a.chunks.Share(opened.Lease, holder)
	opened.Index = m.Index
	return opened, nil
}

func notWhole(info client.ObjectInfo) error {
	if info.State == wire.ObjectMeta {
		return wire.Errorf(wire.CodeUnavailable, "only the description of %q is here; `coppice object get --wait` fetches it", info.Name)
	}
	how := fmt.Sprintf("%d of %d bytes are here", info.Received, info.Size)
	if info.Waiting != "" {
		how += "; " + info.Waiting
	}
	return wire.Errorf(wire.CodeUnavailable, "%q is not whole yet (%s); `coppice object get --wait` waits for it", info.Name, how)
}

// readChunk serves a reader whose lease has lapsed too, for as long as its version is the current one.
func (a *agent) readChunk(ctx context.Context, caller access.Caller, request wire.ObjectChunk) (data wire.Raw, err error) {
	a.mu.Lock()
	var e *entry
	if l := a.use(caller, request.Lease); l != nil && l.put == nil {
		e = l.entry
	} else {
		e, err = a.find(caller, client.ObjectName(request.ObjectID))
	}
	a.mu.Unlock()
	if err != nil {
		return nil, err
	}
	data, err = a.read(ctx, e, request.Ref)
	if errors.Is(err, store.ErrCorrupt) || errors.Is(err, store.ErrMissing) {
		err = wire.Errorf(wire.CodeUnavailable, "%v was replaced during a long pause, or is damaged and being fetched again (%v); "+
			"read it again with `coppice object get --wait`", e.id, err)
	}
	return data, err
}

// fetch asks for the content of an object that is followed for its description, and says how things stand.
func (a *agent) fetch(_ context.Context, caller access.Caller, name client.ObjectName) (info client.ObjectInfo, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	e, err := a.findHolding(caller, name)
	if err != nil {
		return info, err
	}
	if a.want(e) == wantMeta {
		if err := a.update(e, func(r *record) { r.Demanded = true }); err != nil {
			return info, err
		}
		a.settle(e)
	}
	return a.info(e), nil
}

func (a *agent) listObjects(_ context.Context, caller access.Caller, query client.ObjectQuery) (operator.ObjectPage, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	page := node.NewPage[client.ObjectInfo](0, node.ReplyBytes)
	start, label := query.After, object.CleanLabel(query.Label)
	if start.Name < query.Prefix {
		start = client.ObjectName{Name: query.Prefix}
	}
	a.fromName(start.Name, start.Site, func(e *entry) bool {
		name := client.ObjectName{Name: e.id.Name, Site: e.id.Site}
		if !strings.HasPrefix(name.Name, query.Prefix) {
			return false
		}
		if name == query.After || query.Site != "" && query.Site != name.Site ||
			query.Author != "" && query.Author != e.Latest.Author || !a.visible(caller, e) {
			return true
		}
		info := a.info(e)
		if label != "" && !slices.ContainsFunc(info.Labels, func(l string) bool { return object.Beneath(l, label) }) {
			return true
		}
		return page.Add(info)
	})
	reply := operator.ObjectPage{Objects: page.Items}
	if page.Full() {
		last := page.Items[len(page.Items)-1]
		reply.Next = client.ObjectName{Name: last.Name, Site: last.Site}
	}
	return reply, nil
}
