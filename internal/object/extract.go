package object

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"
)

// tempPrefix starts the hidden name of what is still being written.
const tempPrefix = ".coppice-part-"

// Extract writes content out as name beneath root, in place of whatever is there. It is built under
// a hidden name and renamed, so nobody sees part of a file, or a folder that mixes two versions.
func Extract(root *os.Root, name string, l *Listing, content io.Reader) (err error) {
	temp := tempPrefix + rand.Text()
	defer func() { err = errors.Join(err, root.RemoveAll(temp)) }()
	if l.Folder {
		err = writeFolder(root, temp, l, content)
	} else {
		err = writeFile(root, temp, File{Size: l.Size(), Executable: l.Executable}, content)
	}
	if err != nil {
		return err
	}
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	if old, err := root.Lstat(name); err != nil || !l.Folder && !old.IsDir() {
		return root.Rename(temp, name)
	}
	// Only a file can replace a file in one step. Otherwise the old one is moved aside for an instant.
	aside := tempPrefix + rand.Text()
	if err := root.Rename(name, aside); err != nil {
		return err
	}
	return errors.Join(root.Rename(temp, name), root.RemoveAll(aside))
}

// Merge writes the files of a folder into root one by one, each whole, and leaves other files alone.
func Merge(root *os.Root, l *Listing, content io.Reader) error {
	for _, f := range l.Files {
		var err error
		if f.Folder {
			err = root.MkdirAll(f.Path, 0o777)
		} else {
			err = WriteFile(root, f, content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// WriteFile writes the next f.Size bytes of content to f.Path, whole or not at all.
func WriteFile(root *os.Root, f File, content io.Reader) (err error) {
	temp := tempPrefix + rand.Text()
	defer func() { err = errors.Join(err, root.RemoveAll(temp)) }()
	if err := writeFile(root, temp, f, content); err != nil {
		return err
	}
	if err := root.MkdirAll(path.Dir(f.Path), 0o777); err != nil {
		return err
	}
	return root.Rename(temp, f.Path)
}

// Remove takes a file or folder away in one step.
func Remove(root *os.Root, name string) error {
	aside := tempPrefix + rand.Text()
	if err := root.Rename(name, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return root.RemoveAll(aside)
}

// RemoveLeftovers clears what a killed process left half written in root.
func RemoveLeftovers(root *os.Root) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			err = errors.Join(err, root.RemoveAll(entry.Name()))
		}
	}
	return err
}

func writeFolder(root *os.Root, name string, l *Listing, content io.Reader) error {
	if err := root.Mkdir(name, 0o777); err != nil {
		return err
	}
	inside, err := root.OpenRoot(name)
	if err != nil {
		return err
	}
	defer inside.Close()
	for _, f := range l.Files {
		if f.Folder {
			err = inside.MkdirAll(f.Path, 0o777)
		} else if err = inside.MkdirAll(path.Dir(f.Path), 0o777); err == nil {
			err = writeFile(inside, f.Path, f, content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func writeFile(root *os.Root, name string, f File, content io.Reader) error {
	mode := fs.FileMode(0o666)
	if f.Executable {
		mode = 0o777
	}
	out, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if _, err = io.CopyN(out, content, f.Size); err != nil {
		err = fmt.Errorf("write %s: %w", name, err)
	} else {
		err = out.Sync()
	}
	return errors.Join(err, out.Close())
}

// WriteTar writes a folder as a tar archive, with every entry dated alike.
func WriteTar(w io.Writer, l *Listing, content io.Reader, date time.Time) error {
	archive := tar.NewWriter(w)
	for _, f := range l.Files {
		header := &tar.Header{Name: f.Path, Size: f.Size, Mode: 0o644, ModTime: date, Typeflag: tar.TypeReg}
		if f.Folder {
			header.Name, header.Typeflag = f.Path+"/", tar.TypeDir
		}
		if f.Folder || f.Executable {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyN(archive, content, f.Size); err != nil {
			return err
		}
	}
	return archive.Close()
}
