package durable

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	shelfPrefix = wire.SystemPrefix + "shelf."
	ownerKey    = "coppice.owner"
)

// A shelf is one user's durable interests. One work-queue stream holds their definitions, their messages, and a cursor
// that says how far the inbox has been sorted into them.
//
// Invariant: every write is an atomic batch that ends with the cursor, and names the cursor that it replaces. So the
// cursor always agrees with what is stored, whenever a crash comes; and of two nodes that both think they hold the
// lease, the one whose picture is stale fails to write.
type shelf struct {
	owner  string
	stream jetstream.Stream
	// revision is the sequence of the stored cursor, and end that of the stream's last message when it was opened.
	revision, end uint64
	cursor
	records map[string]record
}

// A cursor is the part of a shelf that changes with the traffic.
type cursor struct {
	// Sequence is the last message of the inbox that has been sorted. If its copies did not fit one batch, Through is the
	// last interest, by name, that has had its own.
	Sequence uint64           `json:"sequence"`
	Through  string           `json:"through,omitempty"`
	Tallies  map[string]tally `json:"tallies,omitempty"`
}

// covers reports whether an interest has had its chance of a message.
func (c *cursor) covers(sequence uint64, name string) bool {
	return sequence < c.Sequence || sequence == c.Sequence && (c.Through == "" || name <= c.Through)
}

// whole is the last message that every interest has had its chance of.
func (c *cursor) whole() uint64 {
	if c.Through != "" {
		return c.Sequence - 1
	}
	return c.Sequence
}

// A tally is what has gone wrong for an interest.
type tally struct {
	Dropped uint64 `json:"dropped,omitempty"`
	Dead    uint64 `json:"dead,omitempty"`
	// Untold is the loss that the next stored message is to report. Vague says that it may be larger.
	Untold    uint64 `json:"untold,omitempty"`
	Vague     bool   `json:"vague,omitempty"`
	Suspended string `json:"suspended,omitempty"`
}

// A record defines a durable interest.
type record struct {
	wire.Durable
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	// Bound is the filter that limits the owner.
	Bound string `json:"bound,omitempty"`
	// After is the sequence of the inbox after which the interest began.
	After uint64 `json:"after"`
}

func (s *shelf) name() string { return wire.DurableStream(s.owner) }
func (s *shelf) copySubject(name string) string {
	return wire.DurablePrefix + wire.OwnerToken(s.owner) + "." + name
}
func (s *shelf) cursorSubject() string { return shelfPrefix + wire.OwnerToken(s.owner) + ".cursor" }
func (s *shelf) recordSubject(name string) string {
	return shelfPrefix + wire.OwnerToken(s.owner) + ".record." + name
}

// nameOf undoes copySubject.
func (s *shelf) nameOf(subject string) string { return strings.TrimPrefix(subject, s.copySubject("")) }

// makeShelf makes a user's shelf unless there is one, and reads it.
func (in *Inbox) makeShelf(ctx context.Context, owner string) (*shelf, error) {
	token := wire.OwnerToken(owner)
	if _, err := in.host.State.Stream(ctx, jetstream.StreamConfig{
		Name: wire.DurableStream(owner), Description: "Coppice's durable interests",
		Subjects:  []string{wire.DurablePrefix + token + ".*", shelfPrefix + token + ".>"},
		Retention: jetstream.WorkQueuePolicy, AllowAtomicPublish: true, AllowRollup: true,
		Metadata: map[string]string{ownerKey: owner},
	}, format); err != nil {
		return nil, err
	}
	return in.readShelf(ctx, wire.DurableStream(owner))
}

// readShelves reads the shelves whose streams want accepts, in the order of their names.
func (in *Inbox) readShelves(ctx context.Context, want func(stream string) bool) ([]*shelf, error) {
	names, err := shelfNames(ctx, in.js)
	if err != nil {
		return nil, err
	}
	var shelves []*shelf
	for _, name := range names {
		if want(name) {
			s, err := in.readShelf(ctx, name)
			if err != nil {
				return nil, err
			}
			shelves = append(shelves, s)
		}
	}
	return shelves, nil
}

