package mirror

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/object"
)

// entry makes one name in a folder what want says, or with nil takes away what was written there.
func (p *pass) entry(in *folder, name string, want *entry, had versions) error {
	info, err := in.look(name)
	if err != nil {
		return err
	}
	switch {
	case want != nil && want.Folder:
		if err := p.makeFolder(in, name, info, want, had); err != nil {
			return err
		}
		return p.folder(in, name, want, had)
	case info == nil:
	case info.IsDir():
		if err := p.clearFolder(in, name, want != nil, had); err != nil {
			return err
		}
	case want == nil:
		if had.holding(in, name, info, true) != nil {
			return p.takeAway(in, name, had)
		}
	case want.seen != 0 && want.seen == object.StampOf(info):
		return nil
	case want.isAt(in, name, info, had):
		return in.adjust(name, info, want)
	}
	if want == nil {
		return nil
	}
	return p.write(in, name, info, want, had)
}

func (p *pass) makeFolder(in *folder, name string, found fs.FileInfo, want *entry, had versions) (err error) {
	switch {
	case found == nil:
	case found.IsDir():
		return nil
	case p.overwrite:
		err = p.keep(in, name, name)
	default:
		err = p.takeAway(in, name, had)
	}
	if err != nil {
		return err
	}
	perm, known := want.Mode.Perm()
	if !known {
		perm = 0o777
	}
	if err := in.prepare(); err != nil {
		return err
	}
	return in.root.Mkdir(name, perm|0o700)
}

// clearFolder takes what was written out of a folder that is not wanted, and then the folder if that leaves it empty. One
// that still holds something stays, under another name if its own is needed.
func (p *pass) clearFolder(in *folder, name string, needed bool, had versions) error {
	if had.wasFolder() {
		if err := errors.Join(p.folder(in, name, nil, had), in.prepare()); err != nil || p.stopped() {
			return err
		}
		if in.removeFolder(name) == nil {
			return nil
		}
	}
	if needed {
		return p.keep(in, name, name)
	}
	return nil
}

// folder goes through a folder that is there, and then gives it its mode and time.
func (p *pass) folder(parent *folder, name string, want *entry, had versions) error {
	in, err := parent.open(name, true)
	if err != nil {
		return err
	}
	defer in.close()
	if want != nil {
		if perm, known := want.Mode.Perm(); known {
			// Others are shut out before anything new is put in.
			in.restore = perm
			if err := in.chmod(in.perm & (perm | 0o700)); err != nil {
				return err
			}
		}
	}
	if !p.overwrite {
		if err := p.survey(in, want, had); err != nil {
			return err
		}
	}
	p.children(in, want, had)
	if err := errors.Join(in.flush(), in.chmod(in.restore)); err != nil || want == nil || want.Modified.IsZero() {
		return err
	}
	if info, err := in.file.Stat(); err != nil || info.ModTime().Equal(want.Modified) {
		return err
	}
	return parent.setTime(name, want.Modified)
}

// children removes first, so that a name whose case has changed is free by the time that it is written.
func (p *pass) children(in *folder, want *entry, had versions) {
	for _, name := range had.dropped(want) {
		if !p.stopped() && checkPart(name) == nil {
			p.fail(in, name, p.entry(in, name, nil, had.child(name)))
		}
	}
	if want == nil {
		return
	}
	for _, child := range want.children {
		if p.stopped() {
			return
		}
		err := errors.Join(checkPart(child.name), checkTwins(in, child, had))
		if err == nil {
			err = p.entry(in, child.name, child, had.child(child.name))
		}
		p.fail(in, child.name, err)
	}
}

// checkPart refuses a name that this system would read as more than a name, or that the mirror needs for itself.
func checkPart(name string) error {
	if !filepath.IsLocal(name) || strings.ContainsRune(name, os.PathSeparator) || object.Temporary(name) {
		return errors.New("a file cannot have that name here; rename it at its home")
	}
	return nil
}

// checkTwins refuses an entry whose name this file system takes for that of another, which came first.
func checkTwins(in *folder, e *entry, had versions) error {
	if e.twins == nil {
		return nil
	}
	in.writing.Wait()
	own, err := in.look(e.name)
	if own == nil {
		return err
	}
	// One that earlier versions had too is on the disk already, and comes before those that are new.
	age := func(e *entry) int { return len(had.child(e.name)) }
	for i, twin := range e.twins {
		first := age(twin) > age(e) || age(twin) == age(e) && i < slices.Index(e.twins, e)
		if other, _ := in.look(twin.name); first && other != nil && os.SameFile(own, other) {
			return fmt.Errorf("this file system takes it for %q, which is there; rename one of them at its home", twin.name)
		}
	}
	return nil
}

// survey finds the conflict copies in a folder, and clears up what a crash left there.
func (p *pass) survey(in *folder, want *entry, had versions) error {
	names, err := in.file.Readdirnames(0)
	for _, name := range names {
		switch {
		case want.child(name) != nil:
		case strings.HasPrefix(name, object.PartPrefix):
			p.fail(in, name, in.removePart(name))
		case strings.HasPrefix(name, object.AsidePrefix):
			original := had.setAside(name)
			p.fail(in, original, p.judge(in, name, original, had.child(original)))
		case conflictMark.MatchString(name) && had.child(name) == nil:
			p.noteConflict(path.Join(in.path, name), false)
		}
	}
	return err
}

// surveyOne is survey for one name, in a folder that other objects share.
func (p *pass) surveyOne(in *folder, name string, had versions) {
	p.fail(in, name, in.removePart(p.partName(name)))
	p.fail(in, name, p.judge(in, asideName(name), name, had))
}
