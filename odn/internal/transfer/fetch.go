// Package transfer pulls chunks from other sites in pieces, and says when a link's policy lets it.
// The receiver drives everything and the supplier keeps no state, so a transfer resumes from what
// the receiver has, after any cut or restart and from any supplier.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/object"
)

var (
	// ErrCut is wrapped by an Ask's error when the path failed, as opposed to the supplier declining.
	ErrCut = errors.New("the link was cut")
	// ErrCorrupt is wrapped by the error for a chunk that arrived with the wrong content. It is discarded.
	ErrCorrupt = errors.New("a chunk arrived corrupt")
)

// Ask gets size bytes at offset in a chunk from the supplier.
type Ask func(ctx context.Context, ref object.Ref, offset, size int) ([]byte, error)

// A Job is some chunks to get from one supplier.
type Job struct {
	Supplier string
	Chunks   []object.Ref
	Ask      Ask
	// Has reports whether a chunk is here already, and Store keeps one that has passed its hash.
	Has   func(object.Ref) bool
	Store func(object.Ref, []byte) error
}

// A Fetcher runs any number of jobs at once.
type Fetcher struct {
	partials partials
	mu       sync.Mutex
	pipes    map[string]*pipe
}

// NewFetcher returns a Fetcher that knows nothing of its links yet.
func NewFetcher() *Fetcher {
	return &Fetcher{partials: partials{busy: map[object.Ref]*partial{}}, pipes: map[string]*pipe{}}
}

func (f *Fetcher) pipe(supplier string) *pipe {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pipes[supplier] == nil {
		f.pipes[supplier] = newPipe()
	}
	return f.pipes[supplier]
}

// Fetch returns when every chunk is stored, or after the first failure. What arrived is kept either way.
func (f *Fetcher) Fetch(ctx context.Context, job Job) error {
	for len(job.Chunks) > 0 {
		elsewhere, err := f.pass(ctx, job)
		if err != nil {
			return err
		}
		job.Chunks = nil
		for _, p := range elsewhere {
			select {
			case <-p.done:
				job.Chunks = append(job.Chunks, p.ref)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

// pass fetches the job's chunks, but for those that another job is fetching, which it returns.
func (f *Fetcher) pass(ctx context.Context, job Job) (elsewhere []*partial, err error) {
	// A failure stops the asking, but lets the pieces in flight land.
	asking, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	pipe := f.pipe(job.Supplier)
	var chunks sync.WaitGroup
	for _, ref := range job.Chunks {
		if asking.Err() != nil {
			break
		}
		if job.Has(ref) {
			continue
		}
		p, mine := f.partials.take(ref)
		if !mine {
			elsewhere = append(elsewhere, p)
			continue
		}
		var pieces sync.WaitGroup
		for offset, size := p.gap(0); size > 0; offset, size = p.gap(offset) {
			t, err := pipe.acquire(asking, size)
			if err != nil {
				break
			}
			at := offset
			pieces.Go(func() {
				defer pipe.release(t)
				if err := job.piece(ctx, pipe, t, p, at); err != nil {
					stop(err)
				}
			})
			offset += t.size
		}
		chunks.Go(func() {
			pieces.Wait()
			f.partials.release(p)
		})
	}
	chunks.Wait()
	return elsewhere, context.Cause(asking)
}

func (job Job) piece(ctx context.Context, pipe *pipe, t ticket, p *partial, offset int) error {
	asked := time.Now()
	piece, err := job.Ask(ctx, p.ref, offset, t.size)
	if errors.Is(err, ErrCut) {
		pipe.failed(t)
	}
	if err != nil {
		return err
	}
	pipe.arrived(t, time.Since(asked))
	if len(piece) != t.size {
		return fmt.Errorf("%w: site %s sent %d bytes for %d", ErrCorrupt, job.Supplier, len(piece), t.size)
	}
	data := p.fill(offset, piece)
	if data == nil {
		return nil
	}
	if object.RefOf(data) != p.ref {
		return fmt.Errorf("%w: %v from site %s", ErrCorrupt, p.ref.Hash, job.Supplier)
	}
	return job.Store(p.ref, data)
}
