package mirror

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/coppice-mq/coppice/internal/object"
)

// partName is where a file is written before it gets its name.
func (p *pass) partName(name string) string { return object.PartPrefix + token(name) + p.salt }

// write puts a file or a link in place. found is what had its name a moment ago, if anything. A file is finished in the
// background, and in.flush waits for that.
func (p *pass) write(in *folder, name string, found fs.FileInfo, want *entry, had versions) error {
	if p.stopped() {
		return nil
	}
	if err := in.prepare(); err != nil {
		return err
	}
	part := p.partName(name)
	if want.Link != "" {
		if err := in.root.Symlink(want.Link, part); err != nil {
			return err
		}
		return p.place(in, part, name, want, had)
	}
	file, err := in.root.OpenFile(part, os.O_WRONLY|os.O_CREATE|os.O_EXCL, firstPerm(want, found))
	if err != nil {
		return err
	}
	if err := p.fill(file, want); err != nil {
		return errors.Join(err, file.Close(), in.removePart(part))
	}
	p.syncing <- struct{}{}
	in.writing.Go(func() {
		defer func() { <-p.syncing }()
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			p.fail(in, name, errors.Join(err, in.removePart(part)))
			return
		}
		p.fail(in, name, p.place(in, part, name, want, had))
	})
	return nil
}

// firstPerm is what a file is made with. One with no mode of its own is left to the umask, but shown to nobody who could
// not read the file that it replaces.
func firstPerm(want *entry, found fs.FileInfo) fs.FileMode {
	if _, known := want.Mode.Perm(); known {
		return 0o600
	}
	perm := fs.FileMode(0o666)
	if want.Executable {
		perm = 0o777
	}
	if found != nil && found.Mode().IsRegular() {
		old := found.Mode().Perm()
		perm &= 0o700 | old | old&0o044>>2
	}
	return perm
}

func (p *pass) fill(file *os.File, want *entry) error {
	p.content.MoveTo(want.offset)
	hash, err := object.CopyHashing(file, source{p}, want.Size)
	switch {
	case err != nil:
		return err
	case want.Hash != hash && want.Hash != object.Hash{}:
		return fmt.Errorf("its content does not have the hash %v that its home listed; put it again there", want.Hash)
	}
	want.Hash = hash
	if perm, known := want.Mode.Perm(); known {
		return setMode(file, perm)
	}
	return nil
}

// source is the content, whose failure halts the pass.
type source struct{ *pass }

func (s source) Read(b []byte) (int, error) {
	n, err := s.content.Read(b)
	if err != nil && !errors.Is(err, io.EOF) {
		s.halted = true
	}
	return n, err
}

// place gives a finished part its time and its name.
func (p *pass) place(in *folder, part, name string, want *entry, had versions) (err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, in.removePart(part))
		}
	}()
	if !want.Modified.IsZero() {
		if err := in.setTime(part, want.Modified); err != nil {
			return err
		}
	}
	written, err := in.root.Lstat(part)
	if err != nil {
		return err
	}
	err = in.renameNew(part, name)
	if errors.Is(err, fs.ErrExist) {
		err = p.replace(in, part, name, written, had)
	}
	if err != nil {
		return err
	}
	in.remember(name, written, want)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report.Wrote++
	return nil
}

func (p *pass) replace(in *folder, part, name string, written fs.FileInfo, had versions) error {
	if !p.overwrite {
		aside := asideName(name)
		return errors.Join(in.swap(part, name, aside), p.judge(in, aside, name, had))
	}
	found, err := in.look(name)
	if found != nil && found.Mode().Type() != written.Mode().Type() {
		err = p.keep(in, name, name)
	}
	if err != nil {
		return err
	}
	return in.root.Rename(part, name)
}

// adjust gives the right mode and time to a file or link that has the right content.
func (in *folder) adjust(name string, found fs.FileInfo, want *entry) error {
	perm, known := want.Mode.Perm()
	if known && want.Link == "" && found.Mode() != perm {
		file, err := in.read(name, found)
		if err != nil {
			return err
		}
		if err := errors.Join(setMode(file, perm), file.Close()); err != nil {
			return err
		}
	}
	if !want.Modified.IsZero() && !want.Modified.Equal(found.ModTime()) {
		// It is not remembered, so the next pass reads it again, and sees an edit that this has covered up.
		return in.setTime(name, want.Modified)
	}
	in.remember(name, found, want)
	return nil
}

// remember saves the next pass from reading a file, if it is still the one that was right.
func (in *folder) remember(name string, right fs.FileInfo, want *entry) {
	now, _ := in.look(name)
	if now == nil || !os.SameFile(now, right) || now.Size() != right.Size() || !now.ModTime().Equal(right.ModTime()) {
		return
	}
	// A write that follows at once might leave a fresh time as it is.
	const coarsest = 2 * time.Second
	if time.Since(now.ModTime()).Abs() > coarsest {
		want.seen = object.StampOf(now)
	}
}
