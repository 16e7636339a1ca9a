package durable

import (
	"context"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/durable/internal/dispatch"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
)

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
		if local := jobs.local.Load(); local != nil && local.CanDelete() {
			e.deleteHere(ctx, local, sequences)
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
