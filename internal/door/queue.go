package door

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	pageBytes  = 256 << 10
	pageFrames = 999
	// frameBytes is about the size of a frame itself, so that empty messages fill the queue too.
	frameBytes = 136
	sparePages = 4
	// creditRoom is how many times over the limit the queue may go for messages on credit. Their publishers slow down
	// long before that; the bound is for one that asks for credit and ignores the answer.
	creditRoom = 4
)

// A page is a batch of frames, with the bytes that they point into.
type page struct {
	frames []raw.Frame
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

// A queue holds what has been read from the server and not yet dealt with. When it is full it drops.
type queue struct {
	limit int
	ready chan struct{}

	mu    sync.Mutex
	pages []*page
	spare []*page
	taken *page
	// begun and finished count the pages.
	begun, finished uint64
	queueCounts
}

type queueCounts struct {
	bytes           int
	droppedOnCredit uint64
}

func newQueue(limit int) *queue {
	return &queue{limit: limit, ready: make(chan struct{}, 1)}
}

// add copies frames into the queue, and calls drop for each message that finds no room. It returns a number for await.
func (q *queue) add(frames []raw.Frame, drop func(*raw.Frame)) uint64 {
	defer loop.Ring(q.ready)
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range frames {
		switch f := &frames[i]; {
		case q.bytes < q.room(f.Subscription):
			p := q.tail(len(f.Subject) + len(f.Reply) + len(f.Header) + len(f.Payload))
			p.frames = append(p.frames, raw.Frame{
				Subscription: f.Subscription, Subject: p.keep(f.Subject), Reply: p.keep(f.Reply), Header: p.keep(f.Header), Payload: p.keep(f.Payload),
			})
		case f.Subscription == kindOnCredit:
			q.droppedOnCredit++
			drop(f)
		case f.Subscription != kindCredit:
			drop(f)
		}
	}
	return q.begun
}

func (q *queue) room(kind int) int {
	switch kind {
	case kindOnCredit:
		return creditRoom * q.limit
	case kindCredit:
		return (creditRoom + 1) * q.limit
	}
	return q.limit
}

// crowded reports whether the queue is over half full, and being emptied.
func (q *queue) crowded() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytes > q.limit/2 && q.finished < q.begun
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
		p = &page{frames: make([]raw.Frame, 0, pageFrames), bytes: make([]byte, 0, max(size, pageBytes))}
	}
	q.pages = append(q.pages, p)
	q.bytes += p.size()
	q.begun++
	return p
}

// take returns the frames of the first page, however full. They last until finish.
func (q *queue) take() []raw.Frame {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pages) == 0 {
		return nil
	}
	q.taken, q.pages[0], q.pages = q.pages[0], nil, q.pages[1:]
	q.bytes -= q.taken.size()
	return q.taken.frames
}

func (q *queue) finish() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p := q.taken; cap(p.bytes) == pageBytes && len(q.spare) < sparePages {
		p.frames, p.bytes = p.frames[:0], p.bytes[:0]
		q.spare = append(q.spare, p)
	}
	q.taken = nil
	q.finished++
}

// abandon ends every wait, as no more will be taken.
func (q *queue) abandon() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.finished = math.MaxUint64
}

// await returns once all is finished that had been added when add returned the number, or ctx ends.
func (q *queue) await(ctx context.Context, number uint64) {
	for {
		q.mu.Lock()
		finished := q.finished
		q.mu.Unlock()
		if finished >= number || !loop.Rest(ctx, time.Millisecond) {
			return
		}
	}
}

func (q *queue) counts() queueCounts {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.queueCounts
}
