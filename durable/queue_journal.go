package durable

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/durable/internal/dispatch"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// headerWrite names a write to a journal, so that one whose answer was lost can be recognised.
const headerWrite = "Coppice-Write"

// A journal keeps who holds each of a queue's jobs, as lines of JSON among the jobs themselves, so that a backup or a
// power cut finds the two in step. Each write names the one before it, so a deposed lease holder can hand out nothing.
type journal struct {
	jobs    *jobStore
	subject string
	writer  *stream.Writer
	shift   string
	writes  int
	// last is the sequence of the latest write, and entries counts those that are stored.
	last    uint64
	entries int
	body    bytes.Buffer
}

// openJournal begins with an empty write, after which no earlier shift can write.
func openJournal(ctx context.Context, jobs *jobStore) (*journal, error) {
	j := &journal{jobs: jobs, subject: jobs.stream.journalSubject(jobs.Name), shift: rand.Text()[:8]}
	last, err := jobs.stream.store.Last(ctx, jobs.stream.js, j.subject)
	if last != nil {
		j.last = last.Sequence
	}
	if err == nil {
		j.writer, err = jobs.stream.store.NewWriter("a queue's journal")
	}
	if err != nil {
		return nil, err
	}
	if err := j.commit(ctx); err != nil {
		j.close()
		return nil, err
	}
	return j, nil
}

func (j *journal) close() { j.writer.Close() }

func (j *journal) read(read jobReader) (entries []dispatch.Entry, _ error) {
	defer read.Rest()
	for stored := new(natsd.Stored); ; j.entries++ {
		if found, err := read.Next(j.subject, stored.Sequence, stored); !found {
			j.entries += len(entries)
			return entries, err
		}
		for line := range bytes.Lines(stored.Payload) {
			var e dispatch.Entry
			if err := json.Unmarshal(line, &e); err != nil {
				return nil, fmt.Errorf("message %d of stream %s is damaged: %w; restore a backup", stored.Sequence, j.jobs.stream.name(), err)
			}
			entries = append(entries, e)
		}
	}
}

// write stores entries. Once most of the journal is out of date it writes the whole state instead, and deletes what came before.
func (j *journal) write(ctx context.Context, entries []dispatch.Entry, d *dispatch.Dispatcher) error {
	const slack = 2048
	svc, before := j.jobs.queues.keeper.service, j.last
	anew := len(entries) > 0 && j.entries > slack+2*d.EntryCount() && !svc.holds.active()
	if anew {
		entries, j.entries = d.Entries(), 0
	}
	encoder, most := json.NewEncoder(&j.body), min(256<<10, int(svc.conn.MaxPayload()/2))
	for i, e := range entries {
		_ = encoder.Encode(e) // strings, numbers and a time always encode
		if j.body.Len() >= most || i == len(entries)-1 {
			if err := j.commit(ctx); err != nil {
				return err
			}
		}
	}
	if j.entries += len(entries); anew && j.last > before {
		_, err := svc.purge(ctx, j.jobs.stream.name(), jetstream.StreamPurgeRequest{Subject: j.subject, Sequence: before + 1})
		return err
	}
	return nil
}

func (j *journal) commit(ctx context.Context) error {
	defer j.body.Reset()
	j.writes++
	s, id := j.jobs.stream, j.shift+strconv.Itoa(j.writes)
	lines := raw.AppendHeader(stream.AppendExpected(nil, j.last), headerWrite, id)
	ack, err := stream.Persist(ctx, s.store, func(ctx context.Context) (jetstream.PubAck, error) {
		j.writer.Add(j.subject, lines, j.body.Bytes())
		return j.writer.Commit(ctx)
	})
	if _, refused := errors.AsType[*jetstream.APIError](err); refused {
		if last, _ := s.store.Last(ctx, s.js, j.subject); last != nil && last.Header.Get(headerWrite) == id {
			ack.Sequence, err = last.Sequence, nil
		}
	}
	if err != nil {
		return fmt.Errorf("write the queue's journal: %w", err)
	}
	j.last = ack.Sequence
	return nil
}
