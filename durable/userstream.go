package durable

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// recordsPrefix starts the subjects of the records and the cursor. Like the JSON keys below, it is part of the stored format.
	recordsPrefix = wire.SystemPrefix + "shelf."
	ownerKey      = "coppice.owner"
	// userFormat 2 has queues, and interests that are behind, whose messages a reader of format 1 would skip.
	userFormat = 2
)

// A userStream is one user's durable interests. One work-queue stream holds their definitions, their messages, and a cursor
// that says how far the inbox has been sorted into them.
//
// Invariant: every write, but to a queue's journal, is an atomic batch that ends with the cursor, and names the cursor that it replaces. So the
// cursor always agrees with what is stored, whenever a crash comes; and of two nodes that both think they hold the
// lease, the one whose snapshot is stale fails to write.
type userStream struct {
	owner string
	store *stream.Store
	js    jetstream.Stream
	holds *holds
	// revision is the sequence of the stored cursor, and end that of the stream's last message when it was opened.
	revision, end uint64
	cursor
	records map[string]record
}

// A cursor is the part of a user stream that changes with the traffic.
type cursor struct {
	// Sequence is the last message of the inbox that has been sorted. If its copies did not fit one batch, Through is the
	// last interest, by name, that has had its own.
	Sequence uint64            `json:"sequence"`
	Through  string            `json:"through,omitempty"`
	Losses   map[string]losses `json:"tallies,omitempty"`
	// Behind holds the interests that the pass leaves out, each with the last message that has been sorted for it.
	Behind map[string]uint64 `json:"behind,omitempty"`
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

// losses are what has gone wrong for an interest.
type losses struct {
	Dropped uint64 `json:"dropped,omitempty"`
	// Expired counts the messages, matching or not, that left the inbox while the interest was behind.
	Expired uint64 `json:"expired,omitempty"`
	// Dead counts the dead letters that are kept. Redriven, if set, is the last of those that have been moved back and
	// have yet to be deleted. Unordered is the sequence in this stream before which a copy may be one of them.
	Dead      uint64 `json:"dead,omitempty"`
	Redriven  uint64 `json:"redriven,omitempty"`
	Unordered uint64 `json:"unordered,omitempty"`
	// Untold is the loss that the next stored message is to report. Vague says that it may be larger.
	Untold    uint64 `json:"untold,omitempty"`
	Vague     bool   `json:"vague,omitempty"`
	Suspended string `json:"suspended,omitempty"`
	// Forwarded and Blocked are for an interest that has a To.
	Forwarded forwardMark `json:"forwarded,omitzero"`
	Blocked   string      `json:"blocked,omitempty"`
}

// A record defines a durable interest.
type record struct {
	client.Durable
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	// Bound is the filter that limits the owner.
	Bound string `json:"bound,omitempty"`
	// After is the sequence of the inbox after which the pass took the interest on.
	After uint64 `json:"after"`
	// Began is the start that was asked for, in words.
	Began string `json:"began,omitempty"`
	// Earlier are the filters that it had while it was behind, oldest first.
	Earlier []earlierFilter `json:"earlier,omitempty"`
	// Skips are the subjects of the histories that were being taken in when it was added with no start. It would get only
	// their ends.
	Skips []string `json:"skips,omitempty"`
	// ToAttached says that To is a subject of the attached NATS. Rewinds counts those, as each makes its messages new again.
	ToAttached bool `json:"to_attached,omitempty"`
	Rewinds    int  `json:"rewinds,omitempty"`
}

// An earlierFilter decides on the messages up to a sequence of the inbox.
type earlierFilter struct {
	Filter  string `json:"filter"`
	Through uint64 `json:"through"`
}

func (s *userStream) name() string { return wire.DurableStream(s.owner) }
func (s *userStream) copySubject(name string) string {
	return wire.DurablePrefix + wire.OwnerToken(s.owner) + "." + name
}
func (s *userStream) cursorSubject() string {
	return recordsPrefix + wire.OwnerToken(s.owner) + ".cursor"
}
func (s *userStream) recordSubject(name string) string {
	return recordsPrefix + wire.OwnerToken(s.owner) + ".record." + name
}

func (s *userStream) journalSubject(name string) string {
	return recordsPrefix + wire.OwnerToken(s.owner) + ".journal." + name
}

// nameOf undoes copySubject.
func (s *userStream) nameOf(subject string) string {
	return strings.TrimPrefix(subject, s.copySubject(""))
}

// makeUserStream makes a user's stream, or marks the one that it has with this release's format, and reads it.
func (svc *service) makeUserStream(ctx context.Context, owner string) (*userStream, error) {
	token := wire.OwnerToken(owner)
	if _, err := svc.node.Store.Stream(ctx, jetstream.StreamConfig{
		Name: wire.DurableStream(owner), Description: "Coppice's durable interests",
		Subjects:  []string{wire.DurablePrefix + token + ".*", recordsPrefix + token + ".>"},
		Retention: jetstream.WorkQueuePolicy, AllowAtomicPublish: true, AllowRollup: true,
		Metadata: map[string]string{ownerKey: owner},
	}, userFormat); err != nil {
		return nil, err
	}
	return svc.readUserStream(ctx, wire.DurableStream(owner))
}

// readUserStreams reads the user streams whose streams want accepts, in the order of their names.
func (svc *service) readUserStreams(ctx context.Context, want func(name string) bool) ([]*userStream, error) {
	names, err := userStreamNames(ctx, svc.node.Store)
	if err != nil {
		return nil, err
	}
	var streams []*userStream
	for _, name := range names {
		if want(name) {
			s, err := svc.readUserStream(ctx, name)
			if err != nil {
				return nil, err
			}
			streams = append(streams, s)
		}
	}
	return streams, nil
}

func userStreamNames(ctx context.Context, store *stream.Store) ([]string, error) {
	names, err := store.Names(ctx)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, wire.DurableStream("")) }), err
}

