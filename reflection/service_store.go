package reflection

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	bucketName   = "COPPICE_TREES"
	bucketFormat = 1
	// maxHistory and maxRecordBytes bound a record, so that it fits one message. The oldest history goes first.
	maxHistory     = 100
	maxRecordBytes = 768 << 10
	storeTimeout   = 10 * time.Second
)

// A storedTree is all that is stored of one space, under one key, so that a tree and its history change together. A tree
// is stored before it is put in force, and every node puts in force whatever is stored.
type storedTree struct {
	Tree     json.RawMessage      `json:"tree"`
	History  []wire.Rewrite       `json:"history,omitempty"`
	Policies []client.PolicyState `json:"policies,omitempty"`

	tree     *hierarchy.Tree
	revision uint64
}

// open puts the stored trees in force.
func (s *service) open(ctx context.Context) error {
	bucket, found, err := s.node.Store.ExistingBucket(ctx, bucketName, bucketFormat)
	if err == nil && !found {
		bucket, err = s.node.Store.Bucket(ctx, jetstream.KeyValueConfig{Bucket: bucketName, Description: "The tree of each space"}, bucketFormat)
	}
	s.bucket = bucket
	for _, sp := range s.spaces {
		sp.bucket = bucket
		if err == nil {
			err = sp.load(ctx)
		}
	}
	if s.names.bucket = bucket; err != nil {
		return err
	}
	return s.names.load(ctx)
}

// load puts in force what is stored now.
func (sp *space) load(ctx context.Context) error {
	entry, err := stream.Persist(ctx, sp.node.Store, func(ctx context.Context) (jetstream.KeyValueEntry, error) {
		return sp.bucket.Get(ctx, string(sp.name))
	})
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the tree of %s: %w", sp.name, err)
	}
	return sp.read(entry)
}

func (sp *space) read(entry jetstream.KeyValueEntry) error {
	if entry.Revision() <= sp.record.Load().revision {
		return nil
	}
	r := &storedTree{revision: entry.Revision()}
	err := json.Unmarshal(entry.Value(), r)
	if err == nil {
		r.tree, err = hierarchy.Load(r.Tree)
	}
	if err != nil {
		return fmt.Errorf("key %s of bucket %s: %w", sp.name, bucketName, err)
	}
	sp.follow(r)
	return nil
}

func (sp *space) follow(r *storedTree) {
	sp.following.Lock()
	if r.revision > sp.record.Load().revision {
		sp.record.Store(r)
		sp.metrics.show(sp.name, r)
	}
	sp.following.Unlock()
	sp.install()
	loop.Ring(sp.changed)
}

// install hands the sorter the stored tree. If that has yet to provide for a new subscriber, the keeper's next round does.
func (sp *space) install() {
	sp.following.Lock()
	defer sp.following.Unlock()
	tree := sp.record.Load().tree
	if tree.Version() != sp.sorted.Version() && sp.sorter.Rewrite(tree) {
		sp.sorted = tree
	}
}

// update stores a changed copy of the record and puts it in force. If another writer gets in first, change is called
// again on what that one stored. change reports false to store nothing.
func (sp *space) update(ctx context.Context, change func(*storedTree) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for {
		r := *sp.record.Load()
		r.History = slices.Clone(r.History)
		if changed, err := change(&r); !changed || err != nil {
			return err
		}
		value, err := r.encode(min(maxRecordBytes, int(sp.node.Conn.MaxPayload())-1024))
		if err != nil {
			return err
		}
		if r.revision, err = sp.bucket.Update(ctx, string(sp.name), value, r.revision); err == nil {
			sp.follow(&r)
			return nil
		}
		if !isConflict(err) {
			return wire.Errorf(wire.CodeUnavailable, "store the tree of %s: %v", sp.name, err)
		}
		loop.Rest(ctx, 10*time.Millisecond) // this node's replica may be a moment behind
		if err := sp.load(ctx); err != nil {
			return err
		}
	}
}

func isConflict(err error) bool {
	const wrongSequence, wrongSequenceInCluster = jetstream.JSErrCodeStreamWrongLastSequence, 10164
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	return refused && (refusal.ErrorCode == wrongSequence || refusal.ErrorCode == wrongSequenceInCluster)
}

func (r *storedTree) encode(most int) (value []byte, err error) {
	if r.Tree, err = r.tree.MarshalJSON(); err != nil {
		return nil, err
	}
	r.History = r.History[max(0, len(r.History)-maxHistory):]
	for {
		if value, err = json.Marshal(r); err != nil || len(value) <= most || len(r.History) <= 1 {
			return value, err
		}
		r.History = r.History[len(r.History)/2:]
	}
}
