package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/stream"
)

const (
	recordBucket = "COPPICE_OBJECTS"
	// recordFormat 2 adds to 1, whose records are read as they are.
	recordFormat = 2
)

// Records holds small JSON values by key.
type Records struct {
	state *stream.Store

	mu        sync.Mutex
	bucket    jetstream.KeyValue
	revisions map[string]uint64
}

// OpenRecords passes every stored record to visit.
func OpenRecords(ctx context.Context, s *stream.Store, visit func(key string, value []byte) error) (*Records, error) {
	r := &Records{state: s, revisions: map[string]uint64{}}
	bucket, found, err := s.ExistingBucket(ctx, recordBucket, recordFormat)
	if !found {
		return r, err
	}
	// A cluster drops a request that meets an election, so the reading is given up if it stands still.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(callTimeout/4, cancel)
	defer stalled.Stop()
	watcher, err := bucket.WatchAll(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the object records: %w", err)
	}
	defer func() { _ = watcher.Stop() }() // the server drops an idle watcher by itself
	for {
		entry, open := <-watcher.Updates()
		if !open {
			return nil, errors.New("reading the object records was interrupted")
		}
		if entry == nil {
			return r, nil
		}
		stalled.Reset(callTimeout / 4)
		r.revisions[entry.Key()] = entry.Revision()
		if entry.Operation() != jetstream.KeyValuePut {
			continue
		}
		if err := visit(entry.Key(), entry.Value()); err != nil {
			return nil, fmt.Errorf("read the object record %s: %w", entry.Key(), err)
		}
	}
}

// Save returns once value is stored. It writes only over the revision that it knows, so a node that
// has lost the duty cannot undo its successor's work.
func (r *Records) Save(ctx context.Context, key string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bucket == nil {
		// This also marks a bucket of an earlier format, before it gets a record that its release would misread.
		bucket, err := r.state.Bucket(ctx, jetstream.KeyValueConfig{Bucket: recordBucket, Storage: jetstream.FileStorage}, recordFormat)
		if err != nil {
			return err
		}
		r.bucket = bucket
	}
	// This is the bucket's Update, with an ID by which a repeat after a late answer is not taken for another node's write.
	id := jetstream.WithMsgID(rand.Text())
	ack, err := stream.Persist(ctx, r.state, func(ctx context.Context) (*jetstream.PubAck, error) {
		return r.state.JS.Publish(ctx, "$KV."+recordBucket+"."+key, text, id, jetstream.WithExpectLastSequencePerSubject(r.revisions[key]))
	})
	if err != nil {
		return writeError(err)
	}
	r.revisions[key] = ack.Sequence
	return nil
}
