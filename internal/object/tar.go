package object

import (
	"archive/tar"
	"io"
	"time"
)

// WriteTar writes a folder as a tar archive. Entries with no time of their own bear date.
func WriteTar(w io.Writer, l *Listing, content io.Reader, date time.Time) error {
	archive := tar.NewWriter(w)
	for _, f := range l.Files {
		header := &tar.Header{Name: f.Path, Size: f.Size, Mode: 0o644, ModTime: date, Typeflag: tar.TypeReg}
		switch {
		case f.Folder:
			header.Name, header.Typeflag, header.Mode = f.Path+"/", tar.TypeDir, 0o755
		case f.Link != "":
			header.Linkname, header.Typeflag, header.Mode = f.Link, tar.TypeSymlink, 0o777
		case f.Executable:
			header.Mode = 0o755
		}
		if perm, known := f.Mode.Perm(); known {
			header.Mode = int64(perm)
		}
		if !f.Modified.IsZero() {
			header.ModTime = f.Modified.Truncate(time.Second)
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
