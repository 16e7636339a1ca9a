package history

import (
	"slices"
	"time"
)

// A Put is an attempt to store a version of an object at its home.
type Put struct {
	Object, Home string
	Sum          uint32
	// Version is 0 unless the put was acknowledged.
	Version uint64
	Ended   time.Time
}

// A Read is a whole object, as one site gave it. Each site has one reader.
type Read struct {
	Object, Site string
	Version      uint64
	Sum          uint32
	Began        time.Time
}

// checkObjects excuses nothing: a read may fail during a fault, but one that succeeds is right.
func (r *Round) checkObjects(found *findings) {
	newest := map[string]uint64{}
	var objects, sites []string
	for _, p := range r.Puts {
		if p.Version == 0 {
			continue
		}
		if p.Version <= newest[p.Object] {
			found.add(NoSilentLoss, "a put of %s was given version %d after version %d", p.Object, p.Version, newest[p.Object])
		}
		newest[p.Object], objects, sites = max(p.Version, newest[p.Object]), append(objects, p.Object), append(sites, p.Home)
	}

	type replica struct{ site, object string }
	latest := map[replica]uint64{}
	for _, read := range r.Reads {
		r.checkRead(found, read)
		at := replica{read.Site, read.Object}
		if read.Version < latest[at] {
			found.add(NoSilentLoss, "%s went back from version %d of %s to %d", read.Site, latest[at], read.Object, read.Version)
		}
		latest[at], newest[read.Object] = read.Version, max(read.Version, newest[read.Object])
	}
	for _, s := range r.Subscribers {
		sites = append(sites, s.Site)
	}
	for _, site := range distinct(sites) {
		for _, object := range distinct(objects) {
			if has := latest[replica{site, object}]; has < newest[object] {
				found.owe(NoSilentLoss, "%s has version %d of %s, and not %d", site, has, object, newest[object])
			}
		}
	}
}

func (r *Round) checkRead(found *findings, read Read) {
	acknowledged, right, possible := false, false, false
	for _, p := range r.Puts {
		if p.Object != read.Object {
			continue
		}
		acknowledged = acknowledged || p.Version == read.Version
		right = right || p.Version == read.Version && p.Sum == read.Sum
		possible = possible || p.Version == 0 && p.Sum == read.Sum
		if p.Home == read.Site && p.Version > read.Version && p.Ended.Before(read.Began) {
			found.add(NoSilentLoss, "%s gave version %d of its own %s after acknowledging %d", read.Site, read.Version, read.Object, p.Version)
		}
	}
	if !right && (acknowledged || !possible) {
		found.add(NoSilentLoss, "%s gave as version %d of %s what nobody put there", read.Site, read.Version, read.Object)
	}
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
