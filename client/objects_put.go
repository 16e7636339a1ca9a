package client

import (
	"context"
	"io"
	"io/fs"

	"github.com/coppice-mq/coppice/internal/object"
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
	// Progress, if set, is told how many bytes the broker has, of how many; -1 if that is not known.
	Progress func(done, total int64)
}

// PutObject stores content as the next version of an object whose home is this site. It sends only the chunks that the
// broker lacks, and returns once all is on disk.
func (c *Client) PutObject(ctx context.Context, put ObjectPut, content io.Reader) (ObjectInfo, error) {
	return c.put(ctx, put, &object.Listing{Executable: put.Executable}, content, -1)
}

// PutFolder is PutObject for a folder, such as os.DirFS gives. Readers see all its files change at once.
func (c *Client) PutFolder(ctx context.Context, put ObjectPut, folder fs.FS) (ObjectInfo, error) {
	files, err := object.ListFolder(folder)
	if err != nil {
		return ObjectInfo{}, err
	}
	var total int64
	for _, f := range files {
		total += f.Size
	}
	content := object.Concatenate(folder, files)
	defer content.Close()
	return c.put(ctx, put, &object.Listing{Folder: true, Files: files}, content, total)
}

func (c *Client) put(ctx context.Context, put ObjectPut, listing *object.Listing, content io.Reader, total int64) (ObjectInfo, error) {
	var done int64
	request := wire.ObjectPut{Name: put.Name, Labels: put.Labels, Author: put.Author, Title: put.Title, Scheme: put.Scheme}
	info, err := remote.Put[ObjectInfo](ctx, c.exchange, request, listing, content, func(size int) {
		done += int64(size)
		if put.Progress != nil {
			put.Progress(done, total)
		}
	})
	return info, public(err)
}
