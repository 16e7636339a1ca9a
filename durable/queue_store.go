package durable

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/durable/internal/dispatch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
)

// copyLag is how long a queue waits for this node's copy of a stream, before it reads the leader's.
const copyLag = 250 * time.Millisecond

// A jobStore is a queue's part of its user stream.
type jobStore struct {
	target
	queues  *queues
	subject string
	// local is nil on a node of a large cluster that has no copy, and lagging says that it was last found too far behind.
	local   *natsd.Copy
	lagging atomic.Bool
}

// A jobReader is a natsd.Run, or stands in for one.
type jobReader interface {
	Next(subject string, after uint64, into *natsd.Stored) (bool, error)
	Rest()
}

func openJobs(all *queues, t target) *jobStore {
	return &jobStore{target: t, queues: all, subject: t.stream.copySubject(t.Name), local: all.keeper.service.node.Server.Copy(t.stream.name())}
}

// reader returns one that has all that happened up to a sequence.
func (j *jobStore) reader(ctx context.Context, through uint64) jobReader {
	for began := time.Now(); j.local != nil; {
		if j.local.End() >= through {
			j.lagging.Store(false)
			return j.local.Run()
		}
		if j.lagging.Load() || time.Since(began) > copyLag || !loop.Rest(ctx, 200*time.Microsecond) {
			break
		}
	}
	j.lagging.Store(true)
	return j.fromLeader(ctx)
}

func (j *jobStore) fromLeader(ctx context.Context) jobReader { return leaderReader{ctx, j.stream} }

type leaderReader struct {
	ctx    context.Context
	stream *userStream
}

func (leaderReader) Rest() {}

func (r leaderReader) Next(subject string, after uint64, into *natsd.Stored) (bool, error) {
	msg, err := r.stream.store.Next(r.ctx, r.stream.js, subject, after)
	if msg != nil {
		*into = natsd.Stored{Sequence: msg.Sequence, Header: filter.NewHeader(msg.Header), Payload: msg.Data}
	}
	return msg != nil, err
}

// An exit takes jobs out of the store, while the rounds go on. Only jobs that are held can be in it, which bounds it.
type exit struct {
	queue           *queue
	deletes, buries chan struct{}

	mu       sync.Mutex
	deleting []uint64
	dying    []dispatch.Leaving
	deleted  []uint64
	failure  error
}

func newExit(q *queue) *exit {
	return &exit{queue: q, deletes: make(chan struct{}, 1), buries: make(chan struct{}, 1)}
}

func (e *exit) add(leaving []dispatch.Leaving) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, job := range leaving {
		if job.Reason == "" {
			e.deleting = append(e.deleting, job.Sequence)
			loop.Ring(e.deletes)
		} else {
			e.dying = append(e.dying, job)
			loop.Ring(e.buries)
		}
	}
}

// gone returns the jobs that have left since the last call, and why another could not.
func (e *exit) gone() ([]uint64, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	deleted := e.deleted
	e.deleted = nil
	return deleted, e.failure
}

func (e *exit) report(sequences []uint64, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil {
		e.deleted = append(e.deleted, sequences...)
	} else {
		e.failure = err
	}
	loop.Ring(e.queue.wake)
}

func (e *exit) delete(ctx context.Context, jobs *jobStore) {
	var asking sync.WaitGroup
	defer asking.Wait()
	for ctx.Err() == nil {
		loop.Sleep(ctx, time.Hour, e.deletes)
		e.mu.Lock()
		sequences := e.deleting
		e.deleting = nil
		e.mu.Unlock()
		if jobs.local != nil && jobs.local.CanDelete() {
			e.deleteHere(ctx, jobs.local, sequences)
			continue
		}
		for i := 0; i < len(sequences) && ctx.Err() == nil; i++ {
			jobs.queues.deleting <- struct{}{}
			asking.Go(func() {
				defer func() { <-jobs.queues.deleting }()
				e.report(sequences[i:i+1], jobs.stream.delete(ctx, sequences[i]))
			})
		}
	}
}

// deleteHere reports several at a time, since each report leads to a round, and each round takes a sync as a deletion does.
func (e *exit) deleteHere(ctx context.Context, local *natsd.Copy, sequences []uint64) {
	for began, done := time.Now(), 0; len(sequences) > 0 && ctx.Err() == nil; {
		err := local.Delete(sequences[done])
		if done++; err != nil || done == min(len(sequences), 128) || time.Since(began) > roundTime {
			e.report(sequences[:done], err)
			sequences, began, done = sequences[done:], time.Now(), 0
		}
	}
}

// bury stores each dead letter before its job is deleted.
func (e *exit) bury(ctx context.Context, jobs *jobStore) {
	k := jobs.queues.keeper
	for ctx.Err() == nil {
		loop.Sleep(ctx, time.Hour, e.buries)
		e.mu.Lock()
		dying := e.dying
		e.dying = nil
		e.mu.Unlock()
		for len(dying) > 0 && ctx.Err() == nil {
			job := dying[0]
			t, msg, err := k.findCopy(ctx, jobs.stream.name(), jobs.Name, job.Sequence)
			if msg != nil {
				err = k.bury(ctx, t, msg, job.Reason)
			}
			if err == nil {
				dying = dying[1:]
				e.add([]dispatch.Leaving{{Sequence: job.Sequence}})
			} else if loop.Rest(ctx, retryPause) {
				k.service.node.Log.Warn("could not move a dead letter; it stays where it is for now", "name", jobs.Name, "owner", jobs.Owner, "error", err)
			}
		}
	}
}
