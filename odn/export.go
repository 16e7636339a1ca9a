package odn

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

const (
	exportRetry = 5 * time.Second
	exportOwner = "export"
)

// An export is a path that an object has claimed in a followed folder. The claim is stored before the
// path is written, and the broker replaces or removes no path that it has not claimed.
type export struct {
	Path string `json:"path"`
	// Hash is of the content that is there. It is empty until that is written.
	Hash string `json:"hash,omitempty"`
}

// exportFolders lists the folders that an entry belongs in. a.mu is held.
func (a *agent) exportFolders(e *entry) (folders []string) {
	for _, f := range a.follows {
		if f.To != "" && !slices.Contains(folders, f.To) && e.Latest.Kind == manifest.Document && a.picks(selectorOf(f), e) && a.trusts(e.Latest) {
			folders = append(folders, f.To)
		}
	}
	return folders
}

// An exporter keeps followed folders in step with the objects, one object at a time.
type exporter struct {
	*agent
	claims map[[2]string]bool // by folder and path
	swept  map[string]bool
}

func (a *agent) exportFiles() {
	x := exporter{agent: a, claims: map[[2]string]bool{}, swept: map[string]bool{}}
	a.mu.Lock()
	for _, e := range a.entries {
		for folder, claim := range e.Exports {
			x.claims[[2]string{folder, claim.Path}] = true
		}
	}
	a.mu.Unlock()

	failed := map[*entry]bool{}
	for a.ctx.Err() == nil {
		a.mu.Lock()
		due := failed
		maps.Copy(due, a.unexported)
		clear(a.unexported)
		a.mu.Unlock()

		failed = map[*entry]bool{}
		for e := range due {
			err := x.entry(e)
			if a.ctx.Err() != nil {
				return
			}
			a.mu.Lock()
			if about := "export/" + e.id.Key(); err == nil {
				delete(a.problems, about)
			} else {
				failed[e] = true
				a.complain(about, "%v is not written out: %v", e.id, err)
			}
			a.mu.Unlock()
		}
		pause := fullPass
		if len(failed) > 0 {
			pause = exportRetry
		}
		loop.Sleep(a.ctx, pause, a.export)
	}
}

// entry writes an object where it belongs, and removes it from followed folders where it no longer does.
// Files in a folder that is no longer followed stay as they are.
func (x *exporter) entry(e *entry) error {
	x.mu.Lock()
	folders, version, claims := x.exportFolders(e), e.Whole, e.Exports
	var left []string
	for folder := range claims {
		if !slices.Contains(folders, folder) && slices.ContainsFunc(x.follows, func(f client.Follow) bool { return f.To == folder }) {
			left = append(left, folder)
		}
	}
	if version == nil || e.damaged {
		folders = nil
	}
	x.chunks.Share(exportOwner, e.wholeOwner())
	x.mu.Unlock()
	defer x.chunks.Release(exportOwner)

	var problems []error
	for _, folder := range left {
		problems = append(problems, x.within(folder, func(root *os.Root) error { return x.remove(root, e, claims[folder]) }))
	}
	for _, folder := range folders {
		problems = append(problems, x.within(folder, func(root *os.Root) error { return x.write(root, e, version, claims[folder]) }))
	}
	return errors.Join(problems...)
}

// within gives access to a folder that no name or link can lead out of.
func (x *exporter) within(folder string, do func(*os.Root) error) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	if !x.swept[folder] {
		x.swept[folder] = object.RemoveLeftovers(root) == nil
	}
	return do(root)
}

func (x *exporter) write(root *os.Root, e *entry, version *manifest.Signed, claim export) (err error) {
	hash := object.IndexHash(version.Index).String()
	if claim.Path == "" {
		if claim.Path, err = x.freePath(root, e.id); err != nil {
			return err
		}
		if err := x.note(e, root.Name(), claim); err != nil {
			return err
		}
	} else if _, err := root.Lstat(claim.Path); err == nil && claim.Hash == hash {
		return nil
	}
	read := func(ref object.Ref) ([]byte, error) { return x.read(x.ctx, e, ref) }
	listing, err := object.LoadListing(version.Index, read)
	if err != nil {
		return err
	}
	content := object.NewReader(listing.Chunks, read)
	defer content.Close()
	if err := object.Extract(root, claim.Path, listing, content); err != nil {
		return err
	}
	return x.note(e, root.Name(), export{Path: claim.Path, Hash: hash})
}

// freePath is the object's name, or NAME@SITE if another site's object has that.
func (x *exporter) freePath(root *os.Root, id manifest.ID) (string, error) {
	name := id.Name
	if x.claims[[2]string{root.Name(), name}] {
		name += "@" + wire.OwnerToken(id.Site)
	}
	for above := range withAncestors(name) {
		if x.claims[[2]string{root.Name(), above}] {
			return "", fmt.Errorf("%s in %s belongs to another object", above, root.Name())
		}
	}
	if _, err := root.Lstat(name); err == nil {
		return "", fmt.Errorf("%s is in %s already, and was not written by the broker; move it away", name, root.Name())
	} else if !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return name, nil
}

func (x *exporter) remove(root *os.Root, e *entry, claim export) error {
	if err := object.Remove(root, claim.Path); err != nil {
		return err
	}
	for parent := path.Dir(claim.Path); parent != "."; parent = path.Dir(parent) {
		if info, err := root.Lstat(parent); err != nil || !info.IsDir() || root.Remove(parent) != nil {
			break // it holds something else
		}
	}
	return x.note(e, root.Name(), export{})
}

// note stores a claim, or with an empty one gives it up.
func (x *exporter) note(e *entry, folder string, claim export) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := e.Exports[folder]
	err := x.update(e, func(r *record) {
		r.Exports = map[string]export{}
		maps.Copy(r.Exports, e.Exports)
		if r.Exports[folder] = claim; claim.Path == "" {
			delete(r.Exports, folder)
		}
	})
	if err == nil {
		delete(x.claims, [2]string{folder, old.Path})
		if claim.Path != "" {
			x.claims[[2]string{folder, claim.Path}] = true
		}
	}
	return err
}
