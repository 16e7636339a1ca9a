package client

import (
	"context"
	"io"
	"io/fs"

	"github.com/coppice-mq/coppice/internal/object/remote"
	"github.com/coppice-mq/coppice/internal/wire"
)

// ObjectPut describes a new version of an object. Labels, an author or a title that it leaves out stay as they were.
type ObjectPut struct {
	Name   string
	Labels []string
	// Author is by default the login, or else the site.
	Author string
	Title  string
	// Scheme says that the content lists an authority's labels, in lines like "example.org/maps: Maps of all kinds".
	Scheme bool
	// Executable marks a single file as a program.
	Executable bool
	// Mode is the permissions of a single file. By default they are those of the content, if that is an open file.
	Mode fs.FileMode
	// Exclude has globs for what a folder is put without, such as "*.tmp" at any depth, or "build/cache".
	Exclude []string
	// AllowEmpty lets a file with no bytes, or a folder with no files, replace a version that has some.
	AllowEmpty bool
	// Progress, if set, is told how many bytes the broker has, of how many; -1 if that is not known.
	Progress func(done, total int64)
}

// PutObject stores content as the next version of an object whose home is this site, unless nothing has changed. It sends
// only the chunks that the broker lacks, and returns once all is on disk. An open file brings its mode and time.
func (c *Client) PutObject(ctx context.Context, put ObjectPut, content io.Reader) (ObjectInfo, error) {
	return c.put(ctx, put, remote.Source{Content: content, Mode: put.Mode, Executable: put.Executable})
}

// PutFolder is PutObject for a folder, such as os.DirFS gives, with its modes, times and symbolic links. Of a folder on a
// disk it reads only the files that have changed. Readers see all its files change at once.
func (c *Client) PutFolder(ctx context.Context, put ObjectPut, folder fs.FS) (ObjectInfo, error) {
	return c.put(ctx, put, remote.Source{Folder: folder, Excludes: put.Exclude})
}

func (c *Client) put(ctx context.Context, put ObjectPut, source remote.Source) (ObjectInfo, error) {
	source.Progress = put.Progress
	info, err := remote.Put[ObjectInfo](ctx, c.exchange, wire.ObjectPut{
		Name: put.Name, Labels: put.Labels, Author: put.Author, Title: put.Title, Scheme: put.Scheme, AllowEmpty: put.AllowEmpty,
	}, source)
	return info, public(err)
}

// RestoreObject makes the content of an old version the next version. The labels, the author and the title stay as they are.
func (c *Client) RestoreObject(ctx context.Context, name ObjectName, version uint64) (info ObjectInfo, err error) {
	err = c.Call(ctx, wire.ObjectRestore, wire.ObjectVersion{ObjectID: wire.ObjectID(name), Version: version}, &info)
	return info, err
}
