package remote

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"io/fs"
	"sync"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A Source is what is put: a Folder without its Excludes, or else the Content of one file.
type Source struct {
	Folder   fs.FS
	Excludes object.Excludes
	// Content that is an open file brings its mode and time. Mode, if it is not 0, and Executable go before those.
	Content    io.Reader
	Mode       fs.FileMode
	Executable bool
	// Progress, if set, is told how many bytes the broker has, of how many or -1. Its calls do not overlap.
	Progress func(done, total int64)
}

// Put stores the next version of an object. Info is client.ObjectInfo, which lies above this package.
func Put[Info any](ctx context.Context, x Exchange, put wire.ObjectPut, source Source) (info Info, err error) {
	// JSON would mend a name that is not UTF-8 into another name.
	if err := object.CheckName(put.Name); err != nil {
		return info, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	if err := source.Excludes.Check(); err != nil {
		return info, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	var begun wire.ObjectBegun
	if err := x.call(ctx, wire.ObjectBegin, put, &begun); err != nil {
		return info, err
	}
	defer func() {
		if err != nil {
			x.release(ctx, wire.ObjectDone{Lease: begun.Lease})
		}
	}()
	defer x.keepLease(ctx, begun.Lease)()

	u := newUpload(ctx, x, begun.Lease, source.Progress)
	last := sync.OnceValue(func() *base { return loadBase(ctx, x, begun) })
	read := u.file
	if source.Folder != nil {
		read = u.folder
	}
	listing, stamps, err := read(source, last)
	if listing.Chunks, err = u.finish(err); err != nil {
		return info, err
	}

	commit := wire.ObjectListed{Lease: begun.Lease, Chunks: begun.Index}
	var storing sync.WaitGroup
	storing.Go(func() {
		// Without stamps the next put reads everything, which is no reason to fail this one.
		commit.Stamps, _ = x.store(ctx, begun.Lease, packStamps(stamps))
	})
	if last().listing == nil || !listing.Same(last().listing) {
		var text []byte
		if text, err = json.Marshal(listing); err == nil {
			commit.Chunks, err = x.store(ctx, begun.Lease, text)
		}
	}
	storing.Wait()
	if err == nil {
		err = x.call(ctx, wire.ObjectCommit, commit, &info)
	}
	return info, err
}

// keepLease renews an upload's lease until stop is called, since its source may pause for any time.
func (x Exchange) keepLease(ctx context.Context, lease string) (stop func()) {
	return loop.Background(func(renewing context.Context) {
		for loop.Rest(renewing, wire.ObjectLeaseIdle/4) && ctx.Err() == nil {
			_ = x.call(renewing, wire.ObjectOffer, wire.ObjectOffered{Lease: lease}, nil) // the next chunk reports a lapse
		}
	})
}

// store uploads a document that is in memory.
func (x Exchange) store(ctx context.Context, lease string, document []byte) ([]object.Ref, error) {
	if len(document) == 0 {
		return nil, nil
	}
	u := newUpload(ctx, x, lease, nil)
	return u.finish(object.Split(bytes.NewReader(document), u.send))
}

// packStamps is empty if there is no stamp among them.
func packStamps(stamps []object.Stamp) []byte {
	var packed []byte
	var all object.Stamp
	for _, stamp := range stamps {
		packed, all = binary.LittleEndian.AppendUint64(packed, uint64(stamp)), all|stamp
	}
	if all == 0 {
		return nil
	}
	return packed
}
