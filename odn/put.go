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

// maxStampChunks is enough for the largest listing, and keeps a record small.
const maxStampChunks = 128

// begin checks all that it can before any content is sent.
func (a *agent) begin(ctx context.Context, caller access.Caller, put wire.ObjectPut) (reply wire.ObjectBegun, err error) {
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
	e, l := a.entries[manifest.ID{Site: a.site, Name: put.Name}], &lease{put: &put}
	if err := mayChange(caller, e); err != nil {
		return reply, err
	}
	if reply.Lease, err = a.grant(caller, l); err != nil {
		return reply, err
	}
	// A user may read back what it put itself, whatever its roles. A damaged version is better put afresh.
	if e != nil && len(e.Stamps.Chunks) > 0 && e.Stamps.User == caller.User && a.state(e) == wire.ObjectWhole {
		l.entry, reply.Index, reply.Stamps = e, e.Whole.Index, e.Stamps.Chunks
		a.chunks.Share(reply.Lease, e.wholeOwner(), e.stampsOwner())
		l.base = a.chunks.Held(reply.Lease)
	}
	return reply, nil
}

// recall reads a chunk of the version that an upload replaces.
func (a *agent) recall(ctx context.Context, caller access.Caller, request wire.ObjectChunk) (wire.Raw, error) {
	a.mu.Lock()
	l := a.use(caller, request.Lease)
	a.mu.Unlock()
	if l == nil || !slices.Contains(l.base, request.Ref) {
		return nil, wire.Errorf(wire.CodeConflict, "the upload has lapsed, or that chunk is not in the version that it replaces")
	}
	return a.read(ctx, l.entry, request.Ref)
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
	reserve := func() error { return a.chunks.Reserve(name, refs...) }
	if l.hopeless {
		return l.put, reserve()
	}
	return l.put, a.makeRoom(reserve)
}

// expect notes the size of an upload, so that one that cannot fit drops no old version on its way to failing.
func (a *agent) expect(caller access.Caller, name string, size int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	l := a.use(caller, name)
	if l == nil || l.put == nil || l.size != 0 {
		return
	}
	usage := a.chunks.Usage()
	room := usage.Quota - usage.Held + usage.Spare
	if e := a.entries[manifest.ID{Site: a.site, Name: l.put.Name}]; e != nil {
		room += e.Latest.Size // the new version may share all of that
	}
	l.size, l.hopeless = size, size > room
}

func (a *agent) offer(_ context.Context, caller access.Caller, offer wire.ObjectOffered) (wire.ObjectChunks, error) {
	if offer.Size > 0 {
		a.expect(caller, offer.Lease, offer.Size)
	}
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

// commit issues the new version, once every chunk of it is stored, unless it is the same as the last.
func (a *agent) commit(ctx context.Context, caller access.Caller, request wire.ObjectListed) (info client.ObjectInfo, err error) {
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
	rest := slices.Concat(listing.Chunks, request.Stamps)
	if len(request.Stamps) > maxStampChunks {
		return info, wire.Errorf(wire.CodeBadRequest, "the stamps have %d chunks, and may have %d", len(request.Stamps), maxStampChunks)
	}
	if _, err := a.upload(caller, request.Lease, rest...); err != nil {
		return info, err
	}
	if missing := a.chunks.Missing(rest); len(missing) > 0 {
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
	e := a.entries[id]
	if e != nil && !put.AllowEmpty && empty(&m) && !empty(&e.Latest.Manifest) {
		return info, wire.Errorf(wire.CodeConflict, "this would replace version %d of %q, which has %v, with nothing, so it stays as it is; "+
			"if that is what you want, use --allow-empty", e.Latest.Version, id.Name, wire.Size(e.Latest.Size))
	}
	next := &content{holder: request.Lease + "/version", listing: listing, stamps: stamps{User: caller.User, Chunks: request.Stamps}}
	a.chunks.Hold(next.holder, everyChunk(m.Index, listing))
	defer a.chunks.Release(next.holder)
	if e != nil && e.Latest.Repeats(m) {
		err = a.renew(e, next)
		info = a.unchanged(e)
	} else if e, err = a.issue(m, next, caller.User); err == nil {
		info = a.info(e)
	}
	if err == nil {
		a.endLease(request.Lease)
	}
	return info, err
}

func empty(m *manifest.Manifest) bool { return m.Size == 0 && (!m.Folder || m.Files == 0) }

// content is what a new version is made of.
type content struct {
	// holder holds its chunks.
	holder string
	// listing may be nil.
	listing *object.Listing
	stamps  stamps
}

// take makes content the entry's, once its record says so. a.mu is held.
func (a *agent) take(e *entry, c *content) {
	e.damaged = false
	a.chunks.Share(e.wholeOwner(), c.holder)
	a.chunks.Hold(e.stampsOwner(), c.stamps.Chunks)
	if c.listing != nil {
		e.parsed = &parsedListing{e.Whole.Index, c.listing}
	}
}

// renew takes the content of the latest version again, which mends it if it was damaged. a.mu is held.
func (a *agent) renew(e *entry, c *content) error {
	if a.state(e) == wire.ObjectWhole && e.Stamps.User == c.stamps.User && slices.Equal(e.Stamps.Chunks, c.stamps.Chunks) {
		return nil
	}
	if err := a.update(e, func(r *record) { r.Whole, r.Stamps = r.Latest, c.stamps }); err != nil {
		return err
	}
	a.take(e, c)
	a.settle(e)
	return nil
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

// issue signs and stores a version. c is nil if it has no new content. a.mu is held.
func (a *agent) issue(m manifest.Manifest, c *content, user string) (*entry, error) {
	key, err := a.signingKey()
	if err != nil {
		return nil, err
	}
	m.Time = a.clock().UTC()
	signed, err := manifest.Sign(m, key)
	if err != nil {
		return nil, badRequest(err)
	}
	var before record
	if e := a.entries[m.ID]; e != nil {
		before = e.record
	}
	e, err := a.adopt(signed, func(r *record) {
		if c != nil {
			r.Whole, r.Stamps = signed, c.stamps
		}
		if before.Whole != nil && before.Whole != r.Whole {
			r.Old = append(slices.Clip(r.Old), before.Whole)
		}
		r.Old = a.keepable(r.Old, signed)
		if before.Latest == nil || before.Latest.Deleted {
			r.Owner = user
		}
	})
	if err != nil {
		return nil, err
	}
	if slices.Contains(e.Old, before.Whole) {
		a.chunks.Spare(e.oldOwner(before.Whole), a.chunks.Held(e.wholeOwner()))
	}
	if c != nil {
		a.take(e, c)
	}
	a.releaseOld(e, before.Old)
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
	if e, err = a.issue(m, nil, caller.User); err != nil {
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
	_, err = a.issue(m, nil, caller.User)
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
