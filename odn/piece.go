package odn

import (
	"context"
	"errors"
	"fmt"

	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
	"github.com/coppice-mq/coppice/odn/internal/transfer"
)

// The reasons for which a supplier declines. Their text is what crosses the link.
var (
	errComing  = errors.New("is still fetching it")
	errUnheard = errors.New("has not heard of it yet")
	errAbsent  = errors.New("does not have it")
)

// A pieceRequest is answered with the bare bytes.
type pieceRequest struct {
	Object  manifest.ID `json:"object"`
	Version uint64      `json:"version"`
	Chunk   object.Ref  `json:"chunk"`
	Offset  int         `json:"offset"`
	Size    int         `json:"size"`
	// Check has the supplier hash its copy, which is otherwise left to the receiver.
	Check bool `json:"check,omitempty"`
}

func (a *agent) askPiece(ctx context.Context, site string, request pieceRequest) ([]byte, error) {
	piece, err := pieceCall.Ask(ctx, a.mesh, site, request)
	if errors.Is(err, mesh.ErrInterrupted) {
		return nil, fmt.Errorf("%w on the way to site %s", transfer.ErrCut, site)
	}
	if remote, ok := errors.AsType[*mesh.RemoteError](err); ok {
		for _, reason := range []error{errComing, errUnheard, errAbsent} {
			if remote.Reason == reason.Error() {
				return nil, fmt.Errorf("site %s %w", site, reason)
			}
		}
	}
	a.metrics.received.Add(float64(len(piece)))
	return piece, err
}

// piece serves part of a chunk, also of an object that is itself still arriving.
func (a *agent) piece(ctx context.Context, from string, request pieceRequest) ([]byte, error) {
	if request.Offset < 0 || request.Size < 1 || request.Chunk.Check() != nil || request.Size > request.Chunk.Size-request.Offset {
		return nil, errors.New("that piece lies outside its chunk")
	}
	a.mu.Lock()
	e := a.entries[request.Object]
	shown := e != nil && a.shows(e, from)
	a.mu.Unlock()
	if !shown {
		return nil, errUnheard
	}
	get := a.chunks.GetUnchecked
	if request.Check {
		get = a.chunks.Get
	}
	data, err := get(ctx, request.Chunk)
	if err == nil {
		a.metrics.sent.Add(float64(request.Size))
		return data[request.Offset:][:request.Size], nil
	}
	a.noteDamage(e, request.Chunk, err)

	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case e.Latest.Version < request.Version:
		return nil, errUnheard
	case a.chunks.Has(request.Chunk) || e.pending != nil && e.pending.hopeful():
		return nil, errComing
	}
	return nil, errAbsent
}
