package remote

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
)

// uploadWidth is how many chunks are on their way to the broker at once.
const uploadWidth = 8

// An upload makes sure that the broker has some chunks, and lists them in order.
type upload struct {
	ctx   context.Context
	x     Exchange
	lease string
	group *errgroup.Group
	refs  []*object.Ref
	// total is the size of the content, or -1. It is set before anything is sent.
	total int64

	mu       sync.Mutex
	done     int64
	progress func(done, total int64)
}

func newUpload(ctx context.Context, x Exchange, lease string, progress func(done, total int64)) *upload {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(uploadWidth)
	return &upload{ctx: ctx, x: x, lease: lease, group: group, total: -1, progress: progress}
}

// send adds a chunk in the background, and keeps data.
func (u *upload) send(data []byte) error {
	ref := new(object.Ref)
	u.refs = append(u.refs, ref)
	u.group.Go(func() error {
		*ref = object.RefOf(data)
		var missing wire.ObjectChunks
		err := u.x.call(u.ctx, wire.ObjectOffer, wire.ObjectOffered{Lease: u.lease, Chunks: []object.Ref{*ref}, Size: max(0, u.total)}, &missing)
		if err == nil && len(missing.Chunks) > 0 {
			_, err = u.x(u.ctx, wire.ObjectWrite, slices.Concat([]byte(u.lease+"\n"), data))
		}
		if err == nil {
			u.advance(ref.Size)
		}
		return err
	})
	return u.ctx.Err()
}

// reuse adds chunks of the last version, which the lease holds.
func (u *upload) reuse(refs []object.Ref) {
	for _, ref := range refs {
		u.refs = append(u.refs, &ref)
		u.advance(ref.Size)
	}
}

func (u *upload) advance(size int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.done += int64(size)
	if u.progress != nil {
		u.progress(u.done, u.total)
	}
}

// finish waits for the chunks. A failure to send one goes before readErr, which it may have caused.
func (u *upload) finish(readErr error) ([]object.Ref, error) {
	if err := u.group.Wait(); err != nil {
		return nil, err
	}
	chunks := make([]object.Ref, len(u.refs))
	for i, ref := range u.refs {
		chunks[i] = *ref
	}
	return chunks, readErr
}
