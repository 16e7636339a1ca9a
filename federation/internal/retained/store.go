package retained

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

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
)

// A Store appends one origin's messages to this site's retained stream, from
// where they are sorted into the durable interests.
type Store struct {
	Node   *node.Node
	Stream node.Retained
	Origin string
	// Lost is told of each loss, once that is stored.
	Lost func(reason string)

	appender *stream.Appender[core.Position]
	position core.Position
}

func (s *Store) subject() string { return wire.RemotePrefix + wire.SiteToken(s.Origin) }

func (s *Store) pages() *stream.Appender[core.Position] {
	if s.appender == nil {
		s.appender = &stream.Appender[core.Position]{
			Store: s.Node.Store, Stream: s.Stream.Stream(), Subjects: s.subject(), Format: bucketFormat, Key: fmt.Sprintf("position.%x", s.Origin),
			Bucket: jetstream.KeyValueConfig{Bucket: bucketName, Description: "How far each other site's retained stream has been read"},
		}
	}
	return s.appender
}

// Close lets go of the store's connection.
func (s *Store) Close() {
	if s.appender != nil {
		s.appender.Close()
	}
}

// Open returns the position reached, or nil if there is none. Call it again after any error.
func (s *Store) Open(ctx context.Context) (*core.Position, error) {
	position, err := s.pages().Open(ctx)
	if position != nil {
		s.position = *position
	}
	return position, err
}

// Append stores a page whole or not at all. It fails if another node has appended since Open, so a deposed lease holder
// stores nothing twice.
func (s *Store) Append(ctx context.Context, page *core.Page) error {
	if page.Gap != "" { // a page can fill a batch, so this has one of its own
		if err := s.write([]entry{s.loss(page.Gap, 0, nil)}, func(gap []stream.Entry) error { return s.pages().Write(ctx, gap, &s.position) }); err != nil {
			return err
		}
	}
	err := s.write(s.entries(page.Messages), func(batch []stream.Entry) error { return s.pages().Append(ctx, batch, page.Next) })
	if err == nil {
		s.position = page.Next
	}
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
		if err := s.write(chunk, func(batch []stream.Entry) error { return s.pages().Write(ctx, batch, nil) }); err != nil {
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

// write has entries stored as one batch, if there is room, and tells of the losses among them.
func (s *Store) write(entries []entry, store func([]stream.Entry) error) error {
	if refusal := s.Node.Door.Refusal(); refusal != nil && len(entries) > 0 {
		return refusal
	}
	batch, subject := make([]stream.Entry, len(entries)), s.subject()
	for i, e := range entries {
		batch[i] = stream.Entry{Subject: subject, Lines: e.lines, Payload: e.payload}
	}
	if err := store(batch); err != nil {
		return fmt.Errorf("store messages from site %s: %w", s.Origin, err)
	}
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
