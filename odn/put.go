package odn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
	"github.com/coppice-mq/coppice/odn/internal/store"
)

// begin checks all that it can before any content is sent.
func (a *agent) begin(ctx context.Context, caller access.Caller, put wire.ObjectPut) (reply wire.ObjectLease, err error) {
	if err := errors.Join(object.CheckName(put.Name), object.CheckText("author", put.Author), object.CheckText("title", put.Title)); err != nil {
		return reply, badRequest(err)
	}
	if put.Scheme && len(put.Labels) > 0 {
		return reply, wire.Errorf(wire.CodeBadRequest, "a scheme takes no labels; list them in its file")
	}
	if put.Labels, err = a.checkLabels(ctx, put.Labels); err != nil {
		return reply, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := mayChange(caller, a.entries[manifest.ID{Site: a.site, Name: put.Name}]); err != nil {
		return reply, err
	}
	reply.Lease, err = a.grant(caller, &lease{put: &put})
	return reply, err
}

func mayChange(caller access.Caller, e *entry) error {
	if e != nil && !e.Latest.Deleted && !caller.Owns(e.Owner) {
		return wire.Errorf(wire.CodeForbidden, "%v was put by another user; only that user or an admin may change it", e.id)
	}
	return nil
}

// upload adds chunks to an upload's lease, and returns what the upload is for.
func (a *agent) upload(caller access.Caller, name string, refs ...object.Ref) (*wire.ObjectPut, error) {
	if _, err := object.Total(refs); err != nil {
		return nil, badRequest(err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	l := a.use(caller, name)
	if l == nil || l.put == nil {
		return nil, wire.Errorf(wire.CodeConflict, "the upload has lapsed, or the broker has restarted; put the object again")
	}
	return l.put, a.chunks.Reserve(name, refs...)
}

func (a *agent) offer(_ context.Context, caller access.Caller, offer wire.ObjectChunks) (wire.ObjectChunks, error) {
	_, err := a.upload(caller, offer.Lease, offer.Chunks...)
	return wire.ObjectChunks{Chunks: a.chunks.Missing(offer.Chunks)}, err
}

func (a *agent) write(ctx context.Context, caller access.Caller, body []byte) (any, error) {
	name, data, _ := bytes.Cut(body, []byte("\n"))
	ref := object.RefOf(data)
	if _, err := a.upload(caller, string(name), ref); err != nil {
		return nil, err
	}
	return ref, a.chunks.Put(ctx, ref, data)
}

// commit issues the new version, once every chunk of it is stored.
func (a *agent) commit(ctx context.Context, caller access.Caller, request wire.ObjectChunks) (info client.ObjectInfo, err error) {
	put, err := a.upload(caller, request.Lease, request.Chunks...)
	if err != nil {
		return info, err
	}
	listing, err := a.listing(ctx, request.Chunks)
	if errors.Is(err, store.ErrUnavailable) {
		return info, err
	} else if err != nil {
		return info, badRequest(err)
	}
	if _, err := a.upload(caller, request.Lease, listing.Chunks...); err != nil {
		return info, err
	}
	if missing := a.chunks.Missing(listing.Chunks); len(missing) > 0 {
		return info, wire.Errorf(wire.CodeBadRequest, "%d chunks of the listing were never written, such as %v", len(missing), missing[0].Hash)
	}
	kind, labels := manifest.Document, put.Labels
	if put.Scheme {
		s, err := a.readScheme(ctx, listing)
		if err != nil {
			return info, badRequest(err)
		}
		kind, labels = manifest.Scheme, []string{s.authority}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	id := manifest.ID{Site: a.site, Name: put.Name}
	if err := mayChange(caller, a.entries[id]); err != nil {
		return info, err
	}
	if a.use(caller, request.Lease) == nil {
		return info, wire.Errorf(wire.CodeConflict, "the upload has ended already")
	}
	m := a.successor(id)
	if len(labels) > 0 || m.Kind != kind {
		m.Labels = labels
	}
	m.Kind, m.Author, m.Title = kind, cmp.Or(put.Author, m.Author, caller.User, a.site), cmp.Or(put.Title, m.Title)
	m.Index, m.Size, m.Folder, m.Files = request.Chunks, listing.Size(), listing.Folder, listing.FileCount()
	a.chunks.Hold(request.Lease, everyChunk(m.Index, listing))
	e, err := a.issue(m, request.Lease, caller.User)
	if err != nil {
		return info, err
	}
	a.endLease(request.Lease)
	return a.info(e), nil
}

// successor starts the next version of one of the site's own objects. One that follows a deletion
// inherits nothing but the count. a.mu is held.
func (a *agent) successor(id manifest.ID) manifest.Manifest {
	e := a.entries[id]
	if e == nil {
		return manifest.Manifest{ID: id, Version: 1}
	}
	if e.Latest.Deleted {
		return e.Latest.Successor().Carrying(manifest.Manifest{})
	}
	return e.Latest.Successor()
}

// issue signs and stores a version. If it has new content, holder holds its chunks. a.mu is held.
func (a *agent) issue(m manifest.Manifest, holder, user string) (*entry, error) {
	key, err := a.signingKey()
	if err != nil {
		return nil, err
	}
	m.Time = a.clock().UTC()
	signed, err := manifest.Sign(m, key)
	if err != nil {
		return nil, badRequest(err)
	}
	old := a.entries[m.ID]
	fresh := old == nil || old.Latest.Deleted
	e, err := a.adopt(signed, func(r *record) {
		if holder != "" {
			r.Whole = signed
		}
		if fresh {
			r.Owner = user
		}
	})
	if err != nil {
		return nil, err
	}
	if holder != "" {
		e.damaged = false
		a.chunks.Share(e.wholeOwner(), holder)
	}
	a.metrics.issued.Inc()
	a.settle(e)
	return e, nil
}

func (a *agent) remove(_ context.Context, caller access.Caller, name client.ObjectName) (info client.ObjectInfo, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	e, err := a.findOwnFirst(caller, name)
	if err != nil {
		return info, err
	}
	if e.id.Site != a.site {
		return info, wire.Errorf(wire.CodeForbidden, "%v can be removed only there, at its home; to drop the copy here, unfollow it", e.id)
	}
	if err := mayChange(caller, e); err != nil {
		return info, err
	}
	m := a.successor(e.id)
	m.Deleted, m.Index, m.Size, m.Files = true, nil, 0, 0
	if e, err = a.issue(m, "", caller.User); err != nil {
		return info, err
	}
	return a.info(e), nil
}

// label changes the labels that this site gives an object: its own, if this is its home, and otherwise
// those of a labelling.
func (a *agent) label(ctx context.Context, caller access.Caller, request wire.ObjectRelabel) (info client.ObjectInfo, err error) {
	if request.Add, err = a.checkLabels(ctx, request.Add); err != nil {
		return info, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	target, err := a.findOwnFirst(caller, client.ObjectName(request.ObjectID))
	if err != nil {
		return info, err
	}
	if target.Latest.Kind == manifest.Scheme {
		return info, wire.Errorf(wire.CodeBadRequest, "%v is a scheme, which takes no labels", target.id)
	}
	id := target.id
	if id.Site != a.site {
		id = manifest.ID{Site: a.site, Name: id.Name, About: id.Site}
	}
	if err := mayChange(caller, a.entries[id]); err != nil {
		return info, err
	}
	m := a.successor(id)
	before := m.Labels
	if m.Labels, err = relabel(before, request); err != nil || slices.Equal(before, m.Labels) {
		return a.info(target), err
	}
	if id.About != "" {
		m.Kind, m.Author, m.Deleted = manifest.Labelling, cmp.Or(caller.User, a.site), len(m.Labels) == 0
	}
	_, err = a.issue(m, "", caller.User)
	return a.info(target), err
}

func relabel(labels []string, request wire.ObjectRelabel) ([]string, error) {
	next := slices.Clone(labels)
	for _, label := range request.Remove {
		label = object.CleanLabel(label)
		if !slices.Contains(labels, label) {
			return nil, wire.Errorf(wire.CodeNotFound, "this site does not give %q the label %.80q, and cannot remove another's; its own are %q",
				request.Name, label, labels)
		}
		next = slices.DeleteFunc(next, func(l string) bool { return l == label })
	}
	next = append(next, request.Add...)
	slices.Sort(next)
	return slices.Compact(next), nil
}
