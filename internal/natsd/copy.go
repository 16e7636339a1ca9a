package natsd

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// A Copy is this server's own copy of a stream. JetStream's API lets no second reader into a work queue, but by a request
// for each message. In a cluster a Copy may lag: it has all that happened before its End. It is safe for concurrent use.
type Copy struct {
	name  string
	store server.StreamStore
	// writing is what the server holds while it deletes a message that was acknowledged. It is nil in a cluster.
	writing *sync.RWMutex
	// turn is the stream's own lock, which each writer needs before it takes the store's.
	turn *sync.RWMutex
}

// A Stored is a message of a Copy. Its slices last until it is read into again.
type Stored struct {
	Sequence        uint64
	Header, Payload []byte
	// Subject and Time, in Unix nanoseconds, are set only by NextOf.
	Subject string
	Time    int64

	room server.StoreMsg
}

// Copy returns nil if this server has no copy of a stream.
func (s *Server) Copy(name string) *Copy {
	held := s.streams()[name]
	c := &Copy{name: name, store: storeOf(held), turn: field[sync.RWMutex](held, "mu")}
	if c.store == nil {
		return nil
	}
	if !s.Clustered() {
		c.writing = field[sync.RWMutex](held, "writeMu")
	}
	return c
}

// End returns the last sequence that the copy has had.
func (c *Copy) End() uint64 {
	var state server.StreamState
	c.store.FastState(&state)
	return state.LastSeq
}

// Next reads the first message on a subject after a sequence, and reports whether there is one.
func (c *Copy) Next(subject string, after uint64, into *Stored) (bool, error) {
	_, _, err := c.store.LoadNextMsg(subject, false, after+1, &into.room)
	return c.loaded(into, err)
}

// NextOf is Next for any of several subjects.
func (c *Copy) NextOf(subjects SubjectSet, after uint64, into *Stored) (bool, error) {
	_, _, err := c.store.LoadNextMsgMulti(subjects.list, after+1, &into.room)
	whole := addressOf(&into.room)
	into.Subject, into.Time = strings.Clone(*storedSubject.of(whole)), *storedTime.of(whole)
	return c.loaded(into, err)
}

func (c *Copy) loaded(into *Stored, err error) (bool, error) {
	if errors.Is(err, server.ErrStoreEOF) || errors.Is(err, server.ErrStoreMsgNotFound) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("read stream %s: %w", c.name, err)
	}
	whole := addressOf(&into.room)
	into.Sequence, into.Header, into.Payload = *storedSequence.of(whole), *storedHeader.of(whole), *storedPayload.of(whole)
	return true, nil
}

// mostRun is how long a Run keeps writers waiting at a time.
const mostRun = time.Millisecond

// A Run reads many messages. A writer holds the store's lock through each sync, so reads that took turns with deletions
// would be as slow as those. A Run is for one goroutine, which must call Rest before it waits for anything.
type Run struct {
	copy  *Copy
	since time.Time
}

// Run returns one that is at rest.
func (c *Copy) Run() *Run { return &Run{copy: c} }

// Next is that of the Copy.
func (r *Run) Next(subject string, after uint64, into *Stored) (bool, error) {
	if r.since.IsZero() || time.Since(r.since) > mostRun {
		r.Rest()
		r.copy.turn.RLock()
		r.since = time.Now()
	}
	return r.copy.Next(subject, after, into)
}

// Rest lets the writers go on.
func (r *Run) Rest() {
	if !r.since.IsZero() {
		r.since = time.Time{}
		r.copy.turn.RUnlock()
	}
}

// CanDelete reports whether Delete may be called. In a cluster the other copies must hear of a deletion.
func (c *Copy) CanDelete() bool { return c.writing != nil }

// Delete removes a message as an acknowledgement does, unless it has gone already.
func (c *Copy) Delete(sequence uint64) error {
	c.writing.RLock()
	defer c.writing.RUnlock()
	c.turn.Lock()
	c.turn.Unlock() //nolint:gocritic,staticcheck // it only waits for a Run
	if _, err := c.store.RemoveMsg(sequence); err != nil && !errors.Is(err, server.ErrStoreMsgNotFound) && !errors.Is(err, server.ErrStoreEOF) {
		return fmt.Errorf("delete from stream %s: %w", c.name, err)
	}
	return nil
}
