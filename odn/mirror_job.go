package odn

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/object/mirror"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
	"github.com/coppice-mq/coppice/odn/internal/store"
)

const (
	// maxWritten bounds the versions that one node has begun to write at a place and not finished.
	maxWritten = 4
	// maxConflicts bounds the conflict copies that a place remembers.
	maxConflicts = 100
)

// A mirrorJob brings one object's files in one folder into line.
type mirrorJob struct {
	*agent
	entry  *entry
	folder string
	// version is what should be there, or nil.
	version *manifest.Signed
	parsed  *parsedListing
}

// A parsedListing saves a mirror from reading the listing that has only just been checked.
type parsedListing struct {
	index   []object.Ref
	listing *object.Listing
}

// A localCopy is what is known in memory of an object's files in one folder. Only the entry's running job uses it.
type localCopy struct {
	versions map[object.Hash]*localVersion
	read     time.Time // when every file was last read
	// right is the version that was last found to be wholly there.
	right *localVersion
	// perm is the followed folder's own, for making it again.
	perm fs.FileMode
}

type localVersion struct {
	tree   *mirror.Tree
	chunks []object.Ref
}

func (w written) sameVersion(other written) bool { return slices.Equal(w.Index, other.Index) }

// proof lists the chunks that show which files a version had. A listing with no hashes needs its content for that.
func proof(index []object.Ref, listing *object.Listing) []object.Ref {
	if listing.Hashed() {
		return index
	}
	return everyChunk(index, listing)
}

func (j *mirrorJob) run() error {
	j.mu.Lock()
	p, local := j.entry.Places[j.folder], j.localCopy()
	j.mu.Unlock()
	root, err := j.open(local)
	if j.version == nil && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer root.Close()

	job := mirror.Job{Root: root, Name: p.Path, Made: p.Made, Conflicts: p.Conflicts}
	var want *localVersion
	if j.version != nil {
		if want, err = j.load(local, j.version.Index); err != nil {
			return err
		}
		if p, err = j.begin(root, p); err != nil {
			return err
		}
		content := object.NewReader(want.chunks, j.chunk)
		defer content.Close()
		job.Name, job.Made, job.Want, job.Content = p.Path, p.Made, want.tree, content
	}
	if job.Written, err = j.loadWritten(local, p); err != nil {
		return err
	}
	report, err := mirror.Sync(j.ctx, job)
	j.count(report, want != nil && want == local.right)
	if err == nil {
		local.right = want
		p.Written = j.finished(p.Written)
	}
	return errors.Join(err, j.end(root, p, report))
}

// localCopy needs j.mu.
func (j *mirrorJob) localCopy() *localCopy {
	e := j.entry
	if e.copies == nil {
		e.copies = map[string]*localCopy{}
	}
	if e.copies[j.folder] == nil {
		e.copies[j.folder] = &localCopy{versions: map[object.Hash]*localVersion{}, read: time.Now(), perm: 0o700}
	}
	return e.copies[j.folder]
}

// open makes the followed folder again if it was deleted, but none above it, which may be a disk that is not mounted.
func (j *mirrorJob) open(local *localCopy) (*os.Root, error) {
	info, err := os.Stat(j.folder)
	if err == nil {
		local.perm = info.Mode().Perm()
	} else if j.version != nil && errors.Is(err, fs.ErrNotExist) {
		_ = os.Mkdir(j.folder, local.perm) // opening it reports a failure
	}
	return os.OpenRoot(j.folder)
}

func (j *mirrorJob) chunk(ref object.Ref) ([]byte, error) { return j.read(j.ctx, j.entry, ref) }

func (j *mirrorJob) load(local *localCopy, index []object.Ref) (*localVersion, error) {
	hash := object.IndexHash(index)
	if v := local.versions[hash]; v != nil {
		return v, nil
	}
	listing, err := j.listingOf(index)
	if err == nil && !listing.Hashed() {
		content := object.NewReader(listing.Chunks, j.chunk)
		defer content.Close()
		listing, err = listing.WithHashes(content)
	}
	if err != nil {
		return nil, err
	}
	local.versions[hash] = &localVersion{tree: mirror.NewTree(listing), chunks: listing.Chunks}
	return local.versions[hash], nil
}

func (j *mirrorJob) listingOf(index []object.Ref) (*object.Listing, error) {
	if j.parsed == nil || !slices.Equal(j.parsed.index, index) {
		listing, err := object.LoadListing(index, j.chunk)
		if err != nil {
			return nil, err
		}
		j.parsed = &parsedListing{index, listing}
	}
	return j.parsed.listing, nil
}

