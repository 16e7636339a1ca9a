package odn

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

const (
	// mirrorWidth is how many objects are written out at once, so that a large one holds up no other.
	mirrorWidth = 4
	// Between two checks of all followed folders the agent rests checkRest times as long as the last took, within these bounds.
	checkRest      = 30
	leastCheckRest = 2 * time.Second
	mostCheckRest  = 5 * time.Minute
	// rereadAfter is how often a check reads every file, and does not go by its stamp.
	rereadAfter = 7 * 24 * time.Hour
)

// mirrorFolders lists the followed folders that an entry belongs in. a.mu is held.
func (a *agent) mirrorFolders(e *entry) (folders []string) {
	for _, f := range a.follows {
		if f.To != "" && !slices.Contains(folders, f.To) && e.Latest.Kind == manifest.Document && a.picks(selectorOf(f), e) && a.trusts(e.Latest) {
			folders = append(folders, f.To)
		}
	}
	return folders
}

// mirrorChanges writes out the objects that have changed.
func (a *agent) mirrorChanges() {
	for a.ctx.Err() == nil {
		if e := a.nextUnmirrored(); e != nil {
			loop.Ring(a.mirrorDue) // there may be more, for the others
			a.mirror(e)
		} else {
			loop.Sleep(a.ctx, fullPass, a.mirrorDue)
		}
	}
}

func (a *agent) nextUnmirrored() *entry {
	a.mu.Lock()
	defer a.mu.Unlock()
	for e := range a.unmirrored {
		if !e.mirroring {
			e.mirroring = true
			delete(a.unmirrored, e)
			return e
		}
	}
	return nil
}

// checkMirrors keeps looking for copies that were edited, damaged or deleted, and tries again what failed.
func (a *agent) checkMirrors() {
	for rest := leastCheckRest; loop.Rest(a.ctx, rest); {
		began := time.Now()
		a.mu.Lock()
		all := slices.Collect(maps.Keys(a.mirrored))
		a.mu.Unlock()
		for _, e := range all {
			a.mu.Lock()
			idle := !e.mirroring && a.ctx.Err() == nil
			e.mirroring = e.mirroring || idle
			a.mu.Unlock()
			if idle {
				a.mirror(e)
			}
		}
		rest = min(max(checkRest*time.Since(began), leastCheckRest), mostCheckRest)
	}
}

// mirror brings an entry's files into line in every folder. The caller has set e.mirroring.
func (a *agent) mirror(e *entry) {
	a.mu.Lock()
	jobs := a.mirrorJobs(e)
	a.chunks.Share(e.mirroringOwner(), e.wholeOwner())
	a.mu.Unlock()

	var failures []error
	for _, job := range jobs {
		if err := job.run(); err != nil {
			failures = append(failures, fmt.Errorf("in %s: %w", job.folder, err))
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.chunks.Release(e.mirroringOwner())
	e.mirroring = false
	if a.unmirrored[e] {
		loop.Ring(a.mirrorDue)
	}
	a.mirrored[e] = true
	if len(jobs) == 0 {
		delete(a.mirrored, e)
		e.copies = nil
	}
	about := "mirror/" + e.id.Key()
	if len(failures) == 0 {
		delete(a.problems, about)
	} else if a.ctx.Err() == nil {
		a.complain(about, "%v is not wholly written out %.2000v", e.id, errors.Join(failures...))
	}
}

// mirrorJobs says what is to be done in each folder. a.mu is held.
func (a *agent) mirrorJobs(e *entry) (jobs []*mirrorJob) {
	folders := a.mirrorFolders(e)
	for _, folder := range folders {
		if e.Whole != nil && !e.damaged {
			jobs = append(jobs, &mirrorJob{agent: a, entry: e, folder: folder, version: e.Whole, parsed: e.parsed})
		}
	}
	e.parsed = nil
	for folder, p := range e.Places {
		switch {
		case slices.Contains(folders, folder):
		case a.stillFollowed(e, folder):
			jobs = append(jobs, &mirrorJob{agent: a, entry: e, folder: folder})
		case len(p.Written)+len(p.Conflicts) > 0:
			// The follow has ended, and its files are the user's from now on.
			if err := a.setPlace(e, folder, place{Path: p.Path, Made: p.Made}); err == nil {
				delete(e.copies, folder)
			}
		}
	}
	return jobs
}

// stillFollowed reports whether a follow that once brought an entry to a folder still stands.
func (a *agent) stillFollowed(e *entry, folder string) bool {
	return slices.ContainsFunc(a.follows, func(f client.Follow) bool { return f.To == folder && a.concerns(e, selectorOf(f)) })
}

// setPlace stores a place, or with an empty one gives it up, and lets go of the listings that it no longer needs. a.mu is held.
func (a *agent) setPlace(e *entry, folder string, p place) error {
	before := e.Places[folder]
	if reflect.DeepEqual(before, p) {
		return nil
	}
	err := a.update(e, func(r *record) {
		r.Places = map[string]place{}
		maps.Copy(r.Places, e.Places)
		r.Places[folder] = p
		if p.Path == "" {
			delete(r.Places, folder)
		}
	})
	for _, w := range before.Written {
		if !slices.ContainsFunc(e.Places[folder].Written, w.sameVersion) {
			a.chunks.Release(e.writtenOwner(folder, w))
		}
	}
	return err
}

// conflicts lists the conflict copies that are remembered, and counts all that are known. a.mu is held.
func (a *agent) conflicts() (paths []string, count int) {
	for e := range a.mirrored {
		for folder, p := range e.Places {
			count += len(p.Conflicts) + p.MoreConflicts
			for _, conflict := range p.Conflicts {
				paths = append(paths, filepath.Join(folder, conflict))
			}
		}
	}
	slices.Sort(paths)
	return paths, count
}
