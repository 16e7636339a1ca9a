package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/object/mirror"
	"github.com/coppice-mq/coppice/internal/object/remote"
	"github.com/coppice-mq/coppice/internal/wire"
)

// exchange is Call for bodies that are not JSON.
func (c *Client) exchange(ctx context.Context, subject string, body []byte) (reply []byte, err error) {
	if subject == wire.ObjectRelease && !c.nc.IsConnected() {
		return nil, errDisconnected // the lease lapses by itself, and nobody should wait for that
	}
	err = c.whileOnline(ctx, func(ctx context.Context) (err error) {
		reply, err = remote.Over(c.nc)(ctx, subject, body)
		return err
	})
	return reply, err
}

// An Object is one whole version, open for reading. It stays the same whatever replaces it meanwhile, unless it is left
// unread for a minute. The content of a folder is its files end to end. It is not safe for concurrent use.
type Object struct {
	open      *remote.Object[ObjectInfo]
	conflicts []string
}

// OpenObject opens the site's own copy of an object, and fails unless that is whole. A name that leads into a folder,
// such as "charts/cork.png", opens that one file. ctx bounds the reading too.
func (c *Client) OpenObject(ctx context.Context, name ObjectName) (*Object, error) {
	return c.OpenObjectVersion(ctx, name, 0)
}

// ObjectVersions lists the versions of an object that this site has, the latest first. Only its home keeps old ones.
func (c *Client) ObjectVersions(ctx context.Context, name ObjectName) (versions []ObjectInfo, err error) {
	err = c.Call(ctx, wire.ObjectVersions, name, &versions)
	return versions, err
}

// OpenObjectVersion is OpenObject for one of ObjectVersions.
func (c *Client) OpenObjectVersion(ctx context.Context, name ObjectName, version uint64) (*Object, error) {
	open, err := remote.Open[ObjectInfo](ctx, c.exchange, wire.ObjectVersion{ObjectID: wire.ObjectID(name), Version: version})
	if err != nil {
		return nil, public(err)
	}
	return &Object{open: open}, nil
}

// AwaitObject returns once the latest known version of an object is whole at the site, also across restarts of the
// broker. It fetches one that is followed for its description only. progress, if not nil, is told how things stand; the
// version is 0 until the site has heard of the object.
func (c *Client) AwaitObject(ctx context.Context, name ObjectName, progress func(ObjectInfo)) (ObjectInfo, error) {
	reached := false
	polls := loop.Backoff{First: 5 * time.Millisecond, Last: 200 * time.Millisecond}
	for {
		info := ObjectInfo{Name: name.Name}
		err := c.Call(ctx, wire.ObjectFetch, name, &info)
		refusal, refused := errors.AsType[*Error](err)
		switch {
		case err == nil && info.State == wire.ObjectWhole:
			return info, nil
		case err == nil || refused && (refusal.Code == wire.CodeNotFound || refusal.Code == wire.CodeUnavailable):
			reached = true
			if progress != nil {
				progress(info)
			}
		case reached && (errors.Is(err, errDisconnected) || errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded)):
		default:
			return info, err
		}
		if !polls.Wait(ctx) {
			return info, ctx.Err()
		}
	}
}

// Info describes the version that is open.
func (o *Object) Info() ObjectInfo { return o.open.Info }

// Size is the length of the content.
func (o *Object) Size() int64 { return o.open.Size() }

// Mode returns the permission bits of the file or folder, or false if its source had none.
func (o *Object) Mode() (fs.FileMode, bool) { return o.open.Listing.Mode.Perm() }

// Files lists a folder's entries in the order of its content. It reports false for a single file.
func (o *Object) Files() ([]ObjectFile, bool) {
	var files []ObjectFile
	for _, f := range o.open.Listing.Files {
		perm, _ := f.Mode.Perm()
		files = append(files, ObjectFile{
			Path: f.Path, Size: f.Size, Executable: f.Executable, Folder: f.Folder, Link: f.Link, Mode: perm, Modified: f.Modified,
		})
	}
	return files, o.open.Listing.Folder
}

// Read implements io.Reader. Every chunk is checked against its hash.
func (o *Object) Read(p []byte) (int, error) { return o.open.Read(p) }

// Seek implements io.Seeker.
func (o *Object) Seek(offset int64, whence int) (int64, error) { return o.open.Seek(offset, whence) }

// Close lets the broker drop the version, and counts the read.
func (o *Object) Close() error {
	o.open.Close()
	return nil
}

// Export writes a file as it is, and a folder as a tar archive.
func (o *Object) Export(w io.Writer) error {
	if _, err := o.Seek(0, io.SeekStart); err != nil {
		return err
	}
	o.open.Count()
	if o.open.Listing.Folder {
		return object.WriteTar(w, o.open.Listing, o, o.open.Info.Time)
	}
	_, err := io.Copy(w, o)
	return err
}

// Save writes the object to a path, with its modes, times and links. Each file appears whole or not at all. If the path is
// a folder already, a file is put inside it, and a folder's files are added to those that are there, in place of any with
// the same name. Nothing inside is written through a link: see Conflicts. A link or a device at the path itself is never
// replaced: that is an error.
func (o *Object) Save(to string) error {
	o.open.Count()
	listing := o.open.Listing
	target, err := os.Stat(to)
	into := err == nil && target.IsDir() || !listing.Folder && to != "" && os.IsPathSeparator(to[len(to)-1])
	folder, name := filepath.Split(filepath.Clean(to))
	switch existing, err := os.Lstat(to); {
	case into && listing.Folder:
		folder, name = to, "."
	case into:
		folder, name = to, path.Base(path.Join(o.open.Info.Name, o.open.File))
	case err == nil && (listing.Folder || !existing.Mode().IsRegular()):
		return &fs.PathError{Op: "save to", Path: to, Err: fs.ErrExist}
	}
	folder = filepath.Clean(folder)
	if err := os.MkdirAll(folder, 0o777); err != nil { //nolint:gosec // the umask decides
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	tree := mirror.FileTree(o.Size(), listing.Attributes)
	if listing.Folder {
		tree = mirror.NewTree(listing)
	}
	o.conflicts, err = mirror.Save(root, name, tree, o.open)
	for i, conflict := range o.conflicts {
		o.conflicts[i] = filepath.Join(folder, conflict)
	}
	return err
}

// Conflicts lists what the last Save found in the way and renamed, because it was of another kind than what took its name:
// a link or a file where the object has a folder, say.
func (o *Object) Conflicts() []string { return o.conflicts }
