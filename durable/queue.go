package durable

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

// mostLoad bounds the calls of one user that wait for a queue, each of which counts callLoad bytes besides its own.
const mostLoad, callLoad = 16 << 20, 256

var errReread = errors.New("the queue has been rewound")

// A queue is a durable interest whose copies the lease holder hands out itself.
type queue struct {
	queues *queues
	// stop belongs to the lock of queues.
	stop   func()
	target atomic.Pointer[target]
	// end is a sequence of the user stream up to which its copies are stored for certain.
	end atomic.Uint64
	// trimmed says that its oldest jobs have been deleted, and mixed that others have.
	trimmed, mixed atomic.Bool
	wake           chan struct{}

	mu       sync.Mutex
	calls    []call
	loads    map[string]int
	counting []chan<- queueCounts
}

func (q *queue) feed(end uint64) {
	q.end.Store(end)
	loop.Ring(q.wake)
}

// noteTrimmed and reread do nothing for nil.
func (q *queue) noteTrimmed() {
	if q != nil {
		q.trimmed.Store(true)
		loop.Ring(q.wake)
	}
}

func (q *queue) reread() {
	if q != nil {
		q.mixed.Store(true)
		loop.Ring(q.wake)
	}
}

func (q *queue) post(c call, size int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.loads[c.User] > mostLoad {
		return wire.Errorf(wire.CodeLimit, "too many of your requests are waiting for the queue; wait for their answers before you send more")
	}
	q.calls = append(q.calls, c)
	q.loads[c.User] += size + callLoad
	loop.Ring(q.wake)
	return nil
}

func (q *queue) takeCalls() []call {
	q.mu.Lock()
	defer q.mu.Unlock()
	calls := q.calls
	q.calls = nil
	clear(q.loads)
	return calls
}

func (q *queue) send(out []byte) {
	if len(out) > 0 {
		_ = q.queues.line.Write(out) // a job that is lost goes out again when its time is up, and a taker repeats a word
	}
}

// run serves the queue until ctx ends. After any failure it reads the jobs and the journal again.
func (q *queue) run(ctx context.Context) {
	retry, warnings := loop.Backoff{First: 20 * time.Millisecond, Last: retryPause}, rate.Sometimes{Interval: 30 * time.Second}
	for ctx.Err() == nil {
		began := time.Now()
		err := q.serve(ctx)
		if errors.Is(err, errReread) {
			continue
		}
		if t := q.target.Load(); ctx.Err() == nil {
			warnings.Do(func() {
				q.queues.keeper.service.node.Log.Warn("a queue is held up; it loses nothing, and tries again", "name", t.Name, "owner", t.Owner, "error", err)
			})
		}
		var out []byte
		for _, c := range q.takeCalls() {
			out = appendAnswer(out, c.reply, errInterrupted)
		}
		if q.send(out); time.Since(began) > time.Minute {
			retry.Reset()
		}
		retry.Wait(ctx)
	}
}
