package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
)

// uploadWidth is how many chunks are on their way to the broker at once.
const uploadWidth = 8

// Put stores content as the next version of an object, and fills in the chunks of listing. stored, if not
// nil, is told the size of each chunk that the broker has, one at a time. Info is client.ObjectInfo, which lies above this package.
func Put[Info any](
	ctx context.Context, x Exchange, put wire.ObjectPut, listing *object.Listing, content io.Reader, stored func(size int),
) (info Info, err error) {
	// JSON would mend a name that is not UTF-8 into another name.
	if err := object.CheckName(put.Name); err != nil {
		return info, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	var begun wire.ObjectLease
	if err := x.call(ctx, wire.ObjectBegin, put, &begun); err != nil {
		return info, err
	}
	defer func() {
		if err != nil {
			x.release(ctx, wire.ObjectDone{Lease: begun.Lease})
		}
	}()
	defer x.keepLease(ctx, begun.Lease)()

	var telling sync.Mutex
	listing.Chunks, err = x.upload(ctx, begun.Lease, content, func(size int) {
		telling.Lock()
		defer telling.Unlock()
		if stored != nil {
			stored(size)
		}
	})
	if err != nil {
		return info, err
	}
	text, err := json.Marshal(listing)
	if err != nil {
		return info, err
	}
	index, err := x.upload(ctx, begun.Lease, bytes.NewReader(text), func(int) {})
	if err == nil {
		err = x.call(ctx, wire.ObjectCommit, wire.ObjectChunks{Lease: begun.Lease, Chunks: index}, &info)
	}
	return info, err
}

// keepLease renews an upload's lease until stop is called, since its source may pause for any time.
func (x Exchange) keepLease(ctx context.Context, lease string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for {
			select {
			case <-time.After(wire.ObjectLeaseIdle / 4):
				_ = x.call(ctx, wire.ObjectOffer, wire.ObjectChunks{Lease: lease}, nil) // the next chunk reports a lapse
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		renewing.Wait()
	}
}

// upload cuts content into chunks, makes sure that the broker has each, and lists them.
func (x Exchange) upload(ctx context.Context, lease string, content io.Reader, stored func(size int)) ([]object.Ref, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(uploadWidth)
	var refs []*object.Ref
	err := object.Split(content, func(data []byte) error {
		ref := new(object.Ref)
		refs = append(refs, ref)
		group.Go(func() error {
			*ref = object.RefOf(data)
			err := x.uploadChunk(ctx, lease, *ref, data)
			if err == nil {
				stored(len(data))
			}
			return err
		})
		return ctx.Err()
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("read the object: %w", err)
	}
	chunks := make([]object.Ref, len(refs))
	for i, ref := range refs {
		chunks[i] = *ref
	}
	return chunks, nil
}

func (x Exchange) uploadChunk(ctx context.Context, lease string, ref object.Ref, data []byte) error {
	var missing wire.ObjectChunks
	err := x.call(ctx, wire.ObjectOffer, wire.ObjectChunks{Lease: lease, Chunks: []object.Ref{ref}}, &missing)
	if err == nil && len(missing.Chunks) > 0 {
		_, err = x(ctx, wire.ObjectWrite, slices.Concat([]byte(lease+"\n"), data))
	}
	return err
}
