package transfer

import (
	"slices"
	"sync"

	"github.com/coppice-mq/coppice/internal/object"
)

// maxIdlePartials bounds the memory of chunks that wait, half fetched, for a link to come back.
const maxIdlePartials = 32

// A partial is a chunk on its way. One Fetch has it at a time.
type partial struct {
	ref  object.Ref
	done chan struct{} // closed when that Fetch lets go

	mu      sync.Mutex
	data    []byte
	have    []bool // by block
	missing int    // in bytes
}

// gap finds the first run of missing bytes at or after from, which is a multiple of block.
func (p *partial) gap(from int) (offset, size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	first := (from + block - 1) / block
	for first < len(p.have) && p.have[first] {
		first++
	}
	end := first
	for end < len(p.have) && !p.have[end] {
		end++
	}
	return first * block, max(0, min(end*block, p.ref.Size)-first*block)
}

// fill adds a piece, and returns the chunk if that completes it.
func (p *partial) fill(offset int, piece []byte) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.missing -= len(piece)
	if len(piece) == p.ref.Size {
		return piece
	}
	if p.data == nil {
		p.data = make([]byte, p.ref.Size)
	}
	copy(p.data[offset:], piece)
	for i := offset; i < offset+len(piece); i += block {
		p.have[i/block] = true
	}
	if p.missing > 0 {
		return nil
	}
	return p.data
}

// partials keeps the pieces of unfinished chunks from one attempt to the next, whoever supplies it,
// and keeps two objects from fetching one chunk at once.
type partials struct {
	mu   sync.Mutex
	busy map[object.Ref]*partial
	idle []*partial // oldest first
}

// take returns the chunk's partial, and whether it is the caller's to fill and release.
func (s *partials) take(ref object.Ref) (*partial, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.busy[ref]; p != nil {
		return p, false
	}
	p := &partial{ref: ref, done: make(chan struct{}), missing: ref.Size, have: make([]bool, (ref.Size+block-1)/block)}
	if i := slices.IndexFunc(s.idle, func(p *partial) bool { return p.ref == ref }); i >= 0 {
		p.data, p.have, p.missing = s.idle[i].data, s.idle[i].have, s.idle[i].missing
		s.idle = slices.Delete(s.idle, i, i+1)
	}
	s.busy[ref] = p
	return p, true
}

func (s *partials) release(p *partial) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.busy, p.ref)
	if p.missing > 0 && p.data != nil {
		s.idle = append(s.idle, p)
		s.idle = slices.Delete(s.idle, 0, max(0, len(s.idle)-maxIdlePartials))
	}
	close(p.done)
}
