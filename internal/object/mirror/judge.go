package mirror

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/object"
)

var conflictMark = regexp.MustCompile(`\.conflict-\d{8}-\d{6}(-\d+)?(\.[^.]*)?$`)

// token stands for a name within a hidden one, whatever its length.
func token(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:12])
}

func asideName(name string) string { return object.AsidePrefix + token(name) }

// setAside returns the name of a folder's entry that is set aside under a hidden one.
func (v versions) setAside(aside string) string {
	for _, e := range v {
		for _, child := range e.children {
			if asideName(child.name) == aside {
				return child.name
			}
		}
	}
	return "unknown"
}

// isAt reports whether a file or link on the disk has this entry's content.
func (e *entry) isAt(in *folder, name string, info fs.FileInfo, had versions) bool {
	// The other versions are asked too, since one of them may know the file without reading it.
	match := append(versions{e}, had...).holding(in, name, info, true)
	return match != nil && match.Link == e.Link && match.Hash == e.Hash
}

// holding returns a version whose content a file or link on the disk has, or nil. Unless it may trust stamps, it reads the
// file, and takes one that a program has open for writing as changed.
func (v versions) holding(in *folder, name string, info fs.FileInfo, trustStamps bool) *entry {
	find := func(is func(*entry) bool) *entry {
		if i := slices.IndexFunc(v, is); i >= 0 {
			return v[i]
		}
		return nil
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := in.root.Readlink(name)
		return find(func(e *entry) bool { return err == nil && e.Link == target })
	}
	possible := func(e *entry) bool { return e.Regular() && e.Size == info.Size() && e.Hash != object.Hash{} }
	if !info.Mode().IsRegular() || find(possible) == nil {
		return nil
	}
	stamp := object.StampOf(info)
	if known := find(func(e *entry) bool { return e.seen == stamp }); known != nil && trustStamps && stamp != 0 {
		return known
	}
	file, err := in.read(name, info)
	if err != nil {
		return nil
	}
	defer file.Close()
	hash, err := object.CopyHashing(io.Discard, file, info.Size())
	if !trustStamps && openForWriting(file) {
		return nil
	}
	after, problem := file.Stat()
	if err != nil || problem != nil || after.Size() != info.Size() || !after.ModTime().Equal(info.ModTime()) {
		return nil
	}
	return find(func(e *entry) bool { return possible(e) && e.Hash == hash })
}

// takeAway frees a name.
func (p *pass) takeAway(in *folder, name string, had versions) error {
	if err := in.prepare(); err != nil {
		return err
	}
	aside := asideName(name)
	if err := in.renameNew(name, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return p.judge(in, aside, name, had)
}

// judge removes what was set aside from a name if the mirror wrote it, and otherwise keeps it as a conflict copy.
func (p *pass) judge(in *folder, aside, name string, had versions) error {
	info, err := in.look(aside)
	if info == nil {
		return err
	}
	if had.holding(in, aside, info, false) == nil {
		return p.keep(in, aside, name)
	}
	if err := in.prepare(); err != nil {
		return err
	}
	return in.root.Remove(aside)
}

// keep renames what had a name to a conflict copy of it.
func (p *pass) keep(in *folder, from, name string) error {
	if err := in.prepare(); err != nil {
		return err
	}
	now := time.Now()
	for n := 1; ; n++ {
		conflict := conflictName(name, now, n)
		err := in.renameNew(from, conflict)
		if err == nil {
			p.noteConflict(path.Join(in.path, conflict), true)
		}
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
}

// conflictName keeps the extension last, so that the copy opens with the same program.
func conflictName(name string, now time.Time, n int) string {
	const longestName, longestExtension = 255, 16
	mark, extension := now.UTC().Format(".conflict-20060102-150405"), path.Ext(name)
	if n > 1 {
		mark += fmt.Sprint("-", n)
	}
	if extension == name || len(extension) > longestExtension {
		extension = ""
	}
	stem := strings.TrimSuffix(name, extension)
	stem = strings.ToValidUTF8(stem[:min(len(stem), longestName-len(mark)-len(extension))], "")
	return stem + mark + extension
}

func (p *pass) noteConflict(path string, made bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conflicts[path] = true
	if made {
		p.report.Kept = append(p.report.Kept, path)
	}
}
