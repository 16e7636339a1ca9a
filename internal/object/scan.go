package object

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"unicode/utf8"
)

// A Scan is what a folder holds, found without reading any file.
type Scan struct {
	Top Attributes
	// Files are in a fixed order, and have no hashes. Infos has what the file system said of each.
	Files []File
	Infos []fs.FileInfo
	// Size is that of all the files.
	Size    int64
	Refused Refused
}

// Refused lists the entries of a folder that cannot travel, each with its reason.
type Refused []string

// Add lists one more.
func (r *Refused) Add(path string, reason error) {
	if failure, ok := errors.AsType[*fs.PathError](reason); ok {
		reason = fmt.Errorf("cannot be read: %w", failure.Err)
	}
	*r = append(*r, fmt.Sprintf("%q %v", path, reason))
}

func (r Refused) Error() string {
	return "nothing was stored, because these cannot travel; rename them, or leave them out with --exclude:\n  " + strings.Join(r, "\n  ")
}

// ScanFolder walks a folder. It follows no link, and leaves out what vanishes meanwhile.
func ScanFolder(folder fs.FS, excludes Excludes) (*Scan, error) {
	s := new(Scan)
	err := fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		if path == "." {
			return s.addTop(entry, err)
		}
		if err == nil && excludes.Match(path, entry.IsDir()) {
			return skip(entry)
		}
		if err == nil {
			err = s.add(folder, path, entry)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return skip(entry)
		case errors.Is(err, fs.ErrInvalid) && !utf8.ValidString(path): // a folder whose name has been listed
		case err != nil:
			s.Refused.Add(path, err)
		}
		return nil
	})
	return s, err
}

func skip(entry fs.DirEntry) error {
	if entry.IsDir() {
		return fs.SkipDir
	}
	return nil
}

func (s *Scan) addTop(entry fs.DirEntry, err error) error {
	if err != nil {
		return err
	}
	info, err := entry.Info()
	if err == nil {
		s.Top = AttributesOf(info)
	}
	return err
}

func (s *Scan) add(folder fs.FS, path string, entry fs.DirEntry) error {
	// A folder's bad name is listed once, and not again for everything in it.
	if err := checkPath(entry.Name(), maxName); err != nil {
		return err
	}
	if len(path) > maxName {
		return checkLine(path, maxName)
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	f := File{Path: path, Folder: info.IsDir(), Attributes: AttributesOf(info)}
	switch {
	case f.Folder != entry.IsDir():
		return fs.ErrNotExist // what was found has been replaced since
	case f.Folder:
	case info.Mode().IsRegular():
		f.Size = info.Size()
	case info.Mode()&fs.ModeSymlink != 0:
		if f.Link, err = fs.ReadLink(folder, path); err != nil {
			return err
		}
		if err := checkLink(f.Link); err != nil {
			return err
		}
	default:
		return errors.New("is a socket, a pipe or a device")
	}
	s.Files, s.Infos, s.Size = append(s.Files, f), append(s.Infos, info), s.Size+f.Size
	return nil
}
