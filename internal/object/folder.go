package object

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// ListFolder lists the files of a folder, in a fixed order, without their chunks.
func ListFolder(folder fs.FS) ([]File, error) {
	var files []File
	err := fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		if err := CheckName(path); err != nil {
			return fmt.Errorf("%w; rename that file", err)
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return err
		case info.IsDir():
			files = append(files, File{Path: path, Folder: true})
		case info.Mode().IsRegular():
			files = append(files, File{Path: path, Size: info.Size(), Executable: info.Mode()&0o100 != 0})
		default:
			return fmt.Errorf("%s is a link or a device, and an object holds only files and folders; move it out, or copy in what it points to", path)
		}
		return nil
	})
	return files, err
}

// Concatenate reads the listed files end to end. It fails if one no longer has its listed size.
func Concatenate(folder fs.FS, files []File) io.ReadCloser {
	return &concatenation{folder: folder, files: files}
}

type concatenation struct {
	folder fs.FS
	files  []File // from the open one on
	open   fs.File
	read   int64
}

func (c *concatenation) Read(p []byte) (int, error) {
	for ; len(c.files) > 0; c.files = c.files[1:] {
		f := c.files[0]
		if f.Folder {
			continue
		}
		if c.open == nil {
			open, err := c.folder.Open(f.Path)
			if err != nil {
				return 0, err
			}
			c.open, c.read = open, 0
		}
		n, err := c.open.Read(p)
		c.read += int64(n)
		ended := errors.Is(err, io.EOF)
		switch {
		case c.read > f.Size || ended && c.read < f.Size:
			return 0, fmt.Errorf("%s changed while it was being read; put it again once it is still", f.Path)
		case !ended:
			return n, err
		case n > 0:
			return n, nil
		}
		if err := c.Close(); err != nil {
			return 0, err
		}
	}
	return 0, io.EOF
}

func (c *concatenation) Close() error {
	open := c.open
	if c.open = nil; open == nil {
		return nil
	}
	return open.Close()
}
