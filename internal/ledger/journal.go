package ledger

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	streamName = "COPPICE_LEDGER"
	subject    = wire.SystemPrefix + "ledger"
	// format 2 adds to 1, whose records are read as they are.
	format = 2

	// A batch longer than partBytes takes several messages, and counts only once the last is stored.
	partBytes   = 256 << 10
	headerFirst = "Coppice-First"
	headerLast  = "Coppice-Last"

	// The stream is trimmed once it is spread times the size of its current records, plus slack. Trimming rewrites
	// those records and pulls old blocks into the server's cache, so a little more disk saves much time and memory.
	spread       = 3
	slack        = 4 << 20
	sweptBatches = 256
	storeTimeout = 30 * time.Second
	retryPause   = 250 * time.Millisecond
)

// A journal is a map of records kept as a stream of atomic batches.
//
// Every append names the sequence that it expects to follow, and whoever opens the journal appends at once. So of two
// writers only the later goes on.
type journal struct {
	store  *stream.Store
	stream jetstream.Stream // nil until there is something to keep
	last   uint64

	batches          []span // oldest first
	current          map[string]place
	bytes, liveBytes int
}

// A span is where a batch lies in the stream.
type span struct {
	first, last uint64
	bytes       int
}

// A place is the batch that holds the current value of a key.
type place struct {
	first uint64
	bytes int
}

// openJournal returns the journal and all its records.
func openJournal(ctx context.Context, store *stream.Store) (*journal, map[string][]byte, error) {
	j := &journal{store: store, current: map[string]place{}}
	stored := map[string][]byte{}
	existing, found, err := store.Existing(ctx, streamName, format)
	if !found {
		return j, stored, err
	}
	info := existing.CachedInfo()
	if info.Config.Metadata[stream.FormatKey] == strconv.Itoa(format) { // otherwise append marks it first
		j.stream = existing
	}
	j.last = info.State.LastSeq
	if info.State.Msgs > 0 {
		if err := j.replay(ctx, stored); err != nil {
			return nil, nil, fmt.Errorf("read stream %s: %w", streamName, err)
		}
	}
	return j, stored, j.append(ctx, nil)
}

func (j *journal) replay(ctx context.Context, stored map[string][]byte) error {
	cursor := stream.Cursor{Store: j.store, Conn: j.store.JS.Conn(), Stream: streamName}
	defer cursor.Close()
	var batch []byte
	for at := (span{}); at.last < j.last; {
		bounded, cancel := context.WithTimeout(ctx, storeTimeout)
		msg, err := cursor.Next(bounded)
		retry := loop.Backoff{First: retryPause / 4, Last: retryPause}
		for err != nil && retry.Wait(bounded) {
			msg, err = cursor.Next(bounded)
		}
		cancel()
		if err != nil {
			return err
		}
		at.last = cursor.After
		if msg.Header.Get(headerFirst) != "" {
			batch, at.first = batch[:0], at.last // This drops a batch whose writer died half-way.
		}
		batch = append(batch, msg.Data...)
		if msg.Header.Get(headerLast) != "" {
			if err := j.note(at, batch, stored); err != nil {
				return err
			}
		}
	}
	return nil
}

// note indexes a stored batch, and applies it to values unless that is nil.
func (j *journal) note(at span, batch []byte, values map[string][]byte) error {
	at.bytes = len(batch)
	j.batches, j.bytes = append(j.batches, at), j.bytes+at.bytes
	for r, err := range records(batch) {
		if err != nil {
			return fmt.Errorf("message %d: %w", at.first, err)
		}
		j.liveBytes -= j.current[r.key].bytes
		if len(r.value) == 0 {
			delete(j.current, r.key)
			delete(values, r.key)
			continue
		}
		size := len(r.key) + len(r.value)
		j.current[r.key], j.liveBytes = place{at.first, size}, j.liveBytes+size
		if values != nil {
			values[r.key] = bytes.Clone(r.value)
		}
	}
	return nil
}

// append stores a batch. After an error nobody knows whether it was stored, and the journal must be opened afresh.
func (j *journal) append(ctx context.Context, batch []byte) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if j.stream == nil {
		stream, err := j.store.Stream(ctx, jetstream.StreamConfig{Name: streamName, Subjects: []string{subject}}, format)
		if err != nil {
			return err
		}
		j.stream = stream
	}
	first := j.last + 1
	for start := 0; start == 0 || start < len(batch); start += partBytes {
		end := min(start+partBytes, len(batch))
		msg := &nats.Msg{Subject: subject, Header: nats.Header{}, Data: batch[start:end]}
		if start == 0 {
			msg.Header.Set(headerFirst, "true")
		}
		if end == len(batch) {
			msg.Header.Set(headerLast, "true")
		}
		id := jetstream.WithMsgID(rand.Text()) // A repeat after a lost answer must not look like another writer's.
		ack, err := stream.Persist(ctx, j.store, func(ctx context.Context) (*jetstream.PubAck, error) {
			return j.store.JS.PublishMsg(ctx, msg, id, jetstream.WithExpectLastSequence(j.last))
		})
		if err != nil {
			return fmt.Errorf("append to stream %s: %w", streamName, err)
		}
		j.last = ack.Sequence
	}
	return j.note(span{first: first, last: j.last}, batch, nil)
}

func (j *journal) bloated() bool { return j.bytes > spread*j.liveBytes+slack }

// trim copies what is still current in the oldest batches, of about the given size, to the end, and then removes them.
func (j *journal) trim(ctx context.Context, size int) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	var kept []byte
	swept, freed := 0, 0
	for ; swept < min(sweptBatches, len(j.batches)) && freed < size; swept++ {
		at := j.batches[swept]
		var batch []byte
		for seq := at.first; seq <= at.last; seq++ {
			msg, err := stream.Persist(ctx, j.store, func(ctx context.Context) (*jetstream.RawStreamMsg, error) { return j.stream.GetMsg(ctx, seq) })
			if err != nil {
				return fmt.Errorf("read message %d of stream %s: %w", seq, streamName, err)
			}
			batch = append(batch, msg.Data...)
		}
		for r, err := range records(batch) {
			if err != nil {
				return err
			}
			if j.current[r.key].first == at.first {
				kept = appendRecord(kept, r.key, r.value)
			}
		}
		freed += at.bytes
	}
	if err := j.append(ctx, kept); err != nil {
		return err
	}
	j.batches, j.bytes = j.batches[swept:], j.bytes-freed
	_, err := stream.Persist(ctx, j.store, func(ctx context.Context) (any, error) {
		return nil, j.stream.Purge(ctx, jetstream.WithPurgeSequence(j.batches[0].first))
	})
	if err != nil {
		return fmt.Errorf("trim stream %s: %w", streamName, err)
	}
	return nil
}
