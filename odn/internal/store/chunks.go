// Package store keeps a site's chunks and records in JetStream. Its stream and bucket are made at
// the first write, so a site without objects pays nothing for them.
package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	chunkFormat = 1
	// chunkStream holds each chunk as one message, on chunkSubject.
	chunkStream = "COPPICE_OBJECT_CHUNKS"
	chunkPrefix = wire.SystemPrefix + "objects.chunk."
	// callTimeout bounds one call to JetStream, which may be syncing a busy disk.
	callTimeout = time.Minute
	// replicaLag is how long a replica may take to have what its leader has stored.
	replicaLag = 2500 * time.Millisecond
)

var (
	// ErrNoSpace is wrapped by the error for what the quota or the disk has no room for.
	ErrNoSpace = errors.New("no space")
	// ErrCrowded is an ErrNoSpace for what would fit if it were not for spare chunks.
	ErrCrowded = fmt.Errorf("%w", ErrNoSpace)
	// ErrUnavailable is wrapped by the error for a read or write that JetStream did not answer, or for a
	// write to a record that has changed: another node has taken over. What is stored is then unknown.
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrMissing is wrapped by the error for a chunk that is not stored.
	ErrMissing = errors.New("a chunk is missing")
	// ErrCorrupt is wrapped by the error for a stored chunk that failed its hash. It is missing from then on.
	ErrCorrupt = errors.New("a stored chunk is corrupt")
)

// CheckFormat refuses state that a later release wrote.
func CheckFormat(ctx context.Context, s *stream.Store) error {
	_, _, chunks := s.Existing(ctx, chunkStream, chunkFormat)
	_, _, records := s.ExistingBucket(ctx, recordBucket, recordFormat)
	return errors.Join(chunks, records)
}

// chunkSubject is where a chunk is stored. The size is in it so that the stream's list of subjects
// is a whole inventory, and opening reads no content.
func chunkSubject(ref object.Ref) string {
	return chunkPrefix + ref.Hash.String() + "." + strconv.Itoa(ref.Size)
}

func parseChunkSubject(subject string) (ref object.Ref, err error) {
	hash, size, _ := strings.Cut(strings.TrimPrefix(subject, chunkPrefix), ".")
	if ref.Size, err = strconv.Atoi(size); err != nil {
		return ref, err
	}
	return ref, ref.Hash.UnmarshalText([]byte(hash))
}

// Chunks stores each chunk once, for as long as something holds it.
type Chunks struct {
	state *stream.Store
	quota int64

	opening sync.Mutex
	stream  jetstream.Stream
	// deleting keeps Put from storing a chunk again while Collect is deleting it.
	deleting sync.RWMutex

	mu     sync.Mutex
	chunks map[object.Ref]chunk
	holds  map[string][]object.Ref
	spares map[string]bool // the owners whose chunks are spare
	unheld map[object.Ref]struct{}
	usage  Usage
	freed  chan struct{}
}

type chunk struct {
	holds    int
	spares   int // of the holds
	stored   bool
	sequence uint64 // 0 if it was stored before this process began
}

// Usage is in bytes. Held is what the quota bounds: chunks that are needed, stored yet or not. Spare is the part
// of that which only old versions need.
type Usage struct{ Stored, Held, Spare, Quota int64 }

// OpenChunks takes stock of what is stored. A quota of 0 is no quota.
func OpenChunks(ctx context.Context, s *stream.Store, quota int64) (*Chunks, error) {
	c := &Chunks{
		state: s, quota: quota, chunks: map[object.Ref]chunk{}, holds: map[string][]object.Ref{},
		spares: map[string]bool{}, unheld: map[object.Ref]struct{}{}, usage: Usage{Quota: quota}, freed: make(chan struct{}, 1),
	}
	opened, found, err := s.Existing(ctx, chunkStream, chunkFormat)
	if !found {
		return c, err
	}
	info, err := stream.Persist(ctx, s, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		return opened.Info(ctx, jetstream.WithSubjectFilter(chunkPrefix+">"))
	})
	if err != nil {
		return nil, fmt.Errorf("list the stored chunks: %w", err)
	}
	for subject := range info.State.Subjects {
		if ref, err := parseChunkSubject(subject); err == nil {
			c.change(ref, func(k *chunk) { k.stored = true })
		}
	}
	c.stream = opened
	return c, nil
}

