package odn

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
	"github.com/coppice-mq/coppice/odn/internal/store"
)

const (
	defaultKept = 5
	mostKept    = 100
	// oldBytes bounds the manifests of an object's old versions, which lie in its record.
	oldBytes = 384 << 10
)

func (e *entry) oldOwner(m *manifest.Signed) string {
	return "old/" + e.id.Key() + "/" + strconv.FormatUint(m.Version, 10)
}

// keepable returns the newest of some old versions that there is room for. Those that differ only in their labels
// count as one, so that labelling pushes no content out.
func (a *agent) keepable(old []*manifest.Signed, latest *manifest.Signed) []*manifest.Signed {
	kept := a.config.kept()
	if latest.Deleted || kept == 0 {
		return nil
	}
	contents, size, newer := 0, 0, latest
	for i, m := range slices.Backward(old) {
		if !slices.Equal(m.Index, newer.Index) {
			contents++
		}
		size += len(m.Bytes())
		if contents > kept || size > oldBytes || len(old)-i > mostKept {
			return old[i+1:]
		}
		newer = m
	}
	return old
}

// releaseOld gives up the chunks of the versions that are no longer among an entry's old ones. a.mu is held, as it is
// for everything in this file but the requests.
func (a *agent) releaseOld(e *entry, before []*manifest.Signed) {
	for _, m := range before {
		if !slices.Contains(e.Old, m) {
			a.chunks.Release(e.oldOwner(m))
		}
	}
}

func (a *agent) setOld(e *entry, old []*manifest.Signed) error {
	before := e.Old
	if len(old) == len(before) {
		return nil
	}
	err := a.update(e, func(r *record) { r.Old = old })
	a.releaseOld(e, before)
	return err
}

// dropOldest drops the old version that was written first, of any object. It reports false if there is none.
func (a *agent) dropOldest() (bool, error) {
	var oldest *entry
	for _, e := range a.entries {
		if len(e.Old) > 0 && (oldest == nil || e.Old[0].Time.Before(oldest.Old[0].Time)) {
			oldest = e
		}
	}
	if oldest == nil {
		return false, nil
	}
	a.log.Info("an old version is dropped, to keep within the quota", "object", oldest.id, "version", oldest.Old[0].Version)
	return true, a.setOld(oldest, oldest.Old[1:])
}

// makeRoom calls reserve, and drops old versions for as long as they are all that stands in its way.
func (a *agent) makeRoom(reserve func() error) error {
	for {
		err := reserve()
		if !errors.Is(err, store.ErrCrowded) {
			return err
		}
		if dropped, problem := a.dropOldest(); !dropped || problem != nil {
			return errors.Join(err, problem)
		}
	}
}

// trimOld applies a configuration that may have changed since the versions were kept.
func (a *agent) trimOld() error {
	for _, e := range a.entries {
		if err := a.setOld(e, a.keepable(e.Old, e.Latest)); err != nil {
			return err
		}
	}
	for {
		if usage := a.chunks.Usage(); usage.Quota == 0 || usage.Held <= usage.Quota {
			return nil
		}
		if dropped, err := a.dropOldest(); !dropped || err != nil {
			return err
		}
	}
}

// findOld returns an old version that the caller may read.
func (a *agent) findOld(caller access.Caller, e *entry, version uint64) (*manifest.Signed, error) {
	for _, m := range e.Old {
		if m.Version == version && a.allows(caller, m) {
			return m, nil
		}
	}
	if e.id.Site != a.site {
		return nil, wire.Errorf(wire.CodeNotFound, "version %d of %v is not here; old versions are kept only there, at its home", version, e.id)
	}
	return nil, wire.Errorf(wire.CodeNotFound, "version %d of %q is not kept; `coppice object versions` lists those that are", version, e.id.Name)
}

func (a *agent) versions(_ context.Context, caller access.Caller, name client.ObjectName) ([]client.ObjectInfo, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	e, err := a.find(caller, name)
	if err != nil {
		return nil, err
	}
	older := e.Old
	if e.Whole != nil && e.Whole != e.Latest {
		older = append(slices.Clip(older), e.Whole)
	}
	page := node.NewPage[client.ObjectInfo](0, node.ReplyBytes)
	page.Add(a.info(e))
	for _, m := range slices.Backward(older) {
		if a.allows(caller, m) {
			page.Add(a.describe(m, wire.ObjectOld))
		}
	}
	return page.Items, nil
}

// restoreVersion issues the content of an old version again. The labels stay, since they decide who gets it.
func (a *agent) restoreVersion(_ context.Context, caller access.Caller, request wire.ObjectVersion) (info client.ObjectInfo, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	e, err := a.findOwnFirst(caller, client.ObjectName(request.ObjectID))
	if err != nil {
		return info, err
	}
	if e.id.Site != a.site {
		return info, wire.Errorf(wire.CodeForbidden, "%v can be restored only there, at its home", e.id)
	}
	if err := mayChange(caller, e); err != nil {
		return info, err
	}
	old := e.Latest
	if request.Version != old.Version {
		if old, err = a.findOld(caller, e, request.Version); err != nil {
			return info, err
		}
	}
	switch {
	case slices.Equal(old.Index, e.Latest.Index):
		return a.unchanged(e), nil
	case old.Kind != e.Latest.Kind:
		return info, wire.Errorf(wire.CodeConflict, "version %d of %q was a %s, and it is now a %s; get that version, and put it",
			old.Version, e.id.Name, old.Kind, e.Latest.Kind)
	case !a.chunks.Whole(e.oldOwner(old)):
		return info, wire.Errorf(wire.CodeConflict, "version %d of %q is damaged; restore another", old.Version, e.id.Name)
	}
	// Issuing may drop the very version that is restored.
	const holder = "restoring"
	a.chunks.Share(holder, e.oldOwner(old))
	defer a.chunks.Release(holder)
	m := a.successor(e.id)
	m.Index, m.Size, m.Folder, m.Files = old.Index, old.Size, old.Folder, old.Files
	if old.Kind == manifest.Scheme {
		m.Labels = old.Labels
	}
	if _, err = a.issue(m, &content{holder: holder}, caller.User); err != nil {
		return info, err
	}
	return a.info(e), nil
}

func (a *agent) unchanged(e *entry) client.ObjectInfo {
	info := a.info(e)
	info.Unchanged = true
	return info
}
