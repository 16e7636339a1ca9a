package odn

import (
	"slices"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

// A wish is how much of an object a site wants.
type wish int

const (
	wantNothing wish = iota
	wantMeta
	wantWhole
)

// want works out the wish for an entry's latest version. Everything in this file needs a.mu.
func (a *agent) want(e *entry) wish {
	switch {
	case !e.Latest.HasContent() || !a.trusts(e.Latest):
		return wantNothing
	case e.id.Site == a.site:
		return wantWhole
	}
	most := wantNothing
	for _, f := range a.follows {
		if !a.picks(selectorOf(f), e) {
			continue
		}
		if !f.Meta || e.Demanded || e.Latest.Kind == manifest.Scheme {
			return wantWhole
		}
		most = wantMeta
	}
	return most
}

func (a *agent) state(e *entry) string {
	switch want := a.want(e); {
	case e.Latest.Deleted:
		return wire.ObjectDeleted
	case want == wantNothing:
		return wire.ObjectRemote
	case want == wantMeta:
		return wire.ObjectMeta
	case e.Whole == e.Latest && !e.damaged:
		return wire.ObjectWhole
	}
	return wire.ObjectPending
}

// update stores an edited copy of an entry's record, and only then makes it the entry's.
func (a *agent) update(e *entry, edit func(*record)) error {
	next := e.record
	edit(&next)
	if err := a.save(entryPrefix+next.Latest.Key(), next); err != nil {
		return err
	}
	e.record, e.unsaved = next, false
	return nil
}

// adopt makes m the latest version of its object. edit may change more of the record in the same write.
func (a *agent) adopt(m *manifest.Signed, edit func(*record)) (*entry, error) {
	e, known := a.entries[m.ID]
	if !known {
		if len(a.entries) >= maxEntries {
			return nil, wire.Errorf(wire.CodeLimit, "the site knows its limit of %d objects; put many small files as one folder", maxEntries)
		}
		e = &entry{}
	}
	err := a.update(e, func(r *record) {
		// New labels on the same content need no transfer.
		if r.Whole != nil && m.HasContent() && slices.Equal(r.Whole.Index, m.Index) {
			r.Whole = m
		} else if r.Whole == r.Latest {
			r.Demanded = false
		}
		r.Latest = m
		if edit != nil {
			edit(r)
		}
	})
	if err != nil {
		return nil, err
	}
	if known {
		a.touch(e)
	} else {
		a.add(e)
	}
	if target := a.entries[e.id.Target()]; target != nil {
		a.touch(target)
		a.settle(target)
	}
	return e, nil
}

// settle brings everything that follows from an entry into line with it: its content, its transfer,
// its announcement, its files and its usage. It is called after any change, and is harmless without one.
func (a *agent) settle(e *entry) {
	state := a.state(e)
	if state != wire.ObjectWhole && state != wire.ObjectPending {
		a.drop(e)
	}
	if e.pending != nil && (state != wire.ObjectPending || e.pending.version != e.Latest) {
		a.abandon(e)
	}
	if state != wire.ObjectPending {
		a.chunks.Release(e.pendingOwner())
	} else if e.pending == nil {
		a.enqueue(e)
	}
	a.announce(e, state)
	if e.id.Site == a.site {
		a.noteProduced(e)
	} else if e.usage() != e.Reported {
		a.unreported[e] = true
		loop.Ring(a.report)
	}
	if len(e.Places) > 0 || a.mirrored[e] || len(a.mirrorFolders(e)) > 0 {
		a.unmirrored[e] = true
		loop.Ring(a.mirrorDue)
	} else {
		e.parsed = nil
	}
}

func (a *agent) settleAll() {
	for _, e := range a.entries {
		a.settle(e)
	}
}

// drop lets go of an entry's content.
func (a *agent) drop(e *entry) {
	if e.Whole == nil && !e.Demanded {
		return
	}
	if err := a.update(e, func(r *record) { r.Whole, r.Demanded, r.Stamps = nil, false, stamps{} }); err != nil {
		a.log.Warn("could not drop an object", "object", e.id, "error", err)
		return
	}
	e.damaged = false
	a.chunks.Release(e.wholeOwner())
	a.chunks.Release(e.stampsOwner())
}

// describe gives the facts of one version, with the labels that other sites add.
func (a *agent) describe(m *manifest.Signed, state string) client.ObjectInfo {
	info := client.ObjectInfo{
		Name: m.Name, Site: m.Site, Version: m.Version, Kind: string(m.Kind), Author: m.Author, Title: m.Title,
		Labels: append([]string{}, m.Labels...), Size: m.Size, Folder: m.Folder, Files: m.Files, Time: m.Time, State: state,
	}
	if m.HasContent() {
		info.Hash = object.IndexHash(m.Index).String()
	}
	for _, l := range a.labellings[m.ID] {
		if added := without(l.Latest.Labels, m.Labels); len(added) > 0 && !l.Latest.Deleted {
			if info.LabelledBy == nil {
				info.LabelledBy = map[string][]string{}
			}
			info.LabelledBy[l.id.Site] = added
			info.Labels = append(info.Labels, added...)
		}
	}
	slices.Sort(info.Labels)
	info.Labels = slices.Compact(info.Labels)
	return info
}

func without(labels, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(labels), func(label string) bool { return slices.Contains(unwanted, label) })
}

// info describes an entry's latest version, and how things stand with it here.
func (a *agent) info(e *entry) client.ObjectInfo {
	info := a.describe(e.Latest, a.state(e))
	if e.Whole != nil && !e.damaged {
		info.Readable = e.Whole.Version
	}
	if p := e.pending; p != nil {
		info.Received = min(p.received.Load(), info.Size)
		if p.failure != nil {
			info.Waiting = p.failure.Error()
		}
	}
	info.Reads = e.Reads
	for _, u := range e.Usage {
		info.Reads += u.Reads
		if u.Version == e.Latest.Version {
			info.Replicas++
		}
	}
	return info
}