// loadWritten leaves out a version that is damaged. Its files then count as the user's.
func (j *mirrorJob) loadWritten(local *localCopy, p place) (trees []*mirror.Tree, err error) {
	needed := map[object.Hash]bool{}
	for _, w := range p.Written {
		v, err := j.load(local, w.Index)
		if errors.Is(err, store.ErrUnavailable) || j.ctx.Err() != nil {
			return nil, errors.Join(err, j.ctx.Err())
		}
		if err == nil && !needed[object.IndexHash(w.Index)] {
			trees, needed[object.IndexHash(w.Index)] = append(trees, v.tree), true
		}
	}
	maps.DeleteFunc(local.versions, func(hash object.Hash, _ *localVersion) bool { return !needed[hash] })
	if time.Since(local.read) > rereadAfter {
		local.read = time.Now()
		for _, tree := range trees {
			tree.Forget()
		}
	}
	return trees, nil
}

// here is this node's name in a place's Written.
func (j *mirrorJob) here() string {
	if j.node.Cluster == nil {
		return ""
	}
	return j.node.Name
}

func (j *mirrorJob) writtenHere(w written) bool {
	return w.Node == j.here() || w.Node == "" || j.node.Cluster == nil
}

// begin stores that the version is about to be written, at a place that it takes if it has none.
func (j *mirrorJob) begin(root *os.Root, p place) (place, error) {
	now := written{Node: j.here(), Index: j.version.Index}
	if slices.ContainsFunc(p.Written, func(w written) bool { return w.Node == now.Node && w.sameVersion(now) }) {
		return p, nil
	}
	listing, err := j.listingOf(now.Index)
	if err != nil {
		return p, err
	}
	fresh := p.Path == ""
	if fresh {
		if p, err = j.places.take(root, j.entry.id); err != nil {
			return p, err
		}
	}
	own := slices.DeleteFunc(slices.Clone(p.Written), func(w written) bool { return !j.writtenHere(w) })
	others := slices.DeleteFunc(slices.Clone(p.Written), j.writtenHere)
	if len(own) >= maxWritten {
		own = slices.Delete(own, 1, 2) // the first was wholly there, and so accounts for the most
	}
	p.Written = slices.Concat(others, own, []written{now})

	j.mu.Lock()
	err = j.setPlace(j.entry, j.folder, p)
	if err == nil {
		j.chunks.Hold(j.entry.writtenOwner(j.folder, now), proof(now.Index, listing))
	}
	j.mu.Unlock()
	if err != nil && fresh {
		j.places.free(j.folder, p)
	}
	return p, err
}

// finished forgets the versions that this node's folder no longer has anything of.
func (j *mirrorJob) finished(all []written) (left []written) {
	for _, w := range all {
		if !j.writtenHere(w) || j.version != nil && w.Node == j.here() && slices.Equal(w.Index, j.version.Index) {
			left = append(left, w)
		}
	}
	return left
}

// end stores how the place stands. It is given up once nothing is there, and until then the object can come back to it.
func (j *mirrorJob) end(root *os.Root, p place, report mirror.Report) error {
	shown := min(len(report.Conflicts), maxConflicts)
	p.Conflicts, p.MoreConflicts = append([]string(nil), report.Conflicts[:shown]...), len(report.Conflicts)-shown
	next := p
	if len(p.Written)+len(p.Conflicts) == 0 {
		if _, err := root.Lstat(p.Path); err != nil {
			next = place{}
		}
	}
	j.mu.Lock()
	err := j.setPlace(j.entry, j.folder, next)
	j.mu.Unlock()
	if err == nil && next.Path == "" {
		j.places.free(j.folder, p)
	}
	return err
}

// count logs and counts what the user did not ask for. repair says that the version had been wholly there before.
func (j *mirrorJob) count(report mirror.Report, repair bool) {
	j.metrics.conflicts.Add(float64(len(report.Kept)))
	if len(report.Kept) > 0 {
		j.log.Warn("what was changed in a followed folder is kept as conflict copies",
			"folder", j.folder, "copies", len(report.Kept), "first", report.Kept[0])
	}
	if repair && report.Wrote > 0 {
		j.metrics.repaired.Add(float64(report.Wrote))
		j.log.Warn("files in a followed folder were changed or missing, and are written again",
			"folder", j.folder, "object", j.entry.id, "files", report.Wrote)
	}
}