func (svc *service) readUserStream(ctx context.Context, name string) (*userStream, error) {
	js, found, err := svc.node.Store.Existing(ctx, name, userFormat)
	if !found {
		return nil, cmp.Or(err, fmt.Errorf("stream %s has been deleted", name))
	}
	info := js.CachedInfo()
	s := &userStream{
		owner: info.Config.Metadata[ownerKey], store: svc.node.Store, js: js, holds: &svc.holds,
		end: info.State.LastSeq, records: map[string]record{},
	}
	damaged := func(sequence uint64, err error) error {
		return fmt.Errorf("message %d of stream %s is damaged: %w; restore a backup", sequence, name, err)
	}
	msg, err := s.store.Last(ctx, js, s.cursorSubject())
	if err != nil {
		return nil, err
	}
	if msg != nil {
		if err := json.Unmarshal(msg.Data, &s.cursor); err != nil {
			return nil, damaged(msg.Sequence, err)
		}
		s.revision = msg.Sequence
	}
	if s.Losses == nil {
		s.Losses = map[string]losses{}
	}
	if s.Behind == nil {
		s.Behind = map[string]uint64{}
	}
	for after := uint64(0); ; {
		msg, err := s.store.Next(ctx, js, s.recordSubject("*"), after)
		if msg == nil {
			return s, err
		}
		var r record
		if err := json.Unmarshal(msg.Data, &r); err != nil {
			return nil, damaged(msg.Sequence, err)
		}
		after, s.records[r.Name] = msg.Sequence, r
		if r.ID == "" { // what a removal leaves
			delete(s.records, r.Name)
		}
	}
}

func (s *userStream) names() []string { return slices.Sorted(maps.Keys(s.records)) }

// passes reports whether some interest has got further than a sequence of the inbox.
func (s *userStream) passes(sequence uint64) bool {
	for _, r := range s.records {
		if max(r.After, s.Sequence) > sequence {
			return true
		}
	}
	return false
}

// replacing returns the header line, if any, by which a cursor or record takes the place of those before it.
func (s *userStream) replacing() []byte {
	if s.holds.active() {
		return nil
	}
	return stream.AppendReplace(nil)
}

// commit ends the writer's batch with the cursor.
func (s *userStream) commit(ctx context.Context, w *stream.Writer) error {
	body, err := json.Marshal(s.cursor)
	if err != nil {
		return err
	}
	w.Add(s.cursorSubject(), stream.AppendExpected(s.replacing(), s.revision), body)
	ack, err := w.Commit(ctx)
	if err != nil {
		return fmt.Errorf("write to stream %s: %w", s.name(), err)
	}
	s.revision = ack.Sequence
	return nil
}

// put stores a record. One with no ID removes the interest.
func (s *userStream) put(ctx context.Context, w *stream.Writer, r record) error {
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	w.Add(s.recordSubject(r.Name), s.replacing(), body)
	s.records[r.Name] = r
	if r.ID == "" {
		delete(s.records, r.Name)
		delete(s.Losses, r.Name)
		delete(s.Behind, r.Name)
	}
	return s.commit(ctx, w)
}

// note changes an interest's losses.
func (s *userStream) note(name string, change func(*losses)) {
	t := s.Losses[name]
	change(&t)
	s.Losses[name] = t
	if t == (losses{}) {
		delete(s.Losses, name)
	}
}

// cleanCall has another node call CleanDeliveries.
const cleanCall = cluster.Call[wire.Empty, wire.Empty]("durable-clean")

func (svc *service) answerCleanCall(context.Context, wire.Empty) (wire.Empty, error) {
	svc.node.Server.CleanDeliveries()
	return wire.Empty{}, nil
}

// cleanDeliveries hides the store's headers from the workers of a new user stream, before it has a message.
func (svc *service) cleanDeliveries(ctx context.Context) {
	svc.node.Server.CleanDeliveries()
	if nodes := svc.node.Cluster; nodes != nil {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, _ = cleanCall.AskAll(ctx, nodes, wire.Empty{}) // a node that misses it does the same by itself in a moment
	}
}
