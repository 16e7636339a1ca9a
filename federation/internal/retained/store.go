package retained

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	bucketName   = "COPPICE_SITES"
	bucketFormat = 1
	// positionHeader is on the last message of a page, so that a page and its position are stored in one step.
	positionHeader = "Coppice-Position"
	// noteEvery spaces the writes to the bucket while pages keep coming.
	noteEvery = time.Second
)

// note is the bucket's entry for an origin. It moves past messages that match
// nothing, and outlives those that expire.
type note struct {
	core.Position
	// Stored is the local sequence of the origin's last message when this was written.
	Stored uint64 `json:"stored"`
}

// A Store appends one origin's messages to this site's retained stream, from
// where they are sorted into the durable interests.
type Store struct {
	Node   *node.Node
	Stream node.Retained
	Origin string
	// Lost is told of each loss, once that is stored.
	Lost func(reason string)

	writer   *stream.Writer
	bucket   jetstream.KeyValue
	stored   uint64
	position core.Position
	noted    note
	when     time.Time
}

func (s *Store) subject() string { return wire.RemotePrefix + wire.SiteToken(s.Origin) }

func (s *Store) key() string { return fmt.Sprintf("position.%x", s.Origin) }

// Close lets go of the store's connection.
func (s *Store) Close() {
	if s.writer != nil {
		s.writer.Close()
		s.writer = nil
	}
}

// Open returns the position reached, or nil if there is none. Call it again after any error.
func (s *Store) Open(ctx context.Context) (*core.Position, error) {
	state := s.Node.Store
	var err error
	s.bucket, err = state.Bucket(ctx, jetstream.KeyValueConfig{
		Bucket: bucketName, Description: "How far each other site's retained stream has been read",
	}, bucketFormat)
	if err != nil {
		return nil, err
	}
	opened, err := state.Open(ctx, s.Stream.Stream())
	if err != nil {
		return nil, err
	}
	last, err := state.Last(ctx, opened, s.subject())
	if err != nil {
		return nil, err
	}
	last = cmp.Or(last, new(jetstream.RawStreamMsg))
	s.stored, s.when = last.Sequence, time.Time{}
	entry, err := stream.Persist(ctx, state, func(ctx context.Context) (jetstream.KeyValueEntry, error) { return s.bucket.Get(ctx, s.key()) })
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(entry.Value(), &s.noted)
	}
	s.position = s.noted.Position
	if header := last.Header.Get(positionHeader); err == nil && header != "" && last.Sequence > s.noted.Stored {
		err = json.Unmarshal([]byte(header), &s.position)
	}
	return new(s.position), err
}

// Append stores a page whole or not at all. It fails if another node has appended since Open, so a deposed lease holder
// stores nothing twice.
func (s *Store) Append(ctx context.Context, page *core.Page) error {
	if page.Gap != "" { // a page can fill a batch, so this has one of its own
		if err := s.write(ctx, []entry{s.loss(page.Gap, 0, nil)}, &s.position); err != nil {
			return err
		}
	}
	if err := s.write(ctx, s.entries(page.Messages), &page.Next); err != nil {
		return err
	}
	s.position = page.Next
	next := note{page.Next, s.stored}
	if !s.when.IsZero() && (next == s.noted || len(page.Messages) > 0 && time.Since(s.when) < noteEvery) {
		return nil
	}
	value, _ := json.Marshal(next) // numbers always encode
	s.noted, s.when = next, time.Now()
	_, err := s.bucket.Put(ctx, s.key(), value)
	return err
}

// AppendLive stores messages of an origin that retains nothing, and so has no positions. Before them go gaps: the IDs of
// the interests that have had one, by its reason.
func (s *Store) AppendLive(ctx context.Context, gaps map[string][]string, messages []filter.Message) error {
	var losses []entry
	for reason, interests := range gaps {
		losses = append(losses, s.loss(reason, 0, interests))
	}
	for chunk := range slices.Chunk(append(losses, s.entries(messages)...), stream.BatchMessages) {
		if err := s.write(ctx, chunk, nil); err != nil {
			return err
		}
	}
	return nil
}