// change is the one place that edits a chunk's state, so that the totals follow. c.mu is held.
func (c *Chunks) change(ref object.Ref, edit func(*chunk)) {
	k := c.chunks[ref]
	count := func(sign int64) {
		if k.stored {
			c.usage.Stored += sign * int64(ref.Size)
		}
		if k.holds > 0 {
			c.usage.Held += sign * int64(ref.Size)
		}
		if k.holds > 0 && k.holds == k.spares {
			c.usage.Spare += sign * int64(ref.Size)
		}
	}
	count(-1)
	edit(&k)
	count(1)
	c.chunks[ref] = k
	delete(c.unheld, ref)
	switch {
	case k.holds > 0:
	case k.stored:
		c.unheld[ref] = struct{}{}
	default:
		delete(c.chunks, ref)
	}
}

func (c *Chunks) open(ctx context.Context) (jetstream.Stream, error) {
	c.opening.Lock()
	defer c.opening.Unlock()
	if c.stream != nil {
		return c.stream, nil
	}
	opened, err := c.state.Stream(ctx, jetstream.StreamConfig{
		Name: chunkStream, Subjects: []string{chunkPrefix + ">"}, Storage: jetstream.FileStorage,
		MaxMsgsPerSubject: 1, AllowDirect: true,
	}, chunkFormat)
	if err == nil {
		c.stream = opened
	}
	return opened, err
}

// Put stores a chunk that the caller holds and has verified.
func (c *Chunks) Put(ctx context.Context, ref object.Ref, data []byte) error {
	c.deleting.RLock()
	defer c.deleting.RUnlock()
	if c.Has(ref) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := c.open(ctx); err != nil {
		return err
	}
	ack, err := stream.Persist(ctx, c.state, func(ctx context.Context) (*jetstream.PubAck, error) {
		return c.state.JS.Publish(ctx, chunkSubject(ref), data)
	})
	if err != nil {
		return writeError(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.change(ref, func(k *chunk) { k.stored, k.sequence = true, ack.Sequence })
	return nil
}

func writeError(err error) error {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && strings.Contains(refusal.Description, "resource") {
		return fmt.Errorf("%w: JetStream's storage is full (%w); free some, or raise its limit", ErrNoSpace, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// Get reads a chunk and checks its hash.
func (c *Chunks) Get(ctx context.Context, ref object.Ref) ([]byte, error) {
	return c.get(ctx, ref, func(data []byte) bool { return object.RefOf(data) == ref })
}

// GetUnchecked is Get for a reader that checks the hash itself. JetStream's own checksum still applies.
func (c *Chunks) GetUnchecked(ctx context.Context, ref object.Ref) ([]byte, error) {
	return c.get(ctx, ref, func(data []byte) bool { return len(data) == ref.Size })
}

func (c *Chunks) get(ctx context.Context, ref object.Ref, sound func([]byte) bool) ([]byte, error) {
	if !c.Has(ref) {
		return nil, fmt.Errorf("%w: %v", ErrMissing, ref.Hash)
	}
	msg, err := c.read(ctx, ref)
	if err == nil && sound(msg.Data) {
		return msg.Data, nil
	}
	if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.chunks[ref].holds == 0 {
		return nil, fmt.Errorf("%w: %v", ErrMissing, ref.Hash)
	}
	c.change(ref, func(k *chunk) { k.stored = false })
	return nil, fmt.Errorf("%w: %v", ErrCorrupt, ref.Hash)
}

func (c *Chunks) read(ctx context.Context, ref object.Ref) (*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	opened, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	// In a cluster any replica answers, and one may not yet have what was just stored.
	retry := loop.Backoff{First: 10 * time.Millisecond, Last: time.Second}
	for began := time.Now(); ; {
		msg, err := stream.Persist(ctx, c.state, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
			return opened.GetLastMsgForSubject(ctx, chunkSubject(ref))
		})
		if !errors.Is(err, jetstream.ErrMsgNotFound) || c.state.Replicas <= 1 || time.Since(began) > replicaLag {
			return msg, err
		}
		if !retry.Wait(ctx) {
			return nil, ctx.Err()
		}
	}
}

// Has reports whether a chunk is stored.
func (c *Chunks) Has(ref object.Ref) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.chunks[ref].stored
}

// Usage reports the space in use.
func (c *Chunks) Usage() Usage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usage
}
