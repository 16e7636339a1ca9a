package natsd

import (
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
)

// A Copy is this server's own copy of a stream. JetStream's API lets no second reader into a work queue, but by a request
// for each message. In a cluster a Copy may lag: it has all that happened before its End. It is safe for concurrent use.
type Copy struct {
	name  string
	store server.StreamStore
	// writing is what the server holds while it deletes a message that was acknowledged. It is nil in a cluster.
	writing *sync.RWMutex
}

// A Stored is a message of a Copy. Its slices last until it is read into again.
type Stored struct {
	Sequence        uint64
	Header, Payload []byte

	room server.StoreMsg
}

// Copy returns nil if this server has no copy of a stream.
func (s *Server) Copy(name string) *Copy {
	held := s.streams()[name]
	c := &Copy{name: name, store: storeOf(held)}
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
	msg, _, err := c.store.LoadNextMsg(subject, false, after+1, &into.room)
	if errors.Is(err, server.ErrStoreEOF) || errors.Is(err, server.ErrStoreMsgNotFound) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("read stream %s: %w", c.name, err)
	}
	whole := addressOf(msg)
	into.Sequence, into.Header, into.Payload = *storedSequence.of(whole), *storedHeader.of(whole), *storedPayload.of(whole)
	return true, nil
}

// CanDelete reports whether Delete may be called. In a cluster the other copies must hear of a deletion.
func (c *Copy) CanDelete() bool { return c.writing != nil }

// Delete removes a message as an acknowledgement does, unless it has gone already.
func (c *Copy) Delete(sequence uint64) error {
	c.writing.RLock()
	defer c.writing.RUnlock()
	if _, err := c.store.RemoveMsg(sequence); err != nil && !errors.Is(err, server.ErrStoreMsgNotFound) && !errors.Is(err, server.ErrStoreEOF) {
		return fmt.Errorf("delete from stream %s: %w", c.name, err)
	}
	return nil
}
