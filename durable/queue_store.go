package durable

import (
	"context"
	"sync/atomic"
	"time"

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
	local   atomic.Pointer[natsd.Copy]
	lagging atomic.Bool
}

// A jobReader is a natsd.Run, or stands in for one.
type jobReader interface {
	Next(subject string, after uint64, into *natsd.Stored) (bool, error)
	Rest()
}

func openJobs(all *queues, t target) *jobStore {
	j := &jobStore{target: t, queues: all, subject: t.stream.copySubject(t.Name)}
	j.findCopy()
	return j
}

func (j *jobStore) findCopy() {
	j.local.Store(j.queues.keeper.service.node.Server.Copy(j.stream.name()))
}

// reader returns one that has all that happened up to a sequence.
func (j *jobStore) reader(ctx context.Context, through uint64) jobReader {
	if j.lagging.Load() { // the server may have made another
		j.findCopy()
	}
	for local, began := j.local.Load(), time.Now(); local != nil; {
		if local.End() >= through {
			j.lagging.Store(false)
			return local.Run()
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
