package odn

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/store"
)

// load takes in one stored record.
func (a *agent) load(key string, value []byte) error {
	switch {
	case key == followsKey:
		return json.Unmarshal(value, &a.follows)
	case key == keyringKey:
		return json.Unmarshal(value, &a.keyring)
	case strings.HasPrefix(key, entryPrefix):
		var r record
		if err := json.Unmarshal(value, &r); err != nil {
			return err
		}
		if r.Latest == nil {
			return errors.New("it has no manifest")
		}
		if r.Whole != nil && r.Whole.Edition() == r.Latest.Edition() {
			r.Whole = r.Latest
		}
		r.upgradePlaces()
		for folder, p := range r.Places {
			a.places.count(folder, p, 1)
		}
		a.add(&entry{record: r})
	}
	return nil
}

// holdStored renews the holds on an entry's chunks, those of an unfinished transfer among them.
func (a *agent) holdStored(e *entry) error {
	var unavailable error
	var last parsedListing // the versions are often the same
	// needed lists what pick needs of a version, or only its listing if that cannot be read.
	needed := func(index []object.Ref, pick func([]object.Ref, *object.Listing) []object.Ref) ([]object.Ref, bool) {
		if !slices.Equal(last.index, index) {
			listing, err := a.listing(a.ctx, index)
			if errors.Is(err, store.ErrUnavailable) {
				unavailable = err
			}
			if err != nil {
				return index, false
			}
			last = parsedListing{index, listing}
		}
		return pick(index, last.listing), true
	}
	if e.Whole != nil {
		refs, listed := needed(e.Whole.Index, everyChunk)
		a.chunks.Hold(e.wholeOwner(), refs)
		e.damaged = !listed || !a.chunks.Whole(e.wholeOwner())
	}
	if e.Whole != e.Latest && a.want(e) == wantWhole {
		refs, _ := needed(e.Latest.Index, everyChunk)
		a.chunks.Hold(e.pendingOwner(), refs)
	}
	for _, m := range e.Old {
		refs, _ := needed(m.Index, everyChunk)
		a.chunks.Spare(e.oldOwner(m), refs)
	}
	for folder, p := range e.Places {
		for _, w := range p.Written {
			refs, _ := needed(w.Index, proof)
			a.chunks.Hold(e.writtenOwner(folder, w), refs)
		}
	}
	a.chunks.Hold(e.stampsOwner(), e.Stamps.Chunks)
	return unavailable
}

// resume takes up what the records leave to do, without announcing again what was there before.
func (a *agent) resume() {
	for _, e := range a.entries {
		if state := a.state(e); state == wire.ObjectWhole || state == wire.ObjectMeta {
			e.announced = e.Latest
		} else if state == wire.ObjectPending {
			e.announced = e.Whole
		}
		a.settle(e)
	}
}