// An entry is a message as it is stored, or a node.RemoteLoss.
type entry struct {
	lines, payload []byte
	// lost is the reason for a loss.
	lost string
}

func (s *Store) loss(reason string, count uint64, interests []string) entry {
	reason = wire.HeaderValue(reason)
	payload, _ := json.Marshal(node.RemoteLoss{Reason: reason, Count: count, Interests: interests}) // strings always encode
	if len(interests) > 0 && s.Node.Store.Fits(nil, payload) != nil {                               // they are too many to name
		return s.loss(reason, 0, nil)
	}
	return entry{raw.AppendHeader(nil, wire.HeaderLost, "1"), payload, reason}
}

// entries puts a loss in the place of each message that cannot be stored, for the durable interests that it matches.
func (s *Store) entries(messages []filter.Message) []entry {
	var untried []string // those that take too long to tell count as matched
	durables := sync.OnceValue(func() *sorter.Matcher[string] {
		matcher := s.durables()
		matcher.Share(func(id string) string { return id }, func(id string) { untried = append(untried, id) })
		return matcher
	})
	entries := make([]entry, 0, len(messages))
	for _, m := range messages {
		refusal := s.Node.Store.Fits(m.Header, m.Payload)
		if refusal == nil {
			lines := wire.AppendTime(stream.AppendCarried(nil, m.Header), m.Time)
			if id := m.Header.Get(jetstream.MsgIDHeader); id != "" { // each origin has dealt with its own publishers' repeats
				lines = raw.AppendHeader(lines, wire.HeaderMsgID, id)
			}
			entries = append(entries, entry{lines: lines, payload: m.Payload})
			continue
		}
		matched, _ := durables().Match(m) // what is unreadable matches nothing
		matched = slices.Concat(matched, untried)
		if len(matched) > 0 {
			entries = append(entries, s.loss(refusal.Error(), 1, matched))
		}
	}
	return entries
}

// durables returns a matcher of the IDs of the durable interests that other sites serve.
func (s *Store) durables() *sorter.Matcher[string] {
	matcher := sorter.NewMatcher(s.Node.Limits, func(string) sorter.Remedy { return sorter.Admit })
	for _, in := range s.Node.Interests.All() {
		if in.Space == wire.Durables && !in.Local && in.Suspended == "" {
			matcher.Add(in.Filter, in.ID)
		}
	}
	return matcher
}

// write stores one atomic batch. With a position, its first message guards against another writer, and its last has the position.
func (s *Store) write(ctx context.Context, entries []entry, position *core.Position) (err error) {
	if len(entries) == 0 {
		return nil
	}
	if refusal := s.Node.Door.Refusal(); refusal != nil {
		return refusal
	}
	if s.writer == nil {
		s.writer, err = s.Node.Store.NewWriter("messages of site " + s.Origin)
		if err != nil {
			return err
		}
	}
	if position != nil {
		first, last := &entries[0], &entries[len(entries)-1]
		text, _ := json.Marshal(position) // numbers always encode
		first.lines = stream.AppendExpected(first.lines, s.stored)
		last.lines = raw.AppendHeader(last.lines, positionHeader, string(text))
	}
	subject := s.subject()
	for _, e := range entries {
		s.writer.Add(subject, e.lines, e.payload)
	}
	ack, err := s.writer.Commit(ctx)
	if err != nil {
		return fmt.Errorf("store messages from site %s: %w", s.Origin, err)
	}
	s.stored = ack.Sequence
	for _, e := range entries {
		if e.lost != "" {
			s.Lost(e.lost)
		}
	}
	return nil
}

// Forget drops every position, so that the next durable interest starts at each origin's present.
func Forget(ctx context.Context, store *stream.Store) error {
	bucket, found, err := store.Existing(ctx, "KV_"+bucketName, bucketFormat)
	if !found || bucket.CachedInfo().State.Msgs == 0 {
		return err
	}
	return store.Do(ctx, func(ctx context.Context) error { return bucket.Purge(ctx) })
}
