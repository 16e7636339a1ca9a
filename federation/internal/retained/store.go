package retained

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	bucketName   = "COPPICE_SITES"
	bucketFormat = 1
	// positionHeader is on the last message of a page, so that a page and its position are stored in one step.
	positionHeader = "Coppice-Position"
	// headerRoom is what the headers of a batch add to a message.
	headerRoom = 320
	// noteEvery spaces the writes to the bucket while pages keep coming.
	noteEvery = time.Second
)

// note is the bucket's entry for an origin. It moves past messages that match
// nothing, and outlives those that expire.
type note struct {
	Position
	// Stored is the local sequence of the origin's last message when this was written.
	Stored uint64 `json:"stored"`
}

// A Store appends one origin's messages to this site's retained stream, from
// where they are sorted into the durable interests.
type Store struct {
	State  *stream.Store
	Stream node.Retained
	Origin string

	bucket jetstream.KeyValue
	stored uint64
	noted  note
	when   time.Time
}

func (s *Store) subject() string { return wire.RemotePrefix + wire.SiteToken(s.Origin) }

func (s *Store) key() string { return fmt.Sprintf("position.%x", s.Origin) }

// Open returns the position reached, or nil if there is none. Call it again after any error.
func (s *Store) Open(ctx context.Context) (*Position, error) {
	var err error
	s.bucket, err = s.State.Bucket(ctx, jetstream.KeyValueConfig{
		Bucket: bucketName, Description: "How far each other site's retained stream has been read",
	}, bucketFormat)
	if err != nil {
		return nil, err
	}
	stream, err := s.State.JS.Stream(ctx, s.Stream.Stream())
	if err != nil {
		return nil, err
	}
	last, err := stream.GetLastMsgForSubject(ctx, s.subject())
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		last, err = &jetstream.RawStreamMsg{}, nil
	}
	if err != nil {
		return nil, err
	}
	s.stored, s.when = last.Sequence, time.Time{}
	entry, err := s.bucket.Get(ctx, s.key())
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(entry.Value(), &s.noted)
	}
	position := s.noted.Position
	if header := last.Header.Get(positionHeader); err == nil && header != "" && last.Sequence > s.noted.Stored {
		err = json.Unmarshal([]byte(header), &position)
	}
	return &position, err
}

// Append stores a page whole or not at all, and returns how many of its
// messages were too large to store. It fails if another node has appended
// since Open, so a deposed lease holder stores nothing twice.
func (s *Store) Append(ctx context.Context, page Page) (skipped int, err error) {
	position, _ := json.Marshal(page.Next) // numbers always encode
	skipped, err = s.write(ctx, page.Messages, nats.Header{
		jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(s.stored, 10)},
	}, string(position))
	next := note{page.Next, s.stored}
	if err != nil || !s.when.IsZero() && (next == s.noted || len(page.Messages) > 0 && time.Since(s.when) < noteEvery) {
		return skipped, err
	}
	value, _ := json.Marshal(next) // numbers always encode
	s.noted, s.when = next, time.Now()
	_, err = s.bucket.Put(ctx, s.key(), value)
	return skipped, err
}

// AppendLive stores messages of an origin that retains nothing, and so has no positions.
func (s *Store) AppendLive(ctx context.Context, messages []filter.Message) (skipped int, err error) {
	for chunk := range slices.Chunk(messages, batch.MaxAttached) {
		n, err := s.write(ctx, chunk, nil, "")
		if skipped += n; err != nil {
			return skipped, err
		}
	}
	return skipped, nil
}

// write publishes an atomic batch: guard goes on its first message, and position on its last.
func (s *Store) write(ctx context.Context, messages []filter.Message, guard nats.Header, position string) (skipped int, err error) {
	conn, id := s.State.JS.Conn(), rand.Text()
	fit := slices.DeleteFunc(slices.Clone(messages), func(m filter.Message) bool {
		return int64(len(m.Header)+len(m.Payload)+headerRoom) > conn.MaxPayload()
	})
	for i, m := range fit {
		msg := &nats.Msg{Subject: s.subject(), Data: m.Payload, Header: nats.Header{}}
		for name, values := range m.Header.Map() {
			// Each origin has dealt with its own publishers' repeats.
			if !strings.EqualFold(name, jetstream.MsgIDHeader) {
				msg.Header[name] = values
			}
		}
		if i == 0 {
			maps.Copy(msg.Header, guard)
		}
		msg.Header.Set("Nats-Batch-Id", id)
		msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		if i < len(fit)-1 {
			err = conn.PublishMsg(msg)
		} else {
			err = s.commit(ctx, msg, position)
		}
		if err != nil {
			return 0, fmt.Errorf("store messages from site %s: %w", s.Origin, err)
		}
	}
	return len(messages) - len(fit), nil
}

func (s *Store) commit(ctx context.Context, msg *nats.Msg, position string) error {
	msg.Header.Set("Nats-Batch-Commit", "1")
	if position != "" {
		msg.Header.Set(positionHeader, position)
	}
	ack, err := s.State.JS.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
	if err == nil {
		s.stored = ack.Sequence
	}
	return err
}

// Forget drops every position, so that the next durable interest starts at each origin's present.
func Forget(ctx context.Context, store *stream.Store) error {
	stream, found, err := store.Existing(ctx, "KV_"+bucketName, bucketFormat)
	if !found || stream.CachedInfo().State.Msgs == 0 {
		return err
	}
	return stream.Purge(ctx)
}
