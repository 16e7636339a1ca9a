package sorter

import (
	"cmp"
	"slices"

	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

const (
	// defaultLagBytes is how far a lane may fall behind.
	defaultLagBytes = 64 << 20
	// waitingBytes is what a waiting message takes besides its own bytes.
	waitingBytes = 200
)

// A backlog holds the sorted messages that some lane has yet to go through, once for all lanes. Each has a position.
type backlog struct {
	first    uint64 // the position of messages[0]
	messages []*waiting
	bytes    int
	// unmatched counts the messages that have left, and that matched no interest in a lane or out of one.
	unmatched uint64
}

type waiting struct {
	interest.Message
	// lanes is how many have yet to go through it.
	lanes   int
	matched bool
}

func (w *waiting) size() int { return waitingBytes + len(w.Header) + len(w.Payload) }

// keep returns a copy of a message that outlasts its sorting.
func keep(m *interest.Message) *waiting {
	w := &waiting{Message: *m}
	both := slices.Concat([]byte(m.Header), m.Payload)
	if w.Payload = both[len(m.Header):]; m.Header != nil {
		w.Header = both[:len(m.Header):len(m.Header)]
	}
	if via, lent := m.Via.(interest.Lent); lent {
		via.Keep(&w.Message)
	}
	return w
}

// end is the position that the next message will have.
func (b *backlog) end() uint64 { return b.first + uint64(len(b.messages)) }

func (b *backlog) add(w *waiting) {
	b.messages, b.bytes = append(b.messages, w), b.bytes+w.size()
}

// between returns the messages from one position up to another. The slice lasts until the backlog changes.
func (b *backlog) between(from, to uint64) []*waiting { return b.messages[from-b.first : to-b.first] }

// release says that a lane is done with messages.
func (b *backlog) release(messages []*waiting) {
	for _, w := range messages {
		if w.lanes--; w.lanes == 0 && !w.matched {
			b.unmatched++
		}
	}
	for len(b.messages) > 0 && b.messages[0].lanes == 0 {
		b.dropFirst()
	}
}

func (b *backlog) dropFirst() {
	b.first, b.bytes = b.first+1, b.bytes-b.messages[0].size()
	b.messages[0], b.messages = nil, b.messages[1:]
	if len(b.messages) == 0 {
		b.messages = nil
	}
}

// shed drops the oldest messages if there are over most bytes, and reports whether it did. It drops a quarter, so that
// a lane that cannot keep up has a few long gaps rather than countless short ones.
func (b *backlog) shed(most int) bool {
	most = cmp.Or(most, defaultLagBytes)
	if b.bytes <= most {
		return false
	}
	for b.bytes > most-most/4 {
		b.dropFirst()
	}
	return true
}
