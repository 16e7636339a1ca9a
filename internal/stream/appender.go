package stream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// placeHeader is on the last message of a batch, so that the batch and its place are stored in one step.
	placeHeader = "Coppice-Position"
	// NoteEvery spaces the writes to an Appender's bucket while batches keep coming.
	NoteEvery = time.Second
)

// An Appender stores what is read from elsewhere exactly once, by keeping with each batch the Place that the reading has
// reached. That is a struct, and is stored as JSON. A bucket has a note of it too, which moves past messages that are not
// stored, and outlives those that expire.
//
// Each batch names the one before it, so of two nodes that both think they hold the lease, the one that is behind fails to
// write. A backup copies buckets before streams, so a restored note is never ahead of the messages.
type Appender[Place comparable] struct {
	Store *Store
	// Stream gets the messages, on Subjects that nothing else uses. That may have a wildcard.
	Stream, Subjects string
	// Bucket has the note under Key, in a Format.
	Bucket jetstream.KeyValueConfig
	Format int
	Key    string

	writer *Writer
	bucket jetstream.KeyValue
	// stored is the sequence of the last message on the subjects.
	stored uint64
	noted  note[Place]
	when   time.Time
}

type note[Place comparable] struct {
	place  Place
	stored uint64
}

// An Entry is a message as it is stored. Lines are its header lines.
type Entry struct {
	Subject        string
	Lines, Payload []byte
}

// Open returns the place reached, or nil if there is none. Call it again after any error.
func (a *Appender[Place]) Open(ctx context.Context) (_ *Place, err error) {
	if a.bucket, err = a.Store.Bucket(ctx, a.Bucket, a.Format); err != nil {
		return nil, err
	}
	opened, err := a.Store.Open(ctx, a.Stream)
	if err != nil {
		return nil, err
	}
	last, err := a.Store.Last(ctx, opened, a.Subjects)
	if err != nil {
		return nil, err
	}
	last = cmp.Or(last, new(jetstream.RawStreamMsg))
	a.stored, a.when = last.Sequence, time.Time{}
	entry, err := Persist(ctx, a.Store, func(ctx context.Context) (jetstream.KeyValueEntry, error) { return a.bucket.Get(ctx, a.Key) })
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var noted storedKey
	if err := json.Unmarshal(entry.Value(), &noted); err != nil {
		return nil, err
	}
	text, place := entry.Value(), new(Place)
	if header := last.Header.Get(placeHeader); header != "" && last.Sequence > noted.Stored {
		text = []byte(header)
	}
	return place, json.Unmarshal(text, place)
}

// storedKey is what a note has besides the keys of its place.
type storedKey struct {
	Stored uint64 `json:"stored"`
}

// Append stores at most BatchMessages entries and the place after them, whole or not at all. The first call has none.
func (a *Appender[Place]) Append(ctx context.Context, entries []Entry, place Place) error {
	if err := a.Write(ctx, entries, &place); err != nil {
		return err
	}
	next := note[Place]{place, a.stored}
	if !a.when.IsZero() && (next == a.noted || len(entries) > 0 && time.Since(a.when) < NoteEvery) {
		return nil
	}
	keys, _ := json.Marshal(place) // plain values always encode
	more, _ := json.Marshal(storedKey{a.stored})
	a.noted, a.when = next, time.Now()
	_, err := a.bucket.Put(ctx, a.Key, append(append(keys[:len(keys)-1], ','), more[1:]...))
	return err
}

// Write is Append with no note. Without a place it does not guard against another writer either.
func (a *Appender[Place]) Write(ctx context.Context, entries []Entry, place *Place) (err error) {
	if len(entries) == 0 {
		return nil
	}
	if a.writer == nil {
		if a.writer, err = a.Store.NewWriter("batches on " + a.Subjects); err != nil {
			return err
		}
	}
	if place != nil {
		first, last := &entries[0], &entries[len(entries)-1]
		first.Lines = AppendExpected(first.Lines, a.stored)
		if strings.ContainsAny(a.Subjects, "*>") {
			first.Lines = raw.AppendHeader(first.Lines, jetstream.ExpectedLastSubjSeqSubjHeader, a.Subjects)
		}
		text, _ := json.Marshal(place) // plain values always encode
		last.Lines = raw.AppendHeader(last.Lines, placeHeader, string(text))
	}
	for _, e := range entries {
		a.writer.Add(e.Subject, e.Lines, e.Payload)
	}
	ack, err := a.writer.Commit(ctx)
	if err == nil {
		a.stored = ack.Sequence
	}
	return err
}

// Stored returns the sequence of the last message that it has stored.
func (a *Appender[Place]) Stored() uint64 { return a.stored }

// Close lets go of its connection.
func (a *Appender[Place]) Close() {
	if a.writer != nil {
		a.writer.Close()
		a.writer = nil
	}
}