func shelfNames(ctx context.Context, js jetstream.JetStream) ([]string, error) {
	var names []string
	lister := js.StreamNames(ctx)
	for name := range lister.Name() {
		if strings.HasPrefix(name, wire.DurableStream("")) {
			names = append(names, name)
		}
	}
	if err := lister.Err(); err != nil {
		return nil, fmt.Errorf("list the streams: %w", err)
	}
	slices.Sort(names)
	return names, nil
}

func (in *Inbox) readShelf(ctx context.Context, name string) (*shelf, error) {
	stream, found, err := in.host.State.Existing(ctx, name, format)
	if !found {
		return nil, cmp.Or(err, fmt.Errorf("stream %s has been deleted", name))
	}
	info := stream.CachedInfo()
	s := &shelf{owner: info.Config.Metadata[ownerKey], stream: stream, end: info.State.LastSeq, records: map[string]record{}}
	damaged := func(sequence uint64, err error) error {
		return fmt.Errorf("message %d of stream %s is damaged: %w; restore a backup", sequence, name, err)
	}
	switch msg, err := stream.GetLastMsgForSubject(ctx, s.cursorSubject()); {
	case errors.Is(err, jetstream.ErrMsgNotFound):
	case err != nil:
		return nil, fmt.Errorf("read stream %s: %w", name, err)
	default:
		if err := json.Unmarshal(msg.Data, &s.cursor); err != nil {
			return nil, damaged(msg.Sequence, err)
		}
		s.revision = msg.Sequence
	}
	if s.Tallies == nil {
		s.Tallies = map[string]tally{}
	}
	for after := uint64(0); ; {
		msg, err := next(ctx, stream, s.recordSubject("*"), after)
		if msg == nil {
			return s, err
		}
		var r record
		if err := json.Unmarshal(msg.Data, &r); err != nil {
			return nil, damaged(msg.Sequence, err)
		}
		if after, s.records[r.Name] = msg.Sequence, r; r.ID == "" { // what a removal leaves
			delete(s.records, r.Name)
		}
	}
}

// next returns the first message on a subject after a sequence, or nil.
func next(ctx context.Context, stream jetstream.Stream, subject string, after uint64) (*jetstream.RawStreamMsg, error) {
	msg, err := stream.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(subject))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", subject, err)
	}
	return msg, nil
}

func (s *shelf) names() []string { return slices.Sorted(maps.Keys(s.records)) }

// passes reports whether some interest has got further than a sequence of the inbox.
func (s *shelf) passes(sequence uint64) bool {
	for _, r := range s.records {
		if max(r.After, s.Sequence) > sequence {
			return true
		}
	}
	return false
}

// commit ends the writer's batch with the cursor.
func (s *shelf) commit(ctx context.Context, w *writer) error {
	body, err := json.Marshal(s.cursor)
	if err != nil {
		return err
	}
	revision, err := w.commit(ctx, s.cursorSubject(), s.revision, body)
	if err != nil {
		return fmt.Errorf("write to stream %s: %w", s.name(), err)
	}
	s.revision = revision
	return nil
}

// put stores a record. One with no ID removes the interest.
func (s *shelf) put(ctx context.Context, w *writer, r record) error {
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	w.begin()
	w.add(s.recordSubject(r.Name), []byte(replaceLine), body)
	if s.records[r.Name] = r; r.ID == "" {
		delete(s.records, r.Name)
		delete(s.Tallies, r.Name)
	}
	return s.commit(ctx, w)
}

// note changes an interest's tally.
func (s *shelf) note(name string, change func(*tally)) {
	t := s.Tallies[name]
	change(&t)
	if s.Tallies[name] = t; t == (tally{}) {
		delete(s.Tallies, name)
	}
}
