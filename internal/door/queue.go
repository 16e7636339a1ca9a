package door

import (
	"sync"

	"github.com/coppice-mq/coppice/internal/loop"
)

const (
	pageBytes  = 64 << 10
	pageFrames = 256
	// frameBytes is about the size of a frame itself, so that empty messages fill the queue too.
	frameBytes = 104
	sparePages = 16
	// creditRoom is how many times over the limit the queue may go for messages on credit. Their publishers slow down
	// long before that; the bound is for one that asks for credit and ignores the answer.
	creditRoom = 4
)

// A page is a batch of frames, with the bytes that they point into.
type page struct {
	frames []frame
	bytes  []byte
}

func (p *page) size() int { return cap(p.bytes) + pageFrames*frameBytes }

func (p *page) keep(b []byte) []byte {
	if len(b) == 0 {
		return nil
	}
	start := len(p.bytes)
	p.bytes = append(p.bytes, b...)
	return p.bytes[start:len(p.bytes):len(p.bytes)]
}

// A queue holds what has been read from the server and not yet sorted. When it is full it drops and counts.
type queue struct {
	limit int
	ready chan struct{}

	mu    sync.Mutex
	pages []*page
	spare []*page
	queueCounts
}

type queueCounts struct {
	bytes int
	// dropped includes droppedOnCredit.
	dropped, droppedOnCredit uint64
}

func newQueue(limit int) *queue {
	return &queue{limit: limit, ready: make(chan struct{}, 1)}
}

// add copies frames into the queue.
func (q *queue) add(frames []frame) {
	if len(frames) == 0 {
		return
	}
	q.mu.Lock()
	for i := range frames {
		if f := &frames[i]; q.admits(f.kind) {
			p := q.tail(len(f.subject) + len(f.reply) + len(f.header) + len(f.payload))
			p.frames = append(p.frames, frame{f.kind, p.keep(f.subject), p.keep(f.reply), p.keep(f.header), p.keep(f.payload)})
		}
	}
	q.mu.Unlock()
	loop.Ring(q.ready)
}

func (q *queue) admits(kind frameKind) bool {
	switch kind {
	case frameInbox, frameSource:
		if q.bytes >= q.limit {
			q.dropped++
			return false
		}
	case frameOnCredit:
		if q.bytes >= creditRoom*q.limit {
			q.dropped++
			q.droppedOnCredit++
			return false
		}
	case frameCredit:
		return q.bytes < (creditRoom+1)*q.limit
	}
	return true
}

// tail returns the last page, after making sure that it has room for a frame of size bytes.
func (q *queue) tail(size int) *page {
	if n := len(q.pages); n > 0 {
		if p := q.pages[n-1]; len(p.frames) < pageFrames && size <= cap(p.bytes)-len(p.bytes) {
			return p
		}
	}
	var p *page
	if n := len(q.spare); n > 0 && size <= pageBytes {
		p, q.spare = q.spare[n-1], q.spare[:n-1]
	} else {
		p = &page{frames: make([]frame, 0, pageFrames), bytes: make([]byte, 0, max(size, pageBytes))}
	}
	q.pages = append(q.pages, p)
	q.bytes += p.size()
	return p
}

// take moves up to most pages, however full, from the front of the queue to the end of taken.
func (q *queue) take(taken []*page, most int) []*page {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ; most > 0 && len(q.pages) > 0; most-- {
		taken = append(taken, q.pages[0])
		q.bytes -= q.pages[0].size()
		q.pages[0], q.pages = nil, q.pages[1:]
	}
	return taken
}

// recycle takes back pages that have been sorted.
func (q *queue) recycle(pages []*page) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, p := range pages {
		if cap(p.bytes) == pageBytes && len(q.spare) < sparePages {
			p.frames, p.bytes = p.frames[:0], p.bytes[:0]
			q.spare = append(q.spare, p)
		}
	}
	clear(pages)
}

func (q *queue) counts() queueCounts {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.queueCounts
}
