// Package mirror writes a version of an object to a disk, among files that are not its own.
//
// These hold at every instant, so also after a crash:
//
//   - A file is removed or replaced only if its content is what some version that was written had at that path. It is
//     first moved to a hidden name, and judged there, so that no edit can slip in between. Anything else that is in the
//     way becomes a conflict copy.
//   - A file appears under its name by renaming, once it is whole, has its mode, and is on the disk.
//   - Every step names one entry of a folder that is held open, and no folder is opened through a link.
//
// Nothing but the versions has to be remembered, so the next Sync finishes one that was cut short.
package mirror

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
)

const (
	// syncWidth is how many files wait for the disk at once. A file system stores them together.
	syncWidth = 32
	// maxFailures bounds those that an error spells out.
	maxFailures = 10
)

// Content is a version's files, end to end.
type Content interface {
	io.Reader
	MoveTo(position int64)
}

// A Job is one object at one place.
type Job struct {
	Root *os.Root
	// Name is the object's path beneath Root.
	Name string
	// Want is the version that should be there, or nil for none.
	Want    *Tree
	Content Content
	// Written are the versions of which anything may have been written there. The caller stores Want among them before
	// it calls Sync, and may forget the others once that has succeeded.
	Written []*Tree
	// Made are the folders above Name that go with the object, if they are then empty.
	Made []string
	// Conflicts are those that the last Sync reported.
	Conflicts []string
}

// A Report is what a Sync did, also one that failed. Paths are from the job's Root.
type Report struct {
	// Wrote counts the files and links that were written.
	Wrote int
	// Conflicts are the conflict copies that are there now, and Kept those among them that were just made.
	Conflicts, Kept []string
}

// A pass is one run over an object's files.
type pass struct {
	ctx     context.Context
	content Content
	// overwrite replaces a file by a file and a link by a link, whoever wrote it. salt keeps such passes apart.
	overwrite bool
	salt      string
	syncing   chan struct{}
	// halted says that the content could not be read, after which there is no use in going on.
	halted bool

	mu        sync.Mutex
	report    Report
	conflicts map[string]bool
	failures  []error
	failed    int
}

func newPass(ctx context.Context, content Content) *pass {
	return &pass{ctx: ctx, content: content, syncing: make(chan struct{}, syncWidth), conflicts: map[string]bool{}}
}

// Sync makes the place hold the wanted version, and writes only what differs. It goes on past a file that it cannot write.
func Sync(ctx context.Context, job Job) (Report, error) {
	p := newPass(ctx, job.Content)
	for _, conflict := range job.Conflicts {
		if _, err := job.Root.Lstat(conflict); err == nil {
			p.conflicts[conflict] = true
		}
	}
	var want *entry
	if job.Want != nil {
		want = job.Want.top
	}
	var had versions
	for _, tree := range job.Written {
		had = append(had, tree.top)
	}
	top, err := adopt(job.Root)
	if err != nil {
		return p.finish(err)
	}
	defer top.file.Close()
	p.descend(top, job.Name, job.Made, want, had)
	return p.finish(nil)
}

// descend goes through the folders above an object, which are the user's as much as the mirror's.
func (p *pass) descend(in *folder, name string, made []string, want *entry, had versions) {
	first, rest, above := strings.Cut(name, "/")
	if err := checkPart(first); err != nil {
		p.fail(in, first, err)
		return
	}
	if !above {
		p.surveyOne(in, name, had)
		p.fail(in, name, p.entry(in, name, want, had))
		p.fail(in, ".", in.flush())
		return
	}
	if want != nil {
		if err := in.root.Mkdir(first, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
			p.fail(in, first, err)
			return
		}
	}
	next, err := in.open(first, false)
	if err != nil {
		if want != nil || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrNoFolder) {
			p.fail(in, first, err)
		}
		return
	}
	p.descend(next, rest, made, want, had)
	next.close()
	if want == nil && slices.Contains(made, next.path) {
		_ = in.removeFolder(first) // it holds something else
	}
}

// Save writes a version once, as name within root, and returns the conflict copies that it made. It replaces a file by a
// file, and removes nothing. A new folder appears whole. With the name "." a folder's files are added to root.
func Save(root *os.Root, name string, tree *Tree, content Content) ([]string, error) {
	in, err := adopt(root)
	if err != nil {
		return nil, err
	}
	defer in.file.Close()
	p, want := newPass(context.Background(), content), tree.top
	p.overwrite, p.salt = true, rand.Text()
	switch {
	case !want.Folder:
		p.fail(in, name, p.entry(in, name, want, nil))
	case name == ".":
		in.narrowIfEmpty(want.Mode)
		p.children(in, want, nil)
	default:
		part := p.partName(name)
		p.fail(in, name, p.entry(in, part, want, nil))
		if p.failed == 0 {
			p.fail(in, name, in.renameNew(part, name))
		}
		_ = newPass(p.ctx, nil).entry(in, part, nil, versions{want}) // clears up after a failure, which is reported already
	}
	report, err := p.finish(in.flush())
	return report.Kept, err
}

// fail notes what went wrong with an entry, if anything did.
func (p *pass) fail(in *folder, name string, err error) {
	if err == nil {
		return
	}
	// These name a hidden file, and no more of its path than the last part.
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	} else if failure, ok := errors.AsType[*os.LinkError](err); ok {
		err = failure.Err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed++
	if len(p.failures) < maxFailures {
		p.failures = append(p.failures, fmt.Errorf("%s: %w", path.Join(in.path, name), err))
	}
}

func (p *pass) finish(err error) (Report, error) {
	p.report.Conflicts = slices.Sorted(maps.Keys(p.conflicts))
	if more := p.failed - len(p.failures); more > 0 {
		p.failures = append(p.failures, fmt.Errorf("and %d more", more))
	}
	return p.report, errors.Join(append(p.failures, err, p.ctx.Err())...)
}

func (p *pass) stopped() bool { return p.halted || p.ctx.Err() != nil }
