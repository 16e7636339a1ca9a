package remote

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A base is the last version of an object, with the stamps that its files had when they were read. A file that still has
// its stamp is not read again. The zero value knows no file.
type base struct {
	listing *object.Listing
	files   map[string]*baseFile // by path, which is empty for an object that is one file
	starts  []int64              // of each chunk, and then the end of the last
	read    func(object.Ref) ([]byte, error)
}

type baseFile struct {
	offset, size int64
	hash         object.Hash
	stamp        object.Stamp
}

// loadBase returns an empty base if the broker has none, or cannot give it.
func loadBase(ctx context.Context, x Exchange, begun wire.ObjectBegun) *base {
	if len(begun.Stamps) == 0 {
		return new(base)
	}
	read := func(ref object.Ref) ([]byte, error) {
		data, err := x.send(ctx, wire.ObjectRecall, wire.ObjectChunk{Lease: begun.Lease, Ref: ref})
		if err == nil && object.RefOf(data) != ref {
			err = errors.New("a chunk was damaged on its way from the broker")
		}
		return data, err
	}
	stamps, err := object.ReadAll(begun.Stamps, read)
	if err != nil {
		return new(base)
	}
	listing, err := object.LoadListing(begun.Index, read)
	if err != nil {
		return new(base)
	}
	files := listing.Files
	if !listing.Folder {
		files = []object.File{listing.Top()}
	}
	const stampBytes = 8
	if len(stamps) != stampBytes*len(files) {
		return new(base)
	}
	b := &base{listing: listing, files: make(map[string]*baseFile, len(files)), starts: []int64{0}, read: read}
	var offset int64
	for i, f := range files {
		b.files[f.Path] = &baseFile{offset, f.Size, f.Hash, object.Stamp(binary.LittleEndian.Uint64(stamps[stampBytes*i:]))}
		offset += f.Size
	}
	for i, ref := range listing.Chunks {
		b.starts = append(b.starts, b.starts[i]+int64(ref.Size))
	}
	return b
}

// unchanged returns the file at a path if it still has its stamp, or else nil.
func (b *base) unchanged(path string, stamp object.Stamp) *baseFile {
	if f := b.files[path]; f != nil && stamp != 0 && f.stamp == stamp {
		return f
	}
	return nil
}

// chunks returns those that make up exactly a range of the content, or false if it begins or ends within one.
func (b *base) chunks(offset, size int64) ([]object.Ref, bool) {
	first, begins := slices.BinarySearch(b.starts, offset)
	end, ends := slices.BinarySearch(b.starts, offset+size)
	if !begins || !ends {
		return nil, false
	}
	return b.listing.Chunks[first:end], true
}

// appendTo appends the file's content, from the broker's copy.
func (f *baseFile) appendTo(data []byte, content *object.Reader) ([]byte, error) {
	content.MoveTo(f.offset)
	data = slices.Grow(data, int(f.size))
	n, err := io.ReadFull(content, data[len(data):][:f.size])
	return data[:len(data)+n], err
}
